"""Loads the native library, and says what it can run on this CPU."""

import ctypes
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_void_p
from functools import cache
from importlib.resources import files
from itertools import count, takewhile
from typing import Any

# PyDLL keeps the GIL: the calls are short, and taking the GIL back could take longer.
_library = ctypes.PyDLL(str(files(__package__) / "libshortlist_kernels.so"))


class LogitsView(ctypes.Structure):
    _fields_ = (("values", c_void_p), ("mask", c_char_p), ("peaks", c_void_p), ("count", c_int))


class Summary(ctypes.Structure):
    _fields_ = tuple(
        (name, c_double) for name in ("mean", "peak", "total", "allowed_peak", "allowed_total")
    )


class Variant(ctypes.Structure):
    """`Kernels` in kernels.h: the algorithms, compiled for one instruction set."""

    _fields_ = (
        ("_name", c_char_p),
        ("_for_the_hook", c_void_p * 5),
        ("summarise", ctypes.PYFUNCTYPE(Summary, POINTER(LogitsView))),
        ("add_up", ctypes.PYFUNCTYPE(c_double, POINTER(LogitsView), c_float, c_float, c_void_p)),
        ("gather", ctypes.PYFUNCTYPE(c_int, POINTER(LogitsView), c_int, c_int, c_float, c_void_p)),
    )

    @property
    def name(self) -> str:
        return str(self._name.decode())


def function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((f"shortlist_{name}", _library))


@cache
def variants() -> tuple[Variant, ...]:
    """The variants that this CPU can run, the fastest first. The last is the portable one."""
    ranked = map(function("variant", POINTER(Variant), c_int), count())
    return tuple(pointer.contents for pointer in takewhile(bool, ranked))


def source_digest() -> str:
    return str(function("source_digest", c_char_p)().decode())
