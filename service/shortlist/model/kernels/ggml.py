"""The calls into ggml that llama-cpp-python does not bind."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

import llama_cpp as llama

_ACCELERATOR = 3
_NO_DEVICES = (c_void_p * 1)()


def _function(name: str, result: Any, *arguments: Any) -> Any:
    # A look-up in llama.cpp's library also searches those that it loaded.
    return ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", llama.llama_cpp._lib))


buffer_name = _function("backend_buffer_name", c_char_p, c_void_p)
_type_name = _function("type_name", c_char_p, c_int)
_device_by_type = _function("backend_dev_by_type", c_void_p, c_int)
_backend_of = _function("backend_dev_backend_reg", c_void_p, c_void_p)
_unload = _function("backend_unload", None, c_void_p)


def type_name(number: int) -> str:
    return str(_type_name(number).decode().upper())


def keep_to_the_cpu(params: llama.llama_model_params) -> None:
    """A GPU or BLAS would be handed the large batches, and could not run our operations.

    No parameter turns BLAS off, so it is unloaded, for the whole process.
    """
    params.devices = ctypes.cast(_NO_DEVICES, c_void_p)  # type: ignore[assignment]
    while device := _device_by_type(_ACCELERATOR):
        _unload(_backend_of(device))
