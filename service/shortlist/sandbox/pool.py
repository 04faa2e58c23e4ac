"""Keeps a worker ready, and starts more only while one is held up."""

import asyncio
import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe
from typing import Any, TypeVar

from shortlist.errors import Unavailable
from shortlist.limits import SANDBOX_BYTES
from shortlist.model.vocabulary import Vocabulary
from shortlist.sandbox.calls import SandboxCall, TryConstraint

_Outcome = TypeVar("_Outcome")

_WORKER_WAIT_SECONDS = 0.3
_LONGEST_WAIT = 120.0


class LimitExceeded(Exception):
    """A call broke a cap, and its worker is gone."""


class Sandbox:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._closed = False
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        self._idle.put(_Worker(vocabulary))
        # Two lanes, so that slow constraints never hold up the verdicts of running requests.
        self._trials = ThreadPoolExecutor(3, "trial")
        self._others = ThreadPoolExecutor(3, "verdict")

    async def run(self, call: SandboxCall[_Outcome], seconds: float) -> _Outcome:
        self._require_open()
        lane = self._trials if isinstance(call, TryConstraint) else self._others
        return await asyncio.wrap_future(lane.submit(self._run, call, seconds))

    def close(self) -> None:
        self._closed = True
        for lane in (self._trials, self._others):
            lane.shutdown()
        while not self._idle.empty():
            self._idle.get().close()

    def _require_open(self) -> None:
        if self._closed:
            raise Unavailable("the server is shutting down")

    def _run(self, call: SandboxCall[_Outcome], seconds: float) -> _Outcome:
        self._require_open()
        worker = self._take()
        outcome: _Outcome | Exception = worker.run(call, seconds)
        if self._idle.empty():
            self._idle.put(worker)
        else:
            worker.close()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _take(self) -> "_Worker":
        try:
            if (worker := self._idle.get(timeout=_WORKER_WAIT_SECONDS)).is_alive():
                return worker
            worker.close()
        except queue.Empty:
            pass
        return _Worker(self._vocabulary)


class _Worker:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "shortlist.sandbox.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,  # A native library's last words quote the caller's text.
                start_new_session=True,  # Out of the reach of Ctrl-C.
                # Each thread's arena would count against the cap on address space.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"},
            )
        self._connection.send((vocabulary.pieces, vocabulary.end_tokens))
        self._connection.recv()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run(self, call: SandboxCall[Any], seconds: float) -> Any:
        try:
            self._connection.send((call, seconds))
            if self._connection.poll(_LONGEST_WAIT):
                return self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.wait()
        timed_out = self._process.poll() in (None, -signal.SIGPROF)
        self.close()
        if timed_out:
            raise LimitExceeded(f"takes more than the limit of {seconds:g} s")
        raise LimitExceeded(
            f"overflows the stack, or the limit of {SANDBOX_BYTES >> 20} MiB of memory"
        )

    def close(self) -> None:
        self._connection.close()
        self._process.kill()
        self._process.wait()
