"""Decides which branches can still change the result, and which of them to advance.

Each plan is a function of the request's own candidates, so what is pruned replays too.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from shortlist.selection.methods import logprob
from shortlist.selection.pool import NO_ANSWER, Entry, Pool
from shortlist.selection.ranking import rank
from shortlist.types.pruning import Contender, Round
from shortlist.types.request import Method, Selection
from shortlist.types.response import Finish

_SPARE_BRANCHES = 1

Planner = Callable[[Sequence[Contender], Pool, Selection], Round]


def plan_by_logprob(contenders: Sequence[Contender], pool: Pool, selection: Selection) -> Round:
    """A logprob only falls, so a branch below the last place in the `top` can never enter it."""
    assert selection.top is not None
    finished = [entry for entry in pool if entry.candidate.finish_reason is Finish.STOP]
    leaders = rank(finished, logprob(finished, selection), selection)
    bar = -math.inf
    if len(leaders) == selection.top:
        bar = next(e.candidate.scores.logprob for e in finished if e.candidate.index == leaders[-1])
    places = sorted(range(len(contenders)), key=lambda place: -contenders[place].logprob)
    alive = [place for place in places if contenders[place].logprob >= bar]
    # Those that are still reasoning all stand at zero, and go together.
    reasoning = sum(contender.logprob == 0 for contender in contenders)
    width = max(selection.top + _SPARE_BRANCHES, reasoning)
    return Round(advance=alive[:width], drop=places[len(alive) :])


def plan_by_vote(contenders: Sequence[Contender], pool: Pool, selection: Selection) -> Round:
    """Advances the fewest candidates that would settle the vote if they all joined the leader."""
    unfinished = sorted(index for contender in contenders for index in contender.indexes)
    lead = _lead(pool, selection.answer_path)
    if lead > len(unfinished):
        return Round(drop=range(len(contenders)))
    last_in_wave = unfinished[: (len(unfinished) - lead) // 2 + 1][-1]
    return Round(
        [p for p, contender in enumerate(contenders) if min(contender.indexes) <= last_in_wave]
    )


def _lead(pool: Pool, path: str | None) -> int:
    """The margin of the answer that would win now. One that was only ever cut ranks last."""
    votes = Counter(key for entry in pool if (key := entry.key(path)) is not NO_ANSWER)
    finished = {e.key(path) for e in pool if e.candidate.finish_reason is Finish.STOP}
    (leader, most), (_, second), *_ = [*votes.most_common(2), (NO_ANSWER, 0), (NO_ANSWER, 0)]
    return most - second if leader in finished else 0


PLANNERS: dict[Method, Planner] = {Method.LOGPROB: plan_by_logprob, Method.VOTE: plan_by_vote}


class Pruner:
    """Carries verdicts from the pipeline's thread to the engine's."""

    def __init__(self, selection: Selection, n: int) -> None:
        assert selection.method is not None
        self._plan = PLANNERS[selection.method]
        self._selection = selection
        self._n = n
        self._judged: list[Entry | None] = []

    def learn(self, entry: Entry | None) -> None:
        """Takes the verdict on one finished candidate: None if it is invalid."""
        self._judged.append(entry)

    def plan(self, contenders: Sequence[Contender]) -> Round:
        judged = self._judged.copy()
        if len(judged) + sum(len(contender.indexes) for contender in contenders) < self._n:
            return Round()  # A plan that used whichever verdicts had arrived would not replay.
        return self._plan(contenders, [entry for entry in judged if entry], self._selection)
