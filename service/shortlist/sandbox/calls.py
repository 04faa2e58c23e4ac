"""What the sandbox can be asked to do. Each `run` happens in a worker."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import psutil

from shortlist.constraints.backends.guidance import GuidanceGrammar, GuidanceMatcher, Intersection
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.types.answer import Verdict
from shortlist.types.matcher import Matcher
from shortlist.types.response import Scores

if TYPE_CHECKING:
    from shortlist.constraints.expressions import Expression

_Outcome_co = TypeVar("_Outcome_co", covariant=True)

START = 0
"""The number of a hosted mask's first matcher."""

_hosted: dict[int, Matcher] = {}
_verifier = lru_cache(16)(Constraint.verifier)


@lru_cache(256)
def _compiled(tried: "TryExpression") -> "Expression":
    from shortlist.constraints.expressions import Expression  # CEL takes 12 MB; not all need it.

    return Expression(tried.field, tried.text, numeric=tried.numeric)


class SandboxCall(Protocol[_Outcome_co]):
    @property
    def warm_up(self) -> "SandboxCall[object] | None":
        """A call with nothing of the caller's in it, which does the set-up that this one needs."""

    def run(self, libraries: Libraries) -> _Outcome_co: ...

    def __hash__(self) -> int: ...


@dataclass(frozen=True)
class _Import:
    module: str
    warm_up = None

    def run(self, libraries: Libraries) -> None:
        import_module(self.module)


@dataclass(frozen=True)
class Read(Generic[_Outcome_co]):
    """Parses and validates a request's bytes. Raises InvalidRequest."""

    reader: Callable[..., _Outcome_co]
    data: bytes
    options: tuple[object, ...] = ()

    @property
    def warm_up(self) -> _Import:
        return _Import(self.reader.__module__)

    def run(self, libraries: Libraries | None = None) -> _Outcome_co:
        return self.reader(self.data, *self.options)


@dataclass(frozen=True)
class Trial:
    grammars: tuple[GuidanceGrammar, ...]
    """With none, the worker hosts the mask."""
    checked_afterwards: tuple[str, ...]
    size: int


@dataclass(frozen=True)
class Compile:
    """Does all that will be done before the first token. Raises InvalidRequest."""

    constraint: Constraint
    source: str

    @property
    def warm_up(self) -> "Compile":
        return Compile(self.constraint.example(), "")

    def run(self, libraries: Libraries) -> Trial:
        self.constraint.verifier(self.source)
        mask = self.constraint.compile(libraries, self.source)
        with self.constraint.as_invalid_request():
            matcher = mask.start.copy()
            for token in matcher.forced():
                matcher.advance(token)
            matcher.allowed()
        _hosted[START] = start = mask.start
        grammars = start.grammars if isinstance(start, GuidanceMatcher | Intersection) else ()
        return Trial(grammars, mask.checked_afterwards, psutil.Process().memory_full_info().uss)


@dataclass(frozen=True)
class AskMatcher:
    """Calls a method of a hosted matcher. For `copy`, the argument is the number of the new one."""

    number: int
    method: str
    argument: int | None
    dropped: tuple[int, ...]
    warm_up = None

    def run(self, libraries: Libraries) -> object:
        for number in self.dropped:
            del _hosted[number]
        method = getattr(_hosted[self.number], self.method)
        if self.argument is None:
            return method()
        if self.method == "copy":
            _hosted[self.argument] = method()
            return None
        return method(self.argument)


@dataclass(frozen=True)
class VerifyText:
    constraint: Constraint
    source: str
    text: str

    @property
    def warm_up(self) -> "VerifyText":
        return VerifyText(self.constraint.example(), "", "1")

    def run(self, libraries: Libraries) -> Verdict:
        return _verifier(self.constraint, self.source)(self.text)


@dataclass(frozen=True)
class TryExpression:
    """Raises InvalidRequest."""

    field: str
    text: str
    numeric: bool

    @property
    def warm_up(self) -> "TryExpression":
        return TryExpression("", "true", numeric=False)

    def run(self, libraries: Libraries) -> None:
        _compiled(self)


@dataclass(frozen=True)
class Evaluate:
    """Gives the expression's value, or the reason why it has none."""

    expression: TryExpression
    text: str
    output: object
    source: str
    scores: Scores

    @property
    def warm_up(self) -> TryExpression:
        return self.expression.warm_up

    def run(self, libraries: Libraries) -> float | str:
        return _compiled(self.expression).evaluate(self.text, self.output, self.source, self.scores)
