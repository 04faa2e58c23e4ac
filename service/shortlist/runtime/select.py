"""Scores and ranks one request's valid candidates."""

import asyncio
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shortlist.request import Request
from shortlist.runtime.expression import OWN_SCORES, SandboxedExpression
from shortlist.runtime.indexes import Indexed
from shortlist.runtime.judges import Judgements, Judges
from shortlist.sandbox.sandbox import Route
from shortlist.scoring.features import claims_of
from shortlist.scoring.methods import Source, method_row
from shortlist.scoring.pool import Pool, ValidCandidate, shares, with_confidence
from shortlist.scoring.ranker import with_probability
from shortlist.scoring.ranking import rank
from shortlist.types.answer import Answer
from shortlist.types.request import Method
from shortlist.types.response import Candidate, Scores

_MAY_READ_THE_POOL = re.compile(rf"\bscores\b(?!\.({'|'.join(OWN_SCORES)})\b)")
_UNSCORED = -math.inf
"""For a candidate whose judges ran out of time."""


class Selected(NamedTuple):
    candidates: list[Candidate]
    """Those of the pool, with the scores that depend on it."""
    ranking: tuple[int, ...]
    judgements: Judgements


class Selector:
    def __init__(
        self, request: Request, route: Route, indexed: Indexed | None, judges: Judges
    ) -> None:
        self._request = request
        self._method = method_row(request.selection)
        self._indexed = indexed
        self._judges = judges
        self.expression = None
        if (text := request.selection.expression) is not None:
            field = "selection.expression"
            self.expression = SandboxedExpression(route, field, text, request, numeric=True)

    @property
    def decides_validity_last(self) -> bool:
        """Whether only the whole pool, or the judges, can show that a candidate has no score."""
        return bool(self.expression and _MAY_READ_THE_POOL.search(self.expression.text))

    async def problem(self, text: str, answer: Answer, scores: Scores) -> str | None:
        """Why a candidate that is otherwise valid cannot be ranked, if that is known already.

        If it can be, it goes to the judges.
        """
        if self.expression and not self.decides_validity_last:
            score = await self.expression.evaluate(text, answer, scores)
            if isinstance(score, str):
                return _no_score(self.expression, score)
        return await self._judges.add(text)

    async def select(self, pool: Pool, *, is_whole: bool) -> Selected:
        """A pool that the time budget cut short is not whole: it has only the quick ones."""
        judgements = await self._judges.finish()
        pool = [_judged(entry, judgements.by_text.get(entry.candidate.text, {})) for entry in pool]
        failed: list[Candidate] = []
        scores: Sequence[float] = ()
        if self.expression:
            pool, scores, failed = await self._score_by(self.expression, pool)
        scored, ranking = await asyncio.to_thread(self._ranked, pool, scores, is_whole)
        return Selected([*scored, *failed], ranking, judgements)

    def _ranked(
        self, pool: Pool, scores: Sequence[float], is_whole: bool
    ) -> tuple[list[Candidate], tuple[int, ...]]:
        selection, pool = self._request.selection, self._annotated(pool, is_whole)
        if self._method.scorer:
            scores = self._method.scorer(pool, selection)
        if selection.method is Method.JUDGES:
            pairs = zip(pool, scores, strict=True)
            scores = [_UNSCORED if self._lacks_a_judge(entry) else score for entry, score in pairs]
        scored = [
            _with_scores(entry.candidate, score=None if score == _UNSCORED else score)
            for entry, score in zip(pool, scores, strict=True)
        ]
        return scored, rank(pool, scores, selection)

    def _annotated(self, pool: Pool, is_whole: bool) -> Pool:
        request = self._request
        is_fair = is_whole and self._method.is_unbiased(request.selection)
        pool = with_confidence(pool, agreement=is_fair)
        if (ranker := request.selection.ranker) is None:
            return pool
        assert self._indexed and self._indexed.precedents
        nearness = self._indexed.index.nearness(request.question[1])
        evidence = self._indexed.precedents.about(request.source or "", nearness)
        claims = claims_of(
            pool, evidence, is_complete=is_whole and request.origin is Source.ENUMERATED
        )
        return with_probability(claims, ranker.weights)

    async def _score_by(
        self, expression: SandboxedExpression, pool: Pool
    ) -> tuple[Pool, Sequence[float], list[Candidate]]:
        kept: list[ValidCandidate] = []
        scores, failed = [], []
        for entry, share in zip(pool, shares(pool), strict=True):
            known = replace(entry.candidate.scores, agreement=share)
            score = await expression.evaluate(entry.candidate.text, entry.answer, known)
            if isinstance(score, str) and not self._lacks_a_judge(entry):
                failed.append(replace(entry.candidate, invalid_reason=_no_score(expression, score)))
            else:
                kept.append(entry)
                scores.append(_UNSCORED if isinstance(score, str) else score)
        return kept, scores, failed

    def _lacks_a_judge(self, entry: ValidCandidate) -> bool:
        return len(entry.candidate.scores.judges) < len(self._request.judges)


def _judged(entry: ValidCandidate, judges: Mapping[str, float]) -> ValidCandidate:
    return ValidCandidate(_with_scores(entry.candidate, judges=judges), entry.answer)


def _with_scores(candidate: Candidate, **scores: object) -> Candidate:
    return replace(candidate, scores=replace(candidate.scores, **scores))  # type: ignore[arg-type]


def _no_score(expression: SandboxedExpression, cause: str) -> str:
    return f"{expression.field} could not be evaluated: {cause}"
