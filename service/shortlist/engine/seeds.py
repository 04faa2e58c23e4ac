"""Each candidate's seed."""

import hashlib
import struct


def candidate_seeds(seed: int, n: int) -> tuple[int, ...]:
    """The request's own, then hashes, so that neighbouring seeds share no candidates."""
    digests = (hashlib.sha256(struct.pack("<II", seed, index)).digest() for index in range(1, n))
    return (seed, *(int.from_bytes(digest[:4], "little") for digest in digests))
