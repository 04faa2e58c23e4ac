"""The calls that read requests, verify texts and evaluate CEL. Each `run` happens in a worker."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.changes import Wish, find_changes
from shortlist.constraints.constraint import Constraint, Verify
from shortlist.constraints.form import Form, Values, form_of
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.schema.document import Document
from shortlist.constraints.schema.pieces import PiecePlan, plan_pieces
from shortlist.constraints.source import KnownQuotations, Source
from shortlist.errors import InvalidRequest
from shortlist.types.answer import Change, Harm, Verdict
from shortlist.types.constraint import Part

if TYPE_CHECKING:
    from shortlist.constraints.cel import Expression

_Outcome_co = TypeVar("_Outcome_co", covariant=True)


@lru_cache(16)
def _for_any_source(constraint: Constraint) -> tuple[Source, Verify]:
    return (source := Source(None)), constraint.verifier(source)


def _verifier(constraint: Constraint, text: str) -> Verify:
    """It serves only until the next call with the same constraint."""
    source, verify = _for_any_source(constraint)
    if not (source.is_known and source.text == text):
        source.become(text)
    return verify


@lru_cache(16)
def _form(constraint: Constraint) -> Form:
    _for_any_source(constraint)  # It makes the refusals.
    return replace(form_of(constraint), outline=constraint.outline())


@lru_cache(256)
def _compiled(tried: "CelProgram") -> "Expression":
    from shortlist.constraints.cel import Expression  # The import takes 12 MB.

    return Expression(tried.field, tried.text, numeric=tried.numeric)


class SandboxCall(Protocol[_Outcome_co]):
    @property
    def warm_up(self) -> "SandboxCall[object] | None":
        """A call without the caller's data, which does the slow set-up that this one needs."""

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
class VerifyText:
    """Gives the verdict on a finished text, with any values that the mask changed."""

    constraint: Constraint
    source: str
    text: str
    wishes: tuple[Wish, ...] = ()

    @property
    def warm_up(self) -> "VerifyText":
        return VerifyText(self.constraint.example(), "", "1")

    def run(self, libraries: Libraries) -> Verdict:
        verify = _verifier(self.constraint, self.source)
        if isinstance(answer := verify(self.text), str) or not self.wishes:
            return answer
        unbounded = self._verify_unbounded if self.constraint.has_bounds else None
        changes = find_changes(self.text, answer, self.wishes, verify, unbounded)
        inventions = (self.constraint.invention(self.text, answer, *w[:2]) for w in self.wishes)
        wrong = [Change(Harm.WRONG, each) for each in inventions if each]
        return replace(answer, changes=(*wrong[:1], *changes))

    def _verify_unbounded(self, text: str) -> Verdict:
        try:
            return _verifier(self.constraint.unbounded, self.source)(text)
        except InvalidRequest as error:  # What looked like a bound was something else.
            return error.problem


@dataclass(frozen=True)
class PlanPieces:
    """Raises InvalidRequest if the schema is not sound."""

    schema: str

    @property
    def warm_up(self) -> "PlanPieces":
        return PlanPieces(JsonSchema.example_text)

    def run(self, libraries: Libraries) -> PiecePlan:
        return plan_pieces(self.schema)


@dataclass(frozen=True)
class DescribeForm:
    """What a reader needs of a constraint, without a mask. Raises InvalidRequest."""

    constraint: Constraint

    @property
    def warm_up(self) -> "DescribeForm":
        return DescribeForm(self.constraint.example())

    def run(self, libraries: Libraries) -> Form:
        return _form(self.constraint)


@dataclass(frozen=True, eq=False)
class FillIn:
    form: Form
    values: Values

    @property
    def warm_up(self) -> PlanPieces:
        return PlanPieces(JsonSchema.example_text)

    def run(self, libraries: Libraries) -> Constraint:
        return self.form.filled_in(self.values)


@dataclass(frozen=True)
class VerifyMerged:
    """Why a merged answer breaks its schema, if it does."""

    schema: str
    text: str
    quoted: frozenset[str]

    @property
    def warm_up(self) -> PlanPieces:
        return PlanPieces(JsonSchema.example_text)

    def run(self, libraries: Libraries) -> str:
        return Document(self.schema, KnownQuotations(self.quoted)).first_error(
            json.loads(self.text)
        )


@dataclass(frozen=True)
class CelProgram:
    """A CEL expression. Running the call only compiles it. Raises InvalidRequest."""

    field: str
    text: str
    numeric: bool

    @property
    def warm_up(self) -> "CelProgram":
        return CelProgram("", "true", numeric=False)

    def run(self, libraries: Libraries) -> None:
        _compiled(self)


@dataclass(frozen=True)
class Reads:
    """What an expression reads, according to its syntax tree."""

    scores: frozenset[str]
    """The scores that it names: `scores.a`, `scores['a']`, `has(scores.a)` or `'a' in scores`."""
    any_score: bool
    """Whether it uses `scores` in a way that hides which are read, such as `size(scores)`."""
    source: bool


@dataclass(frozen=True, eq=False)
class Examine:
    """Checks an expression against the shapes of its variables. Raises InvalidRequest."""

    expression: CelProgram
    output: Part
    scores: Part

    @property
    def warm_up(self) -> CelProgram:
        return self.expression.warm_up

    def run(self, libraries: Libraries) -> Reads:
        found = _compiled(self.expression).examine(self.output, self.scores)
        keys = {each.first_key for each in found if each.variable == "scores"}
        named = frozenset(key for key in keys if isinstance(key, str))
        return Reads(named, keys != named, any(each.variable == "source" for each in found))


@dataclass(frozen=True, eq=False)
class Evaluate:
    """Gives the expression's value, or the reason why it has none."""

    expression: CelProgram
    text: str
    output: object
    source: str
    scores: Mapping[str, float | Mapping[str, float]]

    @property
    def warm_up(self) -> CelProgram:
        return self.expression.warm_up

    def run(self, libraries: Libraries) -> float | str:
        return _compiled(self.expression).evaluate(self.text, self.output, self.source, self.scores)
