"""Says where in a finished text the mask overruled the model, and what the model wanted there.

One token may not show what was meant. After `2`, a `.` may end a sentence or begin `2.5`. A model
mostly copies such numbers from the prompt, so the prompt's own numbers settle it.
"""

import codecs
import re
from bisect import bisect_left
from functools import cached_property
from itertools import accumulate

from shortlist.constraints.changes import Wish
from shortlist.engine.task import FinishedBranch

_LONGEST_NUMBER = 40
_MOST_ALIKE = 16
_LAST_DIGITS = re.compile(r"(?<![\d.])\d+\Z")
_NEXT_DIGITS = re.compile(r"\d{1,18}")
_FIRST_GROUP = re.compile(r"(?<![\d.])\d{1,2},\Z")
_RESTS = {".": r"\.\d+", ",": r",\d{3}(?!\d)", "0": r"0+[1-9]\d*"}
"""For each token that may be unclear, how a number goes on if it does: 2.5, 1,200 and 007."""


class WishReader:
    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def read(self, branch: FinishedBranch) -> tuple[Wish, ...]:
        decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        offsets = [*accumulate((len(decode(token.piece)) for token in branch.tokens), initial=0)]
        return tuple(
            self._wish(branch.text, offsets[at], piece.decode(errors="replace"))
            for at, piece in branch.overruled
        )

    def _wish(self, text: str, offset: int, token: str) -> Wish:
        start = max(0, offset - _LONGEST_NUMBER)
        if digits := _LAST_DIGITS.search(text, start, offset):
            if token in _RESTS and (rest := self._rest(digits[0], token, _RESTS[token])):
                return Wish(offset, rest, is_copied=True)
            is_copied = token.isdecimal() and bool(self._rest(digits[0], token, r"\d"))
            return Wish(offset, token, is_copied)
        if token.isdecimal() and (group := _FIRST_GROUP.search(text, start, offset)):
            rest = self._rest(group[0], token, r"\d{3}(?!\d)")  # In `[1,`, the comma was allowed.
            return Wish(offset - 1, rest, is_copied=True) if rest else Wish(offset, token)
        if token == "0" and (written := _NEXT_DIGITS.match(text, offset)):
            # The model was copying 09:30, and 9 is all that it meant.
            return Wish(offset, self._rest("0", written[0], rf"{written[0]}(?!\d)") or token)
        return Wish(offset, token)

    def _rest(self, begun: str, wanted: str, pattern: str) -> str:
        """What follows `begun` in a number of the prompt, if it starts as wanted and matches."""
        first = bisect_left(self._numbers, begun + wanted)
        for number in self._numbers[first : first + _MOST_ALIKE]:
            found = re.match(pattern, number[len(begun) :])
            if found and number.startswith(begun + wanted):
                return found[0]
        return ""

    @cached_property
    def _numbers(self) -> list[str]:
        """Sorted. `4,120` may be one number or two, so it is there both ways."""
        whole = re.findall(r"\d+(?:[.,]\d+)+", self._prompt)
        return sorted({*whole, *re.findall(r"\d+", self._prompt)})
