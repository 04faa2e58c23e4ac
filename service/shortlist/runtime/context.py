"""The CallContext, through which a strategy and its scorers run jobs in the engine.

All the jobs of a call share its tenant, its deadline and its place in the queue, and they add to
its usage. A job lasts no longer than the block that started it, so cancelling the call's
coroutine frees everything that the call holds.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from shortlist.engine.engine import Engine
from shortlist.engine.job import Cancel, Expire, Submit, Verified
from shortlist.engine.sampler import SamplerSettings
from shortlist.engine.task import (
    Done,
    FinishedBranch,
    Given,
    Prompt,
    Report,
    Sample,
    ScoreEndings,
    ScoreOptions,
    ScoreTexts,
    StoppingRule,
    Task,
)
from shortlist.errors import as_refusal
from shortlist.prompt.choosing import Wording
from shortlist.request import Request, Sampling
from shortlist.runtime.admission import Call
from shortlist.runtime.caches import Leanings
from shortlist.runtime.model import Prepared
from shortlist.sandbox.masks import Compiled, RemoteMatcher
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Event, Timing, Usage

Proposal = Sample | ScoreOptions | ScoreTexts
"""The phases whose branches become the candidates of a call."""

_SCORING, _PROPOSING, _MEASURING = range(3)
"""Within a call, scoring goes first, because the proposing job may be waiting for its verdict.
Measuring a leaning goes last, because the call may have stopped waiting for it."""


class RunningJob:
    """A job on the engine's thread, as the event loop sees it."""

    def __init__(self, engine: Engine, task: Task, on_deltas: Callable[..., None]) -> None:
        """Does the work that needs no model, such as the first mask, so call it on a thread."""
        self.n = task.n
        self.done: Done | None = None
        self.ran_out_of_time = False
        self._engine = engine
        self._on_deltas = on_deltas
        self._reports: asyncio.Queue[FinishedBranch | Done | Exception] = asyncio.Queue()
        self._job = engine.prepare(task, self._hear)

    async def next_ended(self) -> list[FinishedBranch]:
        """Waits for branches to end, and returns all that have. It is empty once the job is done.

        Raises the error that ended the job, if one did.
        """
        ended: list[FinishedBranch] = []
        while not (self.done or (ended and self._reports.empty())):
            match await self._reports.get():
                case FinishedBranch() as branch:
                    ended.append(branch)
                    self.ran_out_of_time |= branch.is_late
                case Done() as done:
                    self.done = done
                case error:
                    raise error
        return ended

    def tell(self, candidate: Candidate, answer: Answer | None) -> None:
        """Gives the stopping rule a verdict. An invalid candidate has no answer."""
        self._engine.send(Verified(self._job, candidate, answer))

    @asynccontextmanager
    async def running(self, deadline: float | None) -> AsyncIterator[None]:
        engine, timer = self._engine, None
        self._loop = asyncio.get_running_loop()
        seconds = None if deadline is None else deadline - time.perf_counter()
        if seconds is not None and seconds <= 0:
            engine.send(Expire(self._job))  # Before Submit, or the job might get a step.
        engine.send(Submit(self._job))
        if seconds is not None and seconds > 0:
            timer = self._loop.call_later(seconds, engine.send, Expire(self._job))
        try:
            yield
        finally:
            if timer:
                timer.cancel()
            engine.send(Cancel(self._job))
            del self._job  # It refers back to us, and the cycle would keep its mask worker alive.

    def _hear(self, reports: Sequence[Report]) -> None:
        self._loop.call_soon_threadsafe(self._receive, reports)

    def _receive(self, reports: Sequence[Report]) -> None:
        if deltas := [each for each in reports if isinstance(each, Delta)]:
            self._on_deltas(*deltas)
        for report in reports:
            if not isinstance(report, Delta):
                self._reports.put_nowait(report)


class CallContext:
    def __init__(
        self, call: Call, deadline: float | None, emit: Callable[..., None], *, streams: bool
    ) -> None:
        """`deadline` is by `time.perf_counter`."""
        self.model = call.model
        self.sandbox = call.model.sandbox.verdicts(call.record.tenant)
        """Runs the call's verdicts and expressions in a worker process."""
        self.streams = streams
        self.usage = Usage()
        self.timing = Timing()
        self.warnings: list[str] = []
        self.ran_out_of_time = False
        """Whether the deadline cut any job short."""
        self.lost_candidates = False
        """Whether the deadline cut off candidates, and not just their scoring."""
        self._call = call
        self._tenant = call.record.tenant
        self._deadline = deadline
        self._emit = emit

    @property
    def is_alone(self) -> bool:
        """Whether the server has no other call."""
        return self._call.queue.calls == 1

    @property
    def is_past_deadline(self) -> bool:
        return self._deadline is not None and time.perf_counter() >= self._deadline

    def part(self) -> "CallContext":
        """A context for one part of a long call, with its own usage, and with no events.

        It shares the call's place, but queues for room behind the calls that have come since.
        """
        call = replace(self._call, ticket=self._call.queue.ticket())
        part = CallContext(call, self._deadline, lambda *events: None, streams=False)
        part.sandbox = self.sandbox
        return part

    def emit(self, *events: Event) -> None:
        """Sends events to the caller, and never waits for it to read them."""
        self._emit(*events)

    async def prepare(self, request: Request, *, needs_mask: bool = True) -> Prepared:
        return await self.model.prepare(request, self._tenant, needs_mask=needs_mask)

    @asynccontextmanager
    async def propose(
        self,
        prepared: Prepared,
        phase: Proposal,
        seeds: Sequence[int],
        rule: StoppingRule | None,
        on_deltas: Callable[..., None],
    ) -> AsyncIterator[RunningJob]:
        """Runs the job that gives the candidates: any reasoning, and then the phase.

        With no seeds, a `Sample` gives one candidate, which is decoded greedily.
        """
        request, fitted, compiled = prepared.request, prepared.fitted, prepared.compiled
        constraint, recommended = prepared.constraint, self.model.info.sampling
        sampling = request.sampling
        if isinstance(phase, Sample) and not seeds:
            seeds, sampling = (0,), Sampling(temperature=0)
        if compiled:
            is_untried = not compiled.worker.has_served
            matcher = await self._matcher(compiled, prepared)
            masked = replace(phase.format, matcher=matcher, has_untried_masks=is_untried)
            phase = replace(phase, format=masked)
        task = replace(
            self._task(fitted.prompt, _PROPOSING),
            phases=[fitted.think, phase] if fitted.think else [phase],
            seeds=seeds,
            sampling=SamplerSettings.of(sampling, recommended, has_format=bool(constraint)),
            rule=rule,
            stream=self.streams,
            top_logprobs=request.top_logprobs,
        )
        field = constraint.field if constraint else "constraint"
        hint = "; is it ambiguous, or does it force text without end?"
        try:
            with as_refusal(field, "finding the tokens that it allows", hint):
                start = partial(RunningJob, self.model.engine, task, on_deltas)
                job = await self.model.on_thread(start, is_slow=bool(compiled and compiled.is_slow))
                async with job.running(self._deadline):
                    yield job
        finally:
            if constraint:
                self.model.constraints.note_use(self._tenant, constraint)
        assert job.done
        if compiled:
            compiled.worker.has_served = True
        self.lost_candidates |= job.ran_out_of_time
        self.ran_out_of_time |= job.ran_out_of_time
        self.usage += job.done.usage
        self.timing += job.done.timing

    async def score(
        self,
        prompt: Prompt,
        phase: ScoreTexts | ScoreEndings,
        *,
        top_logprobs: int = 0,
        is_judging: bool = False,
    ) -> list[FinishedBranch]:
        """Runs a job that scores given tokens. Only judging counts in the call's usage."""
        started = time.perf_counter()
        task = replace(self._task(prompt, _SCORING), phases=[phase], top_logprobs=top_logprobs)
        branches, done = await self._run(task, self._deadline)
        if is_judging:
            usage, tokens = done.usage, 0
            if usage.evaluated_tokens or not all(branch.is_late for branch in branches):
                tokens = usage.evaluated_tokens + usage.prompt_tokens - usage.cached_prompt_tokens
            self.usage += Usage(evaluated_tokens=tokens, judge_tokens=tokens)
            self.timing += Timing(judge=time.perf_counter() - started)
        return branches

    async def score_options(
        self, prompt: Prompt, options: Sequence[Given], rule: StoppingRule, top_logprobs: int
    ) -> list[FinishedBranch]:
        """Returns a branch per option, in order. The rule may have pruned some."""
        task = replace(self._task(prompt, _PROPOSING), phases=[ScoreOptions(options)], rule=rule)
        branches, done = await self._run(replace(task, top_logprobs=top_logprobs), self._deadline)
        self.lost_candidates |= any(branch.is_late for branch in branches)
        self.usage += done.usage
        self.timing += done.timing
        return _by_index(branches)

    async def leanings(
        self, key: Hashable, wordings: Callable[[], Awaitable[Sequence[Wording]]]
    ) -> Leanings:
        """Each option's logprob in each wording, which the tenant's calls with this key share.

        So the work is in no call's usage. There are none if it takes over half of the time that
        is left in the budget, since the options are still to be scored.
        """

        async def measure() -> Leanings:
            found = []
            for fitted, options in await wordings():
                task = self._task(fitted.prompt, _MEASURING)
                branches, _ = await self._run(replace(task, phases=[ScoreOptions(options)]), None)
                found.append(np.array([each.scores.logprob for each in _by_index(branches)]))
            return found

        seconds = None if self._deadline is None else (self._deadline - time.perf_counter()) / 2
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.model.leanings.get(self._tenant, key, measure)
        self.ran_out_of_time = True
        return ()

    async def _matcher(self, compiled: Compiled, prepared: Prepared) -> RemoteMatcher:
        """The pieces of a document share a mask worker, which is told what each may quote."""
        request, constraint = prepared.request, prepared.constraint
        if not (request.is_piece and constraint and constraint.quotes_source):
            return RemoteMatcher(compiled.worker)
        start = partial(RemoteMatcher.quoting, compiled.worker, request.source_text)
        with as_refusal(constraint.field, "compiling it for a piece"):
            return await self.model.on_thread(start, is_slow=compiled.is_slow)

    async def _run(self, task: Task, deadline: float | None) -> tuple[list[FinishedBranch], Done]:
        """Runs a job whose branches need no verdict, because their tokens were given."""
        branches: list[FinishedBranch] = []
        job = await asyncio.to_thread(RunningJob, self.model.engine, task, self.emit)
        async with job.running(deadline):
            while ended := await job.next_ended():
                branches += ended
                for branch in ended if task.rule else ():
                    for index in branch.indexes:
                        job.tell(branch.candidate(index), Answer.of_text(branch.text))
        assert job.done
        self.ran_out_of_time |= job.ran_out_of_time
        return branches, job.done

    def _task(self, prompt: Prompt, urgency: int) -> Task:
        return Task(
            prompt,
            phases=(),
            max_length=self.model.context_tokens,
            cache_key=self._tenant,
            priority=(self._call.ticket, urgency),
            call=self._call.record.id,
        )


def _by_index(branches: Sequence[FinishedBranch]) -> list[FinishedBranch]:
    each = {index: branch for branch in branches for index in branch.indexes}
    return [each[index] for index in range(len(each))]
