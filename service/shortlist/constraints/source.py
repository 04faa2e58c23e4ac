"""The text that verbatim values quote from, and where a quotation may start and end."""

import re
from collections.abc import Iterator, Set
from functools import cached_property
from itertools import islice

import numpy as np
import regex
from numpy.typing import NDArray

from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_SPANS
from shortlist.types.answer import Span
from shortlist.words import pieces

_POINTS, _APOSTROPHES = ".\u066b\uff0e", "'\u2019\u066c"
_POINT, _APOSTROPHE = f"[{_POINTS}]", f"[{_APOSTROPHES}]"
_MARK, _NO_COMMA = f"[,{_POINTS}{_APOSTROPHES}]", f"[{_POINTS}{_APOSTROPHES}]"
_FIRST_GROUP, _DECIMALS = r"(?!0)\d{1,3}", rf"(?:{_POINT}\d++)?"

_WITHOUT_COMMAS = rf"""
      \d++ {_POINT} \d++                                        # 1060.50
    | {_FIRST_GROUP} (?:{_APOSTROPHE}\d{{3}})++ {_DECIMALS}     # 1'060.50
    | {_FIRST_GROUP} (?:\.\d{{3}})++                            # 1.060.500
"""
_IN_GROUPS = rf"""
      {_FIRST_GROUP} (?:,\d{{3}})++ {_DECIMALS}                 # 1,060.50
    | (?!0)\d\d? (?:,\d\d(?=,))++ ,\d{{3}} {_DECIMALS}          # 12,34,567.50
    | {_FIRST_GROUP} (?:{_NO_COMMA}\d{{3}})++ ,\d++             # 1.060,50
"""
_WITH_A_DECIMAL_COMMA = rf"(?:0|{_FIRST_GROUP}) ,\d++ | (?!0)\d++ ,\d\d?"

_NOT_A_DATES_END = r"(?<!\d[-/]\d\d?[-/])"
_NOT_A_DATES_START = r"(?![-/]\d\d?[-/]\d)"
_NOT_AFTER_A_VALUE = r"(?<!\S,|\d:|\d{4}-(?=\d\d,))"  # A row's cell, an hour, or a month's year.
_NOT_IN_A_LIST = r"(?!(?<=\[)[\d.,]++\])"
_NOT_BEFORE_A_VALUE = r"(?!,\S|:\d\d)"  # A row's cell, or an hour's minutes.
_NOT_A_WHOLE_LINE = r"(?!^[\d.,]++\r?$)"
_HEADINGS = regex.compile(r'\p{L}"?,"?\p{L}')
"""Marks a table. Under `width,height`, even the line `100,200` is two values."""
_LONE_SPACE = re.compile(r"(?<!\s) (?!\s)")


class Source:
    def __init__(self, text: str | None) -> None:
        """A `text` of None stands for a source that is not known yet, and may hold anything."""
        self.is_known = text is not None
        self.text = "any source" if text is None else text

    def become(self, text: str) -> None:
        """Changes the text, so that a verifier that is slow to build can serve many sources."""
        vars(self).clear()
        self.is_known, self.text = True, text

    @cached_property
    def boundaries(self) -> NDArray[np.bool_]:
        """Whether a word starts or ends at each offset. Punctuation marks are words here too."""
        codes = np.frombuffer(f"{self.text} ".encode("utf-32-le"), np.uint32)
        boundaries: NDArray[np.bool_] = codes == ord(" ")
        boundaries[np.cumsum([0, *map(len, pieces(self.text))])] = True
        marks = _dividing_marks(self.text)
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
        """Where the value occurs as whole words. A space in it matches any run of whitespace."""
        if not value or value != value.strip() or " ".join(value.split()) not in self._squeezed:
            return
        pattern = re.compile(r"\s++".join(map(re.escape, _LONE_SPACE.split(value))))
        found = pattern.search(self.text)
        while found:
            if self.boundaries[found.start()] and self.boundaries[found.end()]:
                yield Span(*found.span())
            found = pattern.search(self.text, found.start() + 1)


class KnownQuotations(Source):
    """Stands for a long source, in which it is already known which values occur."""

    def __init__(self, values: Set[str]) -> None:
        """The values have single spaces."""
        super().__init__(None)
        self._values = values

    def contains(self, value: str) -> bool:
        return " ".join(value.split()) in self._values


def _numbers(with_commas: str) -> regex.Pattern[str]:
    """A regex for numbers with a point, comma or apostrophe. One with commas must stand alone."""
    return regex.compile(
        rf"""
        (?<!\d) (?=\d++{_MARK}\d) {_NOT_A_DATES_END}
        (?: (?<!\d{_MARK}) {_NOT_AFTER_A_VALUE} {_NOT_IN_A_LIST} (?:{with_commas})
            (?!{_MARK}?\d) {_NOT_BEFORE_A_VALUE}
          | (?<!\d{_NO_COMMA}) (?:{_WITHOUT_COMMAS}) (?!{_NO_COMMA}?\d)
        ) {_NOT_A_DATES_START}
        """,
        regex.VERBOSE | regex.MULTILINE,
    )


_IN_PROSE = _numbers(f"{_IN_GROUPS} | {_NOT_A_WHOLE_LINE} (?:{_WITH_A_DECIMAL_COMMA})")
_IN_A_TABLE = _numbers(f"{_NOT_A_WHOLE_LINE} (?:{_IN_GROUPS} | {_WITH_A_DECIMAL_COMMA})")


def _dividing_marks(text: str) -> NDArray[np.intp]:
    """The offsets of the commas and points that stand between two numbers, and not within one.

    `1,060.50` is one number, so a quotation cannot end at `1,060`. `4,7,9` is three values, and
    `2024-03-01,4500` is two. Unclear cases are divided: the model can then quote a part or the
    whole, while digits that are wrongly joined put the right value out of its reach.
    """
    characters = np.frombuffer(text.encode("utf-32-le"), "<U1")
    is_digit = np.char.isdecimal(characters)
    divides = np.isin(characters, [*f",{_POINTS}{_APOSTROPHES}"])
    divides &= np.append(False, is_digit)[:-1] & np.append(is_digit, False)[1:]
    if divides.any():
        for number in (_IN_A_TABLE if _HEADINGS.search(text) else _IN_PROSE).finditer(text):
            divides[number.start() : number.end()] = False
    return np.flatnonzero(divides)
