"""One step of the engine: admit, plan rows, decode them in one batch, and grow the trees."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from shortlist.engine.batching import Budget, Demand, Pacer, plan_batch
from shortlist.engine.branch import Branch, Stage
from shortlist.engine.drafting import Draft, SpareRows
from shortlist.engine.job import BatchItem, Cancel, Expire, Job, Message, Submit, Verified
from shortlist.engine.kv import Handle, KvCache, Reservation
from shortlist.engine.task import Task
from shortlist.model.protocol import Model

_Batch = list[tuple[Job, BatchItem]]


@dataclass(frozen=True)
class _Holdings:
    reservation: Reservation
    handles: dict[Branch, Handle]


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
        self.waiting: list[Job] = []
        self.running: dict[Job, _Holdings] = {}
        self._model = model
        self._drafts = draft
        self._pacer = Pacer()
        self._steps = 0

    def receive(self, message: Message) -> None:
        match message:
            case Submit(job):
                self.waiting.append(job)
            case Cancel(job):
                job.cancel()
            case Expire(job):
                job.is_expired = True
            case Verified(job, candidate, answer):
                with _isolating(job):
                    job.rounds.on_verdict(candidate, answer)

    def step(self) -> bool:
        """Returns False if nothing can happen until it receives a message."""
        self._steps += 1
        self._settle()
        if admitted := self._admit():
            self._settle()
        if batch := self._plan():
            self._run(self._with_guesses(batch) if self._drafts else batch)
        if is_busy := bool(batch) or any(job.is_over for job in self.running):
            self._settle()
        return admitted or is_busy

    def _settle(self) -> None:
        """Frees before it reports, so that a caller who sees the end sees free sequences."""
        for job, holdings in list(self.running.items()):
            if not job.is_over:
                with _isolating(job):
                    job.catch_up()
            if job.is_over:
                self.kv.unreserve(holdings.reservation)
                del self.running[job]
            else:
                for branch in [b for b in holdings.handles if b.stage is Stage.DONE]:
                    self.kv.release(holdings.handles.pop(branch))
            job.flush()

    def _admit(self) -> bool:
        """In order of arrival, except for what the cache lets overtake. Says if any got in."""
        before, blocked = len(self.running), list[Job]()
        for job in self.waiting:
            task = job.task
            if job.is_expired and not job.is_over:
                with _isolating(job):
                    job.catch_up()
                job.flush()
            if job.is_over:
                continue
            if self.kv.can_reserve(task.cells, overtaking=bool(blocked)):
                first = self.kv.reserve(_reservation_for(task))
                self.running[job] = _Holdings(first.reservation, {job.branches[0]: first})
                job.note_admitted()
            else:
                blocked.append(job)
        self.waiting = blocked
        return len(self.running) > before

    def _plan(self) -> _Batch:
        neediest = sorted(self.running, key=lambda job: len(self.running[job].reservation.resident))
        due = {job: self._attach(job) for job in neediest}
        budget = Budget.of(self._model.max_batch_tokens, self._model.step_cost)
        while True:
            demands = {job: self._demand(job, due[job]) for job in self.running}
            for job in self._pacer.sitting_out([job for job in demands if demands[job].rows]):
                del demands[job]
            plan = plan_batch(list(demands.values()), budget, self._steps)
            if self._model.has_room(sum(plan.values())):
                break
            self.kv.evict()
        return [(job, self._item(job, branch, rows)) for (job, branch), rows in plan.items()]

    def _attach(self, job: Job) -> list[Branch]:
        """Makes the branches that are due resident, as far as it can, and returns them all."""
        holdings, due = self.running[job], []
        with _isolating(job):
            due = job.due()
        for branch in due:
            if not self.kv.attach(holdings.handles[branch], len(branch.tokens)):
                break
        job.cached_tokens = holdings.reservation.cached_tokens
        return due

    def _demand(self, job: Job, due: Sequence[Branch]) -> Demand[tuple[Job, Branch]]:
        handles = self.running[job].handles
        # If one has no room, the others run on past their orders. Evicting them would lose rows.
        is_cramped = any(handles[branch].sequence is None for branch in due)
        wanting = job.branches if is_cramped and not job.is_reading else due
        resident = [branch for branch in wanting if handles[branch].sequence is not None]
        if not job.is_reading:
            resident.sort(key=lambda branch: handles[branch].length)
        rows = {
            (job, branch): self.kv.rows_until_pause(handles[branch])
            or branch.pending_rows(handles[branch].length)
            for branch in resident[: job.branches_a_step]
        }
        return Demand(rows, job.is_reading, job.unread_rows)

    def _item(self, job: Job, branch: Branch, rows: int) -> BatchItem:
        start = self.running[job].handles[branch].length
        return BatchItem(branch, range(start, start + rows))

    def _with_guesses(self, needed: _Batch) -> _Batch:
        model, used = self._model, sum(len(item.rows) for _, item in needed)
        spare = SpareRows(model.max_batch_tokens - used, len(needed), model.step_cost)
        batch = [*needed, *self._early_items(needed, spare)]
        for job, item in batch if model.can_roll_back else ():
            if (
                job.drafter
                and item.branch.is_drawing
                and not item.branch.pending_rows(item.rows.stop)
            ):
                with self._pacer.timing(job), _isolating(job):
                    item.draft = job.drafter.draft(item.branch, item.chance, spare)
        rows = sum(len(item.rows) + len(item.draft.tokens) for _, item in batch)
        if rows == used or model.has_room(rows):
            return batch
        return [(job, replace(item, draft=Draft())) for job, item in needed]  # They evict nothing.

    def _early_items(self, needed: _Batch, spare: SpareRows) -> Iterator[tuple[Job, BatchItem]]:
        """For the branches that a stopping rule holds, and is likely to want."""
        busy = {item.branch for _, item in needed}
        for job in dict.fromkeys(job for job, _ in needed if job.task.prunes):
            held = {}
            with _isolating(job):
                held = job.held()
            for branch, chance in held.items():
                handle = self.running[job].handles[branch]
                rows = branch.pending_rows(handle.length)
                if (
                    branch not in busy
                    and spare.would_pay(rows, chance)
                    and self.kv.attach(handle, len(branch.tokens), may_evict=False)
                ):
                    spare.take(rows)
                    yield job, replace(self._item(job, branch, rows), is_early=True, chance=chance)

    def _run(self, batch: _Batch) -> None:
        rows = [(self.running[job].handles[i.branch], i.tokens, i.outputs) for job, i in batch]
        try:
            logits = iter(self.kv.extend(rows))
        except MemoryError as error:
            self._shed(batch, error)
            return
        for (job, item), (handle, _, outputs) in zip(batch, rows, strict=True):
            own, lengths = list(islice(logits, outputs)), None
            if not job.is_over:
                with self._pacer.timing(job), _isolating(job):
                    lengths = job.grow(item, own)
            if lengths:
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


def _reservation_for(task: Task) -> Reservation:
    prompt = np.array(task.prompt.tokens, np.int32)
    # Rows that are evaluated twice could cost more than its pruning saves.
    return Reservation(task.cache_key, prompt, task.cells, task.prunes, task.prompt.prefixes)


@contextmanager
def _isolating(job: Job) -> Iterator[None]:
    """A fault in one job's own code ends that job alone."""
    try:
        yield
    except Exception as error:
        job.conclude(error)
