"""One task's progress: its branches, which of them may advance, and what it has to report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from shortlist.engine.branch import Branch, Stage
from shortlist.engine.drafting import Draft, Drafter
from shortlist.engine.rounds import Rounds, Segment
from shortlist.engine.task import Done, FinishedBranch, Listener, Report, Sample, Task
from shortlist.model.protocol import Logits
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Finish, Timing, Usage


@dataclass
class BatchItem:
    branch: Branch
    rows: range
    """Places in the branch's tokens."""
    is_early: bool = False
    """Whether these rows are themselves a guess: that the branch will be ordered to advance."""
    chance: float = 1.0
    """That they are needed."""
    draft: Draft = field(default_factory=Draft)

    @property
    def tokens(self) -> list[int]:
        return self.branch.tokens[self.rows.start : self.rows.stop] + self.draft.tokens

    @property
    def outputs(self) -> int:
        return self.branch.outputs_until(self.rows.stop) + len(self.draft.tokens)


_SECONDS_A_STEP = 0.25
"""A job with slow masks advances only as many branches a step as fit in this."""
_SLOW_BRANCH_SECONDS = 0.05


class Job:
    """Built on any thread. Once it is submitted, only the engine's touches it."""

    def __init__(self, task: Task, listener: Listener, vocabulary: Vocabulary) -> None:
        root = Segment(range(task.n))
        self.task = task
        self.is_over = self.is_expired = False
        self.branches = [Branch(root, task, vocabulary)]
        self.rounds = Rounds(root, task)
        self.drafter = Drafter(task, vocabulary) if task.seeds else None
        self.cached_tokens = 0
        self._listener = listener
        self._reports: list[Report] = []
        self._seconds_a_branch = 1e-3
        """What one branch's masks and draws have lately cost a step."""
        self._answer_tokens = self._evaluated_rows = self._guessed_rows = 0
        self._reasoning_tokens = 0
        self._given_rows = sum(len(given.tokens) for given in task.given)
        self._submitted = time.perf_counter()
        self._admitted: float | None = None
        self._first_output: float | None = None

    @property
    def is_reading(self) -> bool:
        """Whether its rows come in bulk, and no stream waits on each."""
        if self._first_output is None:
            return True
        return bool(self._given_rows) and not any(b.is_drawing for b in self.branches[:1])

    @property
    def unread_rows(self) -> int:
        """The most that its texts or questions can still need."""
        return max(0, self._given_rows - self._evaluated_rows)

    @property
    def branches_a_step(self) -> int:
        return 1 if self.is_slow else max(1, int(_SECONDS_A_STEP / self._seconds_a_branch))

    @property
    def is_slow(self) -> bool:
        return self._seconds_a_branch > _SLOW_BRANCH_SECONDS

    def note_admitted(self) -> None:
        self._admitted = time.perf_counter()

    def due(self) -> list[Branch]:
        """The branches that the stopping rule is waiting for."""
        awaited = self.rounds.awaited()
        due = [branch for branch in self.branches if branch.tip in awaited]
        # Given ones are read in order, so that a job that expires has finished its first.
        return sorted(due, key=lambda branch: branch.indexes[0]) if self._given_rows else due

    def held(self) -> dict[Branch, float]:
        """The others, with the chance that it will come to want each, the likeliest first."""
        assert self.task.rule
        awaited, chance = self.rounds.awaited(), self.task.rule.chance_of_order
        chances = {b: chance(b.tip) for b in self.branches if b.tip not in awaited}
        return dict(sorted(chances.items(), key=lambda pair: -pair[1]))

    def grow(self, item: BatchItem, logits: Sequence[Logits]) -> dict[Branch, int]:
        """Takes an item's logits.

        Returns its branch and any that split off, each with how many evaluated tokens are its own.
        """
        branch, draft, end = item.branch, item.draft, item.rows.stop
        self._count(item)
        started, own = time.perf_counter(), branch.outputs_until(end)
        lengths = {branch: end}
        try:
            for row in logits[:own]:
                if branch.stage is not Stage.DONE:
                    lengths |= dict.fromkeys(branch.observe(row), end)
        finally:
            self._seconds_a_branch = (self._seconds_a_branch + time.perf_counter() - started) / 2
        for place, (token, row) in enumerate(zip(draft.tokens, logits[own:], strict=True), end):
            if not _accept(lengths, place, token, row):
                break
        if self.drafter and draft.guesses:
            self.drafter.learn(draft, lengths)
        self.branches += list(lengths)[1:]
        return lengths

    def catch_up(self) -> None:
        """Reports what the rule lets be seen. Forgets the branches that have ended."""
        for report in chain(
            self.rounds.catch_up(), self.rounds.expire() if self.is_expired else ()
        ):
            self._reports.append(report)
            if isinstance(report, FinishedBranch):
                self._note_finished(report)
        self.branches = [branch for branch in self.branches if branch.stage is not Stage.DONE]
        if self.rounds.is_over:
            self.conclude(self._done())

    def cancel(self) -> None:
        self.is_over = True

    def conclude(self, last: Done | Exception) -> None:
        if not self.is_over:
            self.is_over = True
            self._reports.append(last)

    def flush(self) -> None:
        if self._reports:
            reports, self._reports = self._reports, []
            self._listener(reports)

    def _count(self, item: BatchItem) -> None:
        rows, prompt = item.rows, len(self.task.prompt.tokens)
        self._guessed_rows += len(item.draft.tokens)
        if item.is_early:
            self._guessed_rows += len(rows)
            item.branch.tip.guessed_rows += len(rows)
        else:
            self._evaluated_rows += len(range(max(rows.start, prompt), rows.stop))
        if self._first_output is None and rows.stop >= prompt:
            self._first_output = time.perf_counter()

    def _note_finished(self, finished: FinishedBranch) -> None:
        self._answer_tokens += len(finished.tokens) * len(finished.indexes)
        if isinstance(self.task.answer, Sample):
            self._reasoning_tokens += finished.reasoning_tokens * len(finished.indexes)
        else:  # Scored candidates share one reasoning.
            self._reasoning_tokens = finished.reasoning_tokens
        if finished.finish is Finish.PRUNED:
            for branch in self.branches:
                if branch.indexes[0] in finished.indexes and branch.stage is not Stage.DONE:
                    branch.drop()

    def _done(self) -> Done:
        now = time.perf_counter()
        admitted, first_output = self._admitted or now, self._first_output or now
        return Done(
            Usage(
                prompt_tokens=self.task.prompt.length,
                cached_prompt_tokens=self.cached_tokens,
                completion_tokens=self._answer_tokens + self._reasoning_tokens,
                evaluated_tokens=self._evaluated_rows + self.rounds.accepted_rows,
                guessed_tokens=self._guessed_rows,
                accepted_tokens=self.rounds.accepted_rows,
                reasoning_tokens=self._reasoning_tokens,
            ),
            Timing(
                queue=admitted - self._submitted,
                prompt=first_output - admitted,
                decode=now - first_output,
            ),
        )


def _accept(lengths: dict[Branch, int], place: int, token: int, logits: Logits) -> bool:
    """Gives a guessed row to the branch that would have evaluated just that row next, if any."""
    for branch, length in lengths.items():
        if length == place and branch.pending_rows(place) and branch.tokens[place] == token:
            branch.tip.guessed_rows += 1
            children = branch.observe(logits) if branch.outputs_until(place + 1) else []
            lengths |= dict.fromkeys([branch, *children], place + 1)
            return True
    return False


@dataclass(frozen=True)
class Submit:
    job: Job


@dataclass(frozen=True)
class Cancel:
    """Its sequences are free before the next decode. It is harmless on a finished job."""

    job: Job


@dataclass(frozen=True)
class Expire:
    """It ends before the next decode, and reports its unfinished candidates as late."""

    job: Job


@dataclass(frozen=True)
class Verified:
    """The verdict on one finished candidate, which has no answer if it is invalid."""

    job: Job
    candidate: Candidate
    answer: Answer | None


Message = Submit | Cancel | Expire | Verified
