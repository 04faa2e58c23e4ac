import math
from collections import Counter

import numpy as np
import pytest

from shortlist.reader.lattice import Lattice

FIELDS = 2


def taggings(first, words):
    """Every set of runs that do not overlap, each as (field, first, last)."""
    if first == words:
        yield ()
        return
    yield from taggings(first + 1, words)
    for last in range(first, words):
        for field in range(FIELDS):
            yield from (((field, first, last), *rest) for rest in taggings(last + 1, words))


def marks_of(tagging, words):
    marks = np.zeros((words, 3, FIELDS))
    for field, first, last in tagging:
        marks[first : last + 1, 0, field] = marks[first, 1, field] = marks[last, 2, field] = 1
    return marks.reshape(words, -1)


def by_brute_force(scores):
    odds = {
        t: math.exp((marks_of(t, len(scores)) * scores).sum()) for t in taggings(0, len(scores))
    }
    return {tagging: each / sum(odds.values()) for tagging, each in odds.items()}, sum(
        odds.values()
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_sums_are_those_over_every_tagging_of_each_text(seed):
    chance = np.random.default_rng(seed)
    texts = [chance.normal(0, 2, (length, 3 * FIELDS)) for length in chance.integers(1, 6, 4)]
    lattice, marginals = Lattice(np.vstack(texts), [*map(len, texts)]), []
    for scores, log_total in zip(texts, lattice.log_totals, strict=True):
        chances, total = by_brute_force(scores)
        assert log_total == pytest.approx(math.log(total))
        marginals.append(sum(p * marks_of(each, len(scores)) for each, p in chances.items()))
        runs = sum((Counter(dict.fromkeys(each, p)) for each, p in chances.items()), Counter())
        found = {run[1:]: run.probability for run in Lattice(scores, [len(scores)]).runs()}
        assert found == pytest.approx({run: runs[run] for run in found})
        assert found.keys() >= {run for run, p in runs.items() if p > 0.005}
    assert lattice.marginals() == pytest.approx(np.vstack(marginals))


@pytest.mark.parametrize("score", [-6e4, 0, 6e4])
def test_extreme_scores_give_a_bounded_number_of_runs_and_one_for_each_field(score):
    runs = [*Lattice(np.full((3000, 3 * FIELDS), float(score)), [3000]).runs()]
    assert {run.field for run in runs} == {0, 1} and len(runs) < 20_000
    assert all(0 <= run.probability <= 1 for run in runs)
