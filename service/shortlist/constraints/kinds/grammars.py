"""Constraints in a grammar notation: regex, Lark, GBNF and KBNF."""

import re
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import accumulate

from shortlist.constraints.backends import to_lark
from shortlist.constraints.backends.guidance import GrammarError, lark_grammar, regex_grammar
from shortlist.constraints.backends.libraries import MOST_OPTIONAL, Libraries, TooLarge
from shortlist.constraints.constraint import (
    Mask,
    TextConstraint,
    Verify,
    accepting,
    require_some_text,
)
from shortlist.constraints.pattern import full_matcher, with_ascii_digits
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.limits import (
    KBNF_COMPILE_SECONDS,
    MAX_CONSTRAINT_DEPTH,
    MAX_CONSTRAINT_RULES,
    require_at_most,
)
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import Matcher, Outline, allows

_END_TOKEN = 256
_DOUBLE, _SINGLE, _SLASH = (rf"{mark}(?:[^{mark}\\\n]|\\.)*+{mark}" for mark in "\"'/")
_PRIORITY = re.compile(r"^([ \t]*[?!]{0,2}[\w-]+)[ \t]*\.[+-]?\d+(?=[ \t]*:)", re.MULTILINE)


class Grammar(TextConstraint):
    """Only the mask's library reads these notations, so a verdict is a new parse, byte by byte."""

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
        return accepting(partial(_parses, start), f"does not match the {self.noun}")

    def _require_within_limits(self, *, opaque: str, definition: str) -> None:
        """`opaque` is a regex for strings, regexes and comments, and `definition` for a rule."""
        bare = re.sub(opaque, " ", self.text)
        rules = len(re.findall(definition, bare, re.MULTILINE))
        require_at_most(self.field, rules, MAX_CONSTRAINT_RULES, "rules")
        steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", bare))
        depth = max(accumulate(steps), default=0)
        require_at_most(self.field, depth, MAX_CONSTRAINT_DEPTH, "levels of nesting")


@lru_cache(256)
def regex_test(pattern: str) -> Callable[[str], bool]:
    """A test of whether a whole text matches. Raises MaskError for a bad pattern."""
    try:
        return full_matcher(pattern)
    except MaskError as error:
        if "size limit" not in str(error):
            raise
    # `\w{1,300}` is too large for Rust's regex crate, but not for llguidance.
    start = _byte_libraries().guidance.matcher(regex_grammar(with_ascii_digits(pattern)))
    return partial(_parses, start)


def _parses(start: Matcher, text: str) -> bool:
    matcher = start.copy()
    try:
        for byte in text.encode():
            matcher.advance(byte)
        return allows(matcher.allowed(), _END_TOKEN)
    except MaskError:
        return False


@cache
def _byte_libraries() -> Libraries:
    pieces = [*(bytes([byte]) for byte in range(_END_TOKEN)), b""]
    return Libraries(Vocabulary(pieces, (_END_TOKEN,), lambda text, **_: [*text.encode()]))


class Regex(Grammar):
    kind = "regex"
    example_text = "[0-9]"
    noun = "regular expression"

    def _matcher(self, libraries: Libraries) -> Matcher:
        return libraries.guidance.matcher(regex_grammar(with_ascii_digits(self.text)))

    def _verifier(self, source: Source) -> Verify:
        return accepting(regex_test(self.text), "does not match the regex")


class Lark(Grammar):
    kind = "lark"
    example_text = "start: /[0-9]/"

    def _matcher(self, libraries: Libraries) -> Matcher:
        opaque = rf"(?://|#).*|{_DOUBLE}|{_SLASH}"
        self._require_within_limits(opaque=opaque, definition=r"^[ \t]*[?!]?\w[^:\n]*:")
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
        lark = to_lark.gbnf_to_lark(self.text)
        return libraries.guidance.matcher(lark_grammar(lark), fine_grained=True)


class Kbnf(Grammar):
    kind = "kbnf"
    example_text = "start ::= '1';"
    compile_seconds = KBNF_COMPILE_SECONDS

    def _matcher(self, libraries: Libraries) -> Matcher:
        """Uses the first engine that compiles the grammar quickly, or else kbnf with slow masks."""
        opaque = rf"\(\*[\s\S]*?\*\)|{_DOUBLE}|{_SINGLE}"
        self._require_within_limits(opaque=opaque, definition="::=")
        attempts = [(self._with_kbnf, TooLarge), (self._as_one_regex, MaskError)]
        if to_lark.most_optional(self.text) > MOST_OPTIONAL:
            attempts.reverse()
        for attempt, failure in attempts:
            with suppress(failure):
                return attempt(libraries)
        return libraries.kbnf.matcher(self.text, None)

    def _with_kbnf(self, libraries: Libraries) -> Matcher:
        return libraries.kbnf.matcher(self.text, to_lark.count_regexes(self.text))

    def _as_one_regex(self, libraries: Libraries) -> Matcher:
        return libraries.guidance.matcher(lark_grammar(to_lark.kbnf_to_lark(self.text)))
