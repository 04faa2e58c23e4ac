"""One request in flight: follows the engine's reports through to the result."""

from concurrent.futures import Executor
from dataclasses import replace

from shortlist.constraints.kinds import Choices
from shortlist.engine.engine import Engine
from shortlist.engine.task import Done, FinishedBranch, Task
from shortlist.errors import as_refusal
from shortlist.request import Request
from shortlist.runtime.jobs import RemoteJob
from shortlist.runtime.outbox import Outbox
from shortlist.runtime.select import Selector
from shortlist.runtime.tool_calls import CallSplitter
from shortlist.runtime.verify import Verifier
from shortlist.runtime.warnings import about_candidate, about_ranking
from shortlist.scoring.methods import Source
from shortlist.scoring.pool import ValidCandidate
from shortlist.scoring.probabilities import option_probabilities
from shortlist.types.answer import Answer, Harm
from shortlist.types.response import Candidate, Delta, Replay, Result, ServerInfo, Started


class Run:
    """Works at its own pace, so that a slow reader holds no place in the engine."""

    def __init__(
        self,
        request: Request,
        task: Task,
        verifier: Verifier,
        selector: Selector,
        info: ServerInfo,
        warnings: tuple[str, ...],
        calls: CallSplitter | None,
    ) -> None:
        self.outbox = Outbox()
        self._task = task
        self._request = request
        self._verifier = verifier
        self._selector = selector
        self._info = info
        self._warnings = warnings
        self._calls = calls
        self._candidates: dict[int, Candidate] = {}
        self._answers: dict[int, Answer] = {}
        self._pool: list[ValidCandidate] = []
        self._has_late = False

    async def follow(
        self, engine: Engine, deadline: float | None, threads: Executor | None
    ) -> None:
        """Ends by putting a result or an exception in the outbox. Cancelling it frees the job."""
        field = self._request.constraint.field if self._request.constraint else "constraint"
        hint = "; is it ambiguous, or does it force text without end?"
        task, info = self._task, self._info
        try:
            with as_refusal(field, "finding the tokens that it allows", hint):
                async with RemoteJob(engine, task, deadline, self._on_deltas, threads) as job:
                    self.outbox.put(
                        Started(task.n, tuple(task.seeds), info.fingerprint, info.replay)
                    )
                    while isinstance(report := await job.report(), FinishedBranch):
                        await self._verify(job, report)
            self.outbox.put(await self._result(report))
        except Exception as error:
            self.outbox.put(error)

    def _on_deltas(self, *deltas: Delta, last: bool = False) -> None:
        if calls := self._calls:
            deltas = tuple(each for delta in deltas for each in calls.deltas(delta, last=last))
        self.outbox.put(*deltas)

    async def _verify(self, job: RemoteJob, branch: FinishedBranch) -> None:
        self._has_late |= branch.is_late
        verdict, scores = await self._verifier.verify(branch)
        if isinstance(verdict, Answer):
            verdict = await self._selector.problem(branch.text, verdict, scores) or verdict
        answer = verdict if isinstance(verdict, Answer) else None
        changes = answer.changes if answer else ()
        warnings = tuple(about_candidate(self._request, branch, answer)) if answer else ()
        for index in branch.indexes:
            self._candidates[index] = candidate = Candidate(
                index=index,
                text=branch.text,
                reasoning=branch.reasoning,
                seed=self._task.seeds[index] if self._task.seeds else None,
                finish_reason=branch.finish,
                invalid_reason=verdict if isinstance(verdict, str) else "",
                token_count=len(branch.tokens),
                scores=scores,
                tokens=branch.tokens,
                captures=answer.captures if answer else {},
                forced_end=any(change.harm is not Harm.DOUBTFUL for change in changes),
                reasoning_cut=branch.reasoning_cut,
                warnings=warnings,
            )
            if answer:
                self._pool.append(ValidCandidate(candidate, answer))
                self._answers[index] = answer
                if self._calls and self._task.stream:
                    self._on_deltas(Delta(index), last=True)
            job.tell(candidate, answer)
            if not (answer and self._selector.decides_validity_last):
                self.outbox.put(self._as_asked(candidate))

    async def _result(self, done: Done) -> Result:
        assert self._request.selection.method is not None
        self._pool.sort(key=lambda entry: entry.candidate.index)
        selected = await self._selector.select(self._pool, is_whole=not self._has_late)
        scored, ranking, judgements = selected
        final = self._candidates | {candidate.index: candidate for candidate in scored}
        for candidate in (e.candidate for e in self._pool if self._selector.decides_validity_last):
            reason = final[candidate.index].invalid_reason
            self.outbox.put(self._as_asked(replace(candidate, invalid_reason=reason)))
        partial, rows = self._has_late or judgements.is_partial, judgements.rows
        result = Result(
            candidates=tuple(self._as_asked(final[index]) for index in range(self._task.n)),
            ranking=ranking,
            seed=next(iter(self._task.seeds), None),
            method=self._request.selection.method,
            fingerprint=self._info.fingerprint,
            replay=Replay.BEST_EFFORT if partial else self._info.replay,
            usage=replace(
                done.usage, evaluated_tokens=done.usage.evaluated_tokens + rows, judge_tokens=rows
            ),
            timing=replace(done.timing, judge=judgements.seconds),
            partial=partial,
        )
        if isinstance(choices := self._request.constraint, Choices):
            is_sampled = self._request.origin is Source.SAMPLED
            probabilities = option_probabilities(choices.options, result, is_sampled=is_sampled)
            result = replace(result, probabilities=probabilities)
        of_best = result.best.warnings if result.best else ()
        of_ranking = about_ranking(self._request, result)
        return replace(result, warnings=(*self._warnings, *of_best, *of_ranking))

    def _as_asked(self, candidate: Candidate) -> Candidate:
        if self._calls and candidate.valid:
            candidate = self._calls.candidate(candidate, self._answers[candidate.index])
        return candidate if self._request.token_logprobs else replace(candidate, tokens=())
