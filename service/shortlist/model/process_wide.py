"""What llama.cpp keeps once a process, which may be a host's that uses llama.cpp too."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_int, c_size_t, c_void_p

import llama_cpp as llama

from shortlist.model.kernels import ggml

_GGML_LOG_ERROR = 4
_TENSOR_WORDS = 64
_lock = threading.Lock()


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
            ggml.function("cpu_init", None)()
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
        ggml.function("tiled_wdata_size", c_size_t, c_int, c_void_p)(1, product)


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
