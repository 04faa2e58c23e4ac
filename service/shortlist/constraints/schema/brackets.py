"""Keeps a model from opening a list or an object as if a line break would follow.

Our JSON is on one line. A model that would rather indent it picks the token `[` alone, meaning to
go on with a newline. With that forbidden it is lost, and writes `[]` or `[""]`. So where a token
such as `["` or `[]` exists for everything that may follow the bracket, the model must choose among
those. No text is lost by this, only a way of tokenizing it that no tokenizer would use.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Self

from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import Matcher, allows

_FOLLOWERS = {b"[": b'"]', b" [": b'"]', b"{": b'"}', b" {": b'"}'}
"""Each lone bracket, and the bytes after it for which a longer token must exist."""


@dataclass(frozen=True)
class LoneBracket:
    token: int
    longer: Sequence[int]
    """The tokens that are this one and a follower."""
    others: Sequence[int]
    """The token for each byte that is no follower, and the end tokens."""


def with_whole_brackets(matcher: Matcher, vocabulary: Vocabulary) -> Matcher:
    if not (brackets := _lone_brackets(vocabulary)):
        return matcher
    return _WholeBrackets(matcher, brackets, vocabulary.byte_tokens[ord("x")])


@cache
def _lone_brackets(vocabulary: Vocabulary) -> list[LoneBracket]:
    tokens = {piece: t for t, piece in enumerate(vocabulary.pieces) if 0 < len(piece) <= 3}
    return [
        LoneBracket(tokens[bracket], [tokens[each] for each in longer], _others(vocabulary, after))
        for bracket, after in _FOLLOWERS.items()
        if {bracket, *(longer := [bracket + bytes([byte]) for byte in after])} <= tokens.keys()
    ]


def _others(vocabulary: Vocabulary, followers: bytes) -> list[int]:
    tokens = (token for byte, token in vocabulary.byte_tokens.items() if byte not in followers)
    return [*tokens, *vocabulary.end_tokens]


class _WholeBrackets:
    """A matcher of JSON that forbids a lone bracket wherever longer tokens can take its place."""

    def __init__(self, matcher: Matcher, brackets: Sequence[LoneBracket], letter: int) -> None:
        """`letter` is a token that free text allows and JSON's own syntax does not."""
        self._matcher, self._brackets, self._letter = matcher, brackets, letter

    def allowed(self) -> bytes:
        mask = self._matcher.allowed()
        if allows(mask, self._letter):  # Inside a string, which spares most steps a look ahead.
            return mask
        narrowed = bytearray(mask)
        for token in (each.token for each in self._brackets if self._is_needless(each, mask)):
            narrowed[token // 8] &= ~(1 << token % 8)
        return bytes(narrowed)

    def _is_needless(self, bracket: LoneBracket, mask: bytes) -> bool:
        if not (allows(mask, bracket.token) and any(allows(mask, t) for t in bracket.longer)):
            return False
        ahead = self._matcher.copy()
        ahead.advance(bracket.token)
        after = ahead.allowed()
        return not any(allows(after, token) for token in bracket.others)

    def forced(self) -> list[int]:
        return self._matcher.forced()

    def advance(self, token: int) -> None:
        self._matcher.advance(token)

    def is_complete(self) -> bool:
        return self._matcher.is_complete()

    def copy(self) -> Self:
        return type(self)(self._matcher.copy(), self._brackets, self._letter)
