"""One request in flight: follows the engine's reports through to the result."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from shortlist.engine.engine import Engine
from shortlist.engine.task import Done, Draft, Report, Task
from shortlist.pipeline.outbox import Outbox
from shortlist.pipeline.referee import Referee
from shortlist.selection.pool import Entry
from shortlist.selection.pruning import Pruner
from shortlist.types.answer import Answer
from shortlist.types.request import Request
from shortlist.types.response import Candidate, Delta, Result, ServerInfo, Started


class Run:
    """Works at its own pace, so that a slow reader holds no place in the engine."""

    def __init__(
        self, request: Request, task: Task, referee: Referee, engine: Engine, info: ServerInfo
    ) -> None:
        self.outbox = Outbox()
        self._n = len(task.seeds or task.options)
        self._pruner = Pruner(request.selection, self._n) if request.selection.prune else None
        self._task = replace(task, pruner=self._pruner)
        self._request = request
        self._referee = referee
        self._engine = engine
        self._info = info
        self._loop = asyncio.get_running_loop()
        self._reports: asyncio.Queue[Draft | Done | Exception] = asyncio.Queue()
        self._candidates: dict[int, Candidate] = {}
        self._pool: list[Entry] = []

    async def follow(self) -> None:
        """Ends by putting a result or an exception in the outbox. Cancelling it frees the job."""
        try:
            job = await asyncio.to_thread(self._engine.prepare, self._task, self._listen)
            self._engine.submit(job)
            try:
                seeds, info = tuple(self._task.seeds), self._info
                self.outbox.put(Started(self._n, seeds, info.fingerprint, info.replay))
                while isinstance(report := await self._reports.get(), Draft):
                    await self._judge(report)
            finally:
                self._engine.cancel(job)
            self.outbox.put(await self._result(report) if isinstance(report, Done) else report)
        except Exception as error:
            self.outbox.put(error)

    def _listen(self, reports: Sequence[Report]) -> None:
        self._loop.call_soon_threadsafe(self._receive, reports)

    def _receive(self, reports: Sequence[Report]) -> None:
        for report in reports:
            if isinstance(report, Delta):
                self.outbox.put(report)
            else:
                self._reports.put_nowait(report)

    async def _judge(self, draft: Draft) -> None:
        verdict = await self._referee.judge(draft)
        answer = verdict if isinstance(verdict, Answer) else None
        for index in draft.indexes:
            self._candidates[index] = candidate = Candidate(
                index=index,
                text=draft.text,
                reasoning=draft.reasoning,
                seed=self._task.seeds[index] if self._task.seeds else None,
                finish_reason=draft.finish,
                invalid_reason=verdict if isinstance(verdict, str) else "",
                token_count=len(draft.tokens),
                scores=draft.scores,
                tokens=draft.tokens,
                captures=answer.captures if answer else {},
            )
            entry = Entry(candidate, answer) if answer else None
            if entry:
                self._pool.append(entry)
            if self._pruner:
                self._pruner.learn(entry)
            self.outbox.put(self._as_asked(candidate))
        if self._pruner:
            self._engine.wake()

    async def _result(self, done: Done) -> Result:
        assert self._request.selection.method is not None
        self._pool.sort(key=lambda entry: entry.candidate.index)
        scored, ranking = await self._referee.select(self._pool)
        final = self._candidates | {candidate.index: candidate for candidate in scored}
        return Result(
            candidates=tuple(self._as_asked(final[index]) for index in range(self._n)),
            ranking=ranking,
            seed=next(iter(self._task.seeds), None),
            method=self._request.selection.method,
            fingerprint=self._info.fingerprint,
            replay=self._info.replay,
            usage=done.usage,
            timing=done.timing,
        )

    def _as_asked(self, candidate: Candidate) -> Candidate:
        return candidate if self._request.token_logprobs else replace(candidate, tokens=())
