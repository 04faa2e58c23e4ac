"""What the text of a valid candidate means, and how JSON pointers name its parts."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Self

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
    """For a verbatim value, the places where it stands in the source."""


class Harm(Enum):
    """How far a change by the mask spoils an answer."""

    WRONG = auto()
    """A number or a call is not the one that the model meant, so the candidate is invalid."""
    CUT = auto()
    """A value is only the start of what the model meant, so the candidate ranks late."""
    DOUBTFUL = auto()
    """The model had to add or leave out something, and the caller is told."""


class Change(NamedTuple):
    harm: Harm
    message: str
    path: str = ""
    """The value that was changed."""
    is_filler: bool = False
    """Whether the value only stands in for a repeat that the mask forbade."""


@dataclass(frozen=True)
class Answer:
    value: object
    """The parsed JSON, a template's slots by name, a list of calls, or the trimmed text."""
    leaves: tuple[Leaf, ...] = ()
    captures: Mapping[str, str] = field(default_factory=dict)
    changes: tuple[Change, ...] = ()
    """The places where the mask made the answer differ from what the model meant."""
    tool_calls: tuple[ToolCall, ...] = ()
    """These have no ids yet."""
    prose: str | None = None
    """With tools, the text without the calls and their notation."""

    @classmethod
    def of_text(cls, text: str) -> Self:
        return cls(text.strip())

    @property
    def content(self) -> object:
        """The value to compare answers by. With tools but no call, that is the text."""
        return self.prose.strip() if self.prose and not self.leaves else self.value

    def shown(self, text: str) -> str:
        """The part of the model's text that a caller gets as the candidate's text."""
        return text if self.prose is None else self.prose


@dataclass(frozen=True)
class Example:
    """A user's message, and its right answer as the mask would write it."""

    input: str
    text: str
    answer: Answer


Verdict = Answer | str
"""The answer, or the reason why the text is invalid."""


BLANKS: tuple[object, ...] = (None, "", [], {})


class Fact(NamedTuple):
    """One value of an answer, which is the unit in which answers are labelled and learnt from."""

    path: str
    field: str
    """Like the path, but shared by all the items of a list, as in /items/*/price."""
    value: object


def facts_of(answer: Answer) -> list[Fact]:
    """One fact per leaf. An answer without parts is a single fact, at the empty path."""
    if not answer.leaves:
        return [Fact("", "", answer.value)]
    return [
        Fact(
            leaf.path, leaf.path if answer.captures else _field(answer.value, leaf.path), leaf.value
        )
        for leaf in answer.leaves
    ]


def _field(value: Any, path: str) -> str:
    field = ""
    for step in path.split("/")[1:]:
        field += "/*" if isinstance(value, list) else f"/{step}"
        value = value_at(value, f"/{step}")
    return field


def is_blank(value: object) -> bool:
    return value in BLANKS


def spelling(value: object) -> str:
    """JSON text that is equal for equal scalars, such as 2 and 2.0."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False)


def is_pointer(text: str) -> bool:
    return re.fullmatch(r"(?:/(?:[^~/]|~[01])*+)*+", text) is not None


def child_pointer(pointer: str, *keys: object) -> str:
    return pointer + "".join(f"/{str(key).replace('~', '~0').replace('/', '~1')}" for key in keys)


def value_at(document: object, pointer: str) -> object:
    """Raises LookupError if the document has nothing at the pointer."""
    for part in pointer.split("/")[1:]:
        key = part.replace("~1", "/").replace("~0", "~")
        if isinstance(document, dict):
            document = document[key]
        elif isinstance(document, list) and re.fullmatch("0|[1-9][0-9]{0,9}", key):
            document = document[int(key)]
        else:
            raise LookupError(pointer)
    return document
