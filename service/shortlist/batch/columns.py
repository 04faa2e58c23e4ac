"""Spreads an answer over a spreadsheet's columns."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from shortlist.batch.run import Record
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.constraints.schema.shapes import Shape
from shortlist.constraints.schema.spelling import types_of
from shortlist.wire.requests import read_check
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb

Keys = tuple[str, ...]
"""The way to a field. The whole answer's is empty."""

_DEEPEST = 4
_MOST_FIELDS = 1000


def constraint_of(options: Mapping[str, Any]) -> Constraint | None:
    request = build_request("", **options)
    if not request.HasField("constraint"):
        return None
    check = pb.CheckConstraintRequest(constraint=request.constraint)
    return read_check(check.SerializeToString())[0]


def fields_of(constraint: Constraint | None) -> list[Keys]:
    if isinstance(constraint, Template):
        return [(name,) for name in dict(constraint.slots)]
    if isinstance(constraint, JsonSchema):
        return list(islice(_leaves([constraint.shape()], (), set()), _MOST_FIELDS))
    return [()]


def _leaves(shapes: Sequence[Shape], keys: Keys, above: set[Keys]) -> Iterator[Keys]:
    """A union of objects has the fields of all. One that recurs stays in one column."""
    objects = [each for shape in shapes for each in shape.variants if "object" in each.types]
    names = tuple(dict.fromkeys(key for each in objects for key in each.keys))
    is_object = all(types_of(shape) <= {"object", "null"} for shape in shapes) or not keys
    if not (names and is_object) or names in above or len(keys) == _DEEPEST:
        yield keys
        return
    for name in names:
        members = [each.member(name) for each in objects if name in each.keys]
        yield from _leaves(members, (*keys, name), above | {names})


def value_at(value: object, keys: Keys) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def has_more(value: object, fields: Sequence[Keys]) -> bool:
    """Whether some part of it is in none of these fields."""
    if () in fields or value is None:
        return False
    if not (fields and isinstance(value, dict)):
        return True
    return any(
        has_more(member, [keys[1:] for keys in fields if keys[0] == key])
        for key, member in value.items()
    )


def confidence_of(outcome: Record, n: int) -> float:
    """One number to sort the rows by: the best that the answer has."""
    scores = outcome["scores"]
    if "probability" in scores:
        return float(scores["probability"])
    if "fields" in outcome:
        return float(min(field["confidence"] for field in outcome["fields"]))
    if "seed" not in outcome and "score" in scores:  # Every option was scored.
        return float(scores["score"])
    if n > 1 and "agreement" in scores:
        return float(scores["agreement"])
    return math.exp(scores["logprob"])
