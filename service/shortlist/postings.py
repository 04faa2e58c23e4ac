"""An inverted index in two arrays, which is small and passes between processes at once."""

import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


def hashes(texts: Iterable[str]) -> Integers:
    """32 bits each, and the same in every process."""
    return np.array([zlib.crc32(text.encode(errors="replace")) for text in texts], np.int64)


class Postings:
    """Each different pair of a key and an owner is an entry, with how often it was given."""

    def __init__(self, keys: Integers, owners: Integers) -> None:
        span = int(owners.max(initial=0)) + 1
        pairs, counts = np.unique(keys * span + owners, return_counts=True)
        self.keys = pairs // span
        self.owners = (pairs % span).astype(np.int32)
        self.counts = counts.astype(np.int32)

    def find(self, keys: Integers) -> tuple[Integers, Integers]:
        """For each entry that has one of the keys: the place of that key, and its own."""
        starts = np.searchsorted(self.keys, keys)
        lengths = np.searchsorted(self.keys, keys, "right") - starts
        places = np.repeat(np.arange(len(keys)), lengths)
        return places, np.arange(len(places)) + (starts + lengths - lengths.cumsum())[places]
