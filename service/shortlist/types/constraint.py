"""What other packages see of a compiled constraint: its matcher, and an outline of its answers."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from typing import Protocol, Self

RESERVED = "\0"
"""No answer in JSON, a template or KBNF holds this character, so masks can use it as a marker."""


class Matcher(Protocol):
    """A position in a compiled constraint. Any method may raise MaskError."""

    def allowed(self) -> bytes:
        """One bit per token, lowest first. End tokens are set where the answer may end."""

    def forced(self) -> list[int]:
        """The tokens that must come next, short of any that a longer token could replace."""

    def advance(self, token: int) -> None:
        """Moves past a token that is allowed or forced, and is not an end token."""

    def is_complete(self) -> bool:
        """Whether the answer is whole and nothing can follow it."""

    def copy(self) -> Self: ...


def allows(mask: bytes, token: int) -> bool:
    """Tests a token against a mask from `Matcher.allowed`."""
    return bool(mask[token // 8] >> token % 8 & 1)


def without(mask: bytes, tokens: Iterable[int]) -> bytes:
    """A copy of a mask that also forbids these tokens."""
    narrowed = bytearray(mask)
    for token in tokens:
        narrowed[token // 8] &= ~(1 << token % 8)
    return bytes(narrowed)


@dataclass(frozen=True)
class Part:
    """An answer, or a value within it, as a check sees it. None stands for "not known"."""

    type: str | None = None
    """As JSON Schema names it, with "number" for integers too."""
    members: Mapping[str, "Part"] | None = None
    item: "Part | None" = None


TEXT = Part("string", {})

ArgumentTypes = Mapping[tuple[str, str], Set[str]]
"""For each tool and argument, the types that the value may have."""


@dataclass(frozen=True)
class Outline:
    """What is known about a constraint's answers before there is one."""

    description: str = ""
    """The text that tells the model about the constraint."""
    output: Part = TEXT
    warnings: tuple[str, ...] = ()
    argument_types: ArgumentTypes = field(default_factory=dict)
