"""One call's request, with what the client does to its response: parse, score, and rank again."""

import inspect
import math
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Any, SupportsFloat

from shortlist_client._answer import Answer, answer_of
from shortlist_client._errors import NoValidCandidate, warn_of_ranker
from shortlist_client._options import Options
from shortlist_client._parsing import rerank, said, valid_in_order, values_of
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
        self.request = request = build_request(prompt, schema=schema, task=task, **options)
        self._schema = schema
        self._tools = options.get("tools") or ()
        self._scorer = scorer
        self._top = request.selection.top or None
        if scorer is None:
            return
        if not callable(scorer):
            refuse("scorer", f"must be a function, not {type(scorer).__name__}")
        if (selection := request.selection).prune:
            refuse("scorer", "cannot go with prune, which drops candidates that it might prefer")
        if selection.top > 0 and not selection.fill:  # The scorer makes the cut, not the server.
            selection.ClearField("top")

    def answer(self, response: pb.GenerateResponse) -> Answer[Any]:
        values = self._values(response)
        if scorer := self._scorer:
            self._rescore(response, {key: scorer(value) for key, value in values.items()})
        return answer_of(response, self.request, values)

    async def awaited_answer(self, response: pb.GenerateResponse) -> Answer[Any]:
        values = self._values(response)
        if scorer := self._scorer:
            scores = {key: await _awaited(scorer(value)) for key, value in values.items()}
            self._rescore(response, scores)
        return answer_of(response, self.request, values)

    def _values(self, response: pb.GenerateResponse) -> dict[Hashable, object]:
        warn_of_ranker(response)
        if not response.HasField("best"):
            raise NoValidCandidate(response)
        return values_of(response, self.request.constraint, self._schema, self._tools)

    def _rescore(self, response: pb.GenerateResponse, scores: Mapping[Hashable, object]) -> None:
        for candidate in valid_in_order(response):
            if scores[said(candidate)] is None:
                candidate.valid, candidate.invalid_reason = False, "the scorer rejected it"
        valid = valid_in_order(response)  # By the server's scores, which then settle ties.
        for candidate in response.candidates:
            candidate.scores.ClearField("score")
        for candidate in valid:
            candidate.scores.score = _number(scores[said(candidate)])
        rerank(response, sorted(valid, key=lambda c: -c.scores.score), self._top)
        if not valid:
            raise NoValidCandidate(response)
        if (ranked := len(response.ranking)) < min(self._top or 0, len(response.candidates)):
            response.warnings.append(f"only {ranked} of the top {self._top} are left after scoring")


async def _awaited(score: object) -> object:
    return await score if inspect.isawaitable(score) else score


def _number(score: object) -> float:
    if not isinstance(score, SupportsFloat):
        raise TypeError(f"the scorer must give a number or None, not {type(score).__name__}")
    if math.isnan(score):
        raise ValueError("the scorer must give a number or None, not NaN")
    return float(score)
