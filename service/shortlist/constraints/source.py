"""The text that verbatim values quote from."""

from functools import cached_property
from itertools import accumulate

import regex

from shortlist.errors import InvalidRequest

_WORD_BOUNDARY = regex.compile(r"(?V1w)\b")


class Source:
    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def words(self) -> list[str]:
        """The text, cut at Unicode word boundaries. Spaces and punctuation are words here too."""
        return [word for word in _WORD_BOUNDARY.split(self.text) if word]

    def require_words(self) -> None:
        if not self.text.strip():
            raise InvalidRequest("source", "is blank, so a verbatim value has nothing to quote")

    def contains(self, value: str) -> bool:
        """Whether `value` is a run of whole words, with no space at either end."""
        if not value or value != value.strip():
            return False
        start = self.text.find(value)
        while start >= 0 and not {start, start + len(value)} <= self._boundaries:
            start = self.text.find(value, start + 1)
        return start >= 0

    @cached_property
    def _boundaries(self) -> set[int]:
        return set(accumulate(map(len, self.words), initial=0))
