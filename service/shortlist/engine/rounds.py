"""Walks a job's token tree at the pace that its stopping rule sets.

A branch may grow the tree past its order: on a guess, or to free its sequence for another. The rule
and the stream see only this walk, so neither load nor guesses can change what is pruned or said.
"""

from collections import deque
from collections.abc import Iterator

from shortlist.engine.segment import Segment
from shortlist.engine.task import FinishedBranch, Task
from shortlist.engine.transcript import Transcript
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Finish
from shortlist.types.stopping import Order


class Rounds:
    def __init__(self, root: Segment, task: Task) -> None:
        self.accepted_rows = 0
        """The guessed rows that the walk has come to need."""
        self._rule = task.rule
        self._stream = task.stream
        self._held = [Transcript(root)]
        self._ordered: list[tuple[Transcript, Order]] = []
        self._unverified = 0

    @property
    def is_over(self) -> bool:
        return not (self._held or self._ordered)

    def awaited(self) -> set[Segment]:
        """The tips that must grow before the round can end."""
        return {transcript.tip for transcript, _ in self._ordered}

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        if candidate.finish_reason is not Finish.PRUNED:
            self._unverified -= 1
            self._rule.on_verdict(candidate, answer)

    def catch_up(self) -> Iterator[Delta | FinishedBranch]:
        """Goes as far as the tree and the verdicts allow."""
        yield from self._carry_out_orders()
        # A round that began on whichever verdicts had arrived would not replay.
        while self._held and not (self._ordered or self._unverified):
            yield from self._begin_round()
            yield from self._carry_out_orders()

    def expire(self) -> Iterator[Delta | FinishedBranch]:
        """Drops all that the walk has not seen to their end."""
        live = [*self._held, *(transcript for transcript, _ in self._ordered)]
        self._held, self._ordered = [], []
        for transcript in live:
            yield from self._report(transcript.then(_dropping(transcript.tip)), is_late=True)

    def _begin_round(self) -> Iterator[Delta | FinishedBranch]:
        live = sorted(self._held, key=lambda transcript: transcript.indexes[0])
        self._held = []
        for transcript, order in zip(live, self._rule.on_round(live), strict=True):
            if order is Order.HOLD:
                self._held.append(transcript)
            elif order is Order.DROP:
                yield from self._report(transcript.then(_dropping(transcript.tip)))
            else:
                self._ordered.append((transcript, order))
        if len(self._held) == len(live):
            raise RuntimeError("the stopping rule holds every branch")

    def _carry_out_orders(self) -> Iterator[Delta | FinishedBranch]:
        orders, self._ordered = deque(self._ordered), []
        while orders:
            transcript, order = orders.popleft()
            if not transcript.tip.children:
                self._ordered.append((transcript, order))
                continue
            self.accepted_rows += transcript.tip.guessed_rows
            for grown in map(transcript.then, transcript.tip.children):
                yield from self._report(grown)
                if grown.tip.finish:
                    self._unverified += len(grown.indexes)
                elif order is Order.FINISH:
                    orders.append((grown, order))
                else:
                    self._held.append(grown)

    def _report(
        self, transcript: Transcript, *, is_late: bool = False
    ) -> Iterator[Delta | FinishedBranch]:
        tip = transcript.tip
        if self._stream and (tip.text or tip.reasoning):
            for index in tip.indexes:
                yield Delta(index, tip.text, tip.reasoning, (), tip.logprob, tip.answer_tokens)
        if tip.finish:
            yield transcript.finished(tip.finish, is_late=is_late)


def _dropping(tip: Segment) -> Segment:
    last = tip.sequel()
    last.text, last.reasoning = tip.held_back
    last.finish = Finish.PRUNED
    return last
