"""One task's progress: its branches, which of them are due, and what it has to report."""

import time
from collections.abc import Iterable

from shortlist.engine.branch import Branch
from shortlist.engine.task import Done, Listener, Report, Task
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.response import Delta, Finish, Timing, Usage


class Job:
    def __init__(self, task: Task, listener: Listener, vocabulary: Vocabulary) -> None:
        self.task = task
        self.cancelled = False
        """The only field that another thread may write."""
        self.over = False
        self.branches = [Branch(task, vocabulary)]
        self.due: list[Branch] = []
        """The branches that may advance. With a pruner, what is left of the current round."""
        self.anchor: int | None = None
        """A sequence that keeps what all branches share, so that a parked one can be rebuilt."""
        self.anchor_length = 0
        self.cached_tokens = 0
        self.seconds_a_turn = 1e-3
        """What one branch's masks and draws have lately cost a step."""
        self._listener = listener
        self._reports: list[Report] = []
        self._evaluated_tokens = 0
        self._completion_tokens = 0
        self._submitted = self._admitted = time.perf_counter()
        self._first_output: float | None = None

    @property
    def has_started(self) -> bool:
        """Whether it has a place in the model's cache, and can be given rows."""
        return self.anchor is not None

    def note_admitted(self) -> None:
        self._admitted = time.perf_counter()

    def note_rows(self, branch: Branch, rows: int) -> None:
        branch.evaluated += rows
        beyond_prompt = branch.evaluated - len(self.task.prompt)
        self._evaluated_tokens += max(0, min(rows, beyond_prompt))
        if beyond_prompt >= 0 and self._first_output is None:
            self._first_output = time.perf_counter()

    def plan(self) -> None:
        """Decides what is due. Rounds depend on the task alone, however steps divide them."""
        if self.task.pruner is None:
            self.due = self.branches.copy()
        elif not self.due:
            self.branches.sort(key=lambda branch: branch.indexes[0])
            planned = self.task.pruner.plan(self.branches)
            self.due = [self.branches[place] for place in planned.advance]
            for place in planned.drop:
                self.branches[place].end(Finish.PRUNED)

    def collect(self) -> list[Branch]:
        """Reports what the branches wrote. Removes the finished ones, and returns them."""
        if self.task.stream:
            self._reports += self._deltas()
        finished = [branch for branch in self.branches if branch.finish]
        for branch in finished:
            self._reports.append(branch.draft())
            written = len(branch.transcript.tokens) + branch.transcript.reasoning_tokens
            self._completion_tokens += written * len(branch.indexes)
        self.branches = [branch for branch in self.branches if not branch.finish]
        self.due = [branch for branch in self.due if not branch.finish]
        if not self.branches:
            self.conclude(self._done())
        return finished

    def conclude(self, last: Done | Exception) -> None:
        if not self.over:
            self.over = True
            self._reports.append(last)

    def flush(self) -> None:
        if self._reports:
            reports, self._reports = self._reports, []
            self._listener(reports)

    def _deltas(self) -> Iterable[Delta]:
        for branch in self.branches:
            text, reasoning = branch.transcript.take_news()
            if text or reasoning:
                yield from (Delta(index, text, reasoning) for index in branch.indexes)

    def _done(self) -> Done:
        now = time.perf_counter()
        first_output = self._first_output or now
        return Done(
            Usage(
                prompt_tokens=len(self.task.prompt),
                cached_prompt_tokens=self.cached_tokens,
                completion_tokens=self._completion_tokens,
                evaluated_tokens=self._evaluated_tokens,
            ),
            Timing(
                queue=self._admitted - self._submitted,
                prompt=first_output - self._admitted,
                decode=now - first_output,
            ),
        )
