"""What one slot of a template may hold."""

from dataclasses import dataclass
from typing import Any

from shortlist.constraints.options import Descriptions, read_choices
from shortlist.constraints.wording import listed
from shortlist.errors import InvalidRequest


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


Part = RegexSlot | ChoicesSlot | NumberSlot | TextSlot
"""What a mask library can take as it is."""
Slot = Part | VerbatimSlot


def slot_field(name: str) -> str:
    """How an error names a slot."""
    return f"constraint.template.slots[{name[:40]!r}]"


def describe_slot(slot: Slot) -> str:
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


def read_slot(name: str, message: Any) -> Slot:
    """From the proto's `Slot`."""
    match kind := message.WhichOneof("kind"):
        case "regex":
            return RegexSlot(message.regex)
        case "choices":
            return ChoicesSlot(*read_choices(message.choices))
        case "integer" | "number":
            return NumberSlot(whole=kind == "integer")
        case "text":
            return TextSlot(tuple(message.text.stop))
        case "verbatim":
            return VerbatimSlot()
    raise InvalidRequest(slot_field(name), "has no kind set")
