"""Loads the native library, and says what it can run on this CPU."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_void_p
from functools import cache
from importlib.resources import files
from itertools import count, takewhile
from typing import Any

# Its calls are short, so they keep the GIL: getting that back could take longer.
_library = ctypes.PyDLL(str(files(__package__) / "libshortlist_kernels.so"))


class Summary(ctypes.Structure):
    _fields_ = (("peak", c_double), ("mean", c_double), ("total", c_double))


class Variant(ctypes.Structure):
    """`Kernels` in kernels.h: the algorithms, compiled for one instruction set."""

    _fields_ = (
        ("_name", c_char_p),
        ("_for_the_hook", c_void_p * 4),
        ("exponentiate", ctypes.PYFUNCTYPE(Summary, c_void_p, c_int, c_float, c_void_p)),
    )

    @property
    def name(self) -> str:
        return str(self._name.decode())


def function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((f"shortlist_{name}", _library))


@cache
def variants() -> tuple[Variant, ...]:
    """Those that this CPU can run, the fastest first. The last is the portable one."""
    ranked = map(function("variant", POINTER(Variant), c_int), count())
    return tuple(pointer.contents for pointer in takewhile(bool, ranked))


def source_digest() -> str:
    return str(function("source_digest", c_char_p)().decode())
