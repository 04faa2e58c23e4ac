"""One step of the engine: admit, plan rows, decode them in one batch, and grow the trees."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from shortlist.engine.batching import Budget, Demand, plan_batch
from shortlist.engine.branch import Branch, Phase
from shortlist.engine.drafting import Draft, SpareRows
from shortlist.engine.inbox import Cancel, Message, Submit, Verified
from shortlist.engine.job import Job
from shortlist.engine.kv import KvCache
from shortlist.engine.reservation import Handle, Reservation
from shortlist.model.protocol import Model


@dataclass
class BatchItem:
    job: Job
    branch: Branch
    rows: range
    """Places in the branch's tokens."""
    draft: Draft = field(default_factory=Draft)

    @property
    def tokens(self) -> list[int]:
        return self.branch.tokens[self.rows.start : self.rows.stop] + self.draft.tokens

    @property
    def outputs(self) -> int:
        return self.branch.outputs_until(self.rows.stop) + len(self.draft.tokens)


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
        self._drafts = draft and model.can_roll_back
        self._steps = 0

    def receive(self, message: Message) -> None:
        match message:
            case Submit(job):
                self.waiting.append(job)
            case Cancel(job):
                job.cancel()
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
            if self._drafts:
                self._add_drafts(batch)
            self._run(batch)
            self._settle()
        return admitted or bool(batch)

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
                for branch in [b for b in holdings.handles if b.phase is Phase.DONE]:
                    self.kv.release(holdings.handles.pop(branch))
            job.flush()

    def _admit(self) -> bool:
        """In order of arrival, except for what the cache lets overtake. Says if any got in."""
        before, blocked = len(self.running), list[Job]()
        for job in self.waiting:
            task = job.task
            if job.is_over:
                continue
            if self.kv.can_reserve(task.cells, overtaking=bool(blocked)):
                # Rows that are evaluated twice could cost more than its pruning saves.
                keeps = task.rule.prunes
                first = self.kv.reserve(task.tenant, task.prompt, task.cells, keeps_sequences=keeps)
                self.running[job] = _Holdings(first.reservation, {job.branches[0]: first})
                job.note_admitted()
            else:
                blocked.append(job)
        self.waiting = blocked
        return len(self.running) > before

    def _plan(self) -> list[BatchItem]:
        neediest = sorted(self.running, key=lambda job: len(self.running[job].reservation.resident))
        due = {job: self._attach(job) for job in neediest}
        budget = Budget.of(self._model.max_rows, self._model.step_cost)
        while True:
            demands = [self._demand(job, due[job]) for job in self.running]
            plan = plan_batch(demands, budget, self._steps)
            if self._model.has_room(sum(plan.values())):
                break
            self.kv.evict()
        starts = {(job, branch): self.running[job].handles[branch].length for job, branch in plan}
        return [BatchItem(*key, range(start, start + plan[key])) for key, start in starts.items()]

    def _attach(self, job: Job) -> list[Branch]:
        """Makes the branches that are due resident, as far as it can, and returns them all."""
        holdings, due = self.running[job], job.due()
        for branch in due:
            if not self.kv.attach(holdings.handles[branch], len(branch.tokens)):
                break
        job.cached_tokens = holdings.reservation.cached_tokens
        return due

    def _demand(self, job: Job, due: Sequence[Branch]) -> Demand[tuple[Job, Branch]]:
        handles = self.running[job].handles
        # If one has no room, the others run on past their orders. Evicting them would lose rows.
        is_cramped = any(handles[branch].sequence is None for branch in due)
        resident = [
            b for b in (job.branches if is_cramped else due) if handles[b].sequence is not None
        ]
        resident.sort(key=lambda branch: handles[branch].length)
        rows = {
            (job, branch): self.kv.rows_until_checkpoint(handles[branch])
            or branch.pending_rows(handles[branch].length)
            for branch in resident[: job.branches_a_step]
        }
        return Demand(rows, job.is_reading_prompt)

    def _add_drafts(self, batch: Sequence[BatchItem]) -> None:
        used = sum(len(item.rows) for item in batch)
        spare = SpareRows(self._model.max_rows - used, len(batch), self._model.step_cost)
        for item in batch:
            job, branch = item.job, item.branch
            if job.drafter and not branch.pending_rows(item.rows.stop):
                with _isolating(job):
                    item.draft = job.drafter.draft(branch, spare)
        guessed = sum(len(item.draft.tokens) for item in batch)
        if guessed and not self._model.has_room(used + guessed):  # A guess evicts nothing.
            for item in batch:
                item.draft = Draft()

    def _run(self, batch: Sequence[BatchItem]) -> None:
        rows = [(self.running[i.job].handles[i.branch], i.tokens, i.outputs) for i in batch]
        logits = iter(self.kv.extend(rows))
        for item, (handle, _, outputs) in zip(batch, rows, strict=True):
            job, own, lengths = item.job, list(islice(logits, outputs)), None
            if not job.is_over:
                with _isolating(job):
                    lengths = job.grow(item.branch, item.rows, item.draft, own)
            if lengths:
                self._divide(job, handle, lengths)

    def _divide(self, job: Job, handle: Handle, lengths: Mapping[Branch, int]) -> None:
        """The longest of the branches that go on keeps the handle, and the others fork from it."""
        handles = self.running[job].handles
        del handles[next(iter(lengths))]
        live = sorted((b for b in lengths if b.phase is not Phase.DONE), key=lengths.__getitem__)
        if not live:
            self.kv.release(handle)
            return
        *shorter, longest = live
        for branch in shorter:
            handles[branch] = self.kv.fork(handle, lengths[branch])
        self.kv.truncate(handle, lengths[longest])
        handles[longest] = handle


@contextmanager
def _isolating(job: Job) -> Iterator[None]:
    """A fault in one job's own code ends that job alone."""
    try:
        yield
    except Exception as error:
        job.conclude(error)
