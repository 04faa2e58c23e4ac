"""The mask for verbatim values. A library's grammar, the frame, leaves holes for quotations.

An index of the source finds the tokens that continue a quotation, in time and memory that are
linear in the source. The matcher follows the frame and the index together.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.automaton import DEAD, START, Automaton, Demands
from shortlist.constraints.backends.libraries import NOWHERE, Libraries, Trie
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.types.constraint import RESERVED, Matcher, allows

_NEVER = 1 << 30
_LONGEST_KEPT_TWICE = 250_000
"""A longer source is indexed only with single spaces, which halves the time."""
_BARRIER = "\uffff"  # Unicode reserves it for such uses, so no quotation needs to cross it.
_MOST_READINGS = 32
_LONGEST_OVERLAP = 4
"""The most bytes of the frame that one token may hold together with bytes of a quotation."""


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
        self.start = _Quotation(self, firsts[is_start].astype(np.intp), START, room)

    def after(self, quotation: "_Quotation", byte: int) -> "_Quotation | None":
        places = quotation.places[self._data[quotation.places] == byte]
        states, rooms, is_live = self._step(places, quotation.state, quotation.room)
        if not len(places := places[is_live]):
            return None
        return _Quotation(self, places + 1, states[is_live][0], rooms[is_live][0])

    def can_end(self, quotation: "_Quotation") -> bool:
        return bool(self._accepting[quotation.state] and self._ends[quotation.places].any())

    def continuations(self, quotation: "_Quotation", lead: bytes) -> "_Continuations":
        places, data = quotation.places, self._passage.data
        if (node := self._trie.node(lead)) == NOWHERE:
            return _Continuations(self._trie, [], [])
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
        return _Continuations(self._trie, self._trie.tokens(texts), whole)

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
class _Continuations:
    _trie: Trie
    inner: list[int]
    """The tokens that stay within the quotation."""
    _whole: list[bytes]
    """The token prefixes with which the quotation could end."""
    _closing: dict[bytes, list[int]] = field(default_factory=dict)

    def closing(self, tail: bytes) -> list[int]:
        """The tokens that end the quotation, and then have `tail`."""
        if tail not in self._closing:
            self._closing[tail] = self._trie.tokens(text + tail for text in self._whole)
        return self._closing[tail]


@dataclass(eq=False)
class _Quotation:
    """A quotation so far, which can still reach a valid end. It caches what may follow."""

    index: _Index
    places: NDArray[np.intp]
    """The offsets in the passage at which it may continue."""
    state: int
    room: int
    """How many more characters the quotation may take."""
    _continuations: dict[bytes, _Continuations] = field(default_factory=dict)

    @cached_property
    def can_end(self) -> bool:
        return self.index.can_end(self)

    def after(self, byte: int) -> "_Quotation | None":
        return self.index.after(self, byte)

    def continuations(self, lead: bytes) -> _Continuations:
        """The tokens that start with `lead`, which is frame text, and continue the quotation."""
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


class Frame(Matcher, Protocol):
    """A matcher that also takes single bytes. It forces nothing past the start of a hole."""

    def takes(self, data: bytes) -> bool: ...

    def feed(self, data: bytes) -> None: ...


@dataclass(frozen=True, eq=False)
class _Hole:
    marker: bytes
    start: _Quotation
    leads: frozenset[bytes]
    tails: frozenset[bytes]


class Holes:
    """Hands out the markers that a grammar writes in place of its quotations."""

    def __init__(self, libraries: Libraries, source: Source, escape: Callable[[str], str]) -> None:
        """`escape` gives the text that stands for a character in an answer."""
        self._libraries, self._source, self._escape = libraries, source, escape
        self._indexes: dict[tuple[Demands, bool], _Index] = {}
        self._passage = cache(self._spelled)
        self._holes: list[_Hole] = []

    def marker(
        self, demands: Demands, before: Iterable[str], after: Iterable[str], *, escaped: bool = True
    ) -> str | None:
        """A new marker, or None if nothing fits. `before` and `after` may adjoin the hole."""
        if not len((start := self._start(demands, escaped=escaped)).places):
            return None
        sizes = range(1, _LONGEST_OVERLAP + 1)
        leads = frozenset(text.encode()[-size:] for text in before if text for size in sizes)
        tails = frozenset(text.encode()[:size] for text in after if text for size in sizes)
        for lead in (b"", *leads):  # Slow in a long source, so done while compiling.
            start.continuations(lead)
        marker = f"{RESERVED}{len(self._holes)};"
        self._holes.append(_Hole(marker.encode(), start, leads, tails))
        return marker

    def __bool__(self) -> bool:
        return bool(self._holes)

    def can_quote(self, demands: Demands) -> bool:
        return len(self._start(demands, escaped=True).places) > 0

    def filled(self, frame: Frame) -> Matcher:
        return _QuotingMatcher(frame, self._holes, self._libraries)

    def _start(self, demands: Demands, *, escaped: bool) -> _Quotation:
        demands = demands if self._source.is_known else Demands()
        if (key := (demands, escaped)) not in self._indexes:
            self._indexes[key] = _Index(self._passage(escaped), demands, self._libraries.trie)
        return self._indexes[key].start

    def _spelled(self, escaped: bool) -> _Passage:
        def spell(character: str) -> bytes | None:
            text = self._escape(character) if escaped else character
            is_unusable = text == RESERVED or self._libraries.vocabulary.lacks(text)
            return None if is_unusable else text.encode()

        return _Passage(self._source, spell)


@dataclass(frozen=True)
class _Reading:
    """One way to divide the text so far into frame and quotations."""

    frame: Frame
    """Inside a hole, the frame is already past its marker."""
    hole: _Hole | None = None
    """The last hole that the text entered."""
    quotation: _Quotation | None = None
    length: int = 0
    """The bytes since the text entered that hole, or left it."""


class _QuotingMatcher:
    def __init__(self, frame: Frame, holes: Sequence[_Hole], libraries: Libraries) -> None:
        self._holes = holes
        self._leads = sorted({lead for hole in holes for lead in hole.leads})
        self._pieces = libraries.vocabulary.pieces
        self._reserved = libraries.trie.reserved
        self._mask_bytes = libraries.trie.mask_bytes
        self._readings = self._settled([_Reading(frame)])

    def allowed(self) -> bytes:
        bits, tokens = np.zeros(self._mask_bytes, np.uint8), []
        for reading in self._readings:
            frame, hole, quotation = reading.frame, reading.hole, reading.quotation
            if hole and quotation:
                tokens += _next_tokens(frame, b"", quotation, b"", hole)
                continue
            own = np.frombuffer(frame.allowed(), np.uint8)[: len(bits)]
            bits[: len(own)] |= own
            for lead in self._leads:
                for hole in self._holes_after(frame, lead):
                    tokens += _next_tokens(frame, lead + hole.marker, hole.start, lead, hole)
        flags = np.unpackbits(bits, bitorder="little")
        flags[tokens] = True
        flags[self._reserved] = flags[len(self._pieces) :] = False
        return np.packbits(flags, bitorder="little").tobytes()

    def forced(self) -> list[int]:
        first, *others = self._readings
        return [] if others or first.quotation else first.frame.forced()

    def advance(self, token: int) -> None:
        """Frames are shared with copies, so each is copied before it first moves."""
        own: set[Frame] = set()
        if not self._pieces[token]:  # A control token, which only the frame can hold.
            outside = (each.frame for each in self._readings if not each.quotation)
            frames = [frame.copy() for frame in outside if allows(frame.allowed(), token)]
            for frame in frames:
                frame.advance(token)
            self._readings = self._settled([_Reading(frame) for frame in frames[:1]])
        for byte in self._pieces[token]:
            moved = []
            for reading in self._readings:
                frame, quotation = reading.frame, reading.quotation
                if quotation:
                    if not (quotation := quotation.after(byte)):
                        continue
                elif frame.takes(bytes([byte])):
                    own.add(frame := frame if frame in own else frame.copy())
                    frame.feed(bytes([byte]))
                else:
                    continue
                moved.append(_Reading(frame, reading.hole, quotation, reading.length + 1))
            self._readings = self._settled(moved)
        if not self._readings:
            raise MaskError("no text matches it from here")

    def is_complete(self) -> bool:
        first, *others = self._readings
        return not (others or first.quotation) and first.frame.is_complete()

    def copy(self) -> Self:
        return copy.copy(self)

    def _settled(self, readings: list[_Reading]) -> list[_Reading]:
        """Adds the readings that leave or enter a hole here, and drops duplicates."""
        distinct: dict[object, _Reading] = {}
        for reading in readings:
            key = reading.hole, reading.quotation is None, reading.length
            if distinct.setdefault(key, reading) is not reading:
                continue
            if reading.quotation is None:
                for hole in self._holes_after(reading.frame, b""):
                    (past := reading.frame.copy()).feed(hole.marker)
                    readings.append(_Reading(past, hole, hole.start))
            elif reading.quotation.can_end:
                readings.append(_Reading(reading.frame, reading.hole))
        return list(islice(distinct.values(), _MOST_READINGS))

    def _holes_after(self, frame: Frame, lead: bytes) -> Iterator[_Hole]:
        if frame.takes(lead + RESERVED.encode()):
            yield from (hole for hole in self._holes if frame.takes(lead + hole.marker))


def _next_tokens(
    frame: Frame, way: bytes, quotation: _Quotation, lead: bytes, hole: _Hole
) -> list[int]:
    """The tokens that continue or end a quotation. `way` takes the frame past the hole."""
    continuations = quotation.continuations(lead)
    tails = (tail for tail in hole.tails if continuations.closing(tail) and frame.takes(way + tail))
    return sum(map(continuations.closing, tails), continuations.inner)
