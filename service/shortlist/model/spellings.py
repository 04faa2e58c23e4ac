"""Finds special tokens' spellings in a text, and never holds the GIL for long."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from os.path import commonprefix

_WINDOW = 1 << 15  # Characters between two chances for another thread to take the GIL.


class Spellings:
    def __init__(self, spellings: Iterable[str]) -> None:
        ordered = sorted(filter(None, spellings))
        self._pattern = re.compile(_longest_of(ordered) if ordered else "(?!)")
        self._longest = max(map(len, ordered), default=0)

    def matches(self, text: str, *, overlapping: bool = False) -> Iterator[re.Match[str]]:
        """From left to right, the longest at each place."""
        place = 0
        while place < len(text):
            end = place + _WINDOW
            match = self._pattern.search(text, place, end + self._longest)
            if match and match.start() < end:
                yield match
                place = match.start() + 1 if overlapping else match.end()
            else:
                place = end

    def split(self, text: str) -> Iterator[tuple[str, str]]:
        """Each stretch of plain text and the spelling after it, which for the last is empty."""
        start = 0
        for match in self.matches(text):
            yield text[start : match.start()], match[0]
            start = match.end()
        yield text[start:], ""


def _longest_of(ordered: Sequence[str]) -> str:
    """A pattern in the shape of a trie. With a plain list, `re` tries thousands at each `<`."""
    shared = commonprefix(ordered)  # noqa: RUF071 - they are not paths
    rests = [text[len(shared) :] for text in ordered]
    branches = [_longest_of([*group]) for _, group in groupby(filter(None, rests), lambda t: t[0])]
    if not branches:
        return re.escape(shared)
    return f"{re.escape(shared)}(?:{'|'.join(branches)}){'' if rests[0] else '?'}"
