"""Finds the arrays whose `uniqueItems` the mask can enforce, and writes their Lark."""

import json
from collections import defaultdict
from typing import NamedTuple

from shortlist.constraints.automaton import Demands
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.holes import Holes
from shortlist.constraints.quoting import Quotations
from shortlist.constraints.schema.containers import Array
from shortlist.constraints.schema.scalars import demands_of, listed_values, spellings
from shortlist.constraints.schema.shapes import Shape, Variant, identity
from shortlist.constraints.source import Source
from shortlist.constraints.unique import Items, UniqueList
from shortlist.types.constraint import RESERVED

_BEFORE_THE_ITEMS = ('": [', ", [", "[[[", " [[", ":[", "=[", ">[", "\n[")
_FINITE_TYPES: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}


class _Choice(NamedTuple):
    """What an item may be."""

    listed: frozenset[tuple[bytes, ...]]
    """The spellings of each listed value."""
    quoted: frozenset[Demands]


class Shortage(NamedTuple):
    """A list needs more different items than there are."""

    needed: int
    available: int
    is_quoted: bool


class UniqueArrays:
    def __init__(
        self, libraries: Libraries, source: Source, holes: Holes, quotations: Quotations
    ) -> None:
        self._libraries, self._source = libraries, source
        self._holes, self._quotations = holes, quotations
        self._choices: dict[Shape, _Choice | None] = {}
        self._items: dict[_Choice, Items] = {}
        self._markers: dict[tuple[_Choice, int, int], str] = {}
        """Equal arrays share a hole, so the branches of a union can go through it together."""

    def form(self, variant: Variant) -> str | Array | None:
        """Lark for the variant's arrays, or a plain Array if the mask need not or cannot keep its
        items apart. None if no array is possible.
        """
        array = Array.of(variant)
        if not (choice := self._choice(variant)):
            if array.most > 1:
                variant.shapes.leave_to_verdict(variant.nodes, "uniqueItems")
            return array
        array.items[0].note_overlaps()
        if array.fewest > array.most or self.shortage(variant):
            return None
        if not (items := self._items_of(choice)).count(1):
            return '"[" "]"'
        if (key := (choice, array.fewest, array.most)) not in self._markers:
            start = UniqueList.start(items, array.fewest, array.most)
            self._markers[key] = self._holes.marker(start, _BEFORE_THE_ITEMS, self._closings())
        return f'"[" {json.dumps(self._markers[key])}{"" if array.fewest else "?"} "]"'

    def shortage(self, variant: Variant) -> Shortage | None:
        """A source that is not known yet may have any number of quotations."""
        choice, needed = self._choice(variant), Array.of(variant).fewest
        if not choice or (choice.quoted and not self._source.is_known):
            return None
        available = self._items_of(choice).count(needed)
        return Shortage(needed, available, bool(choice.quoted)) if available < needed else None

    def _choice(self, variant: Variant) -> _Choice | None:
        """None unless the variant has `uniqueItems`, and the mask has to and can enforce it."""
        if not variant.all("uniqueItems") or variant.fixed_items or Array.of(variant).most <= 1:
            return None
        if (item := variant.item(0)) not in self._choices:
            can_mark = not self._libraries.vocabulary.lacks(RESERVED)
            self._choices[item] = self._choice_for(item) if can_mark else None
        return self._choices[item]

    def _choice_for(self, item: Shape) -> _Choice | None:
        values, quoted = [], set()
        for variant in item.variants:
            if (listed := listed_values(variant, self._source)) is not None:
                values += listed
                continue
            for name in variant.types:
                if name == "string" and variant.is_verbatim:
                    quoted.add(demands_of(variant))
                elif name in _FINITE_TYPES:
                    values += _FINITE_TYPES[name]
                else:
                    return None
        if any(isinstance(value, list | dict) for value in values):
            return None
        by_value = defaultdict[str, set[bytes]](set)
        for value in values:
            for text in spellings(value):
                if not self._libraries.vocabulary.lacks(text):
                    by_value[identity(value)].add(text.encode())
        return _Choice(frozenset(tuple(sorted(s)) for s in by_value.values()), frozenset(quoted))

    def _items_of(self, choice: _Choice) -> Items:
        if choice not in self._items:
            starts = [*filter(None, map(self._quotations.start, choice.quoted))]
            self._items[choice] = Items([*choice.listed], starts, self._libraries.trie)
        return self._items[choice]

    def _closings(self) -> list[str]:
        """What the vocabulary's tokens have from a closing bracket on."""
        trie = self._libraries.trie
        pieces = [*trie.starting_with(b"]"), *trie.starting_with(b'"]')]
        return [piece.removeprefix(b'"').decode(errors="ignore") for piece in pieces]
