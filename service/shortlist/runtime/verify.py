"""Decides whether a finished branch is valid: the constraint's verdict, and then the checks."""

import asyncio
from dataclasses import replace

from shortlist.constraints.changes import WishReader
from shortlist.engine.task import FinishedBranch
from shortlist.errors import as_refusal, shorten
from shortlist.request import Request
from shortlist.runtime.expression import SandboxedExpression
from shortlist.sandbox.calls import VerifyText
from shortlist.sandbox.sandbox import Route
from shortlist.scoring.repetition import repetition, repetition_of
from shortlist.types.answer import Answer, Harm, Verdict
from shortlist.types.response import Finish, Scores


class Verifier:
    def __init__(self, request: Request, route: Route) -> None:
        self._request = request
        self._constraint = request.constraint
        self._route = route
        self._wishes = WishReader(request.source or request.question[1])
        self._source = request.source or ""
        self.checks = [
            SandboxedExpression(route, f"checks[{place}]", check, request, numeric=False)
            for place, check in enumerate(request.checks)
        ]

    async def verify(self, branch: FinishedBranch) -> tuple[Verdict, Scores]:
        """Also completes its own scores."""
        verdict = await self._confirm(branch)
        if branch.finish is Finish.PRUNED:
            return verdict, branch.scores
        share = await asyncio.to_thread(self._repetition, branch.text, verdict)
        scores = replace(branch.scores, repetition=share)
        if isinstance(verdict, Answer):
            verdict = await self._checked(branch.text, verdict, scores)
        return verdict, scores

    def _repetition(self, text: str, verdict: Verdict) -> float:
        if isinstance(verdict, str):
            return repetition(text)
        return repetition_of(verdict, self._source or self._request.question[1])

    async def _checked(self, text: str, answer: Answer, scores: Scores) -> Verdict:
        for check in self.checks:
            outcome = await check.evaluate(text, answer, scores)
            name = f"{check.field} `{shorten(check.text, 200)}`"
            if isinstance(outcome, str):
                return f"{name} could not be evaluated: {outcome}"
            if not outcome:
                return f"{name} is false"
        return answer

    async def _confirm(self, branch: FinishedBranch) -> Verdict:
        if branch.finish is Finish.ERROR:
            return f"the constraint failed: {branch.error}"
        if branch.is_late:
            return f"unfinished when the time_budget of {self._request.time_budget:g} s ran out"
        if branch.finish is Finish.PRUNED and self._request.selection.fill:
            return "pruned: enough others were valid"
        if branch.finish is Finish.PRUNED:
            return "pruned: it could no longer change the result"
        if (constraint := self._constraint) is None:
            return Answer.of_text(branch.text)
        if branch.finish is Finish.LENGTH and not constraint.may_be_cut(branch.text):
            return f"cut off by max_tokens after {len(branch.tokens)} tokens"
        pieces = (token.piece for token in branch.tokens)
        wishes = await asyncio.to_thread(self._wishes.read, branch.text, pieces, branch.overruled)
        call = VerifyText(constraint, constraint.quoted(self._source), branch.text, wishes)
        with as_refusal(constraint.field, "confirming a candidate"):
            verdict = await self._route.run(call)
        if isinstance(verdict, str) or self._request.texts:  # No mask wrote a supplied text.
            return verdict
        return next((each.message for each in verdict.changes if each.harm is Harm.WRONG), verdict)
