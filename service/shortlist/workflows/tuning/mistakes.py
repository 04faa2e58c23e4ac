"""Sorts wrong values into kinds, so that the commonest can be mended first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from shortlist.workflows.tuning.compare import Pair
from shortlist.workflows.tuning.grades import Grade

_SHOWN = 8


@dataclass(frozen=True)
class Mistake:
    count: int
    field: str
    kind: str
    line: int
    """This and the rest are of its first case."""
    given: object
    expected: object


def commonest(grades: Sequence[Grade], *, by_value: bool) -> list[Mistake]:
    """`by_value` suits a few classes, where it matters which was taken for which."""
    cases: defaultdict[tuple[str, str], list[tuple[int, object, object]]] = defaultdict(list)
    for grade in grades:
        line = grade.label.item.line
        if grade.entry is None:
            cases["", "no valid candidate"].append((line, None, grade.label.example.answer.value))
            continue
        for pair in (pair for pair in grade.pairs if not pair.is_right):
            kind = f"{pair.expected} taken for {pair.given}" if by_value else _kind(pair, grade)
            cases[pair.field, kind].append((line, pair.given, pair.expected))
    mistakes = (Mistake(len(own), field, kind, *own[0]) for (field, kind), own in cases.items())
    return sorted(mistakes, key=lambda mistake: -mistake.count)[:_SHOWN]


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
