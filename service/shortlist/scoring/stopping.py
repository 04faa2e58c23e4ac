"""The stopping rules behind `prune`, `fill` and choices. They say which branches to advance.

A branch is a group of unfinished candidates that have the same tokens so far.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from heapq import nlargest

import numpy as np

from shortlist.engine.task import LiveBranch, Order
from shortlist.scoring.pool import NO_ANSWER, ValidCandidate
from shortlist.scoring.ranking import Ranking
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate

_NATS_BEHIND = 0.35
"""A branch this far behind the leaders is e times less likely to be wanted, as measured."""
_NEGLIGIBLE_NATS = math.log(1000)
_LEAST_WAVE = 16


class Rule(ABC):
    """Implements the engine's StoppingRule, and collects the valid candidates."""

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking
        self._pool: list[ValidCandidate] = []

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        if answer:
            self._pool.append(ValidCandidate(candidate, answer))

    @abstractmethod
    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]: ...

    def chance_of_order(self, branch: LiveBranch) -> float:
        return 0.0

    def _sound(self) -> list[ValidCandidate]:
        """The valid candidates that neither loop nor were cut off, and so rank before the rest."""
        whole = (valid for valid in self._pool if valid.candidate.ended_by_itself)
        return [valid for valid in whole if not self._ranking.is_loop(valid.candidate)]


class LogprobBound(Rule):
    """A logprob only falls, so a branch below the last place in the `top` can never enter it."""

    _last_stepped = 0.0

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        """Advances the best first, so that it decodes nothing that a later bound would drop."""
        bar = self._bar()
        orders = [Order.HOLD if branch.logprob >= bar else Order.DROP for branch in live]
        alive = [place for place, order in enumerate(orders) if order is Order.HOLD]
        # Branches that are still reasoning all stand at zero, and advance together.
        width = max(self._ranking.top or 1, sum(branch.logprob == 0 for branch in live))
        for place in sorted(alive, key=lambda place: -live[place].logprob)[:width]:
            orders[place], self._last_stepped = Order.STEP, live[place].logprob
        return orders

    def chance_of_order(self, branch: LiveBranch) -> float:
        return math.exp(min(0.0, branch.logprob - self._last_stepped) / _NATS_BEHIND)

    def _bar(self) -> float:
        """The logprob of the last place in the `top`, once every place is taken."""
        pool = self._sound()
        leaders = self._ranking.order(pool, [each.candidate.scores.logprob for each in pool])
        if len(leaders) != self._ranking.top:
            return -math.inf
        return next(v.candidate.scores.logprob for v in pool if v.candidate.index == leaders[-1])


class LikelyOptions:
    """Stops scoring an option that cannot get a thousandth of the probability of the `top`-th best.

    An option's weight is its head start plus its logprob, divided by `scale`. With no `top`, none
    is negligible. All are dropped once their total logprob is below `floor`.
    """

    def __init__(
        self,
        top: int | None,
        head_starts: Sequence[float],
        scale: float = 1,
        floor: float = -math.inf,
    ) -> None:
        self._top = top
        self._head_starts = head_starts
        self._margin = _NEGLIGIBLE_NATS * scale
        self._floor = floor
        self._logprobs: dict[int, float] = {}

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        if answer:
            self._logprobs[candidate.index] = candidate.scores.logprob

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        """A logprob only falls. The best quarter goes first, so that it may raise the bar."""
        logprobs = sorted([*self._logprobs.values(), *(branch.logprob for branch in live)])
        if np.logaddexp.reduce(logprobs) < self._floor:
            return [Order.DROP] * len(live)
        bar = self._bar()
        hopes = [b.logprob + max(self._head_starts[at] for at in b.indexes) for b in live]
        orders = [Order.HOLD if hope >= bar else Order.DROP for hope in hopes]
        alive = [place for place, order in enumerate(orders) if order is Order.HOLD]
        for place in nlargest(max(_LEAST_WAVE, len(alive) // 4), alive, key=hopes.__getitem__):
            orders[place] = Order.STEP
        return orders

    def chance_of_order(self, branch: LiveBranch) -> float:
        return 0.0

    def _bar(self) -> float:
        if not self._top or len(self._logprobs) < self._top:
            return -math.inf
        weights = (self._head_starts[at] + logprob for at, logprob in self._logprobs.items())
        return nlargest(self._top, weights)[-1] - self._margin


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
        path = self._ranking.selection.answer_path
        votes = Counter(key for valid in self._pool if (key := valid.key(path)) is not NO_ANSWER)
        (leader, most), (_, second), *_ = [*votes.most_common(2), (NO_ANSWER, 0), (NO_ANSWER, 0)]
        return most - second if any(valid.key(path) == leader for valid in self._sound()) else 0


class EnoughValid(Rule):
    """Advances as many candidates as are still lacking, in the order of their indexes.

    A candidate may end out of turn, because it shared its tokens with an earlier one. That is no
    reason to drop the earlier one: the shortest answers would then always fill the list.
    """

    def __init__(self, ranking: Ranking) -> None:
        super().__init__(ranking)
        self._ended = self._lacking = 0
        self._counted: list[int] | None = []
        """The indexes that count towards `top`. None if a verdict has come since the count."""
        self._unfinished: list[int] = []
        self._pass_rate = 1.0

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        super().on_verdict(candidate, answer)
        self._ended += 1
        self._counted = None

    def on_round(self, live: Sequence[LiveBranch]) -> list[Order]:
        if self._counted is None:
            self._counted = [each.candidate.index for each in self._ranking.filling(self._pool)]
            self._pass_rate = (len(self._counted) + 1) / (self._ended + 1)
        self._unfinished = sorted(index for branch in live for index in branch.indexes)
        hopes = sorted([*self._counted, *self._unfinished])[: self._ranking.top]
        wave = set(hopes).difference(self._counted)
        self._lacking = len(wave)
        if not wave:
            return [Order.DROP] * len(live)
        return [Order.STEP if wave.intersection(b.indexes) else Order.HOLD for b in live]

    def chance_of_order(self, branch: LiveBranch) -> float:
        """The chance that too few of the candidates ahead of it pass: 0 until one has failed."""
        ahead, rate = bisect_left(self._unfinished, min(branch.indexes)), self._pass_rate
        return sum(
            math.comb(ahead, passes) * rate**passes * (1 - rate) ** (ahead - passes)
            for passes in range(min(self._lacking, ahead + 1))
        )
