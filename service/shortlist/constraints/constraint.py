"""What every kind of constraint provides."""

import re
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Self

from shortlist.bounds import require_size, require_text
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, MaskError
from shortlist.limits import COMPILE_SECONDS, MAX_CONSTRAINT_BYTES
from shortlist.types.answer import Answer, Verdict
from shortlist.types.matcher import Matcher
from shortlist.types.outline import Outline

_UPPER_BOUND = re.compile(r"\{(\d*), *\d+\}|~ *(\d+)\.\.\d+")
_KEYWORD = re.compile(
    r'"(maxLength|minimum|maximum|exclusiveM(?:in|ax)imum|multipleOf)"(?=\s*:\s*(-?\d|true|false))'
)


def without_bounds(text: str) -> str:
    """For any of our notations. A fixed count, such as that of `\\d{4}`, is a format and stays."""
    text = _UPPER_BOUND.sub(lambda bound: f"{{{bound[1] or bound[2] or 0},}}", text)
    return _KEYWORD.sub(r'"x-\1"', text)


Verify = Callable[[str], Verdict]

HAS_NO_PARTS = "needs a JSON Schema or a template"
DIGITS = string.digits.encode()
_IN_WORDS = DIGITS + f"{string.ascii_letters}_{string.whitespace}".encode() + bytes(range(128, 256))


class Malformed(str):
    """A verdict's reason, if the text is not JSON or fails a pattern, a format or a quotation."""


@dataclass(frozen=True)
class Mask:
    start: Matcher
    """Never advanced: each user takes a copy."""
    outline: Outline
    checked_afterwards: tuple[str, ...] = ()
    """Pointers to the schema's keywords that only the verdict enforces."""


class Constraint(ABC):
    """A kind is a frozen dataclass, so that it can key a cache and travel to the sandbox."""

    kind: ClassVar[str]
    """Its field in the proto's `Constraint`."""
    compile_seconds: ClassVar[float] = COMPILE_SECONDS

    @classmethod
    @abstractmethod
    def example(cls) -> Self:
        """A simple one, to do the set-up that the first of its kind would otherwise pay for."""

    @abstractmethod
    def outline(self) -> Outline:
        """For one that compiles."""

    @abstractmethod
    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        """Also refuses whatever `_verifier` would refuse."""

    @abstractmethod
    def _verifier(self, source: Source) -> Verify: ...

    @property
    def field(self) -> str:
        return f"constraint.{self.kind}"

    @property
    def quotes_source(self) -> bool:
        """If not, one compiled constraint serves every source."""
        return False

    @property
    def literals(self) -> Sequence[str]:
        """The fixed texts that end its free values, in order. They are only used for guesses."""
        return ()

    @property
    def unbounded(self) -> Self:
        """The same with no upper bounds on lengths, and no bounds on numbers."""
        return self

    @property
    def has_bounds(self) -> bool:
        return self.unbounded != self

    @property
    def open_endings(self) -> bytes:
        """If a complete answer ends in one of these bytes, the mask may have cut its last value."""
        return _IN_WORDS if self.has_bounds else DIGITS

    def may_be_cut(self, text: str) -> bool:
        """Whether a text that `max_tokens` has cut off gets a verdict all the same."""
        return False

    def speller(self) -> Callable[[str], str]:
        """Respells an example's output as the mask would write it. That raises ValueError."""
        return str

    def quoted(self, source: str | None) -> str | None:
        """As much of the source as it depends on."""
        return source if self.quotes_source else ""

    def compile(self, libraries: Libraries, source: str | None) -> Mask:
        """It can hang or crash on a small input, as can its masks: only the sandbox runs them."""
        with self.as_invalid_request():
            mask = self._mask(libraries, Source(source))
            require_some_text(mask.start)
            return mask

    def verifier(self, source: str | Source | None) -> Verify:
        """Confirms a finished text afresh, from its characters and not from the mask's state."""
        with self.as_invalid_request():
            return self._verifier(source if isinstance(source, Source) else Source(source))

    @contextmanager
    def as_invalid_request(self) -> Iterator[None]:
        """A mask that fails before its first token is the fault of the request."""
        try:
            yield
        except MaskError as error:
            raise InvalidRequest(self.field, str(error)) from error


class Kind(Constraint):
    """A constraint that a caller states in full. Tool calls also depend on the model."""

    @abstractmethod
    def validate(self) -> None:
        """Refuses what is quick and safe to find out, with InvalidRequest."""

    @property
    def is_described(self) -> bool:
        """Whether the model is told of it by default. docs/quality.md has the measurements."""
        return False

    def answer_path_problem(self, path: str) -> str | None:
        """Why a vote cannot be taken on this part of the answer, if it cannot."""
        return HAS_NO_PARTS


@dataclass(frozen=True)
class TextConstraint(Kind):
    """A kind that the caller gives as one string."""

    example_text: ClassVar[str]

    text: str

    @classmethod
    def example(cls) -> Self:
        return cls(cls.example_text)

    @property
    def unbounded(self) -> Self:
        return type(self)(without_bounds(self.text))

    def validate(self) -> None:
        require_text(self.field, self.text)
        require_size(self.field, self.text, MAX_CONSTRAINT_BYTES)


def require_some_text(start: Matcher) -> None:
    if not any(start.allowed()):
        raise MaskError("no text matches it")


def accepting(accepts: Callable[[str], bool], reason: str) -> Verify:
    """The verdict for a kind whose answers have no parts."""
    return lambda text: Answer.of_text(text) if accepts(text) else reason
