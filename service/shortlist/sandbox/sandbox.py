"""Separate workers for reading requests, for indexing examples, for compiling and for verifying."""

from functools import partial
from typing import TypeVar

from shortlist.constraints.constraint import Constraint
from shortlist.errors import as_refusal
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
from shortlist.sandbox.hosted import Compiled, Host
from shortlist.sandbox.lanes import Lane, Route
from shortlist.sandbox.masks import Compile
from shortlist.sandbox.processes import ForkServer, Worker, WorkerLost

_Parsed = TypeVar("_Parsed")

_QUICK_SECONDS = 0.1
_SECONDS_A_CHARACTER = 1e-6
_BEHIND_THE_ENGINE = 5  # A niceness.


class Sandbox:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._forks = ForkServer(vocabulary)
        quick = partial(Lane, self._forks, _QUICK_SECONDS, workers=2)
        slow = partial(Lane, self._forks, niceness=_BEHIND_THE_ENGINE)
        self._reading = [quick(), slow(READ_SECONDS)]
        self._indexing = [quick(), slow(INDEX_SECONDS)]
        self._verifying = [quick(), slow(VERDICT_SECONDS)]
        # The engine will wait for these workers' masks, so none of them is behind it.
        longer = [Lane(self._forks, limit) for limit in (KBNF_COMPILE_SECONDS, COMPILE_SECONDS)]
        self._compiling = [quick(), *longer]

    async def read(self, call: Read[_Parsed]) -> _Parsed:
        with as_refusal("request", "reading it"):
            return await Route(self._reading).run(call)

    async def index(self, call: SandboxCall[_Parsed]) -> _Parsed:
        with as_refusal("examples", "checking and indexing them"):
            return await Route(self._indexing).run(call)

    def verdicts(self) -> Route:
        """For all of one request's verdicts and expressions."""
        return Route(self._verifying)

    async def compile(self, constraint: Constraint, source: str | None) -> Compiled:
        likely = len(source or "") * _SECONDS_A_CHARACTER  # A shorter slice would only be lost.
        lanes = [
            each for each in self._compiling if likely < each.seconds <= constraint.compile_seconds
        ]
        with as_refusal(constraint.field, "compiling it"):
            return await Route(lanes).submit(partial(_compile, Compile(constraint, source)))

    def close(self) -> None:
        self._forks.close()
        for lane in (*self._reading, *self._indexing, *self._verifying, *self._compiling):
            lane.close()


def _compile(call: Compile, lane: Lane) -> Compiled:
    worker = lane.fork(call)
    try:
        checked_afterwards, outline = worker.run(call, lane.seconds)
    except Exception:
        worker.close()  # The traceback may keep it for long.
        raise
    is_slow = lane.seconds > _QUICK_SECONDS

    def again() -> Worker:
        """The engine waits for this, so a slow one is left to the caller's retry."""
        if is_slow:
            raise WorkerLost
        (replacement := lane.fork(call)).run(call, MASK_SECONDS)
        return replacement

    return Compiled(Host(worker, again), checked_afterwards, outline, is_slow)
