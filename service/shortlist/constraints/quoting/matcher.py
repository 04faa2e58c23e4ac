"""Follows a grammar with holes, and fills each with a quotation."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Protocol, Self

import numpy as np

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.quoting.automaton import Demands
from shortlist.constraints.quoting.index import Index, Passage, Quotation
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.types.matcher import RESERVED, Matcher, allows

_MOST_READINGS = 32
_LONGEST_OVERLAP = 4
"""The most bytes outside a quotation that a token may hold, beside some that are inside."""


class Frame(Matcher, Protocol):
    """A matcher that also goes by bytes. It forces nothing past the start of a hole."""

    def takes(self, data: bytes) -> bool: ...

    def feed(self, data: bytes) -> None: ...


@dataclass(frozen=True, eq=False)
class _Hole:
    marker: bytes
    start: Quotation
    leads: frozenset[bytes]
    tails: frozenset[bytes]


class Holes:
    """Hands out the markers that a grammar writes in place of its quotations."""

    def __init__(self, libraries: Libraries, source: Source, escape: Callable[[str], str]) -> None:
        """`escape` gives the text that stands for a character in an answer."""
        self._libraries, self._source, self._escape = libraries, source, escape
        self._indexes: dict[tuple[Demands, bool], Index] = {}
        self._passage = cache(self._spelled)
        self._holes: list[_Hole] = []

    def marker(
        self, demands: Demands, before: Iterable[str], after: Iterable[str], *, escaped: bool = True
    ) -> str | None:
        """None if nothing in the source fits. Name the texts that may stand next to the hole."""
        if not len((start := self._start(demands, escaped=escaped)).places):
            return None
        sizes = range(1, _LONGEST_OVERLAP + 1)
        leads = frozenset(text.encode()[-size:] for text in before if text for size in sizes)
        tails = frozenset(text.encode()[:size] for text in after if text for size in sizes)
        for lead in (b"", *leads):  # In a long source these are slow, and a mask has less time.
            start.sequels(lead)
        marker = f"{RESERVED}{len(self._holes)};"
        self._holes.append(_Hole(marker.encode(), start, leads, tails))
        return marker

    def __bool__(self) -> bool:
        return bool(self._holes)

    def can_quote(self, demands: Demands) -> bool:
        return len(self._start(demands, escaped=True).places) > 0

    def filled(self, frame: Frame) -> Matcher:
        return _Quoting(frame, self._holes, self._libraries)

    def _start(self, demands: Demands, *, escaped: bool) -> Quotation:
        demands = demands if self._source.is_known else Demands()
        if (key := (demands, escaped)) not in self._indexes:
            self._indexes[key] = Index(self._passage(escaped), demands, self._libraries.trie)
        return self._indexes[key].start

    def _spelled(self, escaped: bool) -> Passage:
        def spell(character: str) -> bytes | None:
            text = self._escape(character) if escaped else character
            is_unusable = text == RESERVED or self._libraries.vocabulary.lacks(text)
            return None if is_unusable else text.encode()

        return Passage(self._source, spell)


@dataclass(frozen=True)
class _Reading:
    """One way to divide the text so far into frame and quotations."""

    frame: Frame
    """Past the hole, if it is inside one."""
    hole: _Hole | None = None
    """The last that it entered."""
    quotation: Quotation | None = None
    length: int = 0
    """The bytes since it entered that hole, or since it left it."""


class _Quoting:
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
                tokens += _sequels(frame, b"", quotation, b"", hole)
                continue
            own = np.frombuffer(frame.allowed(), np.uint8)[: len(bits)]
            bits[: len(own)] |= own
            for lead in self._leads:
                for hole in self._holes_after(frame, lead):
                    tokens += _sequels(frame, lead + hole.marker, hole.start, lead, hole)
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
        """Adds those that leave a hole or enter one here, and keeps one of any that agree."""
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


def _sequels(frame: Frame, way: bytes, quotation: Quotation, lead: bytes, hole: _Hole) -> list[int]:
    """`way` takes the frame past the hole."""
    sequels = quotation.sequels(lead)
    tails = (tail for tail in hole.tails if sequels.closing(tail) and frame.takes(way + tail))
    return sum(map(sequels.closing, tails), sequels.inner)
