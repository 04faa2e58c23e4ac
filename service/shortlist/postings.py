"""An inverted index in NumPy arrays, which is small and quick to send between processes."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def hashes(texts: Iterable[str]) -> Integers:
    """A 32-bit hash per text, the same in every process."""
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64)


class Postings:
    """One entry per distinct pair of a key and an owner, with a count of its occurrences."""

    def __init__(self, keys: Integers, owners: Integers) -> None:
        span = int(owners.max(initial=0)) + 1
        pairs, counts = np.unique(keys * span + owners, return_counts=True)
        self.keys = pairs // span
        self.owners = (pairs % span).astype(np.int32)
        self.counts = counts.astype(np.int32)

    def find(self, keys: Integers) -> tuple[Integers, Integers]:
        """For each entry with one of the keys: the key's index, and the entry's index."""
        starts = np.searchsorted(self.keys, keys)
        lengths = np.searchsorted(self.keys, keys, "right") - starts
        places = np.repeat(np.arange(len(keys)), lengths)
        return places, np.arange(len(places)) + (starts + lengths - lengths.cumsum())[places]
