"""Prompts that were read before, kept in host memory: attention scans every live cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shortlist.model.protocol import State

_SHORT_ENDING = 64

Tokens = Sequence[int] | NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class _Entry:
    tenant: str
    tokens: NDArray[np.int32]
    bulk_length: int
    state: State


@dataclass(frozen=True)
class Match:
    state: State | None = None
    length: int = 0
    """How many of the prompt's tokens the state provides."""
    shared: int = 0
    """The longest start that the prompt shares with any entry, usable or not."""


class PrefixCache:
    def __init__(self, budget_bytes: int, *, can_trim: bool) -> None:
        self._budget = budget_bytes
        self._can_trim = can_trim
        self._entries: list[_Entry] = []  # Least recently used first.

    @property
    def bytes_used(self) -> int:
        return sum(entry.state.data.nbytes for entry in self._entries)

    def match(self, tenant: str, prompt: Sequence[int], bulk_length: int) -> Match:
        """Always leaves the last token to evaluate, since its logits are needed."""
        tokens = np.array(prompt[:-1], np.int32)
        best, length, most_shared = None, 0, 0
        for entry in self._entries:
            if entry.tenant == tenant:
                shared = shared_length(entry.tokens, tokens)
                most_shared = max(most_shared, shared)
                if (usable := self._usable(entry, shared, bulk_length)) >= max(length, 1):
                    best, length = entry, usable
        if best is None:
            return Match(shared=most_shared)
        self._entries.remove(best)
        self._entries.append(best)
        return Match(best.state, length, most_shared)

    def insert(self, tenant: str, tokens: Sequence[int], bulk_length: int, state: State) -> None:
        if state.data.nbytes > self._budget:
            return
        new = _Entry(tenant, np.array(tokens, np.int32), bulk_length, state)
        self._entries = [old for old in self._entries if not self._replaces(new, old)] + [new]
        while self.bytes_used > self._budget:
            del self._entries[0]

    def _usable(self, entry: _Entry, shared: int, bulk_length: int) -> int:
        if not self._can_trim:
            return shared if shared == len(entry.tokens) else 0
        return read_alike(shared, entry.bulk_length, bulk_length)

    def _replaces(self, new: _Entry, old: _Entry) -> bool:
        """One system prompt with a thousand short questions should take one entry."""
        if (new.tenant, new.bulk_length) != (old.tenant, old.bulk_length):
            return False
        if not self._can_trim:
            return np.array_equal(new.tokens, old.tokens)
        lost = len(old.tokens) - shared_length(new.tokens, old.tokens)
        return lost <= min(_SHORT_ENDING, len(old.tokens) // 4)


def read_alike(shared: int, bulk_length: int, other_bulk_length: int) -> int:
    """How many of two prompts' shared tokens go through the same kernel in both."""
    if bulk_length == other_bulk_length:
        return shared
    return min(shared, bulk_length, other_bulk_length)


def shared_length(a: Tokens, b: Tokens) -> int:
    length = min(len(a), len(b))
    differences = np.flatnonzero(np.not_equal(a[:length], b[:length]))
    return int(differences[0]) if len(differences) else length
