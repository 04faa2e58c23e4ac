"""Scores and ranks one request's valid candidates."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from shortlist.pipeline.expression import SandboxedExpression
from shortlist.pipeline.request import Request
from shortlist.sandbox.pool import Sandbox
from shortlist.selection.methods import method_row
from shortlist.selection.pool import Pool, ValidCandidate, shares, with_confidence
from shortlist.selection.ranking import rank
from shortlist.types.response import Candidate


class Selector:
    def __init__(self, request: Request, sandbox: Sandbox) -> None:
        self._selection = request.selection
        self.expression = None
        if (text := request.selection.expression) is not None:
            field, source = "selection.expression", request.source or ""
            self.expression = SandboxedExpression(sandbox, field, text, source, numeric=True)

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
            reason = f"{expression.field} could not be evaluated: {score}"
            failed.append(replace(valid.candidate, invalid_reason=reason))
        else:
            kept.append(valid)
            scores.append(score)
    return kept, scores, failed
