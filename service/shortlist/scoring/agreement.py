"""Scorers that favour the candidates that others agree with."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from shortlist.scoring.pool import Pool, Score, shares, with_agreement
from shortlist.scoring.scorer import Needs, Scorer
from shortlist.scoring.stopping import VoteSettled

_LONGEST_NGRAM = 6
_BETA = 2


class Vote(Scorer):
    """The share of the pool that gave the same answer, or the same part at `answer_path`."""

    name = "vote"
    needs = Needs.POOL
    option = "selection.answer_path"
    requires_option = False
    is_readable = False
    pruning = VoteSettled

    async def score(self, pool: Pool) -> list[Score]:
        path = self.request.selection.answer_path
        return list(map(Score, await asyncio.to_thread(shares, pool, path)))


class Agreement(Scorer):
    """The share of the pool that gave the same answer, as an estimate of the model's own odds."""

    name = "agreement"
    needs = Needs.WHOLE_POOL
    is_reported = True

    async def score(self, pool: Pool) -> list[Score]:
        return list(map(Score, await asyncio.to_thread(shares, pool)))

    def report(self, pool: Pool) -> Pool:
        """Only for a fair sample. The candidates that beat a time budget are the short ones."""
        is_fair = not (self.context.scores_options or self.context.call.lost_candidates)
        has_read_ones = any(entry.candidate.from_reader for entry in pool)
        return with_agreement(pool) if is_fair and not has_read_ones else pool


class Consensus(Scorer):
    """The mean likeness to the pool: the share of equal fields, or chrF for plain text."""

    name = "consensus"
    needs = Needs.POOL

    async def score(self, pool: Pool) -> list[Score]:
        return list(map(Score, await asyncio.to_thread(_mean_likeness, pool)))


def _mean_likeness(pool: Pool) -> list[float]:
    if all(entry.values for entry in pool):
        return [fmean(_share_of_equal_fields(a.values, b.values) for b in pool) for a in pool]
    return [fmean(row) for row in chrf([entry.candidate.text for entry in pool])]


def _share_of_equal_fields(a: Mapping[str, Hashable], b: Mapping[str, Hashable]) -> float:
    return len(a.items() & b.items()) / len(a.keys() | b.keys())


def chrf(texts: Sequence[str]) -> NDArray[np.float64]:
    """chrF (Popović, 2015) of each text against each, over the n-gram lengths that both have."""
    letters = ["".join(text.split()) for text in texts]
    shared = np.array([_shared_ngrams(letters, size) for size in range(1, _LONGEST_NGRAM + 1)])
    own = shared.diagonal(axis1=1, axis2=2)[:, :, None]
    lengths = np.count_nonzero(own * own.swapaxes(1, 2), axis=0)
    precision = (shared / np.maximum(own, 1)).sum(axis=0) / np.maximum(lengths, 1)
    recall = precision.T
    scores = np.array([[a == b for b in letters] for a in letters], np.float64)
    weighted = _BETA**2 * precision + recall
    np.divide((1 + _BETA**2) * precision * recall, weighted, out=scores, where=weighted > 0)
    return scores


def _shared_ngrams(texts: Sequence[str], size: int) -> list[list[int]]:
    """Gives each occurrence of an n-gram a bit, so that a pair of texts costs one `&`."""
    numbers: dict[tuple[str, int], int] = {}
    sets = []
    for text in texts:
        counts = Counter(text[at : at + size] for at in range(len(text) - size + 1))
        bits = np.zeros(len(numbers) + len(text), np.bool_)
        occurrences = ((gram, k) for gram, times in counts.items() for k in range(times))
        bits[[numbers.setdefault(occurrence, len(numbers)) for occurrence in occurrences]] = True
        sets.append(int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little"))
    return [[(a & b).bit_count() for b in sets] for a in sets]
