"""A verdict for notations that only their mask's library can read: a new parse, byte by byte."""

from collections.abc import Callable
from functools import cache, lru_cache

from shortlist.constraints.backends.guidance import regex_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import TextConstraint, Verify, accepting
from shortlist.constraints.notation import full_matcher, with_ascii_digits
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.model.vocabulary import longest_match_vocabulary
from shortlist.types.matcher import Matcher, allows
from shortlist.types.outline import Outline

_END = 256


class Grammar(TextConstraint):
    noun = "grammar"

    def outline(self) -> Outline:
        return Outline(f"Answer with text that matches this {self.noun}:\n{self.text}")

    def _verifier(self, source: Source) -> Verify:
        start = self.compile(_byte_libraries(), "").start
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
