"""Makes glibc give memory back to the system."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_KEPT = 32 << 20
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def return_large_blocks() -> None:
    """Left alone, it learns to keep freed blocks of up to 32 MB, in each thread's own heap."""
    _keep_blocks_below(2 << 20)


@contextmanager
def returning_memory() -> Iterator[None]:
    """For a host's process. glibc cannot go back to learning, so it gets what it would learn."""
    return_large_blocks()
    try:
        yield
    finally:
        if _GLIBC:
            _GLIBC.malloc_trim(0)
        _keep_blocks_below(_MOST_KEPT)


def _keep_blocks_below(size: int) -> None:
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, size)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2 * size)
