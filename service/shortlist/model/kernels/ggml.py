"""The calls into ggml that llama-cpp-python does not bind."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

import llama_cpp as llama


def function(name: str, result: Any, *arguments: Any) -> Any:
    # A look-up in llama.cpp's library also searches those that it loaded.
    return ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", llama.llama_cpp._lib))


buffer_name = function("backend_buffer_name", c_char_p, c_void_p)
_type_name = function("type_name", c_char_p, c_int)


def type_name(number: int) -> str:
    return str(_type_name(number).decode().upper())
