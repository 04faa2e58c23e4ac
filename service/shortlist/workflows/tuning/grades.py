"""How one answer did against its label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.scoring.pool import Pool, ValidCandidate
from shortlist.workflows.tuning.compare import Comparer, Pair
from shortlist.workflows.tuning.labels import Label


@dataclass(frozen=True)
class Grade:
    label: Label
    entry: ValidCandidate | None
    """None if no candidate was valid."""
    pairs: list[Pair]

    @property
    def is_right(self) -> bool:
        return self.entry is not None and all(pair.is_right for pair in self.pairs)

    def is_right_at(self, path: str) -> bool:
        return all(pair.is_right for pair in self.pairs if pair.path == path)

    @property
    def tally(self) -> tuple[int, int]:
        """F1's numerator and denominator."""
        values = sum((pair.given is not None) + (pair.expected is not None) for pair in self.pairs)
        return 2 * sum(pair.is_right for pair in self.pairs), values

    @property
    def trust(self) -> tuple[str, float]:
        """The best measure to set a threshold on that the answer has, and its value."""
        assert self.entry is not None
        scores, fields = self.entry.candidate.scores, self.entry.candidate.fields
        if scores.probability is not None:
            return "probability", scores.probability
        if fields:
            return "lowest field confidence", min(field.confidence for field in fields)
        return "exp(logprob)", math.exp(scores.logprob)


def grade(comparer: Comparer, label: Label, entry: ValidCandidate | None) -> Grade:
    return Grade(
        label, entry, comparer.pairs(entry.answer if entry else None, label.example.answer)
    )


def ranked_first(pool: Pool, ranking: Sequence[int]) -> ValidCandidate | None:
    return next((entry for entry in pool if [entry.candidate.index] == [*ranking[:1]]), None)


def oracle(comparer: Comparer, pools: Sequence[tuple[Label, Pool]]) -> list[Grade]:
    """A candidate from each pool, chosen for the highest F1 in all, by Dinkelbach's method."""
    options = []
    for label, pool in pools:
        distinct = {entry.candidate.text: entry for entry in pool}.values()
        grades = [grade(comparer, label, entry) for entry in distinct]
        options.append(grades or [grade(comparer, label, None)])
    f1 = 0.0
    while True:
        best = [
            max(own, key=lambda g: (g.tally[0] - f1 * g.tally[1], -g.tally[1])) for own in options
        ]
        right, values = map(sum, zip(*(each.tally for each in best), strict=True))
        if not values or right / values <= f1:
            return best
        f1 = right / values
