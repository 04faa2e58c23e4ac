"""Constraints in a grammar notation: regex, Lark, GBNF and KBNF."""

import re
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import accumulate

from pydantic_core import SchemaError, SchemaValidator, core_schema

from shortlist.bounds import require_at_most
from shortlist.constraints.backends.guidance import GrammarError, lark_grammar, regex_grammar
from shortlist.constraints.backends.libraries import MOST_OPTIONAL, Libraries, TooLarge
from shortlist.constraints.backends.to_lark import (
    count_regexes,
    gbnf_to_lark,
    kbnf_to_lark,
    most_optional,
)
from shortlist.constraints.constraint import (
    Mask,
    TextConstraint,
    Verify,
    accepting,
    require_some_text,
)
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.limits import KBNF_COMPILE_SECONDS, MAX_CONSTRAINT_DEPTH, MAX_CONSTRAINT_RULES
from shortlist.model.vocabulary import longest_match_vocabulary
from shortlist.types.matcher import Matcher, allows
from shortlist.types.outline import Outline

_ASCII_CLASSES = {r"\d": "[0-9]", r"\D": "[^0-9]"}


def with_ascii_digits(pattern: str) -> str:
    return re.sub(r"\\.", lambda escape: _ASCII_CLASSES.get(escape[0], escape[0]), pattern)


def full_matcher(pattern: str) -> Callable[[str], bool]:
    """Runs on Rust's regex crate, which pydantic-core carries: our syntax, in linear time."""

    def compiled(pattern: str) -> SchemaValidator:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))

    try:
        compiled(pattern)  # On its own first, so that errors point into what the caller wrote.
        # The newline ends a comment in (?x) mode, and matches nothing otherwise.
        return compiled(f"\\A(?:{with_ascii_digits(pattern)}(?x)\n)\\z").isinstance_python
    except SchemaError as error:
        raise MaskError(f"bad regex: {str(error).splitlines()[-1].strip()}") from error


@dataclass(frozen=True)
class Notation:
    field: str
    opaque: str
    """Strings, regexes and comments."""
    definition: str

    def require_within_limits(self, grammar: str) -> None:
        bare = re.sub(self.opaque, " ", grammar)
        rules = len(re.findall(self.definition, bare, re.MULTILINE))
        require_at_most(self.field, rules, MAX_CONSTRAINT_RULES, "rules")
        steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", bare))
        depth = max(accumulate(steps), default=0)
        require_at_most(self.field, depth, MAX_CONSTRAINT_DEPTH, "levels of nesting")


def _quoted(mark: str) -> str:
    return rf"{mark}(?:[^{mark}\\\n]|\\.)*+{mark}"


_DOUBLE, _SINGLE, _SLASH = map(_quoted, "\"'/")
LARK = Notation("constraint.lark", rf"(?://|#).*|{_DOUBLE}|{_SLASH}", r"^[ \t]*[?!]?\w[^:\n]*:")
KBNF = Notation("constraint.kbnf", rf"\(\*[\s\S]*?\*\)|{_DOUBLE}|{_SINGLE}", "::=")


_END = 256


class Grammar(TextConstraint):
    noun = "grammar"

    def outline(self) -> Outline:
        return Outline(f"Answer with text that matches this {self.noun}:\n{self.text}")

    @abstractmethod
    def _matcher(self, libraries: Libraries) -> Matcher: ...

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        self._verifier(source)
        return Mask(self._matcher(libraries), self.outline())

    def _verifier(self, source: Source) -> Verify:
        require_some_text(start := self._matcher(_byte_libraries()))
        return accepting(
            lambda text: _parses(start.copy(), text), f"does not match the {self.noun}"
        )


@lru_cache(256)
def regex_test(pattern: str) -> Callable[[str], bool]:
    """Whether a whole text matches. Raises MaskError."""
    try:
        return full_matcher(pattern)
    except MaskError as error:
        if "size limit" not in str(error):
            raise
    # `\w{1,300}` is too large for that engine, and not for the mask's.
    start = _byte_libraries().guidance.matcher(regex_grammar(with_ascii_digits(pattern)))
    return lambda text: _parses(start.copy(), text)


def _parses(matcher: Matcher, text: str) -> bool:
    try:
        for byte in text.encode():
            matcher.advance(byte)
        return allows(matcher.allowed(), _END)
    except MaskError:
        return False


@cache
def _byte_libraries() -> Libraries:
    pieces = [*(bytes([byte]) for byte in range(_END)), b""]
    return Libraries(longest_match_vocabulary(pieces, (_END,)))


class Regex(Grammar):
    kind = "regex"
    example_text = "[0-9]"
    noun = "regular expression"

    def _matcher(self, libraries: Libraries) -> Matcher:
        return libraries.guidance.matcher(regex_grammar(with_ascii_digits(self.text)))

    def _verifier(self, source: Source) -> Verify:
        return accepting(regex_test(self.text), "does not match the regex")


_PRIORITY = re.compile(r"^([ \t]*[?!]{0,2}[\w-]+)[ \t]*\.[+-]?\d+(?=[ \t]*:)", re.MULTILINE)


class Lark(Grammar):
    kind = "lark"
    example_text = "start: /[0-9]/"

    def _matcher(self, libraries: Libraries) -> Matcher:
        LARK.require_within_limits(self.text)
        # A priority picks among the parses of a text, and a mask only asks whether there is one.
        text = _PRIORITY.sub(lambda found: found[1].ljust(len(found[0])), self.text)
        try:
            return libraries.guidance.matcher(lark_grammar(text), fine_grained=True)
        except GrammarError as error:
            raise MaskError(f"at {error.place}: {error}") from None


class Gbnf(Grammar):
    kind = "gbnf"
    example_text = "root ::= [0-9]"

    def _matcher(self, libraries: Libraries) -> Matcher:
        lark = gbnf_to_lark(self.text)
        return libraries.guidance.matcher(lark_grammar(lark), fine_grained=True)


class Kbnf(Grammar):
    kind = "kbnf"
    example_text = "start ::= '1';"
    compile_seconds = KBNF_COMPILE_SECONDS

    def _matcher(self, libraries: Libraries) -> Matcher:
        KBNF.require_within_limits(self.text)
        attempts = [self._with_kbnf, self._as_one_regex]
        if most_optional(self.text) > MOST_OPTIONAL:
            attempts.reverse()
        for attempt in attempts:
            if matcher := attempt(libraries):
                return matcher
        return libraries.kbnf.matcher(self.text, None)

    def _with_kbnf(self, libraries: Libraries) -> Matcher | None:
        try:
            return libraries.kbnf.matcher(self.text, count_regexes(self.text))
        except TooLarge:
            return None

    def _as_one_regex(self, libraries: Libraries) -> Matcher | None:
        """For what kbnf is slow to compile. It cannot take a rule that refers to itself."""
        try:
            return libraries.guidance.matcher(lark_grammar(kbnf_to_lark(self.text)))
        except MaskError:
            return None
