"""llama.cpp's process-wide state: its log, its devices and its start-up.

The program that embeds Shortlist may use llama.cpp too, so as little as possible is changed.
"""

import ctypes
import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import llama_cpp as llama

_log = logging.getLogger(__name__)

_GGML_LOG_ERROR = 4
_lock = threading.RLock()  # A model that was never closed may be collected while it is held.

_GPU, _INTEGRATED_GPU, _ACCELERATOR = 1, 2, 3
_NO_DEVICES = (c_void_p * 1)()


def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    """Binds a ggml function that llama-cpp-python lacks. llama.cpp's library links to ggml's."""
    return ctypes.CFUNCTYPE(result, *arguments)((f"ggml_{name}", llama.llama_cpp._lib))


_count = _ggml("backend_dev_count", c_size_t)
_device = _ggml("backend_dev_get", c_void_p, c_size_t)
_type = _ggml("backend_dev_type", c_int, c_void_p)
_description = _ggml("backend_dev_description", c_char_p, c_void_p)
_backend_of = _ggml("backend_dev_backend_reg", c_void_p, c_void_p)
_unload = _ggml("backend_unload", None, c_void_p)
_set_abort_callback = _ggml("set_abort_callback", c_void_p, c_void_p)
_print_backtrace = _ggml("print_backtrace", None)
_type_name = _ggml("type_name", c_char_p, c_int)


def address_of(function: str) -> c_void_p:
    """A ggml function, named without its prefix, for native code to call."""
    return ctypes.cast(_ggml(function, None), c_void_p)


def type_name(number: int) -> str:
    return str(_type_name(number).decode().upper())


class _Log:
    """Collects llama.cpp's errors, and silences its other messages, while any model is loaded."""

    def __init__(self) -> None:
        self._errors: deque[str] = deque(maxlen=8)
        self._ours = llama.llama_log_callback(self._keep)
        self._theirs = llama.llama_log_callback(), c_void_p()
        self._our_abort = ctypes.CFUNCTYPE(None, c_char_p)(self._explain_abort)
        self._their_abort: int | None = None
        self._models = 0
        self.backend_errors: list[str] = []
        """Why a backend did not start. CUDA's logs an error if it finds no GPU or an old driver."""

    @contextmanager
    def captured(self) -> Iterator[None]:
        with _lock:
            if not self._models:
                llama.llama_log_get(*map(ctypes.byref, self._theirs))
                self._their_abort = _set_abort_callback(self._our_abort)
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
                    _set_abort_callback(self._their_abort)

    def cause(self) -> str:
        """Returns the first error that was logged since the last call, and forgets the others."""
        cause = self._errors[0] if self._errors else "llama.cpp gave no reason"
        self._errors.clear()
        return cause

    def note_backends_started(self) -> None:
        """Sets their errors aside, or `cause` would blame them for the next failure of any kind."""
        self.backend_errors += self._errors
        self._errors.clear()

    def _explain_abort(self, message: bytes) -> None:
        """CUDA's errors end the process, with their reason in the log and not in the message."""
        reasons = [*self._errors, message.decode(errors="replace")]
        _log.critical("llama.cpp is ending the process: %s", "; ".join(reasons))
        _print_backtrace()

    def _keep(self, level: int, text: bytes, _: c_void_p) -> None:
        if level == _GGML_LOG_ERROR:
            self._errors.append(" ".join(text.decode(errors="replace").split()))


native_log = _Log()


def start_backend() -> None:
    """Initializes llama.cpp, and leaves the environment variables as they were."""
    with _lock:
        with _restoring("KMP_BLOCKTIME"):  # llama.cpp sets it to LLVM's and Intel's own default.
            llama.llama_backend_init()
            _ggml("cpu_init", None)()
        native_log.note_backends_started()


@contextmanager
def _restoring(variable: str) -> Iterator[None]:
    """Resets a variable from `os.environ`, which does not see changes by native code."""
    try:
        yield
    finally:
        if variable in os.environ:
            os.putenv(variable, os.environ[variable])
        else:
            os.unsetenv(variable)


def gpus() -> list[str]:
    """Their names. If there are none because a backend failed to start, it logs why."""
    found = _devices(_GPU, _INTEGRATED_GPU)
    if not found and native_log.backend_errors:
        _log.warning("llama.cpp cannot use a GPU: %s", "; ".join(native_log.backend_errors))
    return [_description(device).decode(errors="replace") for device in found]


def keep_to_the_cpu(params: llama.llama_model_params) -> None:
    """Stops llama.cpp from handing large batches to a GPU or BLAS, even with no offload.

    An empty device list keeps GPUs out. No parameter turns BLAS off, so its backend is unloaded for
    the whole process.
    """
    params.devices = ctypes.cast(_NO_DEVICES, c_void_p)  # type: ignore[assignment]
    for backend in set(map(_backend_of, _devices(_ACCELERATOR))):
        _unload(backend)


def _devices(*types: int) -> list[int]:
    return [device for device in map(_device, range(_count())) if _type(device) in types]
