"""How alike two answers are, from 0 to 1."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set

import numpy as np
from numpy.typing import NDArray

from shortlist.words import words

_LONGEST_NGRAM = 6
_BETA = 2


def field_similarity(a: Mapping[str, Hashable], b: Mapping[str, Hashable]) -> float:
    """The share of their paths at which both have the same value."""
    return len(a.items() & b.items()) / len(a.keys() | b.keys())


def trigrams(text: str) -> frozenset[str]:
    """Of its words' characters, whatever their case. Punctuation counts only if it is all."""
    found = words(text.casefold())
    spaced = f" {' '.join([word for word in found if word[0].isalnum()] or found)} "
    return frozenset(spaced[at : at + 3] for at in range(max(1, len(spaced) - 2)))


def dice(a: Set[str], b: Set[str]) -> float:
    return 2 * len(a & b) / (len(a) + len(b))


def chrf(texts: Sequence[str]) -> NDArray[np.float64]:
    """chrF (Popović, 2015) of each text against each, over the lengths of n-gram that both have."""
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
