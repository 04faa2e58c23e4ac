"""Scores and ranks one request's valid candidates."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace

from shortlist.pipeline.expression import SandboxedExpression
from shortlist.pipeline.request import Request
from shortlist.sandbox.lanes import Route
from shortlist.selection.methods import method_row
from shortlist.selection.pool import Pool, ValidCandidate, shares, with_confidence
from shortlist.selection.ranking import rank
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Scores

_MAY_READ_AGREEMENT = re.compile(
    r"\bscores\b(?!\.(logprob|perplexity|self_certainty|constraint_logprob)\b)"
)


class Selector:
    def __init__(self, request: Request, route: Route) -> None:
        self._selection = request.selection
        self.expression = None
        if (text := request.selection.expression) is not None:
            field, source = "selection.expression", request.source or ""
            self.expression = SandboxedExpression(route, field, text, source, numeric=True)

    @property
    def decides_validity_last(self) -> bool:
        """Whether only the whole pool can show that a candidate has no score."""
        return bool(self.expression and _MAY_READ_AGREEMENT.search(self.expression.text))

    async def problem(self, text: str, answer: Answer, scores: Scores) -> str | None:
        """Why a candidate that is otherwise valid cannot be ranked, if that is known already."""
        if self.expression is None or self.decides_validity_last:
            return None
        score = await self.expression.evaluate(text, answer, scores)
        return _no_score(self.expression, score) if isinstance(score, str) else None

    async def select(self, pool: Pool) -> tuple[list[Candidate], tuple[int, ...]]:
        """Returns the pool's candidates with their pool scores, and the ranking."""
        selection, method = self._selection, method_row(self._selection)
        failed: list[Candidate] = []
        if self.expression:
            pool, scores, failed = await _score_by(self.expression, pool)
        else:
            assert method.scorer is not None
            scores = await asyncio.to_thread(method.scorer, pool, selection)
        agreement = method.is_unbiased(selection)
        pool = await asyncio.to_thread(with_confidence, pool, agreement=agreement)
        scored = [
            replace(valid.candidate, scores=replace(valid.candidate.scores, score=score))
            for valid, score in zip(pool, scores, strict=True)
        ]
        return [*scored, *failed], rank(pool, scores, selection)


async def _score_by(
    expression: SandboxedExpression, pool: Pool
) -> tuple[Pool, Sequence[float], list[Candidate]]:
    kept: list[ValidCandidate] = []
    scores, failed = [], []
    for valid, share in zip(pool, shares(pool), strict=True):
        known = replace(valid.candidate.scores, agreement=share)
        score = await expression.evaluate(valid.candidate.text, valid.answer, known)
        if isinstance(score, str):
            failed.append(replace(valid.candidate, invalid_reason=_no_score(expression, score)))
        else:
            kept.append(valid)
            scores.append(score)
    return kept, scores, failed


def _no_score(expression: SandboxedExpression, cause: str) -> str:
    return f"{expression.field} could not be evaluated: {cause}"
