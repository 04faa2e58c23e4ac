"""Statistics over graded items. Each is a share from 0 to 1, or None where it has no meaning."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1000
_Z = 1.96
_BINS = 10

Outcomes = Sequence[tuple[float, bool]]
"""Scores, each with whether what it scored was right."""


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Retrieval:
    expected: int
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None


def proportion(successes: int, trials: int) -> Estimate:
    """Wilson's interval, which stays honest at 0 and at 1."""
    centre, total = successes + _Z**2 / 2, trials + _Z**2
    spread = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    return Estimate(
        successes / trials, max((centre - spread) / total, 0), min((centre + spread) / total, 1)
    )


def retrieval(tallies: NDArray[np.int64]) -> Retrieval:
    """A row is one item's values: right, given and expected. A seeded bootstrap resamples rows."""
    rows, counts = np.unique(tallies, axis=0, return_counts=True)
    resamples = np.random.default_rng(0).multinomial(
        len(tallies), counts / len(tallies), _RESAMPLES
    )
    right, given, expected = (np.vstack([counts, resamples]) @ rows).T
    ratios = (right, given), (right, expected), (2 * right, given + expected)
    return Retrieval(int(expected[0]), *(_ratio(*pair) for pair in ratios))


def _ratio(above: NDArray[np.int64], below: NDArray[np.int64]) -> Estimate | None:
    """The first of each is for the items as they are, and the rest for resamples."""
    if not below[0]:
        return None
    ratios = above[below > 0] / below[below > 0]
    low, high = np.percentile(ratios, [2.5, 97.5]).tolist()
    if low == high and ratios[0] in (0, 1):  # Resampling cannot show what it has never seen.
        return proportion(int(above[0]), int(below[0]))
    return Estimate(float(ratios[0]), low, high)


def auroc(outcomes: Outcomes) -> float | None:
    """The chance that a right one scores above a wrong one."""
    right, wrong = (
        np.sort([score for score, is_right in outcomes if is_right == side])
        for side in (True, False)
    )
    if not (len(right) and len(wrong)):
        return None
    below = np.searchsorted(wrong, right) + np.searchsorted(wrong, right, "right")
    return float(below.mean() / 2 / len(wrong))


def bins(outcomes: Outcomes) -> list[tuple[int, float, float]]:
    """For each tenth of probability that has any: how many, their mean, and the share right."""
    table = np.array(outcomes, float).reshape(-1, 2)
    places = np.minimum(table[:, 0] * _BINS, _BINS - 1).astype(int)
    parts = (table[places == place] for place in np.unique(places))
    return [(len(part), part[:, 0].mean(), part[:, 1].mean()) for part in parts]


def calibration_error(outcomes: Outcomes) -> float | None:
    """The expected one, over those bins."""
    gaps = (count * abs(mean - right) for count, mean, right in bins(outcomes))
    return float(sum(gaps) / len(outcomes)) if outcomes else None


def acceptance(outcomes: Outcomes) -> list[tuple[float, int, float]]:
    """For each threshold, from the highest: how many reach it, and the share of them right."""
    curve, right = {}, 0
    for accepted, (score, is_right) in enumerate(sorted(outcomes, reverse=True), 1):
        right += is_right
        curve[score] = score, accepted, right / accepted
    return list(curve.values())
