"""Applies one request's rules: the verdict and the checks to each draft, then the selection."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from shortlist.constraints.masks import quotes_source
from shortlist.engine.task import Draft
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import VERDICT_SECONDS
from shortlist.sandbox.errands import Evaluate, Judge, TryExpression
from shortlist.sandbox.pool import Sandbox, TooCostly
from shortlist.selection.methods import SCORERS
from shortlist.selection.pool import Entry, Pool, shares, with_confidence
from shortlist.selection.ranking import rank
from shortlist.types.answer import Answer, Verdict
from shortlist.types.request import Method, Request
from shortlist.types.response import Candidate, Finish, Scores


class Referee:
    def __init__(self, request: Request, sandbox: Sandbox) -> None:
        self._request = request
        self._sandbox = sandbox
        self._source = request.source or ""
        self.quoted_source = self._source if quotes_source(request.constraint) else ""
        self._checks = [
            TryExpression(f"checks[{place}]", check, numeric=False)
            for place, check in enumerate(request.checks)
        ]
        self._expression = None
        if (expression := request.selection.expression) is not None:
            self._expression = TryExpression("selection.expression", expression, numeric=True)

    async def try_expressions(self) -> None:
        for expression in filter(None, [*self._checks, self._expression]):
            try:
                await self._sandbox.run(expression, VERDICT_SECONDS)
            except TooCostly as error:
                raise InvalidRequest(expression.field, f"compiling it {error}") from None

    async def judge(self, draft: Draft) -> Verdict:
        answer = await self._confirm(draft)
        if isinstance(answer, str):
            return answer
        for check in self._checks:
            outcome = await self._evaluate(check, draft.text, answer, draft.scores)
            name = f"{check.field} `{shorten(check.text, 200)}`"
            if isinstance(outcome, str):
                return f"{name} could not be evaluated: {outcome}"
            if not outcome:
                return f"{name} is false"
        return answer

    async def select(self, pool: Pool) -> tuple[list[Candidate], tuple[int, ...]]:
        """Returns the pool's candidates with their pool scores, and the ranking."""
        selection = self._request.selection
        assert selection.method is not None
        # What LOGPROB leaves unpruned is no sample of the model, and options are none either.
        is_sample = selection.method is not Method.EXHAUSTIVE and not (
            selection.prune and selection.method is Method.LOGPROB
        )
        failed: list[Candidate] = []
        if self._expression:
            pool, scores, failed = await self._score_by_expression(self._expression, pool)
        else:
            scores = await asyncio.to_thread(SCORERS[selection.method], pool, selection)
        pool = await asyncio.to_thread(with_confidence, pool, agreement=is_sample)
        scored = [
            replace(entry.candidate, scores=replace(entry.candidate.scores, score=score))
            for entry, score in zip(pool, scores, strict=True)
        ]
        return [*scored, *failed], rank(pool, scores, selection)

    async def _confirm(self, draft: Draft) -> Verdict:
        constraint = self._request.constraint
        if draft.finish is Finish.ERROR:
            return f"the constraint failed: {draft.error}"
        if draft.finish is Finish.PRUNED:
            return "pruned: it could no longer change the result"
        if constraint is None:
            return Answer.of_text(draft.text)
        if draft.finish is Finish.LENGTH:
            return f"cut off by max_tokens after {len(draft.tokens)} tokens"
        try:
            errand = Judge(constraint, self.quoted_source, draft.text)
            return await self._sandbox.run(errand, VERDICT_SECONDS)
        except TooCostly as error:
            return f"confirming it {error}"

    async def _score_by_expression(
        self, expression: TryExpression, pool: Pool
    ) -> tuple[Pool, Sequence[float], list[Candidate]]:
        kept: list[Entry] = []
        scores, failed = [], []
        for entry, share in zip(pool, shares(pool), strict=True):
            known = replace(entry.candidate.scores, agreement=share)
            score = await self._evaluate(expression, entry.candidate.text, entry.answer, known)
            if isinstance(score, str):
                reason = f"{expression.field} could not be evaluated: {score}"
                failed.append(replace(entry.candidate, invalid_reason=reason))
            else:
                kept.append(entry)
                scores.append(score)
        return kept, scores, failed

    async def _evaluate(
        self, expression: TryExpression, text: str, answer: Answer, scores: Scores
    ) -> float | str:
        errand = Evaluate(expression, text, answer.value, self._source, scores)
        try:
            return await self._sandbox.run(errand, VERDICT_SECONDS)
        except TooCostly as error:
            return f"it {error}"
