"""A template: literal text with named slots."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Kind, Mask, Verify, without_bounds
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.kinds.choices import Descriptions, require_choices
from shortlist.constraints.kinds.grammars import regex_test
from shortlist.constraints.source import Source
from shortlist.constraints.wording import listed
from shortlist.errors import InvalidRequest, MaskError, shorten
from shortlist.limits import MAX_CONSTRAINT_BYTES, require_size, require_stops, require_text
from shortlist.types.answer import Answer, Leaf, Span, Verdict
from shortlist.types.constraint import TEXT, Outline, Part

_FORMAT = "constraint.template.format"
_MARKUP = re.compile(r"(\{\{|\}\}|\{[^{}]*\}|[{}])")
_INTEGER = "-?(?:0|[1-9][0-9]*)"
_NUMBER = rf"{_INTEGER}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?"


@dataclass(frozen=True)
class RegexSlot:
    pattern: str


@dataclass(frozen=True)
class ChoicesSlot:
    options: tuple[str, ...]
    descriptions: Descriptions = ()


@dataclass(frozen=True)
class NumberSlot:
    whole: bool


@dataclass(frozen=True)
class TextSlot:
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class VerbatimSlot:
    pass


PlainSlot = RegexSlot | ChoicesSlot | NumberSlot | TextSlot
"""A slot that a mask library can enforce by itself."""
Slot = PlainSlot | VerbatimSlot


def _slot_field(name: str) -> str:
    return f"constraint.template.slots[{name[:40]!r}]"


def _describe_slot(slot: Slot) -> str:
    match slot:
        case RegexSlot(pattern):
            return f"text that matches {pattern}"
        case ChoicesSlot(options, descriptions):
            return listed(options, dict(descriptions))
        case NumberSlot(whole):
            return "an integer" if whole else "a number"
        case TextSlot():
            return "text"
        case VerbatimSlot():
            return "words copied from the text"


@dataclass(frozen=True)
class Layout:
    """A parsed format. An answer is literals[0], the first slot, literals[1], and so on."""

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


class _Capturer:
    """Finds the slots in a finished text. Formatron's captures never backtrack, so can fail."""

    def __init__(self, layout: Layout, source: Source) -> None:
        self._literals = layout.literals
        self._names = list(layout.slots)
        self._slots = list(layout.slots.values())
        self._fits = [_test_for(name, slot, source) for name, slot in layout.slots.items()]

    def spans(self, text: str) -> dict[str, Span] | None:
        """Each slot's place. If there is a choice, text slots are short and the others long."""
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
                is_text = isinstance(self._slots[place], TextSlot)
                ends = sorted(self._ends(text, place, start), reverse=is_text)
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
                raise InvalidRequest(f"{_slot_field(name)}.regex", str(error)) from error
        case ChoicesSlot(options):
            return set(options).__contains__
        case NumberSlot():
            return regex_test(_INTEGER if slot.whole else _NUMBER)
        case TextSlot(stops):
            return lambda value: not any(stop in value for stop in stops)
        case VerbatimSlot():
            return source.contains


@dataclass(frozen=True)
class Template(Kind):
    kind = "template"

    format: str
    slots: tuple[tuple[str, Slot], ...]

    @classmethod
    def example(cls) -> Self:
        return cls("1", ())

    @property
    def quotes_source(self) -> bool:
        return any(isinstance(slot, VerbatimSlot) for _, slot in self.slots)

    @property
    def literals(self) -> Sequence[str]:
        return [text for text in self._layout().literals[1:] if text]

    @property
    def is_described(self) -> bool:
        return any(isinstance(slot, ChoicesSlot) and slot.descriptions for _, slot in self.slots)

    @property
    def unbounded(self) -> Self:
        def loosened(slot: Slot) -> Slot:
            return RegexSlot(without_bounds(slot.pattern)) if isinstance(slot, RegexSlot) else slot

        return type(self)(self.format, tuple((name, loosened(slot)) for name, slot in self.slots))

    @property
    def open_endings(self) -> bytes:
        """A full stop after a number may be the decimal point of a longer one."""
        numbers = (name for name, slot in self.slots if isinstance(slot, NumberSlot))
        ends_a_number = self.format.endswith(tuple(f"{{{name}}}." for name in numbers))
        return super().open_endings + b"." * ends_a_number

    def outline(self) -> Outline:
        layout = self._layout()
        form = layout.filled({name: f"<{name}>" for name in layout.slots})
        lines = (f"- <{name}> is {_describe_slot(slot)}" for name, slot in layout.slots.items())
        number = Part("number", {})
        members = {n: number if isinstance(slot, NumberSlot) else TEXT for n, slot in self.slots}
        description = "\n".join(["Answer in this format:", form, *lines])
        return Outline(description, Part("object", members))

    def validate(self) -> None:
        require_text(f"{self.field}.format", self.format)
        texts = [self.format]
        for name, slot in self.slots:
            match slot:
                case ChoicesSlot(options, descriptions):
                    require_choices(f"{_slot_field(name)}.choices", options, descriptions)
                    texts += options
                case TextSlot(stops):
                    require_stops(f"{_slot_field(name)}.text.stop", stops)
                case RegexSlot(pattern):
                    require_text(f"{_slot_field(name)}.regex", pattern)
                    texts.append(pattern)
        require_size(self.field, "".join(texts), MAX_CONSTRAINT_BYTES)
        if any("\0" in text for text in texts):
            raise InvalidRequest(self.field, "cannot hold the character NUL")

    def answer_path_problem(self, path: str) -> str | None:
        if path in dict(self.slots):
            return None
        return f"is {shorten(path)!r}, which is not a slot of the template"

    def speller(self) -> Callable[[str], str]:
        return partial(_spelled, self._layout())

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        from shortlist.constraints.template_mask import compile_template  # A slow import.

        self._verifier(source)
        return Mask(compile_template(self._layout(), source, libraries), self.outline())

    def _verifier(self, source: Source) -> Verify:
        layout = self._layout()
        return partial(_verify, layout, source, _Capturer(layout, source))

    def _layout(self) -> Layout:
        return Layout.of(self.format, dict(self.slots))


def _spelled(layout: Layout, output: str) -> str:
    """An output is the template's text, or a JSON object of its slots."""
    try:
        values = parse_json(output)
    except (ValueError, RecursionError):
        return output
    is_json_itself = layout.literals[0].lstrip().startswith("{")
    has_literals = all(literal in output for literal in layout.literals)
    if not isinstance(values, dict) or (is_json_itself and has_literals):
        return output
    if missing := [name for name in layout.slots if values.get(name) is None]:
        raise ValueError(f"has no value for the slot {shorten(missing[0])!r}")
    if others := [name for name in values if name not in layout.slots]:
        raise ValueError(f"has the key {shorten(others[0])!r}, which is not a slot")
    return layout.filled({n: v if isinstance(v, str) else json.dumps(v) for n, v in values.items()})


def _verify(layout: Layout, source: Source, capturer: _Capturer, text: str) -> Verdict:
    if (spans := capturer.spans(text)) is None:
        return "does not match the template"
    captures = {name: text[start:end] for name, (start, end) in spans.items()}
    try:
        values = {
            name: parse_json(capture) if isinstance(layout.slots[name], NumberSlot) else capture
            for name, capture in captures.items()
        }
    except ValueError as error:
        return f"has a number that cannot be read: {error}"
    quoted = {n: source.spans(captures[n]) for n in spans if layout.slots[n] == VerbatimSlot()}
    leaves = (Leaf(name, values[name], *spans[name], quoted.get(name, ())) for name in spans)
    return Answer(values, tuple(leaves), captures)
