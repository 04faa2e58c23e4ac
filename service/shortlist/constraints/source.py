"""The text that verbatim values quote from, and where a quotation may start and end."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.digit_runs import dividing_marks
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_SPANS
from shortlist.types.answer import Span
from shortlist.words import pieces

_LONE_SPACE = re.compile(r"(?<!\s) (?!\s)")


class Source:
    def __init__(self, text: str | None) -> None:
        """None stands for a source that is yet to come, and may hold anything."""
        self.is_known = text is not None
        self.text = "any source" if text is None else text

    def become(self, text: str) -> None:
        """So that one verifier, which may be slow to build, serves text after text."""
        vars(self).clear()
        self.is_known, self.text = True, text

    @cached_property
    def boundaries(self) -> NDArray[np.bool_]:
        """Whether a word starts or ends at each offset. Punctuation marks are words here too."""
        codes = np.frombuffer(f"{self.text} ".encode("utf-32-le"), np.uint32)
        boundaries: NDArray[np.bool_] = codes == ord(" ")
        boundaries[np.cumsum([0, *map(len, pieces(self.text))])] = True
        marks = dividing_marks(self.text)
        boundaries[marks] = boundaries[marks + 1] = True
        return boundaries

    @cached_property
    def _squeezed(self) -> str:
        return " ".join(self.text.split())

    def require_words(self) -> None:
        if not self.text.strip():
            raise InvalidRequest("source", "is blank, so a verbatim value has nothing to quote")

    def contains(self, value: str) -> bool:
        return any(self._places(value))

    def spans(self, value: str) -> tuple[Span, ...]:
        return tuple(islice(self._places(value), MAX_SPANS))

    def _places(self, value: str) -> Iterator[Span]:
        """Where it is a run of whole words. A space in it stands for any run of whitespace."""
        if not value or value != value.strip() or " ".join(value.split()) not in self._squeezed:
            return
        pattern = re.compile(r"\s++".join(map(re.escape, _LONE_SPACE.split(value))))
        found = pattern.search(self.text)
        while found:
            if self.boundaries[found.start()] and self.boundaries[found.end()]:
                yield Span(*found.span())
            found = pattern.search(self.text, found.start() + 1)
