"""What the sandbox can be asked to do. Each `run` happens in the worker."""

from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Protocol, TypeVar

from shortlist.constraints.masks import Masks, blaming
from shortlist.constraints.verdict import judge_for
from shortlist.types.answer import Verdict
from shortlist.types.constraint import Constraint
from shortlist.types.response import Scores

if TYPE_CHECKING:
    from shortlist.constraints.expressions import Expression

_Outcome_co = TypeVar("_Outcome_co", covariant=True)

_judge_for = lru_cache(16)(judge_for)


@lru_cache(256)
def _compiled(tried: "TryExpression") -> "Expression":
    from shortlist.constraints.expressions import Expression  # CEL takes 12 MB; not all need it.

    return Expression(tried.field, tried.text, numeric=tried.numeric)


class Errand(Protocol[_Outcome_co]):
    def run(self, masks: Masks) -> _Outcome_co: ...


@dataclass(frozen=True)
class TryConstraint:
    """Does all that the server will do before the first token. Raises InvalidRequest."""

    constraint: Constraint
    source: str

    def run(self, masks: Masks) -> None:
        _judge_for(self.constraint, self.source)
        matcher = masks.compile(self.constraint, self.source).start
        with blaming(self.constraint):
            for token in matcher.forced():
                matcher.advance(token)
            matcher.allowed()


@dataclass(frozen=True)
class Judge:
    constraint: Constraint
    source: str
    text: str

    def run(self, masks: Masks) -> Verdict:
        return _judge_for(self.constraint, self.source)(self.text)


@dataclass(frozen=True)
class TryExpression:
    """Raises InvalidRequest."""

    field: str
    text: str
    numeric: bool

    def run(self, masks: Masks) -> None:
        _compiled(self)


@dataclass(frozen=True)
class Evaluate:
    """Gives the expression's value, or the reason why it has none."""

    expression: TryExpression
    text: str
    output: object
    source: str
    scores: Scores

    def run(self, masks: Masks) -> float | str:
        return _compiled(self.expression).evaluate(self.text, self.output, self.source, self.scores)
