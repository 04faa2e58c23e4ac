"""The winner of a call, parsed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from shortlist_client._errors import NoValidCandidate, warn_of_ranker
from shortlist_client._schema import Schema, parser_of
from shortlist_client.v1 import shortlist_pb2 as pb

Value_co = TypeVar("Value_co", covariant=True)


@dataclass(frozen=True)
class Answer(Generic[Value_co]):
    value: Value_co
    """A value of the schema's type, the parsed JSON, a template's captures, or the text."""
    text: str
    seed: int | None
    """With n=1, this seed gives this answer again."""
    agreement: float | None
    """The share of the valid candidates that gave this answer."""
    confidence: dict[str, float]
    """From 0 to 1, for each field by JSON pointer or slot name."""
    response: pb.GenerateResponse = field(repr=False)
    """Every candidate, with all its scores."""
    spans: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """For each verbatim field: the slices of the source that it matches."""
    probability: float | None = None
    """With a fitted task: the calibrated probability that the whole answer is right."""
    field_probabilities: dict[str, float] = field(default_factory=dict)
    """The same for each field."""


def answer_of(
    response: pb.GenerateResponse, request: pb.GenerateRequest, schema: Schema | None
) -> Answer[Any]:
    warn_of_ranker(response)
    if not response.HasField("best"):
        raise NoValidCandidate(response)
    value: object = response.best.text
    if request.constraint.HasField("json_schema"):
        value = _first_accepted(response, parser_of(schema))
    elif request.constraint.HasField("template"):
        value = dict(response.best.captures)
    best = response.best
    return Answer(
        value=value,
        text=best.text,
        seed=best.seed if best.HasField("seed") else None,
        agreement=best.scores.agreement if best.scores.HasField("agreement") else None,
        confidence={field.path: field.confidence for field in best.fields},
        response=response,
        spans={f.path: [(s.start, s.end) for s in f.spans] for f in best.fields if f.spans},
        probability=best.scores.probability if best.scores.HasField("probability") else None,
        field_probabilities={
            f.path: f.probability for f in best.fields if f.HasField("probability")
        },
    )


def _first_accepted(response: pb.GenerateResponse, parse: Callable[[str], object]) -> object:
    """Marks in the response those that a type's own validators reject, and ranks the rest."""
    outcomes: dict[str, object] = {}
    accepted: list[pb.Candidate] = []
    for candidate in _valid_in_order(response):
        if candidate.text not in outcomes:
            outcomes[candidate.text] = _outcome(parse, candidate.text, is_needed=not accepted)
        if isinstance(outcome := outcomes[candidate.text], _Rejection):
            candidate.valid, candidate.invalid_reason = False, outcome.reason
        else:
            accepted.append(candidate)
    if not accepted:
        from shortlist_client._pydantic import Rejected

        first: Any = outcomes[response.best.text]
        response.ClearField("best")
        response.ClearField("ranking")
        raise Rejected.of(response, first.error)
    still_ranked = [index for index in response.ranking if response.candidates[index].valid]
    response.ranking[:] = still_ranked or [accepted[0].index]
    response.best.CopyFrom(accepted[0])
    return outcomes[accepted[0].text]


def _valid_in_order(response: pb.GenerateResponse) -> list[pb.Candidate]:
    """The ranking, and then those that `top` or `distinct` left out of it."""
    places = {index: place for place, index in enumerate(response.ranking)}
    return sorted(
        (candidate for candidate in response.candidates if candidate.valid),
        key=lambda c: (places.get(c.index, math.inf), c.forced_end, -c.scores.score),
    )


@dataclass(frozen=True)
class _Rejection:
    error: Exception
    reason: str


def _outcome(parse: Callable[[str], object], text: str, *, is_needed: bool) -> object:
    """A validator that crashes is the caller's to see, unless there is an answer already."""
    try:
        return parse(text)
    except Exception as error:
        if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
            from shortlist_client._pydantic import reason

            return _Rejection(error, reason(error))
        if is_needed:
            raise
        return _Rejection(error, f"its validator raised {error!r}")
