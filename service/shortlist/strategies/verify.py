"""Turns a branch that has ended into a candidate, with the constraint's verdict on its text."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from shortlist.constraints.changes import WishReader
from shortlist.engine.task import FinishedBranch, Sample, ScoreOptions
from shortlist.errors import as_refusal
from shortlist.runtime.context import CallContext, Proposal
from shortlist.runtime.model import Prepared
from shortlist.sandbox.calls import VerifyText
from shortlist.scoring.confidence import fields_of
from shortlist.scoring.repetition import repetition, repetition_of
from shortlist.types.answer import Answer, Change, Harm, Verdict
from shortlist.types.response import Candidate, Finish

_MOST_CHANGES = 10


class Verifier:
    def __init__(self, call: CallContext, prepared: Prepared, phase: Proposal) -> None:
        self._call = call
        self._request = request = prepared.request
        self._constraint = prepared.constraint
        self._filled = prepared.filled
        self._phase = phase
        self._users_text = request.source or request.question.text
        self._wishes = WishReader(self._users_text)
        self.has_found_conflict = False
        """Whether a candidate was invalid because the constraint forbade what the model meant."""

    async def verify(
        self, ended: Sequence[FinishedBranch]
    ) -> list[tuple[Candidate, Answer | None]]:
        """Each branch's first candidate, with its answer if it satisfies the constraint."""
        verdicts = [await self._verdict(branch) for branch in ended]
        candidates = await asyncio.to_thread(list, map(self._measured, ended, verdicts))
        answers = (verdict if isinstance(verdict, Answer) else None for verdict in verdicts)
        return [*zip(candidates, answers, strict=True)]

    async def _verdict(self, branch: FinishedBranch) -> Verdict:
        request, constraint = self._request, self._constraint
        is_option = isinstance(self._phase, ScoreOptions) and not request.texts
        if branch.finish is Finish.ERROR:
            return f"the constraint failed: {branch.error}"
        if branch.is_late:
            return f"unfinished when the time_budget of {request.time_budget:g} s ran out"
        if branch.finish is Finish.PRUNED and request.selection.fill:
            return "pruned: enough others were valid"
        if branch.finish is Finish.PRUNED and is_option:
            return "pruned: its probability is negligible"
        if branch.finish is Finish.PRUNED:
            return "pruned: it could no longer change the result"
        if constraint is None or (is_option and branch.finish is Finish.STOP):
            return Answer.of_text(branch.text)
        if branch.finish is Finish.LENGTH and not constraint.may_be_cut(branch.text):
            return self._why_cut(branch)
        pieces = [token.piece for token in branch.tokens]
        read = partial(self._wishes.read, branch.text, pieces, branch.overruled)
        wishes = await asyncio.to_thread(read) if branch.overruled else ()
        source = request.source_text if constraint.quotes_source else ""
        with as_refusal(constraint.field, "confirming a candidate"):
            verdict = await self._call.sandbox.run(
                VerifyText(constraint, source, branch.text, wishes)
            )
        if isinstance(verdict, str) or request.texts:  # No mask has changed a supplied text.
            return verdict
        verdict = replace(verdict, changes=tuple(filter(self._is_models_own, verdict.changes)))
        wrong = [each.message for each in verdict.changes if each.harm is Harm.WRONG]
        self.has_found_conflict |= bool(wrong)
        return wrong[0] if wrong else verdict

    def _is_models_own(self, change: Change) -> bool:
        """The model is meant to have no say in a field that a reader filled in, or in its items."""
        return self._filled.isdisjoint((change.path, change.path.rpartition("/")[0]))

    def _measured(self, branch: FinishedBranch, verdict: Verdict) -> Candidate:
        candidate = branch.candidate(branch.indexes[0], verdict if isinstance(verdict, str) else "")
        if branch.finish is Finish.PRUNED:
            return candidate
        if isinstance(verdict, str):
            scores = replace(branch.scores, repetition=repetition(branch.text))
            return replace(candidate, scores=scores)
        return replace(
            candidate,
            scores=replace(branch.scores, repetition=repetition_of(verdict, self._users_text)),
            captures=verdict.captures,
            fields=fields_of(branch.text, branch.tokens, verdict),
            forced_end=any(change.harm is not Harm.DOUBTFUL for change in verdict.changes),
            warnings=tuple(self._warnings(branch, verdict)),
        )

    def _warnings(self, branch: FinishedBranch, answer: Answer) -> Iterator[str]:
        """Each way in which a valid candidate is less than the model meant to write."""
        if branch.reasoning_cut:
            yield f"the reasoning was cut off by its budget after {branch.reasoning_tokens} tokens"
            if (
                self._request.reasoning
                and self._request.reasoning.max_tokens > branch.reasoning_tokens
            ):
                yield "that budget was lowered, to leave room in the context for the answer"
        if not isinstance(self._phase, Sample):
            return
        if branch.finish is Finish.LENGTH:
            yield f"the answer was {self._why_cut(branch)}"
        yield from (change.message for change in answer.changes[:_MOST_CHANGES])
        if len(answer.changes) > _MOST_CHANGES:
            yield f"the constraint changed {len(answer.changes) - _MOST_CHANGES} more values"

    def _why_cut(self, branch: FinishedBranch) -> str:
        request, tokens = self._request, len(branch.tokens)
        if branch.is_loop:
            return f"cut off after {tokens} tokens, because it kept repeating itself"
        cap = self._phase.max_tokens if isinstance(self._phase, Sample) else request.max_tokens
        is_capped = cap and tokens + branch.reasoning_tokens * request.counts_reasoning >= cap
        limit = "max_tokens" if cap == request.max_tokens else "the default cap with top_logprobs"
        limit = limit if is_capped else "the end of the context"
        return f"cut off by {limit} after {tokens} tokens"
