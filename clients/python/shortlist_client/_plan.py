"""One call's request, with what the client does to its response: parse, score, and rank again.

The server cannot know what a validator or a scorer will reject, so the client makes the cut at
`top`. Mostly it asks for the whole ranking. Under `fill` and `prune`, `top` also decides how much
is sampled, so there it asks again, with the same seed and twice the `top`, until enough are left.
"""

import copy
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, SupportsFloat

from shortlist_client._answer import Answer, answer_of
from shortlist_client._errors import warn_of_cut, warn_of_ranker
from shortlist_client._options import Options
from shortlist_client._parsing import Parser, rerank, said, valid_in_order
from shortlist_client._request import Prompt, build_request, refuse
from shortlist_client._schema import Schema
from shortlist_client._task import Task
from shortlist_client.v1 import shortlist_pb2 as pb

Scorer = Callable[[Any], float | None]
"""Of a parsed value. Higher is better, and None rejects it."""
AsyncScorer = Callable[[Any], float | Awaitable[float | None] | None]


class Plan:
    def __init__(
        self,
        prompt: Prompt,
        schema: Schema | None,
        task: Task | None,
        scorer: AsyncScorer | None,
        options: Options,
    ) -> None:
        self.request = build_request(prompt, schema=schema, task=task, **options)
        self._parser = Parser(self.request.constraint, schema, options.get("tools") or ())
        self._scorer = scorer
        self._scores: dict[Hashable, object] = {}
        self._started = time.monotonic()
        selection = self.request.selection
        if scorer is not None and not callable(scorer):
            refuse("scorer", f"must be a function, not {type(scorer).__name__}")
        if scorer is not None and selection.prune:
            refuse("scorer", "cannot go with prune, which drops candidates that it might prefer")
        self._may_reject = scorer is not None or self._parser.has_validators
        self._stops_early = selection.fill or selection.prune
        self._top = selection.top or (1 if self._stops_early else None)
        if self._may_reject and selection.top > 0 and not self._stops_early:
            selection.ClearField("top")
        self._sent = self.request
        self._response = pb.GenerateResponse()

    def answer(
        self,
        response: pb.GenerateResponse,
        generate: Callable[[pb.GenerateRequest], pb.GenerateResponse],
    ) -> Answer[Any]:
        """`generate` is for when the response leaves too few."""
        while True:
            for key, value in self._parser.sift(response).items():
                if self._scorer and key not in self._scores:
                    self._scores[key] = self._scorer(value)
            if not (self._keep(response) and self._widen()):
                return self._answer()
            response = generate(self._sent)

    async def awaited_answer(
        self,
        response: pb.GenerateResponse,
        generate: Callable[[pb.GenerateRequest], Awaitable[pb.GenerateResponse]],
    ) -> Answer[Any]:
        while True:
            for key, value in self._parser.sift(response).items():
                if self._scorer and key not in self._scores:
                    self._scores[key] = await _awaited(self._scorer(value))
            if not (self._keep(response) and self._widen()):
                return self._answer()
            response = await generate(self._sent)

    def _keep(self, response: pb.GenerateResponse) -> bool:
        """Ranks what was not rejected. True if that is too few, and the server could give more."""
        offered = [response.candidates[index] for index in response.ranking]
        if self._may_reject:
            valid = self._rescored(response) if self._scorer else valid_in_order(response)
            rerank(response, valid, self._top)
        if response.partial and len(response.ranking) < len(self._response.ranking):
            _mark_partial(self._response)  # The earlier response had more time, and got further.
            return False
        self._response = response
        if not self._stops_early or response.partial:
            return False
        had_more = (self._sent.selection.top or 1) <= len(offered) < len(response.candidates)
        return had_more and sum(each.valid for each in offered) < (self._top or 1)

    def _widen(self) -> bool:
        """Makes the next request, unless the time budget is spent."""
        wider = copy.deepcopy(self._sent)
        wider.seed = self._response.seed
        wider.selection.top = min(2 * (wider.selection.top or 1), len(self._response.candidates))
        if wider.HasField("time_budget"):
            wider.time_budget = self.request.time_budget - (time.monotonic() - self._started)
            if wider.time_budget <= 0:
                _mark_partial(self._response)
                return False
        self._sent = wider
        return True

    def _rescored(self, response: pb.GenerateResponse) -> list[pb.Candidate]:
        """Those that stay valid, best first."""
        for candidate in valid_in_order(response):
            if self._scores[said(candidate)] is None:
                candidate.valid, candidate.invalid_reason = False, "the scorer rejected it"
        valid = valid_in_order(response)  # By the server's scores, which then settle ties.
        for candidate in response.candidates:
            candidate.scores.ClearField("score")
        for candidate in valid:
            candidate.scores.score = _number(self._scores[said(candidate)])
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
        """In place of the server's warning, which is about the `top` that the server was sent."""
        response.warnings[:] = [text for text in response.warnings if " of the top " not in text]
        if (ranked := len(response.ranking)) < min(top, len(response.candidates)):
            step = "scoring" if self._scorer else "validation"
            response.warnings.append(f"only {ranked} of the top {top} are left after {step}")


def _mark_partial(response: pb.GenerateResponse) -> None:
    response.partial, response.replay = True, pb.REPLAY_BEST_EFFORT


async def _awaited(score: object) -> object:
    return await score if inspect.isawaitable(score) else score


def _number(score: object) -> float:
    if not isinstance(score, SupportsFloat):
        raise TypeError(f"the scorer must give a number or None, not {type(score).__name__}")
    if math.isnan(score):
        raise ValueError("the scorer must give a number or None, not NaN")
    return float(score)
