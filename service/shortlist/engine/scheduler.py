"""One step of the engine: admit, plan rows, decode them in one batch, and grow the trees."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shortlist.engine.branch import Branch
from shortlist.engine.job import Job
from shortlist.engine.prompts import PromptLoader
from shortlist.engine.seating import SEQUENCES_PER_JOB, Seating
from shortlist.model.protocol import Logits, Model, Span

_EFFICIENT_ROWS = 16
_SECONDS_A_JOB = 0.25
"""A job with slow masks advances only as many branches a step as fit in this."""


@dataclass(frozen=True)
class _Turn:
    job: Job
    branch: Branch
    span: Span


class Scheduler:
    def __init__(
        self, model: Model, *, max_running: int, cache_bytes: int, express_cells: int = 0
    ) -> None:
        """No task may need more than the model's cells less `express_cells`."""
        assert max_running * SEQUENCES_PER_JOB <= model.sequences
        self.waiting: deque[Job] = deque()
        self.running: list[Job] = []
        self.seating = Seating(model, self.running)
        self.prompts = PromptLoader(model, self.seating, self.running, cache_bytes)
        self.model_seconds = 0.0
        self._model = model
        self._max_running = max_running
        self._express_cells = express_cells
        self._steps = 0

    def step(self) -> bool:
        """Returns False if nothing can happen until a job arrives, is cancelled or is woken."""
        self._steps += 1
        self._retire()
        self._admit()
        loaded = self._load_prompts()
        for job in self.running:
            with _isolating(job):
                self._plan(job)
        retired = self._retire()
        if turns := self._deal_rows():
            started = time.perf_counter()
            logits = self._model.decode([turn.span for turn in turns])
            self.model_seconds += time.perf_counter() - started
            self._grow(turns, logits)
            self._retire()
        return loaded or retired or bool(turns)

    def _retire(self) -> bool:
        """Frees before it reports, so that a caller who sees the end sees free sequences."""
        self.waiting = deque(job for job in self.waiting if not job.cancelled)
        leaving = [job for job in self.running if job.over or job.cancelled]
        for job in leaving:
            self.prompts.forget(job)
            self.seating.release_all(job)
            self.running.remove(job)
        for job in [*leaving, *self.running]:
            job.flush()
        return bool(leaving)

    def _admit(self) -> None:
        """In order of arrival, except that small jobs may always have the express cells.

        Behind a job that has to wait, they get no more than those. So neither kind can starve.
        """
        express, is_blocked = self._express_cells, False
        for job in list(self.waiting):
            if len(self.running) == self._max_running:
                break
            needs = [other.task.cells for other in [*self.running, job]]
            small = sum(cells for cells in needs if cells <= express)
            is_blocked |= sum(needs) - small + max(small, express) > self._model.cells
            if not is_blocked or job.task.cells <= small <= express:
                self.waiting.remove(job)
                self.running.append(job)
                job.note_admitted()

    def _load_prompts(self) -> bool:
        started = [self.prompts.start(job) for job in self.running if not job.has_started]
        return any(started)

    def _plan(self, job: Job) -> None:
        if job.has_started:
            self._collect(job)  # A constraint can fail before its first token.
            if not job.over:
                job.plan()
                self._collect(job)
                self.seating.seat_due(job)

    def _deal_rows(self) -> list[_Turn]:
        while True:
            turns = list(self._turns())
            if self._model.has_room(sum(len(turn.span.tokens) for turn in turns)):
                return turns
            self.seating.park_a_guest()

    def _turns(self) -> Iterator[_Turn]:
        """Jobs get equal shares of the batch, and take turns at going first."""
        jobs = deque(job for job in self.running if job.due)
        jobs.rotate(self._steps)
        left = self._model.max_rows
        for job in jobs:
            share = min(left, max(_EFFICIENT_ROWS, self._model.max_rows // len(jobs)))
            share = min(share, self.prompts.rows_until_checkpoint(job) or share)
            seated = (branch for branch in job.due if branch.sequence is not None)
            affordable = max(1, int(_SECONDS_A_JOB / job.seconds_a_turn))
            for branch in sorted(seated, key=lambda branch: branch.evaluated)[:affordable]:
                if rows := min(share, branch.rows_owed):
                    assert branch.sequence is not None
                    tokens = branch.tokens[branch.evaluated : branch.evaluated + rows]
                    outputs = min(rows, branch.outputs_among(rows))
                    yield _Turn(job, branch, Span(branch.sequence, tokens, outputs))
                    share -= rows
                    left -= rows

    def _grow(self, turns: Sequence[_Turn], logits: Sequence[Logits]) -> None:
        rows = iter(logits)
        splits: list[tuple[Job, Branch, Branch]] = []
        for turn in turns:
            job, branch = turn.job, turn.branch
            outputs = [next(rows) for _ in range(turn.span.outputs)]
            job.note_rows(branch, len(turn.span.tokens))
            self.prompts.save_progress(job)
            if not branch.rows_owed:
                self._complete_turn(turn)
            started = time.perf_counter()
            with _isolating(job):
                for output in outputs:
                    if not (branch.finish or job.cancelled):
                        splits += [(job, branch, new) for new in branch.observe(output)]
            job.seconds_a_turn = (job.seconds_a_turn + time.perf_counter() - started) / 2
        # Seating can park a branch, so it waits until every branch has had its logits.
        for job, parent, offshoot in splits:
            job.branches.append(offshoot)
            if not offshoot.finish:
                self.seating.seat_offshoot(job, parent, offshoot)
        for job in dict.fromkeys(turn.job for turn in turns):
            self._collect(job)

    def _complete_turn(self, turn: _Turn) -> None:
        job = turn.job
        if job.task.pruner:
            job.due.remove(turn.branch)
        if not job.anchor_length:
            assert job.anchor is not None
            self._model.fork(turn.span.sequence, job.anchor)
            job.anchor_length = turn.branch.evaluated

    def _collect(self, job: Job) -> None:
        for branch in job.collect():
            self.seating.release(branch)


@contextmanager
def _isolating(job: Job) -> Iterator[None]:
    """A fault in one job's own code ends that job alone."""
    try:
        yield
    except Exception as error:
        job.conclude(error)
