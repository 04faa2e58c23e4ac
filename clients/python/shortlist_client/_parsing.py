"""Parses the valid candidates. A type's own validators may reject some."""

import json
import math
from collections.abc import Hashable, Sequence
from typing import Any

from shortlist_client._errors import NoValidCandidate
from shortlist_client._schema import Schema, parser_of
from shortlist_client._tools import Tool, parsers_of
from shortlist_client.v1 import shortlist_pb2 as pb


def said(candidate: pb.Candidate) -> Hashable:
    """The same for candidates that wrote the same."""
    return candidate.text, *((call.name, call.arguments) for call in candidate.tool_calls)


def is_json(constraint: pb.Constraint) -> bool:
    """Whether the text of an answer that makes no call is JSON."""
    return constraint.HasField("json_schema") or bool(constraint.tools.answer_schema)


class Parser:
    """Parses each different answer of a call once."""

    def __init__(
        self, constraint: pb.Constraint, schema: Schema | None, tools: Sequence[Tool]
    ) -> None:
        self._has_slots = constraint.HasField("template")
        self._parse_text = parser_of(schema) if is_json(constraint) else str
        self._by_tool = parsers_of(tools)
        parsers = (self._parse_text, *self._by_tool.values())
        self.has_validators = any(each not in (str, json.loads) for each in parsers)
        self.values: dict[Hashable, object] = {}
        """By what the candidate said."""
        self._reasons: dict[Hashable, str] = {}
        self._first_error: Any = None

    def sift(self, response: pb.GenerateResponse) -> dict[Hashable, object]:
        """Marks the rejected candidates as invalid, and gives the values of the others."""
        if not response.HasField("best"):
            return {}
        self._parse_once(response.best)
        for candidate in valid_in_order(response):
            self._parse_once(candidate)
            if reason := self._reasons.get(said(candidate)):
                candidate.valid, candidate.invalid_reason = False, reason
        return {key: self.values[key] for key in map(said, valid_in_order(response))}

    def error_for(self, response: pb.GenerateResponse) -> NoValidCandidate:
        """It is Pydantic's error too, if the type rejected every answer."""
        if self.values or self._first_error is None:
            return NoValidCandidate(response)
        from shortlist_client._pydantic import Rejected

        return Rejected.of(response, self._first_error)

    def _parse_once(self, candidate: pb.Candidate) -> None:
        """A validator that crashes is the caller's to see, unless there is an answer already."""
        if (key := said(candidate)) in self.values or key in self._reasons:
            return
        try:
            self.values[key] = self._parse(candidate)
        except Exception as error:
            if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
                from shortlist_client._pydantic import reason

                self._reasons[key] = reason(error)
                self._first_error = self._first_error or error
            elif self.values:
                self._reasons[key] = f"its validator raised {error!r}"
            else:
                raise

    def _parse(self, candidate: pb.Candidate) -> object:
        if self._has_slots:
            return dict(candidate.captures)
        calls = [
            {"name": c.name, "arguments": self._by_tool.get(c.name, json.loads)(c.arguments)}
            for c in candidate.tool_calls
        ]
        return calls or self._parse_text(candidate.text)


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
    response.warnings[:] = warnings_for(kept[0] if kept else pb.Candidate(), response)
    if kept:
        response.best.CopyFrom(kept[0])
    else:
        response.ClearField("best")


def warnings_for(candidate: pb.Candidate, response: pb.GenerateResponse) -> list[str]:
    """The response's, as they would be if this candidate were its `best`."""
    about_the_call = [text for text in response.warnings if text not in response.best.warnings]
    return [*about_the_call, *candidate.warnings]
