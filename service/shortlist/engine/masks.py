"""What `Matcher.allowed` gives, as arrays."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

TokenIds = NDArray[np.intp]


def flags_of(bits: bytes, vocabulary_size: int) -> NDArray[np.bool_]:
    flags = np.unpackbits(np.frombuffer(bits, np.uint8), count=vocabulary_size, bitorder="little")
    return flags.view(np.bool_)


@lru_cache(maxsize=16)  # The largest masks, such as that inside a string, come again and again.
def tokens_in(bits: bytes, vocabulary_size: int) -> TokenIds:
    return np.flatnonzero(flags_of(bits, vocabulary_size))
