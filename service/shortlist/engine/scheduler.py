"""One step of the engine: admit jobs, plan a batch, decode it, and grow the token trees."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count, islice

import numpy as np

from shortlist.engine.batching import Budget, Demand, Pacer, plan_batch
from shortlist.engine.branch import Branch, Stage
from shortlist.engine.drafting import Draft, DraftBudget
from shortlist.engine.job import BatchItem, Cancel, Expire, Job, Message, Submit, Verified
from shortlist.engine.kv import Handle, KvCache, Lease
from shortlist.model.protocol import Model

_Batch = list[tuple[Job, BatchItem]]


@dataclass
class _Holdings:
    lease: Lease
    handles: dict[Branch, Handle] = field(default_factory=dict)
    resume_at: int = 0
    """After preemption, one handle reads this many tokens again, and then all branches fork."""


class Scheduler:
    def __init__(
        self,
        model: Model,
        *,
        max_running: int,
        cache_bytes: int,
        express_cells: int = 0,
        draft: bool = True,
    ) -> None:
        self.kv = KvCache(
            model, max_running=max_running, cache_bytes=cache_bytes, express_cells=express_cells
        )
        self.waiting: dict[Job, _Holdings] = {}
        self.running: dict[Job, _Holdings] = {}  # Oldest first.
        self.preemptions = 0
        self._model = model
        self._drafts = draft
        self._pacer = Pacer()
        self._steps = 0
        self._submissions = count()

    def receive(self, message: Message) -> None:
        match message:
            case Submit(job):
                self.waiting[job] = _Holdings(self._lease_for(job))
                if job.max_cells > (most := self.kv.max_job_cells):
                    job.conclude(ValueError(f"a task of {job.max_cells} tokens exceeds {most}"))
            case Cancel(job):
                job.cancel()
            case Expire(job):
                job.is_expired = True
            case Verified(job, candidate, answer):
                with _isolating(job):
                    job.rounds.on_verdict(candidate, answer)

    def step(self, *, keeps_short: bool = False) -> bool:
        """Returns False if nothing can happen until the next message."""
        self._steps += 1
        preemptions = self.preemptions
        self._settle()
        if admitted := self._admit():
            self._settle()
        if batch := self._plan(keeps_short):
            self._run(self._with_drafts(batch) if self._drafts else batch)
        if is_busy := bool(batch) or any(job.is_over for job in self.running):
            self._settle()
        return admitted or is_busy or self.preemptions > preemptions

    def end_all(self, error: Exception) -> None:
        for job in [*self.running, *self.waiting]:
            job.conclude(error)
            job.flush()

    def _lease_for(self, job: Job) -> Lease:
        task = job.task
        return Lease(
            rank=(task.priority, next(self._submissions)),
            call=task.call,
            max_cells=job.max_cells,
            cache_key=task.cache_key,
            prompt=np.array(task.prompt.tokens, np.int32),
            prefixes=task.prompt.prefixes,
            worth_keeping=task.prompt.worth_keeping,
            keeps_sequences=task.prunes,  # Evaluating tokens twice could cost more than it prunes.
        )

    def _settle(self) -> None:
        """Frees before it reports, so that a caller who sees the end also sees free sequences."""
        for job, holdings in list(self.running.items()):
            if not job.is_over:
                with _isolating(job):
                    job.catch_up()
            if job.is_over:
                self.kv.dismiss(self.running.pop(job).lease)
            elif not job.branches:  # All is written, and only verdicts are still to come.
                self._suspend(job)
            else:
                holdings.lease.cells = job.cells
                for branch in [b for b in holdings.handles if b.stage is Stage.DONE]:
                    self.kv.release(holdings.handles.pop(branch))
            job.flush()

    def _admit(self) -> bool:
        """Starts jobs oldest first, except that small ones may overtake. Says if any started."""
        has_admitted = is_blocked = False
        for job, holdings in sorted(self.waiting.items(), key=_rank):
            if (job.is_expired or job.has_started) and not job.is_over:
                with _isolating(job):
                    job.catch_up()
            job.flush()
            if job.is_over:
                del self.waiting[job]
            elif job.due() or not job.has_started:
                holdings.lease.cells = job.cells
                if self.kv.admit(holdings.lease, is_overtaking=is_blocked):
                    has_admitted = True
                    self._start(job, holdings)
                else:
                    is_blocked = True
        return has_admitted

    def _start(self, job: Job, holdings: _Holdings) -> None:
        self.running = dict(sorted([*self.running.items(), (job, holdings)], key=_rank))
        del self.waiting[job]
        holdings.handles = {job.branches[0]: Handle(holdings.lease)}
        holdings.resume_at = job.resume_at()
        job.note_admitted()
        self._preempt_excess()
        if job in self.running:  # At once, so that the next job can count on sharing its prompt.
            self._attach(job, job.branches[:1])

    def _preempt_excess(self) -> None:
        while victim := self.kv.excess():
            victim.was_preempted = True
            self.preemptions += 1
            self._suspend(next(job for job, own in self.running.items() if own.lease is victim))

    def _suspend(self, job: Job) -> None:
        """The job keeps its tokens and random numbers, so reading it again changes no output."""
        lease = self.running.pop(job).lease
        self.kv.dismiss(lease)
        self.waiting[job] = _Holdings(lease)

    def _plan(self, keeps_short: bool) -> _Batch:
        due = {}
        for job in sorted(self.running, key=lambda job: len(self.running[job].lease.resident)):
            due[job] = job.branches[:1] if self.running[job].resume_at else job.due()
            self._attach(job, due[job])
        self._preempt_excess()
        budget = Budget.of(self._model.max_batch_tokens, self._model.step_cost)
        while True:
            demands = {job: self._demand(job, due[job]) for job in self.running}
            for job in self._pacer.sitting_out([job for job in demands if demands[job].tokens]):
                del demands[job]
            plan = plan_batch([*demands.values()], budget, self._steps, keeps_short=keeps_short)
            if sum(plan.values()) <= self.kv.free_cells:
                return [(job, self._item(job, b, tokens)) for (job, b), tokens in plan.items()]
            if not self.kv.evict():
                raise RuntimeError("the running jobs were charged for fewer cells than they need")

    def _attach(self, job: Job, branches: Sequence[Branch]) -> None:
        """Gives the branches sequences in turn, until one has to wait."""
        holdings = self.running[job]
        for branch in branches:
            if not self.kv.attach(holdings.handles[branch], len(branch.tokens)):
                break
        if job.cached_tokens is None:  # What it finds cached after preemption may be its own work.
            job.cached_tokens = holdings.lease.cached_tokens

    def _demand(self, job: Job, due: Sequence[Branch]) -> Demand[tuple[Job, Branch]]:
        handles, resume_at = self.running[job].handles, self.running[job].resume_at
        is_prefill = bool(resume_at) or job.is_prefilling
        # If a due branch has no sequence, the others run on past their orders and so free theirs.
        is_cramped = any(handles[branch].sequence is None for branch in due)
        wanting = job.branches if is_cramped and not is_prefill else due
        resident = [branch for branch in wanting if handles[branch].sequence is not None]
        if not is_prefill:
            resident.sort(key=lambda branch: handles[branch].length)
        tokens = {}
        for branch in resident[: job.branches_per_step]:
            length = handles[branch].length
            pending = resume_at - length if resume_at else branch.pending_tokens(length)
            tokens[job, branch] = self.kv.tokens_until_pause(handles[branch]) or pending
        return Demand(tokens, is_prefill, job.unread_tokens)

    def _item(self, job: Job, branch: Branch, tokens: int) -> BatchItem:
        start = self.running[job].handles[branch].length
        return BatchItem(branch, range(start, start + tokens))

    def _with_drafts(self, needed: _Batch) -> _Batch:
        model, used = self._model, sum(len(item.positions) for _, item in needed)
        budget = DraftBudget(model.max_batch_tokens - used, len(needed), model.step_cost)
        batch = [*needed, *self._early_items(needed, budget)]
        for job, item in batch if model.can_roll_back else ():
            branch = item.branch
            if job.drafter and branch.is_drawing and not branch.pending_tokens(item.positions.stop):
                with self._pacer.timing(job), _isolating(job):
                    item.draft = job.drafter.draft(branch, item.chance, budget)
        if sum(len(i.positions) + len(i.draft.tokens) for _, i in batch) <= self.kv.free_cells:
            return batch
        return [(job, replace(item, draft=Draft())) for job, item in needed]  # Drafts never evict.

    def _early_items(self, needed: _Batch, budget: DraftBudget) -> Iterator[tuple[Job, BatchItem]]:
        """Items for the branches that a stopping rule holds back, but is likely to want."""
        busy = {item.branch for _, item in needed}
        for job in dict.fromkeys(job for job, _ in needed if job.task.prunes):
            holdings, held = self.running[job], {}
            with _isolating(job):
                held = {} if holdings.resume_at else job.held()
            for branch, chance in held.items():
                handle = holdings.handles[branch]
                tokens = branch.pending_tokens(handle.length)
                if (
                    branch not in busy
                    and budget.would_pay(tokens, chance)
                    and self.kv.attach(handle, len(branch.tokens), may_evict=False)
                ):
                    budget.take(tokens)
                    item = self._item(job, branch, tokens)
                    yield job, replace(item, is_early=True, chance=chance)

    def _run(self, batch: _Batch) -> None:
        spans = [(self.running[job].handles[i.branch], i.tokens, i.outputs) for job, i in batch]
        try:
            logits = iter(self.kv.extend(spans))
        except MemoryError as error:
            self._shed(batch, error)
            return
        for (job, item), (handle, _, outputs) in zip(batch, spans, strict=True):
            own, lengths = list(islice(logits, outputs)), None
            if not job.is_over:
                with self._pacer.timing(job), _isolating(job):
                    lengths = job.grow(item, own)
            if lengths:
                if handle.length == (holdings := self.running[job]).resume_at:
                    lengths, holdings.resume_at = dict.fromkeys(job.branches, handle.length), 0
                self._divide(job, handle, lengths)

    def _shed(self, batch: _Batch, error: MemoryError) -> None:
        """Ends the job with most logits in a step that found no memory. The others try again."""
        outputs = Counter[Job]()
        for job, item in batch:
            outputs[job] += item.outputs
        for job, _ in outputs.most_common(1 if self._model.can_roll_back else None):
            job.conclude(error)

    def _divide(self, job: Job, handle: Handle, lengths: Mapping[Branch, int]) -> None:
        """The longest of the branches that go on keeps the handle, and the others fork from it."""
        handles = self.running[job].handles
        del handles[next(iter(lengths))]
        live = sorted((b for b in lengths if b.stage is not Stage.DONE), key=lengths.__getitem__)
        if not live:
            self.kv.release(handle)
            return
        *shorter, longest = live
        for branch in shorter:
            handles[branch] = self.kv.fork(handle, lengths[branch])
        self.kv.truncate(handle, lengths[longest])
        handles[longest] = handle


def _rank(entry: tuple[Job, _Holdings]) -> tuple[tuple[int, ...], int]:
    return entry[1].lease.rank


@contextmanager
def _isolating(job: Job) -> Iterator[None]:
    """A fault in one job's own code ends that job alone."""
    try:
        yield
    except Exception as error:
        job.conclude(error)
