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
from decimal import Context, Decimal

import numpy as np

Outcomes = Sequence[tuple[float, bool]]
"""Scores, each with whether the scored answer or field was right."""

LEVELS = (0.9, 0.95, 0.99)
CONFIDENCE = 0.95

_MOST_TESTS = 10
_GROWTH_PER_TEST = 1.25
"""Each further test makes them all stricter, so it takes this many times as many answers."""
_FEWEST_TO_GO_BY = 20
_MOST_LABELS = 100_000
_DIGITS = Context(prec=3)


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
    ranked = sorted(outcomes, key=lambda each: (-each[0], each[1]))
    wrong = np.cumsum([0, *(not is_right for _, is_right in ranked)])
    ranks = _ranks(len(ranked), level)
    for rank in reversed(ranks):
        threshold = _round_number_above(ranked[rank][0]) if rank < len(ranked) else 0.0
        accepted = sum(score >= threshold for score, _ in ranked)
        if _passes(accepted, wrong[accepted], level, len(ranks)):
            return Acceptance(level, accepted, threshold)
    return Acceptance(level, 0, None, _more_labels(wrong.tolist(), level))


def _round_number_above(score: float) -> float:
    """It has three digits of its own, counted from 0 or from 1, whichever is nearer."""
    exact = Decimal(repr(score))
    above = _DIGITS.next_plus(exact) if score < 0.5 else 1 - _DIGITS.next_minus(1 - exact)
    return max(float(above), math.nextafter(score, math.inf))


def fewest_answers(level: float, tests: int = 1) -> int:
    """How many answers it takes to pass one of this many tests, if none of them is wrong."""
    return math.ceil(math.log((1 - CONFIDENCE) / tests, level))


def _ranks(answers: int, level: float) -> list[int]:
    """How many answers each test accepts: evenly spread, from the fewest that could pass to all."""
    for tests in range(_MOST_TESTS, 0, -1):
        if (fewest := fewest_answers(level, tests)) * _GROWTH_PER_TEST ** (tests - 1) <= answers:
            return sorted(np.linspace(answers, fewest, tests).round().astype(int).tolist())
    return []


def _passes(accepted: int, wrong: int, level: float, tests: int) -> bool:
    """Whether so few wrong answers would be too unlikely, if only `level` of them were right."""
    counts = np.arange(1, wrong + 1)
    steps = np.log((accepted + 1 - counts) / counts * (1 - level) / level)
    terms = accepted * math.log(level) + np.cumsum([0, *steps])
    return bool(np.logaddexp.reduce(terms) <= math.log((1 - CONFIDENCE) / tests))


def _more_labels(wrong: Sequence[int], level: float) -> int | None:
    """`wrong[k]` of the surest k answers are wrong. It supposes that further ones will be alike."""
    have = len(wrong) - 1
    size = have
    while have and (size := size + max(1, size // 300)) <= _MOST_LABELS:
        for rank in (ranks := _ranks(size, level)):
            like = min(have, max(_FEWEST_TO_GO_BY, math.ceil(rank * have / size)))
            is_hopeful = (share := wrong[like] / like) < 1 - level
            if is_hopeful and _passes(rank, math.ceil(share * rank), level, len(ranks)):
                return size - have
    return None
