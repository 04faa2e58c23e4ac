"""Runs llama.cpp's quantizer, in a process of its own.

The native call takes minutes, and nothing else can stop it: Ctrl-C would be lost in its log's
callback.
"""

import ctypes
import os
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

import llama_cpp as llama

from shortlist.errors import SetupError
from shortlist.model.backend import native_log

_BUFFER_BYTES = 16 << 20
"""llama.cpp works through a tensor in pieces of this size. Its default is 8 GiB."""


def quantize(source: IO[bytes], target: Path, label: str) -> None:
    """`source` is an open GGUF file, which needs no name. `label` is a type such as Q4_K_M."""
    source.seek(0)
    arguments = [f"/dev/fd/{source.fileno()}", str(target), label]
    with subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, *arguments],
        pass_fds=[source.fileno()],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        process_group=0,  # Out of the reach of Ctrl-C.
    ) as process:
        assert process.stderr
        try:
            last_words = process.stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
            status = process.wait()
        finally:
            process.kill()
    if "iostream" in last_words:  # All that llama.cpp says of a failed write.
        raise SetupError(f"cannot write {target}; is the disk full?")
    if status:
        cause = last_words or f"llama.cpp's quantizer ended with status {status}"
        raise SetupError(f"cannot quantize to {label}: {cause}")


def _main(source: str, target: str, label: str) -> None:
    threading.Thread(target=_end_with_parent, args=[Path(target)], daemon=True).start()
    params = llama.llama_model_quantize_default_params()
    params.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{label}")
    params.max_buf_size = _BUFFER_BYTES
    if sys.platform == "linux":  # llama.cpp would count all of the machine's CPUs.
        params.nthread = len(os.sched_getaffinity(0))
    with native_log.captured():
        if llama.llama_model_quantize(*map(os.fsencode, (source, target)), ctypes.byref(params)):
            sys.exit(native_log.cause())


def _end_with_parent(target: Path) -> None:
    """Standard input ends when the parent does, even if it was killed."""
    os.read(0, 1)
    target.unlink(missing_ok=True)
    os._exit(1)


if __name__ == "__main__":
    _main(*sys.argv[1:])
