"""What a reader's models are given, and the matrix that turns that into scores."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shortlist.errors import InvalidRequest
from shortlist.model.protocol import Vector
from shortlist.reader.states import HALF_FLOAT, States, words_of
from shortlist.request import EMBEDDING, STATES
from shortlist.types.answer import Span
from shortlist.words import words

Scores = NDArray[np.float64]

_BUCKETS = 2048
_LETTERS = (3, 4, 5)
_READ_CHARACTERS = 10_000


@dataclass(frozen=True, eq=False)
class Text:
    """A source, with what the models have made of it. Only what the reader needs is there."""

    text: str
    states: States | None = None
    embedding: Vector | None = None

    @cached_property
    def words(self) -> list[Span]:
        return words_of(self.text)

    def word_rows(self) -> Vector:
        """The tagger's input."""
        assert self.states
        return self.states.of_words(self.text, self.words)

    def input(self, name: str) -> Vector:
        """One of a classifier's inputs."""
        if name == EMBEDDING:
            assert self.embedding is not None
            return self.embedding
        if name == STATES:
            assert self.states
            return self.states.mean()
        return self._hashed_letters

    @cached_property
    def _hashed_letters(self) -> Vector:
        """Each run of a few letters adds to a bucket, with a sign, so that collisions cancel."""
        padded = {f" {word.casefold()} " for word in words(self.text[:_READ_CHARACTERS])}
        runs = {w[at : at + n] for w in padded for n in _LETTERS for at in range(len(w) + 1 - n)}
        hashes = np.array([zlib.crc32(run.encode()) for run in runs], np.int64)
        counts = np.bincount(hashes % _BUCKETS, np.where(hashes >> 31, 1, -1), _BUCKETS)
        return np.asarray(counts / np.sqrt(max(1, len(runs))), np.float32)


def matrix_bytes(inputs: int, columns: int) -> int:
    """The size of a stored matrix: a row for each input, and then a row of biases."""
    return (inputs + 1) * columns * HALF_FLOAT.itemsize


def scored(rows: Vector, weights: bytes, columns: int, field: str) -> Scores:
    """Multiplies by a stored matrix, and adds its biases. Errors name `field`."""
    size = matrix_bytes(rows.shape[1], columns)
    if len(weights) != size:
        raise InvalidRequest(field, f"has {len(weights)} bytes, not {size}; fit the task again")
    matrix = np.frombuffer(weights, HALF_FLOAT).reshape(-1, columns).astype(np.float32)
    if not np.isfinite(matrix).all():
        raise InvalidRequest(field, "has a number that is not finite; fit the task again")
    # Not `@`, whose library has threads of its own, and rounds by their number.
    products = np.einsum("wd,cd->wc", rows, np.ascontiguousarray(matrix[:-1].T))
    return np.asarray(products + matrix[-1], np.float64)
