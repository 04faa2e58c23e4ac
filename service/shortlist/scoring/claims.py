"""Takes a candidate for a piece of a document apart: a claim per item, and per single value."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from shortlist.constraints.json_text import object_text
from shortlist.constraints.schema.pieces import Layout, PiecePlan
from shortlist.constraints.schema.shapes import identity
from shortlist.constraints.source import Source
from shortlist.scoring.pool import ValidCandidate
from shortlist.types.answer import Leaf, Span, child_pointer, is_blank
from shortlist.types.response import Field

_NUMBER = re.compile(r"(?<![\d.,])\d{1,9}(?:,\d{3}){0,2}(?:\.\d{1,6})?(?!\d)", re.ASCII)

_Steps = tuple[tuple[int, str], ...]
Fact = tuple[str, str]
"""A path within a claim, and the JSON of the value there, with single spaces."""


class Place(NamedTuple):
    """Where in the answer a claim belongs."""

    steps: _Steps
    """For each enclosing object: its kind, as `Layout.kind_of` numbers them, and the key."""
    is_item: bool


class Part(NamedTuple):
    """A scalar within a claim."""

    field: Field
    """Its path is relative to the claim."""
    fact: Fact | None
    """None for a blank."""
    words: str
    """What to look for in the document, or "" for a value that is not taken from it."""


@dataclass(frozen=True, slots=True)
class Claim:
    place: Place
    facts: frozenset[Fact]
    text: str
    """The JSON of the whole claim."""
    parts: tuple[Part, ...]
    anchors: tuple[Span, ...] = ()
    """Where each of its strings first stands in the document, or with none there, its numbers."""

    @property
    def key(self) -> int:
        """Equal for claims that say the same. It is small, since one is kept for every claim."""
        return hash((self.place, self.facts))

    @property
    def confidence(self) -> float:
        return math.prod(part.field.confidence for part in self.parts)

    @property
    def position(self) -> int | None:
        """The offset by which all of it has been mentioned."""
        return max(self.anchors).start if self.anchors else None

    @property
    def is_quotation(self) -> bool:
        """Whether it is only words from the text."""
        return bool(self.anchors) and not self.parts[0].field.path


class ClaimReader:
    def __init__(self, plan: PiecePlan, text: str, start: int) -> None:
        """`start` is the offset of the piece's `text` in the document."""
        self._plan, self._start = plan, start
        self._spans = cache(Source(text).spans)
        self._numbers = {float(each.replace(",", "")): each for each in _NUMBER.findall(text)}
        """The text's own spelling of each number, such as `1,250.00` for 1250."""

    def claims(self, entry: ValidCandidate) -> Iterator[Claim]:
        answer, written = entry.answer, entry.candidate.text
        leaves = {leaf.path: leaf for leaf in answer.leaves}
        fields = {each.path: each for each in entry.candidate.fields}
        fillers = {change.path for change in answer.changes if change.is_filler}
        for place, pointer, value in _units(self._plan.layout, answer.value):
            own: list[Leaf] = []
            text = _json_of(value, pointer, written, leaves, own)
            parts = []
            for leaf in own:
                field = replace(fields[leaf.path], path=leaf.path.removeprefix(pointer), spans=())
                fact = _fact(field.path, leaf.value, is_in_object=isinstance(value, dict))
                parts.append(Part(field, fact, self._words(leaf, written)))
            facts = frozenset(part.fact for part in parts if part.fact)
            if facts and pointer not in fillers:
                strings = [p for p, leaf in zip(parts, own, strict=True) if type(leaf.value) is str]
                anchors = self._anchors(strings) or self._anchors(parts)
                yield Claim(place, facts, text, tuple(parts), anchors)

    def _anchors(self, parts: Sequence[Part]) -> tuple[Span, ...]:
        firsts = (spans[0] for part in parts if (spans := self._spans(part.words)))
        return tuple(Span(self._start + start, self._start + end) for start, end in firsts)

    def _words(self, leaf: Leaf, written: str) -> str:
        """A value of an `enum` is a label, so it is not looked for unless it is verbatim too."""
        if not leaf.spans and self._plan.is_listed(leaf.path, leaf.value):
            return ""
        if isinstance(leaf.value, str):
            return " ".join(leaf.value.split())
        if type(leaf.value) not in (int, float):
            return ""
        spelling = written[leaf.start : leaf.end]
        return spelling if self._spans(spelling) else self._numbers.get(float(spelling), spelling)


def _fact(path: str, value: object, *, is_in_object: bool) -> Fact | None:
    """In an object's list, the order of strings does not count. That of numbers may."""
    if isinstance(value, str):
        value, (parent, _, last) = " ".join(value.split()), path.rpartition("/")
        path = f"{parent}/*" if is_in_object and parent and last.isdigit() else path
    return None if is_blank(value) else (path, identity(value))


def _units(
    layout: Layout, value: Any, pointer: str = "", steps: _Steps = ()
) -> Iterator[tuple[Place, str, object]]:
    """The items of an answer's lists and its single values, each with its pointer."""
    if isinstance(value, dict) and not layout.is_whole:
        members = layout.members(kind := layout.kind_of(value))
        # A constant that the object must have says nothing, unless it tells which kind that is.
        fixed = members.constants if len(layout.objects) == 1 else frozenset()
        for key in (key for key in value if key not in fixed):
            below = child_pointer(pointer, key), (*steps, (kind, key))
            yield from _units(members.of(key), value[key], *below)
    elif isinstance(value, list) and not layout.is_whole:
        for at, item in enumerate(value):
            yield Place(steps, is_item=True), child_pointer(pointer, at), item
    else:
        yield Place(steps, is_item=False), pointer, value


def _json_of(
    value: Any, pointer: str, written: str, leaves: Mapping[str, Leaf], used: list[Leaf]
) -> str:
    """The JSON of a part of an answer, with each number as it was written. It adds to `used`."""

    def inner(key: object) -> str:
        return _json_of(value[key], child_pointer(pointer, key), written, leaves, used)

    if leaf := leaves.get(pointer):
        used.append(leaf)
        return written[leaf.start : leaf.end]
    if isinstance(value, list):
        return f"[{', '.join(map(inner, range(len(value))))}]"
    return object_text({key: inner(key) for key in value})
