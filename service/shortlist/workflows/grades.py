"""Grades an answer against its label, value by value, and sorts the mistakes into kinds."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from typing import Any

from shortlist.constraints.schema.shapes import Shape
from shortlist.scoring.pool import Pool, ValidCandidate, canonical
from shortlist.types.answer import Answer, child_pointer, is_blank
from shortlist.workflows.labels import Label

_MISTAKES_SHOWN = 8


@dataclass(frozen=True)
class Pair:
    """One given value and its expected value. None stands for a blank."""

    field: str
    given: object
    expected: object
    path: str
    """The path of the leaf in the answer, or of its nearest ancestor that the answer has."""

    @property
    def is_right(self) -> bool:
        return canonical(self.given) == canonical(self.expected)


@dataclass(frozen=True)
class Comparer:
    ordered: bool = False
    """Whether the items of lists are paired by place, and not by likeness."""
    shape: Shape | None = None
    """The answer's schema, whose tuples are always paired by position."""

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
        """Pairs the items of two lists: the most alike first, and the rest by position."""

        def unlikeness(places: tuple[int, int]) -> tuple[int, int]:
            pairs = list(self._pairs(given[places[0]], expected[places[1]], f"{field}/*", ""))
            return -sum(pair.is_right for pair in pairs), len(pairs)

        def most_alike_first() -> Iterator[tuple[int, int]]:
            """Equal items are looked up, since a document's list may have thousands."""
            places = defaultdict(list)
            for other, item in reversed([*enumerate(expected)]):
                places[canonical(item)].append(other)
            for at, item in enumerate(given):
                if equal := places[canonical(item)]:
                    yield at, equal.pop()
            if any(isinstance(item, dict | list) for item in expected):
                yield from sorted(product(own, theirs), key=unlikeness)

        own, theirs = dict.fromkeys(range(len(given))), dict.fromkeys(range(len(expected)))
        matched: list[tuple[int | None, int | None]] = []
        is_ordered = self.ordered or self._is_tuple(field)
        for at, other in [] if is_ordered else most_alike_first():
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


@dataclass(frozen=True)
class Grade:
    label: Label
    entry: ValidCandidate | None
    """None if no candidate was valid."""
    pairs: list[Pair]

    @property
    def is_right(self) -> bool:
        return self.entry is not None and all(pair.is_right for pair in self.pairs)

    def is_right_at(self, path: str) -> bool:
        return all(pair.is_right for pair in self.pairs if pair.path == path)

    @property
    def tally(self) -> tuple[int, int]:
        """F1's numerator and denominator."""
        values = sum((pair.given is not None) + (pair.expected is not None) for pair in self.pairs)
        return 2 * sum(pair.is_right for pair in self.pairs), values

    @property
    def confidence(self) -> float:
        """What to set an acceptance threshold on. A fit gives its entries only a `probability`."""
        assert self.entry is not None
        scores = self.entry.candidate.scores
        return (scores.confidence if scores.probability is None else scores.probability) or 0.0


def grade(comparer: Comparer, label: Label, entry: ValidCandidate | None) -> Grade:
    return Grade(
        label, entry, comparer.pairs(entry.answer if entry else None, label.example.answer)
    )


def ranked_first(pool: Pool, ranking: Sequence[int]) -> ValidCandidate | None:
    return next((entry for entry in pool if [entry.candidate.index] == [*ranking[:1]]), None)


def oracle(comparer: Comparer, pools: Sequence[tuple[Label, Pool]]) -> list[Grade]:
    """Picks one candidate per pool for the highest overall F1, by Dinkelbach's method."""
    options = []
    for label, pool in pools:
        distinct = {entry.candidate.text: entry for entry in pool}.values()
        grades = [grade(comparer, label, entry) for entry in distinct]
        options.append(grades or [grade(comparer, label, None)])
    f1 = 0.0
    while True:
        best = [
            max(own, key=lambda g: (g.tally[0] - f1 * g.tally[1], -g.tally[1])) for own in options
        ]
        right, values = map(sum, zip(*(each.tally for each in best), strict=True))
        if not values or right / values <= f1:
            return best
        f1 = right / values


@dataclass(frozen=True)
class Mistake:
    count: int
    field: str
    kind: str
    line: int
    """The line of the first such mistake, which `given` and `expected` also come from."""
    place: str
    """That line in words, with its file if there are several."""
    given: object
    expected: object


def commonest(grades: Sequence[Grade], *, by_value: bool) -> list[Mistake]:
    """Groups the mistakes by kind or, with `by_value`, by which class was taken for which."""
    cases: defaultdict[tuple[str, str], list[tuple[Label, object, object]]] = defaultdict(list)
    for grade in grades:
        label = grade.label
        if grade.entry is None:
            cases["", "no valid candidate"].append((label, None, label.example.answer.value))
            continue
        for pair in (pair for pair in grade.pairs if not pair.is_right):
            kind = f"{pair.expected} taken for {pair.given}" if by_value else _kind(pair, grade)
            cases[pair.field, kind].append((label, pair.given, pair.expected))
    mistakes = (
        Mistake(1 + len(others), field, kind, first.item.line, first.place, given, expected)
        for (field, kind), [(first, given, expected), *others] in cases.items()
    )
    return sorted(mistakes, key=lambda mistake: -mistake.count)[:_MISTAKES_SHOWN]


def _kind(pair: Pair, grade: Grade) -> str:
    given, expected = pair.given, pair.expected
    if given is None:
        return "missed"
    for other in grade.pairs:
        is_elsewhere = other.field != pair.field and not other.is_right
        if is_elsewhere and isinstance(given, str) and other.expected == given:
            return f"belongs in {other.field}"
    if expected is None:
        return "should be blank"
    if isinstance(given, str) and isinstance(expected, str):
        if given.casefold().split() == expected.casefold().split():
            return "case or spacing"
        if expected in given or given in expected:
            return "too long" if expected in given else "too short"
    return "wrong value"
