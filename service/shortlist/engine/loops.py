"""Notices an answer that only repeats itself, so that one with no `max_tokens` can be ended.

A phrase is about `_PHRASE` tokens in a row. A token is stale if the phrase that it ends has already
occurred `_REPEATS` times, and an answer loops once `_STALE_RUN` tokens in a row are stale. So a new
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
_SHORTEST_LOOP = 512
"""No answer is ended before it has this many tokens."""

# A line's leading number, as in "12. " or "Verse 12:", changes even when the lines only repeat.
_LINE_START = rb'(\n|\\n|")[ \t#*]{0,16}'  # Also inside a JSON string.
_LIST_NUMBER = re.compile(_LINE_START + rb"([A-Za-z]{1,12} )?\d{1,6}[.):](?=[\s*\\])")
_POSSIBLE_LIST_NUMBER = re.compile(
    rb"(?:" + _LINE_START + rb"[A-Za-z]{0,12} ?(?:\d{1,6}[.):]?)?|\\)\Z"
)


class LoopDetector:
    """Depends on the answer's tokens alone, and takes constant time per token."""

    def __init__(self) -> None:
        self._tokens = self._stale_run = 0
        self._held = b""
        """The end of the text, while it may yet turn out to be a list number."""
        self._phrase: tuple[int, ...] = ()
        self._occurrences = Counter[int]()

    @property
    def is_looping(self) -> bool:
        return self._stale_run >= _STALE_RUN and self._tokens >= _SHORTEST_LOOP

    def add(self, piece: bytes) -> None:
        self._tokens += 1
        self._stale_run += 1
        text, self._held = _LIST_NUMBER.sub(rb"\1\2", self._held + piece), b""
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
