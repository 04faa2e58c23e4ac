"""Literal text with named slots."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from shortlist.bounds import (
    require_at_most,
    require_size,
    require_stops,
    require_text,
)
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint, Mask, Verify
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.options import require_choices
from shortlist.constraints.source import Source
from shortlist.constraints.template.layout import Capturer, Layout
from shortlist.constraints.template.slots import (
    ChoicesSlot,
    NumberSlot,
    RegexSlot,
    Slot,
    TextSlot,
    VerbatimSlot,
    describe_slot,
    read_slot,
    slot_field,
)
from shortlist.constraints.unbounded import without_bounds
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import (
    MAX_CONSTRAINT_BYTES,
    MAX_CONSTRAINT_RULES,
)
from shortlist.types.answer import Answer, Leaf, Verdict
from shortlist.types.outline import TEXT, Outline, Part
from shortlist.types.request import Method


@dataclass(frozen=True)
class Template(Constraint):
    kind = "template"
    default_method = Method.LOGPROB

    format: str
    slots: tuple[tuple[str, Slot], ...]

    @classmethod
    def read(cls, value: Any) -> Self:
        slots = value.slots
        require_at_most("constraint.template.slots", len(slots), MAX_CONSTRAINT_RULES, "slots")
        read = tuple((name, read_slot(name, slots[name])) for name in sorted(slots))
        return cls(value.format, read)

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
        lines = (f"- <{name}> is {describe_slot(slot)}" for name, slot in layout.slots.items())
        members = {
            n: Part("number", {}) if isinstance(s, NumberSlot) else TEXT for n, s in self.slots
        }
        description = "\n".join(["Answer in this format:", form, *lines])
        return Outline(description, Part("object", members))

    def validate(self) -> None:
        require_text(f"{self.field}.format", self.format)
        texts = [self.format]
        for name, slot in self.slots:
            match slot:
                case ChoicesSlot(options, descriptions):
                    require_choices(f"{slot_field(name)}.choices", options, descriptions)
                    texts += options
                case TextSlot(stops):
                    require_stops(f"{slot_field(name)}.text.stop", stops)
                case RegexSlot(pattern):
                    require_text(f"{slot_field(name)}.regex", pattern)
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
        from shortlist.constraints.template.mask import compile_template  # A slow import.

        return Mask(compile_template(self._layout(), source, libraries))

    def _verifier(self, source: Source) -> Verify:
        layout = self._layout()
        return partial(_verify, layout, source, Capturer(layout, source))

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


def _verify(layout: Layout, source: Source, capturer: Capturer, text: str) -> Verdict:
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
