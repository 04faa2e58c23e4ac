"""Finds a threshold on confidence above which answers are provably right often enough.

The promise is about new items from the same source as the labelled ones: at least this share of
the answers that reach the threshold are exactly right. It fails for at most 5% of sets of labels.

The method is Learn then Test (Angelopoulos et al., 2021). A few thresholds are tried, each of which
accepts a number of answers that is fixed before any is graded. Each gets an exact binomial test,
with an equal part of that 5%.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Context
from itertools import count, takewhile

import numpy as np

Outcomes = Sequence[tuple[float, bool]]
"""Scores, each with whether the scored answer or field was right."""

LEVELS = (0.9, 0.95, 0.99)
CONFIDENCE = 0.95

_MOST_TESTS = 10
_GROWTH_PER_TEST = 1.25
"""Each further test makes them all stricter, so it is added only when there are this many more."""
_MOST_LABELS = 100_000
_DIGITS = Context(3, ROUND_FLOOR)


@dataclass(frozen=True)
class Acceptance:
    """What the labels certify for one share of exactly right answers."""

    right: float
    accepted: int
    """How many of the labelled items reach the threshold."""
    threshold: float | None
    """None if no threshold is certified."""
    more_labels: int | None = None
    """If none is: about how many more it would take. None if more of the same would not do."""


def certified(outcomes: Outcomes, level: float) -> Acceptance:
    """`outcomes` are those of the items that got an answer. `level` is below 1."""
    ranked = sorted(((_DIGITS.create_decimal(repr(s)), ok) for s, ok in outcomes), reverse=True)
    wrong = np.cumsum([0, *(not is_right for _, is_right in ranked)])
    ranks = _ranks(len(ranked), level)
    for rank in reversed(ranks):
        threshold = _DIGITS.next_plus(ranked[rank][0]) if rank < len(ranked) else 0
        accepted = sum(score >= threshold for score, _ in ranked[:rank])  # Ties are refused.
        if _passes(accepted, wrong[accepted], level, len(ranks)):
            # Just above 0, the next decimal is too small for a float.
            return Acceptance(level, accepted, max(float(threshold), math.ulp(0) * bool(threshold)))
    ties_wrong_first = sorted(ranked, key=lambda pair: (-pair[0], pair[1]))
    return Acceptance(level, 0, None, _more_labels([ok for _, ok in ties_wrong_first], level))


def _ranks(answers: int, level: float) -> list[int]:
    """How many answers each test accepts: evenly spread, from the fewest that could pass to all."""

    def fewest(tests: int) -> int:
        return math.ceil(math.log((1 - CONFIDENCE) / tests, level))

    for tests in range(_MOST_TESTS, 0, -1):
        if fewest(tests) * _GROWTH_PER_TEST ** (tests - 1) <= answers:
            return sorted(np.linspace(answers, fewest(tests), tests).round().astype(int).tolist())
    return []


def _passes(accepted: int, wrong: int, level: float, tests: int) -> bool:
    """Whether so few wrong answers would be too unlikely, if only `level` of them were right."""
    counts = np.arange(1, wrong + 1)
    steps = np.log((accepted + 1 - counts) / counts * (1 - level) / level)
    terms = accepted * math.log(level) + np.cumsum([0, *steps])
    return bool(np.logaddexp.reduce(terms) <= math.log((1 - CONFIDENCE) / tests))


def _more_labels(is_right: Sequence[bool], level: float) -> int | None:
    """Supposes that further answers are wrong as often as these, at each rank of confidence."""
    have, wrong = len(is_right), np.cumsum([0, *(not each for each in is_right)])
    sizes = (have + max(step, round(have * (1.03**step - 1))) for step in count(1))
    for size in takewhile(lambda size: have and size <= _MOST_LABELS, sizes):
        for rank in (ranks := _ranks(size, level)):
            like = math.ceil(rank * have / size)
            if _passes(rank, math.ceil(wrong[like] * rank / like), level, len(ranks)):
                return size - have
    return None
