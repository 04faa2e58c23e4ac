"""How alike two answers are, from 0 to 1."""

from collections import Counter
from collections.abc import Hashable, Mapping
from statistics import fmean

_LONGEST_NGRAM = 6
_BETA = 2

Ngrams = list[set[tuple[str, int]]]


def field_likeness(a: Mapping[str, Hashable], b: Mapping[str, Hashable]) -> float:
    """The share of their paths at which both have the same value."""
    return len(a.items() & b.items()) / len(a.keys() | b.keys())


def ngrams(text: str) -> Ngrams:
    """Character n-grams of each length. Repeats are numbered, so that sets can count them."""
    letters = "".join(text.split())
    counts = (
        Counter(letters[at : at + size] for at in range(len(letters) - size + 1))
        for size in range(1, _LONGEST_NGRAM + 1)
    )
    return [{(gram, k) for gram, times in count.items() for k in range(times)} for count in counts]


def chrf(hypothesis: Ngrams, reference: Ngrams) -> float:
    """chrF (Popović, 2015), over the lengths of n-gram that both texts have."""
    pairs = zip(hypothesis, reference, strict=True)
    sizes = [
        (len(ours & theirs), len(ours), len(theirs)) for ours, theirs in pairs if ours and theirs
    ]
    if not any(shared for shared, _, _ in sizes):
        return float(hypothesis == reference)
    precision = fmean(shared / ours for shared, ours, _ in sizes)
    recall = fmean(shared / theirs for shared, _, theirs in sizes)
    return (1 + _BETA**2) * precision * recall / (_BETA**2 * precision + recall)
