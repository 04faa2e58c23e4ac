"""A worker's process. It runs calls from a socket until the server closes it."""

import resource
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection

import psutil

from shortlist.constraints.backends.libraries import Libraries
from shortlist.errors import ShortlistError, safe_traceback
from shortlist.sandbox.calls import SandboxCall

OUT_OF_MEMORY = 12
"""An exit status."""
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024
_REMEASURE_BYTES = 1 << 20
_KERNEL_BYTES = 256 << 10  # About what a fork's page tables take.


class _Memory:
    """The bytes that would be freed if this process ended.

    A fork starts out sharing its parent's pages, and gets its own copy of each one that it writes
    to. Its resident size does not show that, and counting its own pages takes as long as several
    masks. So between counts, every page that it has touched is taken to be a new one.
    """

    def __init__(self) -> None:
        self._counted = self._touched_before = 0

    def size(self) -> int:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        # One fault can bring a huge page, which only the peak shows.
        touched = usage.ru_minflt * resource.getpagesize() + usage.ru_maxrss * _PEAK_UNIT
        if touched - self._touched_before > _REMEASURE_BYTES:
            self._counted = psutil.Process().memory_full_info().uss
            self._touched_before = touched
        return _KERNEL_BYTES + self._counted + touched - self._touched_before


@cache
def warm_up(call: SandboxCall[object] | None, libraries: Libraries) -> None:
    if call:
        call.run(libraries)


def serve(connection: Connection, libraries: Libraries) -> None:
    memory = _Memory()
    with suppress(EOFError, ConnectionError):
        while True:
            call, seconds = connection.recv()
            warm_up(call.warm_up, libraries)  # Not on the caller's clock.
            signal.setitimer(signal.ITIMER_PROF, seconds)  # Its signal ends even native code.
            started = time.process_time()
            outcome = _outcome(call, libraries)
            signal.setitimer(signal.ITIMER_PROF, 0)
            connection.send((outcome, time.process_time() - started, memory.size()))


def _outcome(call: SandboxCall[object], libraries: Libraries) -> object:
    try:
        return call.run(libraries)
    except ShortlistError as error:
        return error
    except MemoryError:
        raise SystemExit(OUT_OF_MEMORY) from None
    except BaseException as error:  # A panic in Rust is no Exception.
        fault = RuntimeError()
        fault.add_note(safe_traceback(error))
        return fault
