"""All that the engine knows of a constraint."""

from typing import Protocol, Self

RESERVED = "\0"
"""No answer in JSON, a template or KBNF holds it, so their masks can use it as a mark."""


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


def allows(mask: bytes, token: int) -> bool:
    """Reads what `Matcher.allowed` gives."""
    return bool(mask[token // 8] >> token % 8 & 1)
