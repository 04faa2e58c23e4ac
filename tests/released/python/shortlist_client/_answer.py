"""The winner of a call, parsed."""

import json
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from shortlist_client._errors import NoValidCandidate
from shortlist_client._request import Schema
from shortlist_client.v1 import shortlist_pb2 as pb

Value_co = TypeVar("Value_co", covariant=True)


@dataclass(frozen=True)
class Answer(Generic[Value_co]):
    value: Value_co
    """An instance of the Pydantic model, the parsed JSON, a template's captures, or the text."""
    text: str
    seed: int | None
    """With n=1, this seed gives this answer again."""
    agreement: float | None
    """The share of the valid candidates that gave this answer."""
    confidence: dict[str, float]
    """From 0 to 1, for each field by JSON pointer or slot name."""
    response: pb.GenerateResponse = field(repr=False)
    """Every candidate, with all its scores."""


def answer_of(
    response: pb.GenerateResponse, request: pb.GenerateRequest, schema: Schema | None
) -> Answer[Any]:
    if not response.HasField("best"):
        raise NoValidCandidate(response)
    best = response.best
    value: object = best.text
    if isinstance(schema, type):
        value = schema.model_validate_json(best.text)
    elif request.constraint.HasField("json_schema"):
        value = json.loads(best.text)
    elif request.constraint.HasField("template"):
        value = dict(best.captures)
    return Answer(
        value=value,
        text=best.text,
        seed=best.seed if best.HasField("seed") else None,
        agreement=best.scores.agreement if best.scores.HasField("agreement") else None,
        confidence={field.path: field.confidence for field in best.fields},
        response=response,
    )
