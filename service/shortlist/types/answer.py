"""What the text of a valid candidate means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Self

from shortlist.types.tools import ToolCall


class Span(NamedTuple):
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Leaf:
    """A scalar of a JSON answer or a slot of a template, and the characters that spell it."""

    path: str
    value: object
    start: int
    end: int
    spans: tuple[Span, ...] = ()
    """If it is a verbatim value, where it stands in the source."""


class Harm(Enum):
    """How far a change by the mask spoils an answer."""

    WRONG = auto()
    """A number is not the one that the model meant, so the candidate is invalid."""
    CUT = auto()
    """A value is only the start of what the model meant, so the candidate ranks late."""
    DOUBTFUL = auto()
    """The model had to add or leave out something, and the caller is told."""


class Change(NamedTuple):
    harm: Harm
    message: str


@dataclass(frozen=True)
class Answer:
    value: object
    """The parsed JSON, a template's slots by name, a list of calls, or the trimmed text."""
    leaves: tuple[Leaf, ...] = ()
    captures: Mapping[str, str] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    """Where the mask made it differ from what the model meant."""
    tool_calls: tuple[ToolCall, ...] = ()
    """As yet without their ids."""
    prose: str | None = None
    """With tools: the text, less the calls and their notation."""

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls(text.strip())

    @property
    def content(self) -> object:
        """Its value, but of free text under tools that text, and not its empty list of calls."""
        return self.prose.strip() if self.prose and not self.leaves else self.value

    def shown(self, text: str) -> str:
        """Of what the model wrote, what a caller gets as its text."""
        return text if self.prose is None else self.prose


@dataclass(frozen=True)
class Example:
    """A user's message, and its right answer as the mask would write it."""

    input: str
    text: str
    answer: Answer


Verdict = Answer | str
"""The answer, or the reason why the text is invalid."""
