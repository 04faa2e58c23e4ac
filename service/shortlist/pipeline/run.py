"""One request in flight: follows the engine's reports through to the result."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace

from shortlist.engine.engine import Engine
from shortlist.engine.inbox import Cancel, Submit, Verified
from shortlist.engine.job import Job
from shortlist.engine.task import Done, FinishedBranch, Report, Task
from shortlist.errors import as_refusal
from shortlist.pipeline.outbox import Outbox
from shortlist.pipeline.request import Request
from shortlist.pipeline.select import Selector
from shortlist.pipeline.verify import Verifier
from shortlist.selection.pool import ValidCandidate
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Result, ServerInfo, Started


class Run:
    """Works at its own pace, so that a slow reader holds no place in the engine."""

    def __init__(
        self,
        request: Request,
        task: Task,
        verifier: Verifier,
        selector: Selector,
        engine: Engine,
        info: ServerInfo,
        warnings: tuple[str, ...],
    ) -> None:
        self.outbox = Outbox()
        self._task = task
        self._request = request
        self._verifier = verifier
        self._selector = selector
        self._engine = engine
        self._info = info
        self._warnings = warnings
        self._loop = asyncio.get_running_loop()
        self._reports: asyncio.Queue[FinishedBranch | Done | Exception] = asyncio.Queue()
        self._candidates: dict[int, Candidate] = {}
        self._pool: list[ValidCandidate] = []

    async def follow(self, threads: Executor | None) -> None:
        """Ends by putting a result or an exception in the outbox. Cancelling it frees the job."""
        field = self._request.constraint.field if self._request.constraint else "constraint"
        hint = "; is it ambiguous, or does it force text without end?"
        try:
            with as_refusal(field, "finding the tokens that it allows", hint):
                job = await self._loop.run_in_executor(
                    threads, self._engine.prepare, self._task, self._listen
                )
                done = await self._generate(job)
            self.outbox.put(await self._result(done))
        except Exception as error:
            self.outbox.put(error)

    async def _generate(self, job: Job) -> Done:
        self._engine.send(Submit(job))
        try:
            seeds, info = tuple(self._task.seeds), self._info
            self.outbox.put(Started(self._task.n, seeds, info.fingerprint, info.replay))
            while isinstance(report := await self._reports.get(), FinishedBranch):
                await self._verify(job, report)
        finally:
            self._engine.send(Cancel(job))
        if isinstance(report, Exception):
            raise report
        return report

    def _listen(self, reports: Sequence[Report]) -> None:
        self._loop.call_soon_threadsafe(self._receive, reports)

    def _receive(self, reports: Sequence[Report]) -> None:
        if deltas := [report for report in reports if isinstance(report, Delta)]:
            self.outbox.put(*deltas)
        for report in reports:
            if not isinstance(report, Delta):
                self._reports.put_nowait(report)

    async def _verify(self, job: Job, branch: FinishedBranch) -> None:
        verdict = await self._verifier.verify(branch)
        if isinstance(verdict, Answer):
            verdict = await self._selector.problem(branch.text, verdict, branch.scores) or verdict
        answer = verdict if isinstance(verdict, Answer) else None
        for index in branch.indexes:
            self._candidates[index] = candidate = Candidate(
                index=index,
                text=branch.text,
                reasoning=branch.reasoning,
                seed=self._task.seeds[index] if self._task.seeds else None,
                finish_reason=branch.finish,
                invalid_reason=verdict if isinstance(verdict, str) else "",
                token_count=len(branch.tokens),
                scores=branch.scores,
                tokens=branch.tokens,
                captures=answer.captures if answer else {},
                forced_end=bool(answer and answer.forced_end),
            )
            if answer:
                self._pool.append(ValidCandidate(candidate, answer))
            self._engine.send(Verified(job, candidate, answer))
            if not (answer and self._selector.decides_validity_last):
                self.outbox.put(self._as_asked(candidate))

    async def _result(self, done: Done) -> Result:
        assert self._request.selection.method is not None
        self._pool.sort(key=lambda entry: entry.candidate.index)
        scored, ranking = await self._selector.select(self._pool)
        final = self._candidates | {candidate.index: candidate for candidate in scored}
        for candidate in (e.candidate for e in self._pool if self._selector.decides_validity_last):
            reason = final[candidate.index].invalid_reason
            self.outbox.put(self._as_asked(replace(candidate, invalid_reason=reason)))
        return Result(
            candidates=tuple(self._as_asked(final[index]) for index in range(self._task.n)),
            ranking=ranking,
            seed=next(iter(self._task.seeds), None),
            method=self._request.selection.method,
            fingerprint=self._info.fingerprint,
            replay=self._info.replay,
            usage=done.usage,
            timing=done.timing,
            warnings=self._warnings,
        )

    def _as_asked(self, candidate: Candidate) -> Candidate:
        return candidate if self._request.token_logprobs else replace(candidate, tokens=())
