"""What the caller's own code makes of each answer: its validators, its scorer and its key."""

import json
import math
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsFloat

from shortlist_client._answer import identity_of
from shortlist_client._errors import NoValidCandidate, Rejected, encodable
from shortlist_client._keys import frozen
from shortlist_client._schema import Schema, parser_of
from shortlist_client._steps import Steps
from shortlist_client._tools import Tool, parsers_of
from shortlist_client.v1 import shortlist_pb2 as pb

Scorer = Callable[[Any], float | Awaitable[float | None] | None]
"""Scores a parsed value. Higher is better, and None or Rejected rejects the value."""
Key = Callable[[Any], object]
"""Says what a parsed value does. Values with equal keys vote together, and Rejected rejects one."""


@dataclass
class Verdict:
    value: object = None
    rejection: str = ""
    score: float | None = None
    group: int | None = None
    """The same number for answers with equal keys."""


class Verdicts:
    """Parses, scores and keys each different answer of a call once, over all of its responses."""

    def __init__(
        self,
        constraint: pb.Constraint,
        schema: Schema,
        tools: Sequence[Tool],
        scorer: Scorer | None,
        key: Key | None,
    ) -> None:
        is_json = constraint.HasField("json_schema") or constraint.tools.answer_schema
        self._has_slots = constraint.HasField("template")
        self._parse_text = parser_of(schema) if is_json else str
        self._by_tool = parsers_of(tools)
        self._scorer, self._key = scorer, key
        self.has_scorer, self.has_key = scorer is not None, key is not None
        parsers = (self._parse_text, *self._by_tool.values())
        has_validators = any(each not in (str, json.loads) for each in parsers)
        self.may_reject = has_validators or self.has_scorer or self.has_key
        self._known: dict[Hashable, Verdict] = {}
        self._groups: dict[Hashable, int] = {}
        self._has_parsed_any = False
        self._first_error: Any = None

    def of(self, candidate: pb.Candidate) -> Verdict:
        return self._known[identity_of(candidate)]

    def apply(self, candidates: Sequence[pb.Candidate]) -> Steps[None]:
        """Finds each candidate's verdict, and marks the rejected ones as invalid."""
        for candidate in candidates:
            if (identity := identity_of(candidate)) not in self._known:
                self._known[identity] = self._validated(candidate)
        for candidate in candidates:
            yield from self._score(verdict := self.of(candidate))
            yield from self._group(verdict)
            if verdict.rejection:
                candidate.valid, candidate.invalid_reason = False, verdict.rejection
                candidate.scores.ClearField("score")
                candidate.scores.ClearField("agreement")

    def error_for(self, response: pb.GenerateResponse) -> NoValidCandidate:
        """If the type rejected every answer, the error is also Pydantic's ValidationError."""
        if self._has_parsed_any or self._first_error is None:
            return NoValidCandidate(response)
        from shortlist_client._pydantic import NoneValidated

        return NoneValidated.of(response, self._first_error)

    def _validated(self, candidate: pb.Candidate) -> Verdict:
        """A validator's crash reaches the caller, unless another answer has been accepted."""
        try:
            value = self._parse(candidate)
        except Rejected as rejection:
            return Verdict(rejection=_reason("validator", rejection))
        except Exception as error:
            if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
                from shortlist_client._pydantic import reason

                self._first_error = self._first_error or error
                return Verdict(rejection=reason(error))
            if self._has_parsed_any:
                return Verdict(rejection=f"its validator raised {error!r}")
            raise
        self._has_parsed_any = True
        return Verdict(value)

    def _parse(self, candidate: pb.Candidate) -> object:
        if self._has_slots:
            return dict(candidate.captures)
        calls = [
            {"name": c.name, "arguments": self._by_tool.get(c.name, json.loads)(c.arguments)}
            for c in candidate.tool_calls
        ]
        return calls or self._parse_text(candidate.text)

    def _score(self, verdict: Verdict) -> Steps[None]:
        if self._scorer is None or verdict.rejection or verdict.score is not None:
            return
        score = yield partial(self._scorer, verdict.value)
        if score is None or isinstance(score, Rejected):
            verdict.rejection = _reason("scorer", score)
        else:
            verdict.score = _number(score)

    def _group(self, verdict: Verdict) -> Steps[None]:
        if self._key is None or verdict.rejection or verdict.group is not None:
            return
        key = yield partial(self._key, verdict.value)
        if isinstance(key, Rejected):
            verdict.rejection = _reason("key", key)
        else:
            verdict.group = self._groups.setdefault(frozen(key), len(self._groups))


def _reason(role: str, rejection: Rejected | None) -> str:
    return encodable(str(rejection or "")) or f"the {role} rejected it"


def _number(score: object) -> float:
    if not isinstance(score, SupportsFloat):
        raise TypeError(f"the scorer must give a number or None, not {type(score).__name__}")
    if math.isnan(score):
        raise ValueError("the scorer must give a number or None, not NaN")
    return float(score)
