"""The KV states of earlier prompts, saved in main memory, where they take no cells from jobs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shortlist.model.protocol import State

_SHORT_ENDING = 64

Tokens = Sequence[int] | NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class _Entry:
    key: str
    tokens: NDArray[np.int32]
    state: State


@dataclass(frozen=True)
class Match:
    state: State | None = None
    length: int = 0
    """How many of the prompt's tokens the state provides."""
    shared: int = 0
    """The longest prefix that the prompt shares with any entry, usable or not."""


class PrefixCache:
    def __init__(self, budget_bytes: int, *, can_trim: bool) -> None:
        self._budget = budget_bytes
        self._can_trim = can_trim
        self._entries: list[_Entry] = []  # Least recently used first.

    @property
    def bytes_used(self) -> int:
        return sum(entry.state.data.nbytes for entry in self._entries)

    def match(self, key: str, prompt: Tokens) -> Match:
        """The best saved state. The last token is always left to evaluate, for its logits."""
        tokens = np.array(prompt[:-1], np.int32)
        best, length, most_shared = None, 0, 0
        for entry in self._entries:
            if entry.key == key:
                shared = shared_length(entry.tokens, tokens)
                most_shared = max(most_shared, shared)
                if (usable := self._usable(entry, shared)) >= max(length, 1):
                    best, length = entry, usable
        if best is None:
            return Match(shared=most_shared)
        self._entries.remove(best)
        self._entries.append(best)
        return Match(best.state, length, most_shared)

    def insert(self, key: str, tokens: Tokens, size: int, save: Callable[[], State]) -> None:
        """Makes room for `size` bytes before it calls `save`, so the budget holds throughout."""
        if size > self._budget:
            return
        array = np.array(tokens, np.int32)
        self._entries = [old for old in self._entries if not self._replaces(key, array, old)]
        while self.bytes_used + size > self._budget:
            del self._entries[0]
        self._entries.append(_Entry(key, array, save()))

    def discard(self, state: State) -> None:
        self._entries = [entry for entry in self._entries if entry.state is not state]

    def _usable(self, entry: _Entry, shared: int) -> int:
        return shared if self._can_trim or shared == len(entry.tokens) else 0

    def _replaces(self, key: str, tokens: Tokens, old: _Entry) -> bool:
        """One system prompt with a thousand short questions should take one entry."""
        if key != old.key:
            return False
        if not self._can_trim:
            return np.array_equal(tokens, old.tokens)
        lost = len(old.tokens) - shared_length(tokens, old.tokens)
        return lost <= min(_SHORT_ENDING, len(old.tokens) // 4)


def shared_length(a: Tokens, b: Tokens) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(np.not_equal(a[:length], b[:length]))
    return int(differences[0]) if len(differences) else length
