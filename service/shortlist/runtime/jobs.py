"""A task in the engine, as the event loop sees it."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from types import TracebackType
from typing import Self

from shortlist.engine.engine import Engine
from shortlist.engine.job import Cancel, Expire, Submit, Verified
from shortlist.engine.task import Done, FinishedBranch, Report, Task
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta


class RemoteJob:
    """Entering it submits the job, and leaving frees it. It expires at `deadline`, if one is given.

    That is a time by `time.perf_counter`.
    """

    def __init__(
        self,
        engine: Engine,
        task: Task,
        deadline: float | None,
        on_deltas: Callable[..., None] | None = None,
        threads: Executor | None = None,
    ) -> None:
        self._engine = engine
        self._task = task
        self._deadline = deadline
        self._on_deltas = on_deltas
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._reports: asyncio.Queue[FinishedBranch | Done | Exception] = asyncio.Queue()
        self._timer: asyncio.TimerHandle | None = None

    async def __aenter__(self) -> Self:
        engine, loop = self._engine, self._loop
        self._job = await loop.run_in_executor(
            self._threads, engine.prepare, self._task, self._hear
        )
        left = math.inf if self._deadline is None else self._deadline - time.perf_counter()
        if left <= 0:
            engine.send(Expire(self._job))  # First, or it might get a step.
        engine.send(Submit(self._job))
        if 0 < left < math.inf:
            self._timer = loop.call_later(left, engine.send, Expire(self._job))
        return self

    async def __aexit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._timer:
            self._timer.cancel()
        self._engine.send(Cancel(self._job))
        del self._job  # It refers to this one, and a cycle would keep its mask's process alive.

    async def report(self) -> FinishedBranch | Done:
        """The next. Raises what ended the job, if that failed."""
        if isinstance(report := await self._reports.get(), Exception):
            raise report
        return report

    def tell(self, candidate: Candidate, answer: Answer | None) -> None:
        self._engine.send(Verified(self._job, candidate, answer))

    def _hear(self, reports: Sequence[Report]) -> None:
        self._loop.call_soon_threadsafe(self._receive, reports)

    def _receive(self, reports: Sequence[Report]) -> None:
        if self._on_deltas and (deltas := [each for each in reports if isinstance(each, Delta)]):
            self._on_deltas(*deltas)
        for report in reports:
            if not isinstance(report, Delta):
                self._reports.put_nowait(report)
