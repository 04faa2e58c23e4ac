"""A verdict for notations that only their mask's library can read: a new parse, byte by byte."""

from functools import cache

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import TextConstraint, Verify, accepting
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.model.vocabulary import longest_match_vocabulary
from shortlist.types.matcher import Matcher, allows

_END = 256


class Grammar(TextConstraint):
    mismatch = "does not match the grammar"

    def _verifier(self, source: Source) -> Verify:
        start = self.compile(_byte_libraries(), "").start
        return accepting(lambda text: _parses(start.copy(), text), self.mismatch)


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
