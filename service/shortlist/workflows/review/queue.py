"""Decides which row a person sees next, and counts those that still need one.

The rows have a fixed random order. Labels for an unbroken start of that order are a fair sample, so
they can measure a task. Labels for the most doubtful rows cannot, though they teach it more.
"""

import hashlib
import os
import pickle
from collections.abc import Iterator
from enum import IntEnum
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shortlist.errors import SetupError
from shortlist.workflows.review.rows import Entry, Rows
from shortlist.workflows.tasks import Task

_NO_ANSWER = np.nan


class State(IntEnum):
    OPEN = 0
    SKIPPED = 1
    DECIDED = 2


class _Found(NamedTuple):
    """The rows with one key. The most doubtful of them is at `start` in the spool."""

    start: int
    size: int
    confidence: float
    copies: int
    is_marked: bool


class Queue:
    """A row goes by its place in the random order. Rows with one key share a place."""

    def __init__(self, rows: Rows, task: Task | None, spool: IO[bytes]) -> None:
        """The entries wait in `spool`. An answer from another task has no say in the order."""
        found: dict[int, _Found] = {}
        for entry in rows.entries():
            stands, hash = rows.stands(entry, task), _hash(rows.key_of(entry.subject))
            own = entry.confidence if stands and entry.confidence is not None else _NO_ANSWER
            kept = found.get(hash, _Found(0, 0, own, 0, False))
            if not kept.copies or own < kept.confidence:
                start, size = spool.tell(), spool.write(pickle.dumps(entry))
                kept = kept._replace(start=start, size=size, confidence=own)
            is_marked = kept.is_marked or (stands and entry.is_marked)
            found[hash] = kept._replace(copies=kept.copies + 1, is_marked=is_marked)
        if not found:
            raise SetupError(f"{rows.input.name} has nothing to review")
        spool.flush()
        self._spool = spool
        self._hashes = np.array(hashes := sorted(found), np.uint64)
        starts, sizes, confidences, copies, marks = zip(
            *(found[hash] for hash in hashes), strict=True
        )
        self._starts, self._sizes, self._copies = map(np.array, (starts, sizes, copies))
        self._confidences, self._is_marked = np.array(confidences), np.array(marks)
        self._states = np.full(len(found), State.OPEN, np.int8)
        self.threshold: float | None = None
        """From this confidence, a row needs no person. None means that every row does."""

    def __len__(self) -> int:
        return len(self._states)

    def entry(self, place: int) -> Entry:
        data = os.pread(self._spool.fileno(), self._sizes[place], self._starts[place])
        entry: Entry = pickle.loads(data)
        return entry

    def place_of(self, key: str) -> int | None:
        place = int(self._hashes.searchsorted(hash := np.uint64(_hash(key))))
        return place if place < len(self) and self._hashes[place] == hash else None

    def state(self, place: int) -> State:
        return State(self._states[place])

    def mark(self, place: int, state: State) -> None:
        self._states[place] = state

    def reopen_skipped(self) -> None:
        self._states[self._states == State.SKIPPED] = State.OPEN

    def rate(self, place: int, confidence: float) -> None:
        """Gives a row its confidence, if it has none."""
        if np.isnan(self._confidences[place]):
            self._confidences[place] = confidence

    def forget_confidences(self) -> None:
        self._confidences[:], self._is_marked[:] = _NO_ANSWER, False

    @property
    def sample_size(self) -> int:
        """How many places at the start of the order have all been seen by a person."""
        return next(self.at_random(), len(self))

    def at_random(self) -> Iterator[int]:
        return map(int, np.flatnonzero(self._states == State.OPEN))

    def unrated(self) -> Iterator[int]:
        return map(int, np.flatnonzero(self._is_unrated))

    def by_doubt(self) -> Iterator[int]:
        """The open rows that are known to need a person. Those with no confidence come last."""
        places = np.flatnonzero((self._states == State.OPEN) & self._is_needy)
        ranks = np.nan_to_num(self._confidences[places], nan=2.0)
        for _ in places:
            yield int(places[least := ranks.argmin()])
            ranks[least] = np.inf

    def count(self, *states: State) -> int:
        """How many of the file's rows are in these states."""
        return self._rows(np.isin(self._states, states))

    def count_unrated(self) -> int:
        return self._rows(self._is_unrated)

    def count_needy(self) -> int:
        """How many rows still need a person. The unrated ones are taken to be like the others."""
        is_left = self._states != State.DECIDED
        known = self._rows(is_left & self._is_needy)
        if self.threshold is None:
            return known
        unrated, left = self.count_unrated(), self._rows(is_left)
        return round(known * left / (left - unrated)) if left > unrated else left

    @property
    def _is_unrated(self) -> NDArray[np.bool_]:
        return np.isnan(np.where(self._states == State.DECIDED, 0.0, self._confidences))

    @property
    def _is_needy(self) -> NDArray[np.bool_]:
        if self.threshold is None:
            return np.ones(len(self), bool)
        is_needy: NDArray[np.bool_] = self._is_marked | (self._confidences < self.threshold)
        return is_needy

    def _rows(self, chosen: NDArray[np.bool_]) -> int:
        return int(self._copies @ chosen)


def _hash(key: str) -> int:
    data = key.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
