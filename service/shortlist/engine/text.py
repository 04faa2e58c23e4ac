"""Turns a stream of token bytes into text that can be sent and never taken back."""

import codecs
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

_FIRST_MARK = 0xD800  # Decoded text never has a surrogate.


@dataclass(frozen=True)
class Stops:
    """The strings that end a text.

    A control token adds nothing to a text, but a stop string may name one. Each named token gets
    a mark: a character that stands for it, both in the stop strings and in the held-back text.
    """

    strings: Sequence[str] = ()
    marks: Mapping[int, str] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, strings: Sequence[str], controls: Mapping[str, int]) -> Self:
        """`controls` maps names to control tokens. A name also stops a text that spells it out."""
        marks, marked, together = dict[int, str](), list(strings), "\0".join(strings)
        for name in sorted((name for name in controls if name in together), key=len, reverse=True):
            mark = marks.setdefault(controls[name], chr(_FIRST_MARK + len(marks)))
            marked = [string.replace(name, mark) for string in marked]
        return cls([*dict.fromkeys([*strings, *marked])], marks)


class TextStream:
    """Holds back half a character, and whatever may yet become a stop string."""

    def __init__(self, stops: Stops) -> None:
        self.stopped = False
        self._stops = stops.strings
        self._marks = stops.marks
        self._without_marks = dict.fromkeys(map(ord, stops.marks.values()))
        self._undecoded = b""
        self._held = ""

    @property
    def held_back(self) -> str:
        """The text that closing the stream now would release."""
        return copy.copy(self).close() if self._held or self._undecoded else ""

    def add(self, token: int, piece: bytes) -> str:
        """Returns the text that is now safe to send."""
        return self._release(piece, "" if piece else self._marks.get(token, ""), last=False)

    def close(self) -> str:
        return self._release(b"", "", last=True)

    def _release(self, piece: bytes, mark: str, *, last: bool) -> str:
        data = self._undecoded + piece
        decoded, used = codecs.utf_8_decode(data, "replace", last)
        self._undecoded = data[used:]
        pending = self._held + decoded + mark
        if hits := [at for stop in self._stops if (at := pending.find(stop)) >= 0]:
            self.stopped, self._held, self._undecoded = True, "", b""
            return pending[: min(hits)].translate(self._without_marks)
        safe = len(pending) if last or not self._stops else self._start_of_possible_stop(pending)
        self._held = pending[safe:]
        return pending[:safe].translate(self._without_marks)

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (
            at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stops)
        )
        return next(starts, len(text))
