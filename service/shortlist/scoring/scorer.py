"""The protocol for everything that weighs candidates: methods, checks, judges and the ranker.

A scorer only declares what it needs. From the declarations, `select.py` works out which scorers
run, in what order and when, and which requests to refuse.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from operator import attrgetter
from typing import ClassVar, NamedTuple

from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared
from shortlist.scoring.pool import Pool, Score, ValidCandidate
from shortlist.scoring.stopping import Rule


class Needs(Enum):
    """How much of the pool a score depends on."""

    CANDIDATE = auto()
    """Only the candidate itself, so a check may read the score."""
    POOL = auto()
    """The other valid candidates too, however many were sampled."""
    WHOLE_POOL = auto()
    """A pool that neither `fill` nor `prune` has cut short."""


class Readable(NamedTuple):
    """The declarations of a score that CEL may read."""

    needs: Needs
    parts: Sequence[str]
    problem: str
    """Why this request does not have the score, if it does not."""


@dataclass(frozen=True)
class ScoringContext:
    """What a scorer may use besides the request."""

    call: CallContext
    prepared: Prepared
    scores_options: bool
    """Whether the candidates are the options of a list of choices, and are not sampled."""
    readable: Mapping[str, Readable]


class Scorer(ABC):
    """Gives each valid candidate a score. A new instance is made for each request."""

    name: ClassVar[str]
    """Its name as a method, in an expression (`scores.NAME`) and in the `reads` of others."""
    needs: Needs = Needs.CANDIDATE
    reads: Set[str] = frozenset()
    """The scores that it finds in `ValidCandidate.scores`. Those scorers run first."""
    option: ClassVar[str] = ""
    """The request field that configures it. Setting the field makes it the default method."""
    requires_option: ClassVar[bool] = True
    option_advice: ClassVar[str] = ""
    """Tells a caller who left the option out how to come by it."""
    may_reject: ClassVar[bool] = False
    """Whether a score may have a `rejection`, which makes its candidate invalid."""
    uses_model: ClassVar[bool] = False
    """Whether it runs the model, which costs less for many candidates at once."""
    is_readable: ClassVar[bool] = True
    """Whether checks and expressions may read it."""
    is_reported: ClassVar[bool] = False
    """Whether it runs under every method, so that `report` can put it in the response."""
    lower_is_better: ClassVar[bool] = False
    pruning: ClassVar[type[Rule] | None] = None
    """The stopping rule for `prune`, if it has one."""

    def __init__(self, request: Request) -> None:
        self.request = request

    @property
    def has_option(self) -> bool:
        """Whether the request sets its `option`."""
        return bool(self.option) and attrgetter(self.option)(self.request) not in (None, {})

    @property
    def needs_every_option(self) -> bool:
        """Whether, as the method, it has the options of the choices scored instead of sampled."""
        return False

    @property
    def parts(self) -> Sequence[str]:
        """If an expression reads it in parts, as in `scores.judges.NAME`: their names."""
        return ()

    async def prepare(self, context: ScoringContext) -> None:
        """Runs before anything is generated. It may set `reads`, or raise InvalidRequest."""
        self.context = context

    async def problem_with(self, entry: ValidCandidate) -> str:
        """Why the candidate can never be scored, if that is quick to tell as soon as it ends."""
        return ""

    @abstractmethod
    async def score(self, pool: Pool) -> Sequence[Score]:
        """One score per candidate, in order. It runs on the event loop, and must not block it."""

    def report(self, pool: Pool) -> Pool:
        """Copies its scores into the candidates, where the response has fields for them."""
        return pool
