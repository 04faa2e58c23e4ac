"""llama.cpp's process-wide state: its log, its devices and its start-up.

The program that embeds Shortlist may use llama.cpp too, so as little as possible is changed.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import llama_cpp as llama

_GGML_LOG_ERROR = 4
_TENSOR_WORDS = 64
_lock = threading.Lock()

_GPU, _INTEGRATED_GPU, _ACCELERATOR = 1, 2, 3
_NO_DEVICES = (c_void_p * 1)()


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    # A look-up in llama.cpp's library also searches those that it loaded.
    return ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", llama.llama_cpp._lib))


_count = _ggml("backend_dev_count", c_size_t)
_device = _ggml("backend_dev_get", c_void_p, c_size_t)
_type = _ggml("backend_dev_type", c_int, c_void_p)
_description = _ggml("backend_dev_description", c_char_p, c_void_p)
_backend_of = _ggml("backend_dev_backend_reg", c_void_p, c_void_p)
_unload = _ggml("backend_unload", None, c_void_p)


buffer_name = _ggml("backend_buffer_name", c_char_p, c_void_p)
_type_name = _ggml("type_name", c_char_p, c_int)


def type_name(number: int) -> str:
    return str(_type_name(number).decode().upper())


class _Log:
    """Keeps llama.cpp's errors, and silences the rest, for as long as any model is loaded."""

    def __init__(self) -> None:
        self._errors: deque[str] = deque(maxlen=8)
        self._ours = llama.llama_log_callback(self._keep)
        self._theirs = llama.llama_log_callback(), c_void_p()
        self._models = 0

    @contextmanager
    def taken(self) -> Iterator[None]:
        with _lock:
            if not self._models:
                llama.llama_log_get(*map(ctypes.byref, self._theirs))
            self._models += 1
            self._errors.clear()
            llama.llama_log_set(self._ours, c_void_p())
        try:
            yield
        finally:
            with _lock:
                self._models -= 1
                if not self._models:
                    llama.llama_log_set(*self._theirs)

    def cause(self) -> str:
        """The first error since the last call."""
        cause = self._errors[0] if self._errors else "llama.cpp gave no reason"
        self._errors.clear()
        return cause

    def _keep(self, level: int, text: bytes, _: c_void_p) -> None:
        if level == _GGML_LOG_ERROR:
            self._errors.append(" ".join(text.decode(errors="replace").split()))


native_log = _Log()


def start_backend(*, exact: bool) -> None:
    """It leaves the environment as it was."""
    with _lock:
        with _put_back("KMP_BLOCKTIME"):  # llama.cpp sets it to LLVM's and Intel's own default.
            llama.llama_backend_init()
            _ggml("cpu_init", None)()
        if exact:
            _turn_off_tiled_products()


def _turn_off_tiled_products() -> None:
    """Or K-quants would change kernel with the batch.

    llama.cpp reads the variable once, when it first sizes a product. So it is asked about one of
    two blank tensors.
    """
    blank = (c_void_p * _TENSOR_WORDS)()
    product = (c_void_p * _TENSOR_WORDS)(*[ctypes.addressof(blank)] * _TENSOR_WORDS)
    with _put_back(name := "GGML_CPU_TILED_MM"):
        os.putenv(name, "0")
        _ggml("tiled_wdata_size", c_size_t, c_int, c_void_p)(1, product)


@contextmanager
def _put_back(variable: str) -> Iterator[None]:
    """`os.environ` does not see what native code or `putenv` does."""
    try:
        yield
    finally:
        if variable in os.environ:
            os.putenv(variable, os.environ[variable])
        else:
            os.unsetenv(variable)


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
