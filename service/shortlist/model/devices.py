"""The devices that this build of llama.cpp has found, besides the CPU."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_void_p

import llama_cpp as llama

from shortlist.model.kernels.ggml import function

_GPU, _INTEGRATED_GPU, _ACCELERATOR = 1, 2, 3
_NO_DEVICES = (c_void_p * 1)()

_count = function("backend_dev_count", c_size_t)
_device = function("backend_dev_get", c_void_p, c_size_t)
_type = function("backend_dev_type", c_int, c_void_p)
_description = function("backend_dev_description", c_char_p, c_void_p)
_backend_of = function("backend_dev_backend_reg", c_void_p, c_void_p)
_unload = function("backend_unload", None, c_void_p)


def gpus() -> list[str]:
    found = _devices(_GPU, _INTEGRATED_GPU)
    return [_description(device).decode(errors="replace") for device in found]


def keep_to_the_cpu(params: llama.llama_model_params) -> None:
    """Even with no layers of its own, a GPU or BLAS would be handed the large batches.

    A context opens only its model's GPUs. But no parameter turns BLAS off, so that is unloaded,
    for the whole process.
    """
    params.devices = ctypes.cast(_NO_DEVICES, c_void_p)  # type: ignore[assignment]
    for backend in set(map(_backend_of, _devices(_ACCELERATOR))):
        _unload(backend)


def _devices(*types: int) -> list[int]:
    return [device for device in map(_device, range(_count())) if _type(device) in types]
