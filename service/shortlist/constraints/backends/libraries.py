"""Each mask library's view of one vocabulary."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.backends.guidance import Guidance
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import RESERVED

if TYPE_CHECKING:
    from shortlist.constraints.backends.kbnf import KbnfVocabulary

MOST_OPTIONAL = 3
"""How many parts of a KBNF rule may be empty. kbnf doubles the rule for each."""
Nodes = NDArray[np.intp]
NOWHERE = -1


class TooLarge(Exception):
    """kbnf would be slow to compile this. Limits count work, so the choice is repeatable."""


class Trie:
    """A vocabulary as a trie in arrays, so that many places in a text can descend it at once."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        self.mask_bytes = len(pieces) // 8 + 1
        self.reserved = [t for t, piece in enumerate(pieces) if RESERVED.encode() in piece]
        self._tokens: defaultdict[bytes, list[int]] = defaultdict(list)
        for token, piece in enumerate(pieces):
            self._tokens[piece].append(token)
        self._sorted = sorted(self._tokens)
        data = np.frombuffer(b"".join(self._tokens), np.uint8)
        lengths = np.array([len(piece) for piece in self._tokens])
        ends = lengths.cumsum()
        places, nodes, levels, count = ends - lengths, np.zeros_like(ends), [], 1
        while (goes_on := places < ends).any():
            places, ends = places[goes_on], ends[goes_on]
            edges, which = np.unique(nodes[goes_on] * 256 + data[places], return_inverse=True)
            levels.append(edges)
            places, nodes, count = places + 1, count + which, count + len(edges)
        self._edges = np.concatenate([*levels, [count * 256]])
        """Sorted edges, each a parent times 256 plus a byte. The root is 0; edge n leads to n+1."""

    def node(self, start: bytes) -> int:
        nodes = np.zeros(1, np.intp)
        for byte in start:
            nodes = self.children(nodes, np.array([byte], np.uint8))
        return int(nodes[0])

    def children(self, nodes: Nodes, data: NDArray[np.uint8]) -> Nodes:
        edges = nodes * 256 + data
        found = self._edges.searchsorted(edges)
        return np.where(self._edges[found] == edges, found + 1, NOWHERE)

    def one_of_each(self, nodes: Nodes) -> NDArray[np.bool_]:
        """Marks one of each group of equal nodes, without sorting them."""
        places, last = np.arange(len(nodes)), np.empty(len(self._edges), np.intp)
        last[nodes] = places
        return last[nodes] == places  # type: ignore[no-any-return]

    def tokens(self, texts: Iterable[bytes]) -> list[int]:
        """The tokens whose piece is one of the texts."""
        return [token for text in texts for token in self._tokens.get(text, ())]

    def has_prefix(self, start: bytes) -> bool:
        place = bisect_left(self._sorted, start)
        return place < len(self._sorted) and self._sorted[place].startswith(start)

    def starting_with(self, start: bytes) -> list[bytes]:
        """The pieces that start so. No text has the byte 0xFF, which bounds the search."""
        first, end = (bisect_left(self._sorted, text) for text in (start, start + b"\xff"))
        return self._sorted[first:end]


class Libraries:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.guidance = Guidance(vocabulary)
        self.vocabulary = vocabulary

    @cached_property
    def trie(self) -> Trie:
        return Trie(self.vocabulary.pieces)

    @cached_property
    def kbnf(self) -> "KbnfVocabulary":
        # Imported late, since most servers never need it.
        from shortlist.constraints.backends.kbnf import KbnfVocabulary

        return KbnfVocabulary(self.vocabulary, self.guidance.certain_tokens)
