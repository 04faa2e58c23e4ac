"""Looks up a tensor in a GGUF file, which llama.cpp's own interface cannot do."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from shortlist.errors import SetupError
from shortlist.model.backend import native_log
from shortlist.model.files.names import parts_of


class _Options(ctypes.Structure):
    """`gguf_init_params` in gguf.h."""

    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


def _gguf(name: str, result: Any, *arguments: Any) -> Any:
    """The gguf package reads the same, but takes seconds over a large vocabulary."""
    return ctypes.CFUNCTYPE(result, *arguments)((f"gguf_{name}", llama.llama_cpp._lib))


_open = _gguf("init_from_file", c_void_p, c_char_p, _Options)
_close = _gguf("free", None, c_void_p)
_find = _gguf("find_tensor", c_int64, c_void_p, c_char_p)
_data_offset = _gguf("get_data_offset", c_size_t, c_void_p)
_offset = _gguf("get_tensor_offset", c_size_t, c_void_p, c_int64)
_size = _gguf("get_tensor_size", c_size_t, c_void_p, c_int64)
_type = _gguf("get_tensor_type", c_int, c_void_p, c_int64)


class StoredTensor(NamedTuple):
    data: NDArray[np.uint8]
    """Mapped from the file."""
    format: gguf.GGMLQuantizationType

    def rows(self, indexes: Any, width: int) -> NDArray[np.float32]:
        (row_bytes,) = gguf.quant_shape_to_byte_shape([width], self.format)
        return gguf.dequantize(self.data.reshape(-1, row_bytes)[indexes], self.format)


def find_tensors(path: Path, *names: str) -> dict[str, StoredTensor]:
    """Those of the named tensors that the model has."""
    found = {}
    for part in parts_of(path):
        if not (header := _open(os.fsencode(part), _Options(no_alloc=True))):
            raise SetupError(f"cannot load {part}: {native_log.cause()}")
        try:
            for name in names:
                if (index := _find(header, name.encode())) >= 0:
                    start = _data_offset(header) + _offset(header, index)
                    data = np.memmap(part, np.uint8, "r", start, _size(header, index))
                    format = gguf.GGMLQuantizationType(_type(header, index))
                    found[name] = StoredTensor(np.asarray(data), format)
        finally:
            _close(header)
    return found
