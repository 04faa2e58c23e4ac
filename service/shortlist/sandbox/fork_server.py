"""The process that workers are forked from, and the loop that each worker runs.

The fork server holds the vocabulary and the libraries' set-up, so a new worker costs milliseconds.
It never sees a caller's input.
"""

import gc
import multiprocessing
import os
import resource
import signal
import sys
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle

import psutil

from shortlist.constraints.backends.libraries import Libraries
from shortlist.errors import ShortlistError, safe_traceback
from shortlist.limits import SANDBOX_BYTES
from shortlist.model.vocabulary import Vocabulary
from shortlist.sandbox.calls import SandboxCall
from shortlist.sandbox.processes import OUT_OF_MEMORY, RemoteTokenizer

_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024
_REMEASURE_BYTES = 1 << 20
_KERNEL_BYTES = 256 << 10  # About what a fork's page tables take.


class _Memory:
    """Estimates the bytes that would be freed if this process ended.

    A fork shares its parent's pages until it writes to them. Its resident size does not show that,
    and counting its private pages takes as long as several masks. So between counts, every page
    fault is taken to add a private page.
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
def _warm_up(call: SandboxCall[object] | None, libraries: Libraries) -> None:
    if call:
        call.run(libraries)


def _serve(connection: Connection, libraries: Libraries) -> None:
    memory = _Memory()
    with suppress(EOFError, ConnectionError):
        while True:
            call, seconds = connection.recv()
            _warm_up(call.warm_up, libraries)  # Not on the caller's clock.
            signal.setitimer(signal.ITIMER_PROF, seconds)  # SIGPROF ends even native code.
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


class _Forker:
    def __init__(self, control: Connection) -> None:
        self._control = control
        self._tokenizer = RemoteTokenizer(control)
        pieces, end_tokens, controls = control.recv()
        self._libraries = Libraries(Vocabulary(pieces, end_tokens, self._tokenizer, controls))
        self._children: dict[int, tuple[BaseProcess, Connection]] = {}
        """The workers by sentinel, each with the connection that gets its exit status."""

    def run(self) -> None:
        self._control.send("ready")
        while True:
            for ready in wait([self._control, *self._children]):
                if isinstance(ready, int):
                    self._reap(*self._children.pop(ready))
                else:
                    self._fork()

    def _fork(self) -> None:
        first_call, niceness = self._control.recv()
        calls, status = (Connection(recv_handle(self._control)) for _ in range(2))
        _warm_up(first_call, self._libraries)
        gc.freeze()  # Otherwise each worker's garbage collector would copy every page.
        child = multiprocessing.get_context("fork").Process(
            target=self._work, args=(calls, status, niceness)
        )
        try:
            with calls:
                child.start()
            self._children[child.sentinel] = child, status
        except OSError:  # No process, memory or descriptor is left. The other workers go on.
            status.close()
        self._control.send(child.pid)

    def _work(self, calls: Connection, status: Connection, niceness: int) -> None:
        for inherited in (self._control, status, *(end for _, end in self._children.values())):
            inherited.close()
        os.nice(niceness)
        self._tokenizer.connection = calls
        _serve(calls, self._libraries)

    def _reap(self, child: BaseProcess, status: Connection) -> None:
        child.join()
        with status, suppress(ConnectionError):
            status.send(child.exitcode)
        child.close()


def main() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A draining server still needs its verdicts.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such cap, and a container may have a lower one.
        resource.setrlimit(resource.RLIMIT_AS, (SANDBOX_BYTES, SANDBOX_BYTES))
    try:
        _Forker(Connection(int(sys.argv[1]))).run()
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # No worker outlives the fork server.


if __name__ == "__main__":
    main()
