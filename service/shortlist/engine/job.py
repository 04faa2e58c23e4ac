"""One task's progress in the engine, and the messages that other threads can send about it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from shortlist.engine.branch import Branch, Stage
from shortlist.engine.drafting import Draft, Drafter
from shortlist.engine.prefix_cache import shared_length
from shortlist.engine.rounds import Rounds, Segment
from shortlist.engine.task import Done, FinishedBranch, Listener, Report, Sample, Task
from shortlist.model.protocol import Logits
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Finish, Timing, Usage

_SECONDS_PER_STEP = 0.25
"""A job with slow masks advances only as many branches per step as fit in this time."""
_SLOW_BRANCH_SECONDS = 0.05


@dataclass
class BatchItem:
    """One branch's part in one decode step."""

    branch: Branch
    positions: range
    """Which of the branch's tokens are evaluated."""
    is_early: bool = False
    """Whether the step runs ahead of the stopping rule, which has not asked for it yet."""
    chance: float = 1.0
    """The probability that the item will turn out to be needed."""
    draft: Draft = field(default_factory=Draft)

    @property
    def tokens(self) -> list[int]:
        return self.branch.tokens[self.positions.start : self.positions.stop] + self.draft.tokens

    @property
    def outputs(self) -> int:
        return self.branch.outputs_until(self.positions.stop) + len(self.draft.tokens)


class Job:
    """Any thread may build a job. Once it is submitted, only the engine's thread touches it."""

    def __init__(self, task: Task, listener: Listener, vocabulary: Vocabulary) -> None:
        root = Segment(range(task.n))
        self.task = task
        self.max_cells = task.max_cells
        self.is_over = self.is_expired = False
        self.branches = [Branch(root, task, vocabulary)]
        self.rounds = Rounds(root, task)
        self.drafter = Drafter(task, vocabulary) if task.seeds else None
        self.cached_tokens: int | None = None
        self._listener = listener
        self._reports: list[Report] = []
        self._seconds_per_branch = 1e-3
        """What one branch's masks and draws have lately added to a step."""
        self._answer_tokens = self._reasoning_tokens = 0
        self._evaluated_tokens = self._guessed_tokens = 0
        self._given_tokens = sum(len(given.tokens) for given in task.given)
        self._submitted = time.perf_counter()
        self._admitted: float | None = None
        self._first_output: float | None = None

    @property
    def has_started(self) -> bool:
        return self._admitted is not None

    @property
    def is_prefilling(self) -> bool:
        """Whether its tokens come in bulk, so that no stream waits for each one."""
        return self._first_output is None or self._is_reading_given

    @property
    def cells(self) -> int:
        """The cells that it needs now: those of its longest branch, or of its longest text."""
        if self._is_reading_given and not self.task.think:
            return self.max_cells
        return max(len(branch.tokens) for branch in self.branches)

    @property
    def unread_tokens(self) -> int:
        """The most tokens that its given texts can still need evaluated."""
        return max(0, self._given_tokens - self._evaluated_tokens)

    @property
    def branches_per_step(self) -> int:
        return 1 if self.is_slow else max(1, int(_SECONDS_PER_STEP / self._seconds_per_branch))

    @property
    def is_slow(self) -> bool:
        return self._seconds_per_branch > _SLOW_BRANCH_SECONDS

    @property
    def _is_reading_given(self) -> bool:
        return bool(self._given_tokens) and not self.branches[0].is_drawing

    def note_admitted(self) -> None:
        self._admitted = self._admitted or time.perf_counter()

    def resume_at(self) -> int:
        """The length of the prefix that all branches share and need no logits from. 0 if new."""
        if self._first_output is None:
            return 0
        first = self.branches[0].tokens
        return min(min(shared_length(first, b.tokens), b.recorded - 1) for b in self.branches)

    def due(self) -> list[Branch]:
        """The branches that the stopping rule is waiting for."""
        awaited = self.rounds.awaited()
        due = [branch for branch in self.branches if branch.tip in awaited]
        # Given texts are read in order, so that a job that expires has finished the first ones.
        return sorted(due, key=lambda branch: branch.indexes[0]) if self._given_tokens else due

    def held(self) -> dict[Branch, float]:
        """The other branches, likeliest first, each with the chance that the rule will want it."""
        assert self.task.rule
        awaited, chance = self.rounds.awaited(), self.task.rule.chance_of_order
        chances = {b: chance(b.tip) for b in self.branches if b.tip not in awaited}
        return dict(sorted(chances.items(), key=lambda pair: -pair[1]))

    def grow(self, item: BatchItem, logits: Sequence[Logits]) -> dict[Branch, int]:
        """Takes an item's logits.

        Returns its branch and any that split off, each with how many evaluated tokens it keeps.
        """
        branch, draft, end = item.branch, item.draft, item.positions.stop
        self._count(item)
        started, own = time.perf_counter(), branch.outputs_until(end)
        lengths = {branch: end}
        try:
            for each in logits[:own]:
                if branch.stage is not Stage.DONE:
                    lengths |= dict.fromkeys(branch.observe(each), end)
        finally:
            seconds = time.perf_counter() - started
            self._seconds_per_branch = (self._seconds_per_branch + seconds) / 2
        for position, (token, each) in enumerate(zip(draft.tokens, logits[own:], strict=True), end):
            if not _accept(lengths, position, token, each):
                break
        if self.drafter and draft.guesses:
            self.drafter.learn(draft, lengths)
        self.branches += list(lengths)[1:]
        return lengths

    def catch_up(self) -> None:
        """Reports what the stopping rule lets the caller see, and forgets branches that ended."""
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
        positions, prompt = item.positions, len(self.task.prompt.tokens)
        self._guessed_tokens += len(item.draft.tokens)
        if item.is_early:
            self._guessed_tokens += len(positions)
            item.branch.tip.guessed_tokens += len(positions)
        else:
            self._evaluated_tokens += len(range(max(positions.start, prompt), positions.stop))
        if self._first_output is None and positions.stop >= prompt:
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
                cached_prompt_tokens=self.cached_tokens or 0,
                completion_tokens=self._answer_tokens + self._reasoning_tokens,
                evaluated_tokens=self._evaluated_tokens + self.rounds.accepted_tokens,
                guessed_tokens=self._guessed_tokens,
                accepted_tokens=self.rounds.accepted_tokens,
                reasoning_tokens=self._reasoning_tokens,
            ),
            Timing(
                queue=admitted - self._submitted,
                prompt=first_output - admitted,
                decode=now - first_output,
            ),
        )


def _accept(lengths: dict[Branch, int], position: int, token: int, logits: Logits) -> bool:
    """Gives a draft token's logits to the branch that would have evaluated it next, if any."""
    for branch, length in lengths.items():
        if (
            length == position
            and branch.pending_tokens(position)
            and branch.tokens[position] == token
        ):
            branch.tip.guessed_tokens += 1
            children = branch.observe(logits) if branch.outputs_until(position + 1) else []
            lengths |= dict.fromkeys([branch, *children], position + 1)
            return True
    return False


@dataclass(frozen=True)
class Submit:
    job: Job


@dataclass(frozen=True)
class Cancel:
    """Frees the job's sequences before the next decode. Harmless if the job has finished."""

    job: Job


@dataclass(frozen=True)
class Expire:
    """Ends the job before the next decode. Its unfinished candidates are reported as late."""

    job: Job


@dataclass(frozen=True)
class Verified:
    """The verdict on one finished candidate, which has no answer if it is invalid."""

    job: Job
    candidate: Candidate
    answer: Answer | None


Message = Submit | Cancel | Expire | Verified
