"""A mask in two layers. A library's grammar, the frame, leaves holes for what it cannot express.

The frame has a marker in place of each hole, and a filling says what may be written there: a
quotation, or a list without repeats. The matcher follows the frame and the fillings together.
"""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Protocol, Self

import numpy as np

from shortlist.constraints.backends.libraries import Libraries, Trie
from shortlist.constraints.repeats import ListMask, Repeats
from shortlist.errors import MaskError
from shortlist.types.constraint import RESERVED, Matcher, allows

_MOST_READINGS = 32
_LONGEST_OVERLAP = 4
"""The most bytes of the frame that one token may hold together with bytes of a filling."""


class Frame(Matcher, Protocol):
    """A matcher that also takes single bytes. It forces nothing past the start of a hole."""

    def takes(self, data: bytes) -> bool: ...

    def feed(self, data: bytes) -> None: ...


@dataclass(eq=False)
class Continuations:
    """The tokens that may come next in a filling."""

    trie: Trie
    inner: list[int]
    """The tokens that stay within the filling."""
    whole: list[bytes]
    """The token prefixes with which the filling could end."""
    repeats: Repeats | None = None
    _closing: dict[bytes, list[int]] = field(default_factory=dict)

    def closing(self, tail: bytes) -> list[int]:
        """The tokens that end the filling, and then have `tail`."""
        if tail not in self._closing:
            self._closing[tail] = self.trie.tokens(text + tail for text in self.whole)
        return self._closing[tail]


class Filling(Protocol):
    """The text in a hole so far, which can still reach a valid end. It never changes."""

    @property
    def can_end(self) -> bool: ...

    @property
    def forced(self) -> bytes:
        """Text that must come next. It need not be all such text."""

    def after(self, byte: int) -> "Filling | None": ...

    def continuations(self, lead: bytes) -> Continuations:
        """The tokens that start with `lead`, which is frame text, and continue the filling."""


@dataclass(frozen=True, eq=False)
class _Hole:
    marker: bytes
    start: Filling
    leads: frozenset[bytes]
    tails: frozenset[bytes]


class Holes:
    """Hands out the markers that a grammar writes in place of its fillings."""

    def __init__(self, libraries: Libraries) -> None:
        self._libraries = libraries
        self._holes: list[_Hole] = []

    def marker(self, start: Filling, before: Iterable[str], after: Iterable[str]) -> str:
        """A new marker. `before` and `after` are the texts that may adjoin the hole."""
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

    def filled(self, frame: Frame) -> Matcher:
        return _FillingMatcher(frame, self._holes, self._libraries)


@dataclass(frozen=True)
class _Reading:
    """One way to divide the text so far into frame and fillings."""

    frame: Frame
    """Inside a hole, the frame is already past its marker."""
    hole: _Hole | None = None
    """The last hole that the text entered."""
    filling: Filling | None = None
    length: int = 0
    """The bytes since the text entered that hole, or left it."""
    visited: frozenset[_Hole] = frozenset()
    """All the holes that the text has entered. In a union, they tell its branches apart."""


class _FillingMatcher:
    def __init__(self, frame: Frame, holes: Sequence[_Hole], libraries: Libraries) -> None:
        self._holes = holes
        self._leads = sorted({lead for hole in holes for lead in hole.leads})
        self._pieces = libraries.vocabulary.pieces
        self._reserved = libraries.trie.reserved
        self._mask_bytes = libraries.trie.mask_bytes
        self._certain_tokens = libraries.guidance.certain_tokens
        self._readings = self._settled([_Reading(frame)])
        self._length = 0

    def allowed(self) -> bytes:
        bits, tokens = np.zeros(self._mask_bytes, np.uint8), []
        lists = []
        for reading in self._readings:
            frame, hole, filling = reading.frame, reading.hole, reading.filling
            if hole and filling:
                continuations = filling.continuations(b"")
                tokens += _next_tokens(frame, b"", continuations, hole)
                if continuations.repeats:
                    lists.append((self._length - reading.length, continuations.repeats))
                continue
            own = np.frombuffer(frame.allowed(), np.uint8)[: len(bits)]
            bits[: len(own)] |= own
            for lead in self._leads:
                for hole in self._holes_after(frame, lead):
                    continuations = hole.start.continuations(lead)
                    tokens += _next_tokens(frame, lead + hole.marker, continuations, hole)
        flags = np.unpackbits(bits, bitorder="little")
        flags[tokens] = True
        flags[self._reserved] = flags[len(self._pieces) :] = False
        mask = np.packbits(flags, bitorder="little").tobytes()
        if lists:
            mask = ListMask(mask)
            mask.place, mask.repeats = lists[0]
        return mask

    def forced(self) -> list[int]:
        first, *others = self._readings
        if others:
            return []
        if first.filling:
            return self._certain_tokens(text) if (text := first.filling.forced) else []
        return first.frame.forced()

    def advance(self, token: int) -> None:
        """Frames are shared with copies, so each is copied before it first moves."""
        own: set[Frame] = set()
        self._length += len(self._pieces[token])
        if not self._pieces[token]:  # A control token, which only the frame can hold.
            outside = (each.frame for each in self._readings if not each.filling)
            frames = [frame.copy() for frame in outside if allows(frame.allowed(), token)]
            for frame in frames:
                frame.advance(token)
            self._readings = self._settled([_Reading(frame) for frame in frames[:1]])
        for byte in self._pieces[token]:
            moved = []
            for reading in self._readings:
                frame, filling = reading.frame, reading.filling
                if filling:
                    if not (filling := filling.after(byte)):
                        continue
                elif frame.takes(bytes([byte])):
                    own.add(frame := frame if frame in own else frame.copy())
                    frame.feed(bytes([byte]))
                else:
                    continue
                length = reading.length + 1
                moved.append(_Reading(frame, reading.hole, filling, length, reading.visited))
            self._readings = self._settled(moved)
        if not self._readings:
            raise MaskError("no text matches it from here")

    def is_complete(self) -> bool:
        first, *others = self._readings
        return not (others or first.filling) and first.frame.is_complete()

    def copy(self) -> Self:
        return copy.copy(self)

    def _settled(self, readings: list[_Reading]) -> list[_Reading]:
        """Adds the readings that leave or enter a hole here, and drops duplicates.

        If there are too many, those that differ only in the holes that they visited go first.
        """
        alike = defaultdict[object, dict[frozenset[_Hole], _Reading]](dict)
        for reading in readings:
            key = reading.hole, reading.filling is None, reading.length
            if alike[key].setdefault(reading.visited, reading) is not reading:
                continue
            if reading.filling is None:
                for hole in self._holes_after(reading.frame, b""):
                    (past := reading.frame.copy()).feed(hole.marker)
                    readings.append(_Reading(past, hole, hole.start, 0, reading.visited | {hole}))
            elif reading.filling.can_end:
                readings.append(_Reading(reading.frame, reading.hole, visited=reading.visited))
        in_turns = chain.from_iterable(zip_longest(*(each.values() for each in alike.values())))
        return list(islice(filter(None, in_turns), _MOST_READINGS))

    def _holes_after(self, frame: Frame, lead: bytes) -> Iterator[_Hole]:
        if frame.takes(lead + RESERVED.encode()):
            yield from (hole for hole in self._holes if frame.takes(lead + hole.marker))


def _next_tokens(frame: Frame, way: bytes, continuations: Continuations, hole: _Hole) -> list[int]:
    """The tokens that continue or end a filling. `way` takes the frame past the hole."""
    tails = (tail for tail in hole.tails if continuations.closing(tail) and frame.takes(way + tail))
    return sum(map(continuations.closing, tails), continuations.inner)
