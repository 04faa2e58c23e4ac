"""What one slot of a template may hold."""

from dataclasses import dataclass
from typing import Any

from shortlist.errors import InvalidRequest


@dataclass(frozen=True)
class RegexSlot:
    pattern: str


@dataclass(frozen=True)
class ChoicesSlot:
    options: tuple[str, ...]


@dataclass(frozen=True)
class NumberSlot:
    whole: bool


@dataclass(frozen=True)
class TextSlot:
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class VerbatimSlot:
    pass


Slot = RegexSlot | ChoicesSlot | NumberSlot | TextSlot | VerbatimSlot


def slot_field(name: str) -> str:
    """How an error names a slot."""
    return f"constraint.template.slots[{name[:40]!r}]"


def read_slot(name: str, message: Any) -> Slot:
    """From the proto's `Slot`."""
    match kind := message.WhichOneof("kind"):
        case "regex":
            return RegexSlot(message.regex)
        case "choices":
            return ChoicesSlot(tuple(message.choices.options))
        case "integer" | "number":
            return NumberSlot(whole=kind == "integer")
        case "text":
            return TextSlot(tuple(message.text.stop))
        case "verbatim":
            return VerbatimSlot()
    raise InvalidRequest(slot_field(name), "has no kind set")
