"""The mask for verbatim values.

An index of the source finds the tokens that continue a quotation, in time and memory that are
linear in the source.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.automaton import DEAD, START, Automaton, Demands
from shortlist.constraints.backends.libraries import NOWHERE, Libraries, Trie
from shortlist.constraints.holes import Continuations
from shortlist.constraints.source import Source
from shortlist.types.constraint import RESERVED

_NEVER = 1 << 30
_LONGEST_KEPT_TWICE = 250_000
"""A longer source is indexed only with single spaces, which halves the time."""
_BARRIER = "\uffff"  # Unicode reserves it for such uses, so no quotation needs to cross it.


class _Passage:
    """A source as an answer would spell it: unchanged, and again with single spaces.

    The arrays have one entry per character.
    """

    def __init__(self, source: Source, spell: Callable[[str], bytes | None]) -> None:
        """`spell` gives a character's bytes, or None if an answer cannot hold it."""
        source.require_words()
        text = source.text.rstrip()
        codes = np.frombuffer(f"{text}{_BARRIER}".encode("utf-32-le"), np.uint32)
        present = np.flatnonzero(np.bincount(np.append(codes, ord(" "))))
        self.alphabet = [chr(code) for code in present]
        numbers = np.zeros(present[-1] + 1, np.int32)
        numbers[present] = range(len(present))
        letters, boundaries = numbers[codes], source.boundaries[: len(codes)]
        spaces = np.array([character.isspace() for character in self.alphabet])
        if re.search(r"[^\S ]|  ", text):
            is_space = spaces[letters]
            kept = ~(is_space & np.roll(is_space, 1))
            squeezed = np.where(is_space, numbers[ord(" ")], letters)[kept]
            first = len(letters) if len(text) <= _LONGEST_KEPT_TWICE else 0
            letters = np.append(letters[:first], squeezed)
            boundaries = np.append(boundaries[:first], boundaries[kept])
        self.letters = letters
        """Each character as its index in the alphabet."""
        spellings = [None if each == _BARRIER else spell(each) for each in self.alphabet]
        self.is_unwritable = np.array([spelling is None for spelling in spellings])
        self.has_obstacles = _BARRIER in text or spellings.count(None) > 1
        """Whether the source has a character that an answer cannot hold."""
        is_solid = ~spaces[letters]
        self.starts: NDArray[np.bool_] = boundaries & is_solid
        self.ends: NDArray[np.bool_] = boundaries & np.roll(is_solid, 1)
        """Whether a quotation may end before each character."""
        padded = np.array([spelling or b"?" for spelling in spellings])
        sizes = np.array([len(spelling or b"?") for spelling in spellings], np.uint8)
        self.sizes = sizes[letters]
        self.data = padded.take(letters).tobytes().translate(None, b"\0")  # No spelling has a NUL.


class _Index:
    """The quotations from a passage that meet some demands. The arrays have one entry per byte."""

    def __init__(self, passage: _Passage, demands: Demands, trie: Trie) -> None:
        automaton = Automaton(demands, passage.alphabet)
        states, kinds = automaton.moves.shape
        barrier, self._same_character = kinds, kinds + 1
        self._moves = np.column_stack([automaton.moves, [DEAD] * states, range(states)])
        self._accepting = automaton.accepting
        self._passage, self._trie = passage, trie
        self._data = np.frombuffer(passage.data, np.uint8)
        firsts = passage.sizes.cumsum(dtype=np.int32) - passage.sizes
        by_letter = np.where(passage.is_unwritable, barrier, automaton.columns).astype(np.int32)
        columns = by_letter.take(passage.letters)
        self._columns = np.full(len(self._data), self._same_character, np.int32)
        self._columns[firsts] = columns
        self._ends = np.zeros(len(self._data) + 1, np.bool_)
        self._ends[firsts] = passage.ends
        room = min(demands.longest if demands.longest is not None else _NEVER, _NEVER - 1)
        distances = _Distances(self._moves, self._accepting, demands.longest)
        if demands == Demands() and not passage.has_obstacles:
            rows = distances.rows_with_no_demands(len(columns))
        else:
            rows = distances.rows(columns * 2 + passage.ends)
        self._distances = np.array(distances.table)
        self._rows = np.repeat(rows[1:], passage.sizes)
        """After each byte, the row of `_distances` that tells how far off the nearest end is."""
        is_start = (
            passage.starts
            & (columns != barrier)
            & (self._distances[:, START] <= room).take(rows[:-1])
        )
        self.start = Quotation(self, firsts[is_start].astype(np.intp), START, room)

    def after(self, quotation: "Quotation", byte: int) -> "Quotation | None":
        places = quotation.places[self._data[quotation.places] == byte]
        states, rooms, is_live = self._step(places, quotation.state, quotation.room)
        if not len(places := places[is_live]):
            return None
        return Quotation(self, places + 1, states[is_live][0], rooms[is_live][0])

    def can_end(self, quotation: "Quotation") -> bool:
        return bool(self._accepting[quotation.state] and self._ends[quotation.places].any())

    def next_bytes(self, quotation: "Quotation") -> list[int]:
        return list(set(self._data.take(quotation.places).tobytes()))

    def continuations(self, quotation: "Quotation", lead: bytes) -> Continuations:
        places, data = quotation.places, self._passage.data
        if (node := self._trie.node(lead)) == NOWHERE:
            return Continuations(self._trie, [], [])
        nodes = np.full(len(places), node)
        states, rooms = np.full(len(places), quotation.state), np.full(len(places), quotation.room)
        texts: list[bytes] = []
        whole = [b""] if quotation.can_end else []
        length = 0
        while len(places):
            nodes = self._trie.children(nodes, self._data.take(places))
            states, rooms, is_live = self._step(places, states, rooms)
            kept = np.flatnonzero(is_live & (nodes != NOWHERE))
            places, nodes, states, rooms = (
                a.take(kept) for a in (places + 1, nodes, states, rooms)
            )
            length += 1
            is_end = self._ends.take(places) & self._accepting.take(states)
            for found, which in ((texts, slice(None)), (whole, is_end)):
                one_each = places[which][self._trie.one_of_each(nodes[which])]
                found += [lead + data[end - length : end] for end in one_each.tolist()]
        return Continuations(self._trie, self._trie.tokens(texts), whole)

    def _step(
        self,
        places: NDArray[np.intp],
        states: NDArray[np.intp] | int,
        rooms: NDArray[np.intp] | int,
    ) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.bool_]]:
        """Moves each place past its byte, and says whether it can still reach a valid end."""
        columns, (count, kinds) = self._columns.take(places), self._moves.shape
        moved = self._moves.take(states * kinds + columns)
        left = rooms - (columns != self._same_character)
        return moved, left, self._distances.take(self._rows.take(places) * count + moved) <= left


@dataclass(eq=False)
class Quotation:
    """A quotation so far, which can still reach a valid end. It caches what may follow."""

    index: _Index
    places: NDArray[np.intp]
    """The offsets in the passage at which it may continue."""
    state: int
    room: int
    """How many more characters the quotation may take."""
    _continuations: dict[bytes, Continuations] = field(default_factory=dict)
    forced = b""

    @cached_property
    def can_end(self) -> bool:
        return self.index.can_end(self)

    @property
    def next_bytes(self) -> list[int]:
        """The bytes that follow it in the source. Not all of them need lead to a valid end."""
        return self.index.next_bytes(self)

    def after(self, byte: int) -> "Quotation | None":
        return self.index.after(self, byte)

    def continuations(self, lead: bytes) -> Continuations:
        if lead not in self._continuations:
            self._continuations[lead] = self.index.continuations(self, lead)
        return self._continuations[lead]


class _Distances:
    """A table whose rows give, per state, the distance to the nearest valid end."""

    def __init__(
        self, moves: NDArray[np.intp], accepting: NDArray[np.bool_], longest: int | None
    ) -> None:
        self.table = [np.full(len(accepting), _NEVER, np.int32)]
        """Row 0 is a spare, so that 0 can mean "not computed yet"."""
        self._moves, self._accepting = moves, accepting
        # With no bound, a character costs nothing, and few rows differ.
        self._cost, self._longest = (0, 0) if longest is None else (1, min(longest, _NEVER - 1))
        self._numbers: dict[bytes, int] = {}
        self._steps: list[list[int]] = [[]]
        """By row and event, the row one character earlier, or 0 if not computed yet."""

    def rows(self, events: NDArray[np.int32]) -> NDArray[np.int32]:
        """Reads the passage backwards, for the row before each character and one after the last.

        An event is twice a character's column, plus one if a quotation may end before it.
        """
        steps, row = self._steps, self._number(self.table[0])
        backwards = events[::-1].data
        rows = [row, *[row := steps[row][event] or self._before(row, event) for event in backwards]]
        return np.fromiter(rows, np.int32, len(rows))[::-1]

    def rows_with_no_demands(self, characters: int) -> NDArray[np.int32]:
        """A shortcut for `rows`: without demands, any quotation can reach an end."""
        distances = np.zeros(len(self._accepting), np.int32)
        distances[DEAD] = _NEVER
        return np.full(characters + 1, self._number(distances), np.int32)

    def _before(self, row: int, event: int) -> int:
        column, is_end = divmod(event, 2)
        distances = self.table[row][self._moves[:, column]] + self._cost
        distances[distances > self._longest] = _NEVER
        if is_end:
            distances[self._accepting] = 0
        self._steps[row][event] = self._number(distances)
        return self._steps[row][event]

    def _number(self, distances: NDArray[np.int32]) -> int:
        if (key := distances.tobytes()) not in self._numbers:
            self._numbers[key] = len(self.table)
            self.table.append(distances)
            self._steps.append([0] * 2 * self._moves.shape[1])
        return self._numbers[key]


class Quotations:
    """The quotations that one source offers."""

    def __init__(self, libraries: Libraries, source: Source, escape: Callable[[str], str]) -> None:
        """`escape` gives the text that stands for a character in an answer."""
        self._libraries, self._source, self._escape = libraries, source, escape
        self._indexes: dict[tuple[Demands, bool], _Index] = {}
        self._passage = cache(self._spelled)

    def start(self, demands: Demands, *, escaped: bool = True) -> Quotation | None:
        """A quotation before its first byte, or None if nothing in the source fits."""
        demands = demands if self._source.is_known else Demands()
        if (key := (demands, escaped)) not in self._indexes:
            self._indexes[key] = _Index(self._passage(escaped), demands, self._libraries.trie)
        start = self._indexes[key].start
        return start if len(start.places) else None

    def _spelled(self, escaped: bool) -> _Passage:
        def spell(character: str) -> bytes | None:
            text = self._escape(character) if escaped else character
            is_unusable = text == RESERVED or self._libraries.vocabulary.lacks(text)
            return None if is_unusable else text.encode()

        return _Passage(self._source, spell)
