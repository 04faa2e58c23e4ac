"""What every kind of constraint provides."""

import re
import string
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Self

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, MaskError
from shortlist.limits import COMPILE_SECONDS, MAX_CONSTRAINT_BYTES, require_size, require_text
from shortlist.types.answer import Answer, Verdict
from shortlist.types.constraint import Matcher, Outline

Verify = Callable[[str], Verdict]

HAS_NO_PARTS = "needs a JSON Schema or a template"
DIGITS = string.digits.encode()
_IN_WORDS = DIGITS + f"{string.ascii_letters}_{string.whitespace}".encode() + bytes(range(128, 256))
_UPPER_BOUND = re.compile(r"\{(\d*), *\d+\}|~ *(\d+)\.\.\d+")
_KEYWORD = re.compile(
    r'"(maxLength|minimum|maximum|exclusiveM(?:in|ax)imum|multipleOf)"(?=\s*:\s*(-?\d|true|false))'
)


class Malformed(str):
    """A verdict's reason, if the text is not JSON or fails a pattern, a format or a quotation."""


@dataclass(frozen=True)
class Mask:
    start: Matcher
    """The matcher before the first token. Never advance it: take a copy."""
    outline: Outline
    checked_afterwards: tuple[str, ...] = ()
    """Pointers to the schema's keywords that only the verdict enforces."""


class Constraint(ABC):
    """A constraint is a frozen dataclass, so that it can key a cache and travel to the sandbox."""

    kind: ClassVar[str]
    """The name of its field in the proto's `Constraint`."""
    compile_seconds: ClassVar[float] = COMPILE_SECONDS

    @classmethod
    @abstractmethod
    def example(cls) -> Self:
        """A simple constraint of this kind. Compiling it does the kind's slow, one-time set-up."""

    @abstractmethod
    def outline(self) -> Outline:
        """The description and the shape of an answer. The constraint must compile."""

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
        """Whether it has a verbatim value. If not, one compiled mask serves every source."""
        return False

    @property
    def may_have_holes(self) -> bool:
        """Whether its mask may need the vocabulary's trie, which workers should share."""
        return self.quotes_source

    @property
    def literals(self) -> Sequence[str]:
        """The fixed texts that end its free values, in order. They only suggest draft tokens."""
        return ()

    @property
    def unbounded(self) -> Self:
        """A copy without bounds on numbers or upper bounds on lengths, to see what they forbid."""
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

    def invention(self, text: str, answer: Answer, offset: int, wanted: str) -> str:
        """If the mask made the answer up by forbidding `wanted` at this offset, says how."""
        return ""

    def speller(self) -> Callable[[str], str]:
        """A function that respells an example's output as the mask would, or raises ValueError."""
        return str

    def quoted(self, source: str | None) -> str | None:
        """The source if the constraint quotes it, and otherwise "". Caches use this as a key."""
        return source if self.quotes_source else ""

    def compile(self, libraries: Libraries, source: str | None) -> Mask:
        """Call this only in the sandbox: compiling and masks can hang or crash on a small input."""
        with self.as_invalid_request():
            mask = self._mask(libraries, Source(source))
            require_some_text(mask.start)
            return mask

    def verifier(self, source: str | Source | None) -> Verify:
        """A function that verifies a finished text afresh, without the mask's state."""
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
    """A constraint that a caller states in full, unlike tool calls, which depend on the model.

    Its fields have the names of the proto's, from which api/requests.py builds it.
    """

    @abstractmethod
    def validate(self) -> None:
        """Raises InvalidRequest for what is quick and safe to find outside the sandbox."""

    @property
    def is_described(self) -> bool:
        """Whether the prompt describes it by default. A template gains nothing clear from that."""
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


def without_bounds(text: str) -> str:
    """Removes the bounds from a schema, regex or grammar. A fixed count, as in `\\d{4}`, stays."""
    text = _UPPER_BOUND.sub(lambda bound: f"{{{bound[1] or bound[2] or 0},}}", text)
    return _KEYWORD.sub(r'"x-\1"', text)


def require_some_text(start: Matcher) -> None:
    if not any(start.allowed()):
        raise MaskError("no text matches it")


def accepting(accepts: Callable[[str], bool], reason: str) -> Verify:
    """A verifier for a kind whose answers have no parts."""
    return lambda text: Answer.of_text(text) if accepts(text) else reason
