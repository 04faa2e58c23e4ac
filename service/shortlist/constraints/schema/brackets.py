"""Keeps a model from opening its JSON answer as if a line break would follow.

Our JSON is on one line. A model that would rather indent it picks the token `[` alone, meaning to
go on with a newline. With that forbidden it is lost, and writes `[]` or `[""]`. So where a token
such as `["` or `[]` exists for everything that may follow the first bracket, the model must choose
among those. Every text can still be written. Where `[` alone has to stay, the engine sees to it
that no `]` follows by accident: see `AnswerFormat.empty_list`.

Later brackets are left alone. By then the model has taken up the layout, and picks `[` alone
mostly because its tokenizer would, as before `"/`.
"""

from collections.abc import Iterator
from typing import Self

from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import Matcher, allows, without

_FOLLOWERS = {b"[": b'"]', b"{": b'"}'}
"""Each bracket, and the bytes after it for which a longer token must exist."""


def without_a_lone_bracket(start: Matcher, vocabulary: Vocabulary) -> Matcher:
    if start.forced() or not (needless := list(_needless_brackets(start, vocabulary))):
        return start
    return _WithFirstMask(start, without(start.allowed(), needless))


def _needless_brackets(start: Matcher, vocabulary: Vocabulary) -> Iterator[int]:
    byte_tokens = vocabulary.byte_tokens
    for bracket, followers in _FOLLOWERS.items():
        token = byte_tokens.get(bracket[0])
        if token is None or not allows(start.allowed(), token):
            continue
        ahead = start.copy()
        ahead.advance(token)
        after = ahead.allowed()
        next_bytes = [byte for byte, each in byte_tokens.items() if allows(after, each)]
        if all(b in followers and bracket + bytes([b]) in vocabulary.pieces for b in next_bytes):
            yield from (t for t, piece in enumerate(vocabulary.pieces) if piece == bracket)


class _WithFirstMask:
    def __init__(self, matcher: Matcher, first: bytes | None) -> None:
        self._matcher, self._first = matcher, first

    def allowed(self) -> bytes:
        return self._first or self._matcher.allowed()

    def forced(self) -> list[int]:
        return self._matcher.forced()

    def advance(self, token: int) -> None:
        self._first = None
        self._matcher.advance(token)

    def is_complete(self) -> bool:
        return self._matcher.is_complete()

    def copy(self) -> Self:
        return type(self)(self._matcher.copy(), self._first)
