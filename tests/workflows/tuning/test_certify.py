"""The promise of a threshold, checked by simulation against the truth."""

import numpy as np
import pytest
from scipy.stats import binom

from shortlist.workflows.certify import CONFIDENCE, _passes, certified

_GRID = (np.arange(20_000) + 0.5) / 20_000
WORLDS = {
    "just short everywhere": lambda score: np.full_like(score, 0.899),
    "calibrated": lambda score: score**0.25,
    "slowly falling": lambda score: 0.8 + 0.18 * score,
    "wrong when surest": lambda score: np.where(score > 0.8, 0.8, 0.93),
}
"""The chance that an answer is right, by its confidence, which is uniform."""


def draw(world, size, seed, digits=None):
    chance = np.random.default_rng(seed)
    scores = chance.random(size)
    are_right = chance.random(size) < world(scores)
    return [*zip((scores.round(digits) if digits else scores).tolist(), are_right, strict=True)]


@pytest.mark.parametrize("digits", [None, 1], ids=["distinct", "tied"])
@pytest.mark.parametrize("size", [60, 400])
@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_a_certified_share_is_false_for_at_most_one_in_twenty_sets(
    world, size, digits, monkeypatch
):
    monkeypatch.setattr("shortlist.workflows.certify._more_labels", lambda *_: None)
    seen, broken, runs = _GRID.round(digits) if digits else _GRID, 0, 400
    for seed in range(runs):
        if (threshold := certified(draw(world, size, seed, digits), 0.9).threshold) is not None:
            broken += world(_GRID)[seen >= threshold].mean() < 0.9
    assert broken <= (1 - CONFIDENCE) * runs


def test_the_lowest_threshold_that_looks_good_on_the_same_items_breaks_that_promise():
    def looks_good(outcomes):
        right = np.cumsum([ok for _, ok in sorted(outcomes, reverse=True)])
        return (right / np.arange(1, len(right) + 1) >= 0.9).any()

    assert sum(looks_good(draw(WORLDS["just short everywhere"], 60, s)) for s in range(100)) > 90


def test_with_enough_labels_it_accepts_most_of_what_could_be():
    """In this world, the surest 65% of the answers are 90% right."""
    found = [certified(draw(WORLDS["calibrated"], 2000, seed), 0.9) for seed in range(20)]
    assert np.mean([each.accepted for each in found]) > 2 / 3 * 0.65 * 2000


@pytest.mark.parametrize(("level", "needed"), [(0.9, 29), (0.95, 59), (0.99, 299)])
def test_with_no_mistake_it_says_exactly_how_many_labels_are_lacking(level, needed):
    assert certified([(0.7, True)] * needed, level).threshold == 0
    for have in (20, needed - 1):
        found = certified([(0.7, True)] * have, level)
        assert (found.threshold, found.accepted, found.more_labels) == (None, 0, needed - have)


@pytest.mark.parametrize(
    "outcomes",
    [[], [(0.9, False), (0.9, True)] * 50, [(1 - at / 99, at % 5 < 3) for at in range(60)]],
)
def test_more_labels_do_not_help_if_the_surest_answers_are_wrong(outcomes):
    assert certified(outcomes, 0.9).more_labels is None


@pytest.mark.parametrize(("right", "wrong"), [(0.999991, 0.99992), (2e-9, 1e-9), (5e-324, 0.0)])
def test_a_threshold_has_the_digits_that_it_needs_to_keep_wrong_answers_out(right, wrong):
    found = certified([(right, True)] * 100 + [(wrong, False)] * 100, 0.9)
    assert found.accepted == 100 and wrong < found.threshold <= right


def test_each_test_is_the_exact_binomial_one():
    for accepted in (0, 29, 100, 1000):
        for wrong in range(accepted + 1):
            assert _passes(accepted, wrong, 0.9, 2) == (binom.cdf(wrong, accepted, 0.1) <= 0.025)
