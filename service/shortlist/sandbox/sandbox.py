"""Separate workers for reading requests, for compiling and for verifying."""

from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from shortlist.constraints.backends.guidance import Intersection
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint, Mask
from shortlist.errors import as_refusal
from shortlist.limits import COMPILE_SECONDS, KBNF_COMPILE_SECONDS, READ_SECONDS, VERDICT_SECONDS
from shortlist.model.vocabulary import Vocabulary
from shortlist.sandbox.calls import Compile, Read
from shortlist.sandbox.hosted import Host, HostedMatcher
from shortlist.sandbox.lanes import Lane, Route
from shortlist.sandbox.processes import ForkServer

_Parsed = TypeVar("_Parsed")

_QUICK_SECONDS = 0.1
_BEHIND_THE_ENGINE = 5  # A niceness.


@dataclass(frozen=True)
class Compiled:
    mask: Mask
    size: int
    """The bytes that compiling it added to a process."""
    is_slow: bool
    host: Host | None

    @property
    def is_lost(self) -> bool:
        return self.host is not None and self.host.has_ended


class Sandbox:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._forks = ForkServer(vocabulary)
        self._libraries = Libraries(vocabulary)
        quick = partial(Lane, self._forks, _QUICK_SECONDS, workers=2)
        slow = partial(Lane, self._forks, niceness=_BEHIND_THE_ENGINE)
        self._reading = [quick(), slow(READ_SECONDS)]
        self._verifying = [quick(), slow(VERDICT_SECONDS)]
        # The engine waits for a host's masks, so a lane that can start one is not behind it.
        self._compiling = [quick(), Lane(self._forks, KBNF_COMPILE_SECONDS), slow(COMPILE_SECONDS)]

    async def read(self, call: Read[_Parsed]) -> _Parsed:
        with as_refusal("request", "reading it"):
            return await Route(self._reading).run(call)

    def verdicts(self) -> Route:
        """For all of one request's verdicts and expressions."""
        return Route(self._verifying)

    async def compile(self, constraint: Constraint, source: str) -> Compiled:
        lanes = [lane for lane in self._compiling if lane.seconds <= constraint.compile_seconds]
        with as_refusal(constraint.field, "compiling it"):
            return await Route(lanes).submit(partial(self._compile, Compile(constraint, source)))

    def close(self) -> None:
        self._forks.close()
        for lane in (*self._reading, *self._verifying, *self._compiling):
            lane.close()

    def _compile(self, call: Compile, lane: Lane) -> Compiled:
        """In a worker of its own, which gives its memory back, or else stays as the host."""
        worker, guidance = lane.fork(call), self._libraries.guidance
        trial, is_slow = worker.run(call, lane.seconds), lane.seconds > _QUICK_SECONDS
        if not trial.grammars:
            host = Host(worker, guidance)
            return Compiled(Mask(HostedMatcher(host)), trial.size, is_slow, host)
        worker.close()
        with call.constraint.as_invalid_request():
            lead, *other = map(guidance.matcher, trial.grammars)
            start = Intersection(lead, *other) if other else lead
            start.allowed()  # What that builds, every copy inherits.
        return Compiled(Mask(start, trial.checked_afterwards), trial.size, is_slow, None)
