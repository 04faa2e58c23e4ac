"""The process that workers are forked from, so that one which is killed costs milliseconds.

It holds the vocabulary and the libraries' set-up, and never sees a caller's input.
"""

import gc
import multiprocessing
import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from multiprocessing.reduction import recv_handle

from shortlist.constraints.backends.libraries import Libraries
from shortlist.limits import SANDBOX_BYTES
from shortlist.model.vocabulary import Vocabulary
from shortlist.sandbox.tokenizing import RemoteTokenizer
from shortlist.sandbox.worker import serve, warm_up


class _Forker:
    def __init__(self, control: Connection) -> None:
        self._control = control
        self._tokenizer = RemoteTokenizer(control)
        pieces, end_tokens, controls = control.recv()
        self._libraries = Libraries(Vocabulary(pieces, end_tokens, self._tokenizer, controls))
        self._children: dict[int, tuple[BaseProcess, Connection]] = {}
        """By sentinel, each with where to report its exit status."""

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
        warm_up(first_call, self._libraries)
        gc.freeze()  # Or each worker's collector would copy every page.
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
        serve(calls, self._libraries)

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
        os.killpg(os.getpid(), signal.SIGKILL)  # No worker outlives it.


if __name__ == "__main__":
    main()
