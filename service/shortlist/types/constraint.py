"""The formats that an answer can be held to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self


@dataclass(frozen=True)
class JsonSchema:
    kind: ClassVar[str] = "json_schema"
    text: str


@dataclass(frozen=True)
class Regex:
    kind: ClassVar[str] = "regex"
    text: str


@dataclass(frozen=True)
class Choices:
    kind: ClassVar[str] = "choices"
    options: tuple[str, ...]


@dataclass(frozen=True)
class Lark:
    kind: ClassVar[str] = "lark"
    text: str


@dataclass(frozen=True)
class Gbnf:
    kind: ClassVar[str] = "gbnf"
    text: str


@dataclass(frozen=True)
class Kbnf:
    kind: ClassVar[str] = "kbnf"
    text: str


@dataclass(frozen=True)
class NumberSlot:
    whole: bool


@dataclass(frozen=True)
class TextSlot:
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class VerbatimSlot:
    pass


Slot = Regex | Choices | NumberSlot | TextSlot | VerbatimSlot


@dataclass(frozen=True)
class Template:
    kind: ClassVar[str] = "template"
    format: str
    slots: tuple[tuple[str, Slot], ...]

    @property
    def slot_by_name(self) -> Mapping[str, Slot]:
        return dict(self.slots)


def slot_field(name: str) -> str:
    """How an error names a slot."""
    return f"constraint.template.slots[{name[:40]!r}]"


Constraint = JsonSchema | Regex | Choices | Lark | Gbnf | Kbnf | Template


class Matcher(Protocol):
    """A position in a compiled constraint. Any method may raise MaskError."""

    def allowed(self) -> bytes:
        """One bit a token, lowest first. End tokens are set where the answer may end."""

    def forced(self) -> list[int]:
        """The tokens that must come next, short of any that a longer token could replace."""

    def advance(self, token: int) -> None:
        """Moves past a token that is allowed or forced, and is not an end token."""

    def is_complete(self) -> bool:
        """Whether the answer is whole and nothing can follow it."""

    def copy(self) -> Self: ...
