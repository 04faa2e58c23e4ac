"""Scores and ranks one request's valid candidates."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import replace

from shortlist.pipeline.expression import SandboxedExpression
from shortlist.pipeline.indexes import Indexed
from shortlist.pipeline.request import Request
from shortlist.sandbox.lanes import Route
from shortlist.selection.features import claims_of
from shortlist.selection.methods import Source, method_row
from shortlist.selection.pool import Pool, ValidCandidate, shares, with_confidence
from shortlist.selection.ranker import with_probability
from shortlist.selection.ranking import rank
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Scores

_MAY_READ_AGREEMENT = re.compile(
    r"\bscores\b(?!\.(logprob|perplexity|self_certainty|constraint_logprob)\b)"
)


class Selector:
    def __init__(self, request: Request, route: Route, indexed: Indexed | None) -> None:
        self._request = request
        self._indexed = indexed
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
        selection, method = self._request.selection, method_row(self._request.selection)
        failed: list[Candidate] = []
        scores: Sequence[float] = ()
        if self.expression:
            pool, scores, failed = await _score_by(self.expression, pool)
        pool = await asyncio.to_thread(self._annotated, pool)
        if method.scorer:
            scores = await asyncio.to_thread(method.scorer, pool, selection)
        scored = [
            replace(valid.candidate, scores=replace(valid.candidate.scores, score=score))
            for valid, score in zip(pool, scores, strict=True)
        ]
        return [*scored, *failed], rank(pool, scores, selection)

    def _annotated(self, pool: Pool) -> Pool:
        request, method = self._request, method_row(self._request.selection)
        pool = with_confidence(pool, agreement=method.is_unbiased(request.selection))
        if (ranker := request.selection.ranker) is None:
            return pool
        assert self._indexed and self._indexed.precedents
        nearness = self._indexed.index.nearness(request.question[1])
        evidence = self._indexed.precedents.about(request.source or "", nearness)
        claims = claims_of(pool, evidence, is_complete=method.source is Source.ENUMERATED)
        return with_probability(claims, ranker.weights)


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
