"""Reads a template's format, and finds its slots again in a finished text."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from shortlist.constraints.grammar import regex_test
from shortlist.constraints.source import Source
from shortlist.constraints.template.slots import (
    ChoicesSlot,
    NumberSlot,
    RegexSlot,
    Slot,
    TextSlot,
    VerbatimSlot,
    slot_field,
)
from shortlist.errors import InvalidRequest, MaskError, shorten
from shortlist.types.answer import Span

_FORMAT = "constraint.template.format"
_MARKUP = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")
_INTEGER = "-?(?:0|[1-9][0-9]*)"
_NUMBER = rf"{_INTEGER}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"


@dataclass(frozen=True)
class Layout:
    """The text is literals[0], the first slot, literals[1], and so on."""

    literals: tuple[str, ...]
    slots: dict[str, Slot]

    @classmethod
    def of(cls, format: str, slots: Mapping[str, Slot]) -> Self:
        literals, names = [""], []
        for place, part in enumerate(_MARKUP.split(format)):
            if place % 2 == 0:
                literals[-1] += part
            elif part in ("{{", "}}"):
                literals[-1] += part[0]
            elif len(part) == 1:
                raise InvalidRequest(_FORMAT, f"has a lone {part!r}; write {part * 2!r} for one")
            else:
                names.append(part[1:-1])
                literals.append("")
        uses = Counter(names)
        for name in [*names, *slots]:
            if name not in slots:
                raise InvalidRequest(_FORMAT, f"names the slot {shorten(name)!r}, not defined")
            if uses[name] != 1:
                problem = f"names the slot {shorten(name)!r} {uses[name]} times, not once"
                raise InvalidRequest(_FORMAT, problem)
        return cls(tuple(literals), {name: slots[name] for name in names})

    def filled(self, texts: Mapping[str, str]) -> str:
        pairs = zip(self.slots, self.literals[1:], strict=True)
        return self.literals[0] + "".join(texts[name] + literal for name, literal in pairs)


class Capturer:
    """Formatron's own captures are greedy and never go back, so they can be wrong. These do."""

    def __init__(self, layout: Layout, source: Source) -> None:
        self._literals = layout.literals
        self._names = list(layout.slots)
        self._slots = list(layout.slots.values())
        self._fits = [_test_for(name, slot, source) for name, slot in layout.slots.items()]

    def spans(self, text: str) -> dict[str, Span] | None:
        """Where a text can be divided in several ways, text slots are short and others long."""
        if not text.startswith(self._literals[0]):
            return None
        paths: list[tuple[int, tuple[Span, ...]]] = [(len(self._literals[0]), ())]
        tried = set()
        while paths:
            start, spans = paths.pop()
            place = len(spans)
            if place == len(self._slots):
                if start == len(text):
                    return dict(zip(self._names, spans, strict=True))
            elif (place, start) not in tried:
                tried.add((place, start))
                ends = sorted(
                    self._ends(text, place, start), reverse=isinstance(self._slots[place], TextSlot)
                )
                gap = len(self._literals[place + 1])
                paths += [(end + gap, (*spans, Span(start, end))) for end in ends]
        return None

    def _ends(self, text: str, place: int, start: int) -> Iterator[int]:
        following = self._literals[place + 1]
        is_last = place == len(self._slots) - 1
        end = text.find(following, max(start, len(text) - len(following)) if is_last else start)
        while end >= 0:
            if self._fits[place](text[start:end]):
                yield end
            end = text.find(following, end + 1)


def _test_for(name: str, slot: Slot, source: Source) -> Callable[[str], bool]:
    match slot:
        case RegexSlot(pattern):
            try:
                return regex_test(pattern)
            except MaskError as error:
                raise InvalidRequest(f"{slot_field(name)}.regex", str(error)) from error
        case ChoicesSlot(options):
            return set(options).__contains__
        case NumberSlot():
            return regex_test(_INTEGER if slot.whole else _NUMBER)
        case TextSlot(stops):
            return lambda value: not any(stop in value for stop in stops)
        case VerbatimSlot():
            return source.contains
