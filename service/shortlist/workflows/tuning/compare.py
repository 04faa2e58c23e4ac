"""Holds an answer against its label, value by value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from typing import Any

from shortlist.constraints.schema.shapes import Shape
from shortlist.scoring.pool import canonical
from shortlist.types.answer import Answer
from shortlist.types.facts import is_blank
from shortlist.types.pointer import child_pointer


@dataclass(frozen=True)
class Pair:
    """A value that was given, with the one that was expected. None is a blank."""

    field: str
    given: object
    expected: object
    path: str
    """Of the leaf in the answer, or of the nearest part of it that there is."""

    @property
    def is_right(self) -> bool:
        return canonical(self.given) == canonical(self.expected)


@dataclass(frozen=True)
class Comparer:
    ordered: bool = False
    """Whether the items of lists are paired by place, and not by likeness."""
    shape: Shape | None = None
    """Its tuples are always paired by place."""

    def pairs(self, given: Answer | None, expected: Answer) -> list[Pair]:
        pairs = self._pairs(given and given.value, expected.value, "", "")
        if not expected.captures:
            return list(pairs)
        slots = {child_pointer("", name): name for name in expected.captures}
        return [replace(p, field=slots[p.field], path=slots.get(p.path, "")) for p in pairs]

    def _pairs(self, given: Any, expected: Any, field: str, path: str) -> Iterator[Pair]:
        given, expected = (None if is_blank(value) else value for value in (given, expected))
        kinds = {type(value) for value in (given, expected) if value is not None}
        if kinds == {dict}:
            given, expected = given or {}, expected or {}
            for key in expected | given:
                place = child_pointer(path, key) if key in given else path
                name = child_pointer(field, key)
                yield from self._pairs(given.get(key), expected.get(key), name, place)
        elif kinds == {list}:
            for at, other in self._matched(given or [], expected or [], field):
                own, place = (None, path) if at is None else (given[at], child_pointer(path, at))
                wanted = None if other is None else expected[other]
                yield from self._pairs(own, wanted, f"{field}/*", place)
        elif kinds & {dict, list}:
            yield from self._pairs(given, None, field, path)
            yield from self._pairs(None, expected, field, path)
        elif kinds:
            yield Pair(field, given, expected, path)

    def _matched(
        self, given: list[Any], expected: list[Any], field: str
    ) -> list[tuple[int | None, int | None]]:
        """The two with the most values in common are paired first, and what is left by place."""

        def unlikeness(places: tuple[int, int]) -> tuple[int, int]:
            pairs = list(self._pairs(given[places[0]], expected[places[1]], f"{field}/*", ""))
            return -sum(pair.is_right for pair in pairs), len(pairs)

        own, theirs = dict.fromkeys(range(len(given))), dict.fromkeys(range(len(expected)))
        matched: list[tuple[int | None, int | None]] = []
        is_ordered = self.ordered or self._is_tuple(field)
        for at, other in [] if is_ordered else sorted(product(own, theirs), key=unlikeness):
            if at in own and other in theirs:
                matched.append((at, other))
                del own[at], theirs[other]
        return [*matched, *zip_longest(own, theirs)]

    def _is_tuple(self, field: str) -> bool:
        variants = self.shape.variants if self.shape else []
        for step in field.split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            parts = (v.item(0) if step == "*" else v.member(key) for v in variants)
            variants = [variant for part in dict.fromkeys(parts) for variant in part.variants]
        return any(variant.fixed_items for variant in variants)
