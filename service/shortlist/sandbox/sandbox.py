"""Runs calls in worker processes, in lanes, so that slow work waits only behind slow work.

Reading, indexing, compiling and verifying each have their own lanes. A call first gets a short
slice of CPU time. If it overruns, its worker is killed and it starts again in the next lane, with
more. Only the last lane's slice is a limit that the caller sees.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from shortlist.constraints.constraint import Constraint
from shortlist.errors import LimitExceeded, Unavailable, as_refusal
from shortlist.limits import (
    COMPILE_SECONDS,
    INDEX_SECONDS,
    KBNF_COMPILE_SECONDS,
    MASK_SECONDS,
    READ_SECONDS,
    VERDICT_SECONDS,
)
from shortlist.model.vocabulary import Vocabulary
from shortlist.sandbox.calls import Read, SandboxCall
from shortlist.sandbox.masks import Compile, Compiled, MaskWorker
from shortlist.sandbox.processes import ForkServer, ForkServerProcess, Worker, WorkerLost

_Outcome = TypeVar("_Outcome")

_RETRIES = 3
_MOST_KEPT_BYTES = 64 << 20
_QUICK_SECONDS = 0.1
_SECONDS_PER_CHARACTER = 1e-6  # To index a source. A lane with less time would only lose it.
_SLOW_LANE_NICENESS = 5


class Lane:
    """A queue of calls, with workers that give each call `seconds` of CPU time.

    One tenant uses at most `workers` at once, and so leaves the `spare` ones to others.
    """

    def __init__(
        self, forks: ForkServer, seconds: float, workers: int = 1, spare: int = 0, niceness: int = 0
    ) -> None:
        self.seconds = seconds
        self._forks = forks
        self._niceness = niceness
        self._threads = ThreadPoolExecutor(workers + spare, "sandbox")
        self._workers = workers
        self._turns = WeakValueDictionary[str, asyncio.Semaphore]()
        self._idle: deque[Worker] = deque()
        self._closed = False

    async def submit(self, work: Callable[["Lane"], _Outcome], tenant: str) -> _Outcome:
        """Runs `work` on one of the lane's threads, and again if it loses its worker."""
        async with self._turns.setdefault(tenant, asyncio.Semaphore(self._workers)):
            for _ in range(_RETRIES):
                with suppress(WorkerLost):
                    return await self._submit(work)
            return await self._submit(work)

    def fork(self, call: SandboxCall[object]) -> Worker:
        return self._forks.fork(call.warm_up, self._niceness)

    def run(self, call: SandboxCall[_Outcome]) -> _Outcome:
        """Runs the call on a worker that is then kept, with whatever it has compiled.

        A worker that has grown large is ended instead, since a process seldom gives memory back.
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
    """One request's path through some lanes. After an overrun, it skips that lane for good."""

    def __init__(self, lanes: Sequence[Lane], tenant: str = "") -> None:
        self._lanes = lanes
        self._tenant = tenant
        self._overrun: set[Lane] = set()

    async def run(self, call: SandboxCall[_Outcome]) -> _Outcome:
        return await self.submit(lambda lane: lane.run(call))

    async def submit(self, work: Callable[[Lane], _Outcome]) -> _Outcome:
        *earlier, last = self._lanes
        for lane in earlier:
            if lane not in self._overrun:
                with suppress(LimitExceeded):
                    return await lane.submit(work, self._tenant)
                self._overrun.add(lane)
        return await last.submit(work, self._tenant)


class Sandbox:
    def __init__(self, vocabulary: Vocabulary, started: ForkServerProcess | None = None) -> None:
        self._forks = ForkServer(vocabulary, started)
        quick = partial(Lane, self._forks, _QUICK_SECONDS, workers=2)
        slow = partial(Lane, self._forks, niceness=_SLOW_LANE_NICENESS)
        self._reading = [quick(), slow(READ_SECONDS)]
        self._indexing = [quick(), slow(INDEX_SECONDS)]
        self._verifying = [quick(), slow(VERDICT_SECONDS)]
        longer = [Lane(self._forks, limit) for limit in (KBNF_COMPILE_SECONDS, COMPILE_SECONDS)]
        self._compiling = [quick(spare=2), *longer]

    async def read(self, call: Read[_Outcome]) -> _Outcome:
        with as_refusal("request", "reading it"):
            return await Route(self._reading).run(call)

    async def index(self, call: SandboxCall[_Outcome]) -> _Outcome:
        with as_refusal("examples", "checking and indexing them"):
            return await Route(self._indexing).run(call)

    def verdicts(self, tenant: str) -> Route:
        """A route for all of one request's verdicts and expressions."""
        return Route(self._verifying, tenant)

    async def compile(self, constraint: Constraint, source: str | None, tenant: str) -> Compiled:
        expected = len(source or "") * _SECONDS_PER_CHARACTER
        lanes = [n for n in self._compiling if expected < n.seconds <= constraint.compile_seconds]
        with as_refusal(constraint.field, "compiling it"):
            return await Route(lanes, tenant).submit(partial(_compile, constraint, source))

    def close(self) -> None:
        self._forks.close()
        for lane in (*self._reading, *self._indexing, *self._verifying, *self._compiling):
            lane.close()


def _compile(constraint: Constraint, source: str | None, lane: Lane) -> Compiled:
    is_slow = lane.seconds > _QUICK_SECONDS
    call = Compile(constraint, source, niceness=_SLOW_LANE_NICENESS if is_slow else 0)
    worker = lane.fork(call)
    try:
        checked_afterwards, outline = worker.run(call, lane.seconds)
    except Exception:
        worker.close()  # The traceback could keep the process alive.
        raise

    def replacement_worker() -> Worker:
        """The engine waits for this, so a slow compile is left to the caller's retry."""
        if is_slow:
            raise WorkerLost
        (replacement := lane.fork(call)).run(call, MASK_SECONDS)
        return replacement

    return Compiled(MaskWorker(worker, replacement_worker), checked_afterwards, outline, is_slow)
