"""The stopping rules: which branches can still change the result, and which of them to advance."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from shortlist.scoring.pool import NO_ANSWER, ValidCandidate
from shortlist.scoring.ranking import filling, is_loop, rank
from shortlist.scoring.scorers import logprob
from shortlist.types.answer import Answer
from shortlist.types.request import Selection
from shortlist.types.response import Candidate
from shortlist.types.stopping import LiveBranch, Order

_NATS_BEHIND = 0.35
"""So far behind the leaders, a branch is e times less likely to be wanted. It was measured."""


class Rule(ABC):
    """A StoppingRule that keeps the valid candidates."""

    prunes = True

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._pool: list[ValidCandidate] = []

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        if answer:
            self._pool.append(ValidCandidate(candidate, answer))

    @abstractmethod
    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]: ...

    def chance_of_order(self, branch: LiveBranch) -> float:
        return 0.0

    def _sound(self) -> list[ValidCandidate]:
        """One that was cut off, or that loops, ranks after all of these."""
        whole = (valid for valid in self._pool if valid.candidate.ended_by_itself)
        return [valid for valid in whole if not is_loop(valid.candidate, self._selection)]


class RunAll(Rule):
    prunes = False

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        return [Order.FINISH] * len(live)


class LogprobBound(Rule):
    """A logprob only falls, so a branch below the last place in the `top` can never enter it."""

    _last_stepped = 0.0

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        """Best first, which evaluates nothing that a later bound would have spared."""
        assert self._selection.top is not None
        bar = self._bar()
        orders = [Order.HOLD if branch.logprob >= bar else Order.DROP for branch in live]
        alive = [place for place, order in enumerate(orders) if order is Order.HOLD]
        # Those that are still reasoning all stand at zero, and go together.
        width = max(self._selection.top, sum(branch.logprob == 0 for branch in live))
        for place in sorted(alive, key=lambda place: -live[place].logprob)[:width]:
            orders[place], self._last_stepped = Order.STEP, live[place].logprob
        return orders

    def chance_of_order(self, branch: LiveBranch) -> float:
        return math.exp(min(0.0, branch.logprob - self._last_stepped) / _NATS_BEHIND)

    def _bar(self) -> float:
        pool, selection = self._sound(), self._selection
        leaders = rank(pool, logprob(pool, selection), selection)
        if len(leaders) != selection.top:
            return -math.inf
        return next(v.candidate.scores.logprob for v in pool if v.candidate.index == leaders[-1])


class VoteSettled(Rule):
    """Advances the fewest candidates that would settle the vote if they all joined the leader."""

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        unfinished = sorted(index for branch in live for index in branch.indexes)
        if (lead := self._lead()) > len(unfinished):
            return [Order.DROP] * len(live)
        last_in_wave = unfinished[: (len(unfinished) - lead) // 2 + 1][-1]
        return [Order.STEP if min(b.indexes) <= last_in_wave else Order.HOLD for b in live]

    def _lead(self) -> int:
        """The margin of the answer that would win now."""
        path = self._selection.answer_path
        votes = Counter(key for valid in self._pool if (key := valid.key(path)) is not NO_ANSWER)
        (leader, most), (_, second), *_ = [*votes.most_common(2), (NO_ANSWER, 0), (NO_ANSWER, 0)]
        return most - second if any(valid.key(path) == leader for valid in self._sound()) else 0


class EnoughValid(Rule):
    """Advances as many candidates as are still lacking, in the order of their indexes.

    One that ends out of turn, on a row that it shared, is no reason to drop an earlier one.
    Otherwise the shortest answers would always fill the list.
    """

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection)
        self._ended = self._lacking = 0
        self._counted: list[int] | None = []
        """None if a verdict has come since they were last counted."""
        self._unfinished: list[int] = []
        self._pass_rate = 1.0

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        super().on_verdict(candidate, answer)
        self._ended += 1
        self._counted = None

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        if self._counted is None:
            self._counted = [each.candidate.index for each in filling(self._pool, self._selection)]
            self._pass_rate = (len(self._counted) + 1) / (self._ended + 1)
        self._unfinished = sorted(index for branch in live for index in branch.indexes)
        hopes = sorted([*self._counted, *self._unfinished])[: self._selection.top]
        wave = set(hopes).difference(self._counted)
        self._lacking = len(wave)
        if not wave:
            return [Order.DROP] * len(live)
        return [Order.STEP if wave.intersection(b.indexes) else Order.HOLD for b in live]

    def chance_of_order(self, branch: LiveBranch) -> float:
        """That too few of those ahead of it pass. Until one has failed, that is never."""
        ahead, rate = bisect_left(self._unfinished, min(branch.indexes)), self._pass_rate
        return sum(
            math.comb(ahead, passes) * rate**passes * (1 - rate) ** (ahead - passes)
            for passes in range(min(self._lacking, ahead + 1))
        )
