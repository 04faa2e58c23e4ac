"""Turns a tagger's scores for words into probabilities for values.

A tagging marks some runs of words, which do not overlap, each as a value of one field. Its score is
the sum over those runs of `inside` for each word, `start` for the first and `end` for the last. Its
probability is in proportion to the exponential of that, which makes a conditional random field.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shortlist.reader.inputs import Scores

COLUMNS_PER_FIELD = 3
MOST_WORDS_IN_A_VALUE = 128

_NEGLIGIBLE = 0.005
_MOST_STARTS = 2000


class Run(NamedTuple):
    probability: float
    field: int
    first: int
    last: int


class Lattice:
    """Sums over all the taggings of some texts, by the forward-backward algorithm."""

    def __init__(self, scores: Scores, lengths: Sequence[int]) -> None:
        """`scores` has a row per word, text after text. `lengths` are in words, and not 0."""
        self._inside, self._start, self._end = np.hsplit(scores, COLUMNS_PER_FIELD)
        sizes, longest_first = np.array(lengths), np.argsort(lengths, kind="stable")[::-1]
        lasts = sizes.cumsum() - 1
        counts = len(sizes) - np.bincount(sizes).cumsum()[:-1]
        steps = [(at, longest_first[:count]) for at, count in enumerate(counts)]
        forwards = [(lasts - sizes + 1)[texts] + at for at, texts in steps]
        backwards = [lasts[texts] - at for at, texts in steps]
        self._before, self._so_far = _sweep(self._inside, self._start, self._end, forwards)
        self._after, self._from_here = _sweep(self._inside, self._end, self._start, backwards)
        ending = np.logaddexp.reduce(self._so_far[lasts] + self._end[lasts], axis=1)
        self.log_totals: Scores = np.logaddexp(self._before[lasts], ending)
        """For each text, the log of the sum over its taggings."""
        self._totals = np.repeat(self.log_totals, sizes)[:, None]

    def marginals(self) -> Scores:
        """Laid out as the scores: the chance that a word is in, starts or ends a field's value."""
        inside = self._so_far + self._from_here - self._inside
        start = self._before[:, None] + self._start + self._from_here
        end = self._so_far + self._end + self._after[:, None]
        return np.asarray(np.exp(np.hstack([inside, start, end]) - self._totals))

    def runs(self) -> Iterator[Run]:
        """For one text: the runs that may be values, and at least one for each field."""
        _, starts, _ = np.hsplit(self.marginals(), COLUMNS_PER_FIELD)
        sums, is_best = self._inside.cumsum(axis=0), starts == starts.max(axis=0)
        likeliest = np.argsort(-(starts + is_best), axis=None, kind="stable")[:_MOST_STARTS]
        likely = likeliest[(is_best | (starts > _NEGLIGIBLE)).flat[likeliest]]
        for first, field in zip(*np.unravel_index(likely, starts.shape), strict=True):
            at, lasts = (first, field), slice(first, first + MOST_WORDS_IN_A_VALUE)
            opening = self._before[first] + self._start[at] + self._inside[at] - sums[at]
            closing = sums[lasts, field] + self._end[lasts, field] + self._after[lasts]
            chances = np.exp(np.minimum(opening + closing - self.log_totals[0], 0))
            for more in sorted({chances.argmax(), *np.flatnonzero(chances > _NEGLIGIBLE)}):
                yield Run(float(chances[more]), int(field), int(first), int(first + more))


def _sweep(
    inside: Scores, start: Scores, end: Scores, steps: Sequence[NDArray[np.int64]]
) -> tuple[Scores, Scores]:
    """Each step has the rows of one word of each text that is still going, the longest first.

    Returns two log sums for each word: over the taggings of the words before it, and over those
    that go on to have the word inside a value of each field.
    """
    before, so_far = np.empty(len(inside)), np.empty_like(inside)
    closed, opened = np.zeros(len(steps[0])), np.full(inside[steps[0]].shape, -np.inf)
    for rows in steps:
        before[rows] = closed = closed[: len(rows)]
        opened = np.logaddexp(opened[: len(rows)], closed[:, None] + start[rows]) + inside[rows]
        so_far[rows] = opened
        closed = np.logaddexp(closed, np.logaddexp.reduce(opened + end[rows], axis=1))
    return before, so_far
