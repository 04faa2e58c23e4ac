"""Parses the valid candidates. A type's own validators may reject some."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shortlist_client._schema import Schema, parser_of
from shortlist_client.v1 import shortlist_pb2 as pb


def values_of(
    response: pb.GenerateResponse, constraint: pb.Constraint, schema: Schema | None
) -> dict[str, object]:
    """By text, for those that stay valid. The response must have a `best`."""
    if constraint.HasField("json_schema"):
        return _accepted(response, parser_of(schema))
    has_slots, valid = constraint.HasField("template"), [response.best, *valid_in_order(response)]
    return {c.text: dict(c.captures) if has_slots else c.text for c in valid}


def valid_in_order(response: pb.GenerateResponse) -> list[pb.Candidate]:
    """The ranking, and then those that were left out of it."""
    places = {index: place for place, index in enumerate(response.ranking)}
    return sorted(
        (candidate for candidate in response.candidates if candidate.valid),
        key=lambda c: (places.get(c.index, math.inf), c.forced_end, -c.scores.score),
    )


def rerank(response: pb.GenerateResponse, valid: list[pb.Candidate], top: int | None) -> None:
    """In the order of `valid`. One that was not ranked comes in only if no other is left."""
    ranked = set(response.ranking)
    kept = [candidate for candidate in valid if candidate.index in ranked] or valid[:1]
    response.ranking[:] = [candidate.index for candidate in kept[:top]]
    if kept:
        response.best.CopyFrom(kept[0])
    else:
        response.ClearField("best")


def _accepted(response: pb.GenerateResponse, parse: Callable[[str], object]) -> dict[str, object]:
    outcomes: dict[str, Any] = {}
    accepted: list[pb.Candidate] = []
    for candidate in valid_in_order(response):
        if candidate.text not in outcomes:
            outcomes[candidate.text] = _outcome(parse, candidate.text, is_needed=not accepted)
        if isinstance(outcome := outcomes[candidate.text], _Rejection):
            candidate.valid, candidate.invalid_reason = False, outcome.reason
        else:
            accepted.append(candidate)
    first = outcomes[response.best.text]
    rerank(response, accepted, None)
    if not accepted:
        from shortlist_client._pydantic import Rejected

        raise Rejected.of(response, first.error)
    return {candidate.text: outcomes[candidate.text] for candidate in accepted}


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
