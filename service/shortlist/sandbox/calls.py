"""What the sandbox can be asked to do. Each `run` happens in the worker."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.types.answer import Verdict
from shortlist.types.response import Scores

if TYPE_CHECKING:
    from shortlist.constraints.expressions import Expression

_Outcome_co = TypeVar("_Outcome_co", covariant=True)

_verifier = lru_cache(16)(Constraint.verifier)


@lru_cache(256)
def _compiled(tried: "TryExpression") -> "Expression":
    from shortlist.constraints.expressions import Expression  # CEL takes 12 MB; not all need it.

    return Expression(tried.field, tried.text, numeric=tried.numeric)


class SandboxCall(Protocol[_Outcome_co]):
    def run(self, libraries: Libraries) -> _Outcome_co: ...


@dataclass(frozen=True)
class TryConstraint:
    """Does all that the server will do before the first token. Raises InvalidRequest."""

    constraint: Constraint
    source: str

    def run(self, libraries: Libraries) -> None:
        _verifier(self.constraint, self.source)
        matcher = self.constraint.compile(libraries, self.source).start
        with self.constraint.as_invalid_request():
            for token in matcher.forced():
                matcher.advance(token)
            matcher.allowed()


@dataclass(frozen=True)
class VerifyText:
    constraint: Constraint
    source: str
    text: str

    def run(self, libraries: Libraries) -> Verdict:
        return _verifier(self.constraint, self.source)(self.text)


@dataclass(frozen=True)
class TryExpression:
    """Raises InvalidRequest."""

    field: str
    text: str
    numeric: bool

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

    def run(self, libraries: Libraries) -> float | str:
        return _compiled(self.expression).evaluate(self.text, self.output, self.source, self.scores)
