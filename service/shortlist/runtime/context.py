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
from typing import TypeVar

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
from shortlist.errors import InvalidRequest, as_refusal
from shortlist.limits import NO_ENCODER
from shortlist.model.protocol import EncoderInput
from shortlist.prompt.choosing import Wording
from shortlist.prompt.examples import Nearness
from shortlist.reader.guesses import Guesses
from shortlist.request import EncodeRequest, Request, Sampling
from shortlist.runtime.admission import Call
from shortlist.runtime.caches import Leanings, Matrix
from shortlist.runtime.model import Prepared, ServedModel
from shortlist.runtime.registry import Team
from shortlist.sandbox.calls import FillIn
from shortlist.sandbox.masks import Compiled, RemoteMatcher
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Event, Started, Timing, Usage

_Outcome = TypeVar("_Outcome")

Proposal = Sample | ScoreOptions | ScoreTexts
"""The phases whose branches become the candidates of a call."""

_SCORING, _PROPOSING, _MEASURING = range(3)
"""Within a call, scoring goes first, because the proposing job may be waiting for its verdict.
Measuring a leaning goes last, because the call may have stopped waiting for it."""
_SHARE_FOR_PREPARING = 0.5
"""The share of the remaining time budget for leanings or embeddings. Candidates need the rest."""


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
        self,
        call: Call,
        team: Team,
        deadline: float | None = None,
        emit: Callable[..., None] = lambda *events: None,
        *,
        streams: bool = False,
    ) -> None:
        """`deadline` is by `time.perf_counter`."""
        self.team = team
        self.model = team.model
        """The model that answers."""
        self.judge = team.judge or team.model
        self.sandbox = team.model.sandbox.verdicts(call.record.tenant)
        """Runs the call's verdicts and expressions in a worker process."""
        self.streams = streams
        self.usage = Usage()
        self.timing = Timing()
        self.warnings: list[str] = []
        self.ran_out_of_time = False
        """Whether the deadline cut any job short."""
        self.lost_candidates = False
        """Whether the deadline cut off candidates, and not just their scoring."""
        self.has_emitted = False
        self.guesses: Guesses | None = None
        """What the request's reader has found, once runtime/reading.py has run it."""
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
        part = CallContext(call, self.team, self._deadline)
        part.sandbox = self.sandbox
        return part

    def holding(self, held: list[Event]) -> "CallContext":
        """A context with its own usage, which adds its events to the list. It has no deltas."""
        return CallContext(self._call, self.team, self._deadline, lambda *new: held.extend(new))

    def escalated(self) -> "CallContext":
        """A context with its own usage, in which the team's second model answers."""
        assert self.team.second
        team = replace(self.team, model=self.team.second)
        return CallContext(self._call, team, self._deadline, self._emit, streams=self.streams)

    def started(self, n: int, seeds: tuple[int, ...]) -> Started:
        return Started(n, seeds, self.model.info.name, self.team.fingerprint, self.team.replay)

    def spend(self, model: str, usage: Usage) -> None:
        """Adds to the call's usage, and to the named model's metrics."""
        self.usage += usage
        self._call.record.spent[model] += usage

    def emit(self, *events: Event) -> None:
        """Sends events to the caller, and never waits for it to read them."""
        self.has_emitted = True
        self._emit(*events)

    async def prepare(self, request: Request, *, needs_mask: bool = True) -> Prepared:
        return await self.model.prepare(request, self._tenant, self.cosines, needs_mask=needs_mask)

    async def narrowed(self, prepared: Prepared, fill_in: FillIn) -> Prepared:
        """Swaps the mask for a stricter one. No other call could use that, so it is not cached."""
        with as_refusal("constraint", "filling it in"):
            stricter = await self.sandbox.run(fill_in)
        request = prepared.request
        source = stricter.quoted(None if request.is_piece else request.source_text)
        compiled = await self.model.sandbox.compile(stricter, source, self._tenant)
        return replace(prepared, compiled=compiled, filled=frozenset(fill_in.values))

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
            self._task(self.model, fitted.prompt, _PROPOSING),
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
        self.spend(self.model.info.name, job.done.usage)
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
        started, model = time.perf_counter(), self.judge if is_judging else self.model
        task = self._task(model, prompt, _SCORING)
        task = replace(task, phases=[phase], top_logprobs=top_logprobs)
        branches, done = await self._run(model, task, self._deadline)
        if is_judging:
            usage, tokens = done.usage, 0
            if usage.evaluated_tokens or not all(branch.is_late for branch in branches):
                tokens = usage.evaluated_tokens + usage.prompt_tokens - usage.cached_prompt_tokens
            self.spend(model.info.name, Usage(evaluated_tokens=tokens, judge_tokens=tokens))
            self.timing += Timing(judge=time.perf_counter() - started)
        return branches

    async def score_options(
        self, prompt: Prompt, options: Sequence[Given], rule: StoppingRule, top_logprobs: int
    ) -> list[FinishedBranch]:
        """Returns a branch per option, in order. The rule may have pruned some."""
        task = self._task(self.model, prompt, _PROPOSING)
        task = replace(task, phases=[ScoreOptions(options)], rule=rule, top_logprobs=top_logprobs)
        branches, done = await self._run(self.model, task, self._deadline)
        self.lost_candidates |= any(branch.is_late for branch in branches)
        self.spend(self.model.info.name, done.usage)
        self.timing += done.timing
        return _by_index(branches)

    async def leanings(
        self, key: Hashable, wordings: Callable[[], Awaitable[Sequence[Wording]]]
    ) -> Leanings:
        """Each option's logprob in each wording, which the tenant's calls with this key share.

        So the work is in no call's usage. There are none if there was no time for it.
        """

        async def measure() -> Leanings:
            found = []
            for fitted, options in await wordings():
                task = self._task(self.model, fitted.prompt, _MEASURING)
                task = replace(task, phases=[ScoreOptions(options)])
                branches, _ = await self._run(self.model, task, None)
                found.append(np.array([each.scores.logprob for each in _by_index(branches)]))
            return found

        known = self.model.leanings.get(self._tenant, key, measure)
        return await self.in_time(known, _SHARE_FOR_PREPARING) or ()

    async def cosines(self, text: str, others: Sequence[str]) -> Nearness | None:
        """The cosine of `text` with each of `others`. None if there is no encoder, or no time.

        The tenant's calls share the embeddings of `others`, so those are in no call's usage.
        """
        if (encoder := self.team.encoder) is None:
            return None

        async def embed(texts: list[str]) -> Matrix:
            encoded = await encoder.encode(EncodeRequest(tuple(texts), truncate=True))
            return _of_length_one(encoded.outputs)

        async def measure() -> Nearness:
            known = await encoder.embeddings.get(self._tenant, others, embed)
            [own] = _of_length_one((await self.embedding(text))[None])
            # Not `@`, whose library has threads of its own, and rounds by their number.
            return np.asarray(np.einsum("td,d->t", known, own), np.float64)

        try:
            return await self.in_time(measure(), _SHARE_FOR_PREPARING)
        except InvalidRequest as error:
            problem = f"{encoder.info.name} cannot read a text that {error.problem}"
            raise InvalidRequest("encoder", f"{problem}; set it to {NO_ENCODER!r}") from None

    async def embedding(self, text: str, field: str = "text") -> Matrix:
        """From the team's encoder, which there must be. A refusal of the text names `field`."""
        assert self.team.encoder
        try:
            encoded = await self.team.encoder.encode(EncodeRequest((text,), truncate=True))
        except InvalidRequest as error:
            raise InvalidRequest(field, error.problem) from None
        self.spend(encoded.model, Usage(encoded_tokens=encoded.tokens))
        return np.asarray(encoded.outputs[0])

    async def rerank(self, inputs: Sequence[EncoderInput]) -> Sequence[float | None]:
        """The scores of the team's reranker. They are all None if the time budget ran out."""
        reranker, started = self.team.reranker, time.perf_counter()
        assert reranker
        scores = await self.in_time(reranker.run(inputs))
        self.timing += Timing(judge=time.perf_counter() - started)
        if scores is None:
            return [None] * len(inputs)
        self.spend(reranker.info.name, Usage(encoded_tokens=sum(len(i.tokens) for i in inputs)))
        return list(scores[:, 0].tolist())

    async def in_time(self, work: Awaitable[_Outcome], share: float = 1.0) -> _Outcome | None:
        """None if the work takes more than that share of what is left of the time budget."""
        seconds = None if self._deadline is None else share * (self._deadline - time.perf_counter())
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await work
        self.ran_out_of_time = True
        return None

    async def _matcher(self, compiled: Compiled, prepared: Prepared) -> RemoteMatcher:
        """The pieces of a document share a mask worker, which is told what each may quote."""
        request, constraint = prepared.request, prepared.constraint
        if not (request.is_piece and constraint and constraint.quotes_source):
            return RemoteMatcher(compiled.worker)
        start = partial(RemoteMatcher.quoting, compiled.worker, request.source_text)
        with as_refusal(constraint.field, "compiling it for a piece"):
            return await self.model.on_thread(start, is_slow=compiled.is_slow)

    async def _run(
        self, model: ServedModel, task: Task, deadline: float | None
    ) -> tuple[list[FinishedBranch], Done]:
        """Runs a job whose branches need no verdict, because their tokens were given."""
        branches: list[FinishedBranch] = []
        job = await asyncio.to_thread(RunningJob, model.engine, task, self.emit)
        async with job.running(deadline):
            while ended := await job.next_ended():
                branches += ended
                for branch in ended if task.rule else ():
                    for index in branch.indexes:
                        job.tell(branch.candidate(index), Answer.of_text(branch.text))
        assert job.done
        self.ran_out_of_time |= job.ran_out_of_time
        return branches, job.done

    def _task(self, model: ServedModel, prompt: Prompt, urgency: int) -> Task:
        return Task(
            prompt,
            phases=(),
            max_length=model.context_tokens,
            cache_key=self._tenant,
            priority=(self._call.ticket, urgency),
            call=self._call.record.id,
        )


def _of_length_one(rows: Matrix) -> Matrix:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


def _by_index(branches: Sequence[FinishedBranch]) -> list[FinishedBranch]:
    each = {index: branch for branch in branches for index in branch.indexes}
    return [each[index] for index in range(len(each))]
