"""The client's share of selection: parse the valid answers, score them, and rank them again.

The server cannot know what a validator or a scorer will reject, so the client makes the cut at
`top`. Usually it asks for the whole ranking. Under `fill` and `prune`, `top` also decides how much
is sampled, so there it asks again, with the same seed and twice the `top`, until enough are left.
"""

import copy
import inspect
import json
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, SupportsFloat

from shortlist_client._answer import Answer, answer_key, answer_of, warnings_for
from shortlist_client._errors import NoValidCandidate, refuse, warn_of_cut, warn_of_ranker
from shortlist_client._request import Prompt, build_request
from shortlist_client._schema import Schema, parser_of
from shortlist_client._tools import Tool, parsers_of
from shortlist_client.v1 import shortlist_pb2 as pb

Scorer = Callable[[Any], float | None]
"""Scores a parsed value. Higher is better, and None rejects the value."""
AsyncScorer = Callable[[Any], float | Awaitable[float | None] | None]


class Plan:
    """One call's request, and the steps from its response to an Answer."""

    def __init__(self, prompt: Prompt, scorer: AsyncScorer | None = None, **options: Any) -> None:
        self.request = self._sent = build_request(prompt, **options)
        constraint, selection = self.request.constraint, self.request.selection
        if scorer is not None and not callable(scorer):
            refuse("scorer", f"must be a function, not {type(scorer).__name__}")
        if scorer is not None and selection.prune:
            refuse("scorer", "cannot go with prune, which drops candidates that it might prefer")
        self._parser = _Parser(constraint, options.get("schema"), options.get("tools") or ())
        self._scorer = scorer
        self._scores: dict[Hashable, object] = {}
        self._started = time.monotonic()
        self._may_reject = scorer is not None or self._parser.has_validators
        self._stops_early = selection.fill or selection.prune
        self._top = selection.top or (1 if self._stops_early else None)
        if self._may_reject and selection.top > 0 and not self._stops_early:
            selection.ClearField("top")
        self._response = pb.GenerateResponse()

    def answer(
        self,
        response: pb.GenerateResponse,
        generate: Callable[[pb.GenerateRequest], pb.GenerateResponse],
    ) -> Answer[Any]:
        """`generate` sends a further request, if too few of the response's answers are accepted."""
        while True:
            for key, value in self._parser.accepted(response).items():
                if self._scorer and key not in self._scores:
                    self._scores[key] = self._scorer(value)
            if not (self._needs_more(response) and self._widen_request()):
                return self._answer()
            response = generate(self._sent)

    async def awaited_answer(
        self,
        response: pb.GenerateResponse,
        generate: Callable[[pb.GenerateRequest], Awaitable[pb.GenerateResponse]],
    ) -> Answer[Any]:
        while True:
            for key, value in self._parser.accepted(response).items():
                if self._scorer and key not in self._scores:
                    score = self._scorer(value)
                    self._scores[key] = await score if inspect.isawaitable(score) else score
            if not (self._needs_more(response) and self._widen_request()):
                return self._answer()
            response = await generate(self._sent)

    def _needs_more(self, response: pb.GenerateResponse) -> bool:
        """Ranks the accepted answers. True if they are too few, and the server could give more."""
        offered = [response.candidates[index] for index in response.ranking]
        if self._may_reject:
            valid = self._rescored(response) if self._scorer else _valid_in_order(response)
            _rerank(response, valid, self._top)
            _share_out_probabilities(response, valid)
        if response.partial and len(response.ranking) < len(self._response.ranking):
            _mark_partial(self._response)  # The earlier response had more time, and got further.
            return False
        self._response = response
        if not self._stops_early or response.partial:
            return False
        had_more = (self._sent.selection.top or 1) <= len(offered) < len(response.candidates)
        return had_more and sum(each.valid for each in offered) < (self._top or 1)

    def _widen_request(self) -> bool:
        """Prepares the next request, or returns False if the time budget is spent."""
        wider = copy.deepcopy(self._sent)
        wider.seed = self._response.seed
        if self._response.date:
            wider.chat.date = self._response.date
        wider.selection.top = min(2 * (wider.selection.top or 1), len(self._response.candidates))
        if wider.HasField("time_budget"):
            wider.time_budget = self.request.time_budget - (time.monotonic() - self._started)
            if wider.time_budget <= 0:
                _mark_partial(self._response)
                return False
        self._sent = wider
        return True

    def _rescored(self, response: pb.GenerateResponse) -> list[pb.Candidate]:
        """Marks what the scorer rejected as invalid, and returns the rest, best first."""
        for candidate in _valid_in_order(response):
            if self._scores[answer_key(candidate)] is None:
                candidate.valid, candidate.invalid_reason = False, "the scorer rejected it"
        valid = _valid_in_order(response)  # The server's order settles ties.
        for candidate in response.candidates:
            candidate.scores.ClearField("score")
        for candidate in valid:
            candidate.scores.score = _number(self._scores[answer_key(candidate)])
        return sorted(valid, key=lambda c: -c.scores.score)

    def _answer(self) -> Answer[Any]:
        warn_of_ranker(response := self._response)
        if not response.HasField("best"):
            raise self._parser.error_for(response)
        if self._may_reject and self._top:
            self._note_shortfall(response, self._top)
        warn_of_cut(response.best, self.request)
        return answer_of(response, self.request, self._parser.values)

    def _note_shortfall(self, response: pb.GenerateResponse, top: int) -> None:
        """Replaces the server's warning, which is about the `top` that the server was sent."""
        response.warnings[:] = [text for text in response.warnings if " of the top " not in text]
        if (ranked := len(response.ranking)) < min(top, len(response.candidates)):
            step = "scoring" if self._scorer else "validation"
            response.warnings.append(f"only {ranked} of the top {top} are left after {step}")


class _Parser:
    """Parses each different answer of a call once. A type's own validators may reject some."""

    def __init__(self, constraint: pb.Constraint, schema: Schema, tools: Sequence[Tool]) -> None:
        is_json = constraint.HasField("json_schema") or constraint.tools.answer_schema
        self._has_slots = constraint.HasField("template")
        self._parse_text = parser_of(schema) if is_json else str
        self._by_tool = parsers_of(tools)
        parsers = (self._parse_text, *self._by_tool.values())
        self.has_validators = any(each not in (str, json.loads) for each in parsers)
        self.values: dict[Hashable, object] = {}
        self._rejections: dict[Hashable, str] = {}
        self._first_error: Any = None

    def accepted(self, response: pb.GenerateResponse) -> dict[Hashable, object]:
        """Marks the rejected candidates as invalid, and returns the values of the others."""
        if not response.HasField("best"):
            return {}
        self._parse_once(response.best)
        for candidate in _valid_in_order(response):
            self._parse_once(candidate)
            if reason := self._rejections.get(answer_key(candidate)):
                candidate.valid, candidate.invalid_reason = False, reason
        return {key: self.values[key] for key in map(answer_key, _valid_in_order(response))}

    def error_for(self, response: pb.GenerateResponse) -> NoValidCandidate:
        """If the type rejected every answer, the error is also Pydantic's ValidationError."""
        if self.values or self._first_error is None:
            return NoValidCandidate(response)
        from shortlist_client._pydantic import Rejected

        return Rejected.of(response, self._first_error)

    def _parse_once(self, candidate: pb.Candidate) -> None:
        """A validator's crash reaches the caller, unless another answer has been accepted."""
        if (key := answer_key(candidate)) in self.values or key in self._rejections:
            return
        try:
            self.values[key] = self._parse(candidate)
        except Exception as error:
            if type(error).__module__.startswith("pydantic_core") and hasattr(error, "errors"):
                from shortlist_client._pydantic import reason

                self._rejections[key] = reason(error)
                self._first_error = self._first_error or error
            elif self.values:
                self._rejections[key] = f"its validator raised {error!r}"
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


def _valid_in_order(response: pb.GenerateResponse) -> list[pb.Candidate]:
    """The ranked candidates, and then the valid ones that were left out of the ranking."""
    places = {index: place for place, index in enumerate(response.ranking)}
    return sorted(
        (candidate for candidate in response.candidates if candidate.valid),
        key=lambda c: (places.get(c.index, math.inf), c.forced_end, -c.scores.score),
    )


def _rerank(response: pb.GenerateResponse, valid: list[pb.Candidate], top: int | None) -> None:
    """Ranks in the order of `valid`. An unranked candidate comes in only if no other is left."""
    ranked = set(response.ranking)
    kept = [candidate for candidate in valid if candidate.index in ranked] or valid[:1]
    response.ranking[:] = [candidate.index for candidate in kept[:top]]
    response.warnings[:] = warnings_for(kept[0] if kept else pb.Candidate(), response)
    if kept:
        response.best.CopyFrom(kept[0])
    else:
        response.ClearField("best")


def _share_out_probabilities(response: pb.GenerateResponse, valid: list[pb.Candidate]) -> None:
    """Gives rejected options 0, and scales the others to sum to 1 unless they are calibrated."""
    if not (valid and (known := response.probabilities)):
        response.ClearField("probabilities")
        return
    weights, total = {each.text: known[each.text] for each in valid}, 1.0
    if not valid[0].scores.HasField("probability"):
        if max(weights.values()) < 1e-300:  # They underflowed beside a rejected option.
            peak = max(each.scores.logprob for each in valid)
            weights = {each.text: math.exp(each.scores.logprob - peak) for each in valid}
        total = math.fsum(weights.values())
    known.update({option: weights.get(option, 0.0) / total for option in known})


def _mark_partial(response: pb.GenerateResponse) -> None:
    response.partial, response.replay = True, pb.REPLAY_BEST_EFFORT


def _number(score: object) -> float:
    if not isinstance(score, SupportsFloat):
        raise TypeError(f"the scorer must give a number or None, not {type(score).__name__}")
    if math.isnan(score):
        raise ValueError("the scorer must give a number or None, not NaN")
    return float(score)
