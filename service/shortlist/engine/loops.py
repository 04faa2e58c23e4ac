"""Notices an answer that only repeats itself, so that one with no `max_tokens` can be ended.

A phrase is about `_PHRASE` tokens in a row. A token is stale if the phrase that it ends has already
occurred `_REPEATS` times, and an answer loops once a long run of tokens is stale. So a new
name or number every few lines keeps an answer alive, as in a table or in boilerplate code.
"""

import copy
import re
import zlib
from collections import Counter
from typing import Self

_PHRASE = 48
_REPEATS = 3
_STALE_RUN = 256
_STALE_RUN_IN_A_FORMAT = 1024
"""A structured answer may repeat for good reasons, as a list of flags does, and a cut ruins it."""
_SHORTEST_LOOP = 512
"""No answer is ended before it has this many tokens."""

# A line's leading number, as in "12. " or "Verse 12:", changes even when the lines only repeat, so
# it is ignored. But after a short line, such as "Test 12: passed", the number may be the point.
_SHORT_LINE_BYTES = 24
_LINE_START = rb'(\n|\\n|")[ \t#*]{0,16}'  # Also inside a JSON string.
_LIST_NUMBER = re.compile(_LINE_START + rb"([A-Za-z]{1,12} )?\d{1,6}[.):](?=[\s*\\])")
_POSSIBLE_LIST_NUMBER = re.compile(
    rb"(?:" + _LINE_START + rb"[A-Za-z]{0,12} ?(?:\d{1,6}[.):]?)?|\\)\Z"
)


class LoopDetector:
    """Depends on the answer's tokens alone, and takes constant time per token."""

    def __init__(self, *, has_format: bool) -> None:
        self._patience = _STALE_RUN_IN_A_FORMAT if has_format else _STALE_RUN
        self._tokens = self._stale_run = self._bytes_since_number = 0
        self._held = b""
        """The end of the text, while it may yet turn out to be a list number."""
        self._phrase: tuple[int, ...] = ()
        self._occurrences = Counter[int]()

    @property
    def is_looping(self) -> bool:
        return self._stale_run >= self._patience and self._tokens >= _SHORTEST_LOOP

    def add(self, piece: bytes) -> None:
        self._tokens += 1
        self._stale_run += 1
        self._bytes_since_number += len(piece)
        text, self._held = self._held + piece, b""
        if _LIST_NUMBER.search(text):
            if self._bytes_since_number > _SHORT_LINE_BYTES:
                text = _LIST_NUMBER.sub(rb"\1\2", text)
            self._bytes_since_number = 0
        if possible := _POSSIBLE_LIST_NUMBER.search(text):
            text, self._held = text[: possible.start()], possible[0]
        if text or not piece:
            # Python's hash of bytes differs from process to process, but that of integers does not.
            self._phrase = (*self._phrase[1 - _PHRASE :], zlib.crc32(text))
            self._occurrences[key := hash(self._phrase)] += 1
            if self._occurrences[key] <= _REPEATS:
                self._stale_run = 0

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._occurrences = self._occurrences.copy()
        return twin
