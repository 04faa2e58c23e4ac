"""Queues for workers, arranged so that slow work waits only behind slow work.

A call first gets a short slice of CPU time. If it overruns that, its worker is killed and it starts
again in the next lane, with more. Only the last lane's slice is a limit that the caller sees.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from shortlist.errors import LimitExceeded, Unavailable
from shortlist.sandbox.calls import SandboxCall
from shortlist.sandbox.processes import ForkServer, Worker, WorkerLost

_Outcome = TypeVar("_Outcome")

_RETRIES = 3
_MOST_KEPT_BYTES = 64 << 20


class Lane:
    def __init__(
        self, forks: ForkServer, seconds: float, *, workers: int = 1, niceness: int = 0
    ) -> None:
        self.seconds = seconds
        self._forks = forks
        self._niceness = niceness
        self._threads = ThreadPoolExecutor(workers, "sandbox")
        self._idle: deque[Worker] = deque()
        self._closed = False

    async def submit(self, work: Callable[["Lane"], _Outcome]) -> _Outcome:
        """Runs it on one of the lane's threads, and again if it loses its worker."""
        for _ in range(_RETRIES):
            with suppress(WorkerLost):
                return await self._submit(work)
        return await self._submit(work)

    def fork(self, call: SandboxCall[object]) -> Worker:
        return self._forks.fork(call.warm_up, self._niceness)

    def run(self, call: SandboxCall[_Outcome]) -> _Outcome:
        """On a worker that is kept, with what it has compiled, for the next call.

        One that has grown large is ended instead, since a process seldom gives memory back.
        """
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = self.fork(call)
        try:
            return worker.run(call, self.seconds)
        finally:
            if worker.size > _MOST_KEPT_BYTES:
                worker.close()
            if not worker.is_closed:
                self._idle.append(worker)

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown()
        self._idle.clear()

    async def _submit(self, work: Callable[["Lane"], _Outcome]) -> _Outcome:
        if self._closed:
            raise Unavailable("the server is shutting down")
        return await asyncio.wrap_future(self._threads.submit(work, self))


class Route:
    """One request's way through some lanes. Once it has proved slow, it skips the quick ones."""

    def __init__(self, lanes: Sequence[Lane]) -> None:
        self._lanes = deque(lanes)

    async def run(self, call: SandboxCall[_Outcome]) -> _Outcome:
        return await self.submit(lambda lane: lane.run(call))

    async def submit(self, work: Callable[[Lane], _Outcome]) -> _Outcome:
        while len(self._lanes) > 1:
            with suppress(LimitExceeded):
                return await self._lanes[0].submit(work)
            self._lanes.popleft()
        return await self._lanes[0].submit(work)
