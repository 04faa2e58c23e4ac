"""Shares the model's sequences and cells among the branches of the running jobs.

Admission reserves room for one branch a job, its lead. Every other branch is a guest: it sits
while there is room, and is parked when there is not. A parked branch keeps its tokens, and later
evaluates them again from its job's anchor. So any n fits, and a shortage costs only time.
"""

from collections.abc import Sequence

from shortlist.engine.branch import Branch
from shortlist.engine.job import Job
from shortlist.model.protocol import Model

SEQUENCES_PER_JOB = 2
"""An anchor and a lead."""


class Seating:
    def __init__(self, model: Model, jobs: Sequence[Job]) -> None:
        """`jobs` is the scheduler's live list."""
        self._model = model
        self._jobs = jobs
        self._free = list(range(model.sequences))

    @property
    def sequences_in_use(self) -> int:
        return self._model.sequences - len(self._free)

    def take(self) -> int:
        """A sequence for an anchor or a lead, which admission has promised."""
        if not self._free:
            self.park_a_guest()
        return self._free.pop()

    def release(self, branch: Branch) -> None:
        if branch.sequence is not None:
            self._give_back(branch.sequence)
            branch.sequence = None

    def release_all(self, job: Job) -> None:
        for branch in job.branches:
            self.release(branch)
        if job.anchor is not None:
            self._give_back(job.anchor)
            job.anchor = None

    def seat_offshoot(self, job: Job, parent: Branch, offshoot: Branch) -> None:
        if not self._free and max(len(_guests(j)) for j in self._jobs) > len(_guests(job)) + 1:
            self.park_a_guest()
        if self._free and parent.sequence is not None:
            offshoot.sequence = self._free.pop()
            self._model.fork(parent.sequence, offshoot.sequence)

    def seat_due(self, job: Job) -> None:
        parked = [branch for branch in job.due if branch.sequence is None]
        if parked and len(parked) == len(job.due):
            self._rebuild(job, parked.pop(0), self.take())
        if not (parked and self._free):
            return
        # The margin keeps a branch from being rebuilt only to be parked again.
        wanted = self._model.cells // 8 + sum(
            b.rows_owed for j in self._jobs for b in j.due if b.sequence is not None
        )
        for branch in parked[: len(self._free)]:
            wanted += len(branch.tokens) - job.anchor_length
            if not self._model.has_room(wanted):
                break
            self._rebuild(job, branch, self._free.pop())

    def make_room(self, cells: int) -> None:
        while not self._model.has_room(cells):
            self.park_a_guest()

    def park_a_guest(self) -> None:
        """From the job that has most: a branch that is waiting, else the cheapest to rebuild."""
        job = max(self._jobs, key=lambda job: len(_guests(job)))
        guests = _guests(job)
        assert guests, "admission promised more than the cache holds"
        self.release(min(guests, key=lambda branch: (branch in job.due, branch.evaluated)))

    def _rebuild(self, job: Job, branch: Branch, sequence: int) -> None:
        assert job.anchor is not None
        self._model.fork(job.anchor, sequence)
        branch.sequence, branch.evaluated = sequence, job.anchor_length

    def _give_back(self, sequence: int) -> None:
        self._model.free(sequence)
        self._free.append(sequence)


def _guests(job: Job) -> list[Branch]:
    if not job.anchor_length:
        return []  # Its only branch has nothing to be rebuilt from yet.
    seated = [branch for branch in job.branches if branch.sequence is not None]
    due = (branch for branch in seated if branch in job.due)
    lead = max(due, key=lambda branch: branch.evaluated, default=None)
    return [branch for branch in seated if branch is not lead]
