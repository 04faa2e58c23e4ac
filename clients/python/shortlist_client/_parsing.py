"""Parses the valid candidates. A type's own validators may reject some."""

import json
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from shortlist_client._schema import Schema, parser_of
from shortlist_client._tools import Tool, parsers_of
from shortlist_client.v1 import shortlist_pb2 as pb

_Parse = Callable[[pb.Candidate], object]


def said(candidate: pb.Candidate) -> Hashable:
    """The same for candidates that wrote the same."""
    return candidate.text, *((call.name, call.arguments) for call in candidate.tool_calls)


def is_json(constraint: pb.Constraint) -> bool:
    """Whether the text of an answer that makes no call is JSON."""
    return constraint.HasField("json_schema") or bool(constraint.tools.answer_schema)


def values_of(
    response: pb.GenerateResponse,
    constraint: pb.Constraint,
    schema: Schema | None,
    tools: Iterable[Tool],
) -> dict[Hashable, object]:
    """By what they said, for those that stay valid. The response must have a `best`."""
    parse_text, parsers = parser_of(schema) if is_json(constraint) else str, parsers_of(tools)

    def parse(candidate: pb.Candidate) -> object:
        return [
            {"name": call.name, "arguments": parsers.get(call.name, json.loads)(call.arguments)}
            for call in candidate.tool_calls
        ] or parse_text(candidate.text)

    if is_json(constraint) or constraint.HasField("tools"):
        return _accepted(response, parse)
    has_slots, valid = constraint.HasField("template"), [response.best, *valid_in_order(response)]
    return {said(c): dict(c.captures) if has_slots else c.text for c in valid}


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


def _accepted(response: pb.GenerateResponse, parse: _Parse) -> dict[Hashable, object]:
    outcomes: dict[Hashable, Any] = {}
    accepted: list[pb.Candidate] = []
    for candidate in valid_in_order(response):
        if (key := said(candidate)) not in outcomes:
            outcomes[key] = _outcome(parse, candidate, is_needed=not accepted)
        if isinstance(outcome := outcomes[key], _Rejection):
            candidate.valid, candidate.invalid_reason = False, outcome.reason
        else:
            accepted.append(candidate)
    first = outcomes[said(response.best)]
    rerank(response, accepted, None)
    if not accepted:
        from shortlist_client._pydantic import Rejected

        raise Rejected.of(response, first.error)
    return {key: outcomes[key] for key in map(said, accepted)}


@dataclass(frozen=True)
class _Rejection:
    error: Exception
    reason: str


def _outcome(parse: _Parse, candidate: pb.Candidate, *, is_needed: bool) -> object:
    """A validator that crashes is the caller's to see, unless there is an answer already."""
    try:
        return parse(candidate)
    except Exception as error:
        if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
            from shortlist_client._pydantic import reason

            return _Rejection(error, reason(error))
        if is_needed:
            raise
        return _Rejection(error, f"its validator raised {error!r}")
