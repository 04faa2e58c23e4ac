"""Turns a stream of token bytes into text that can be sent and never taken back."""

import codecs
import copy
from collections.abc import Sequence


class TextStream:
    """Holds back half a character, and whatever may yet become a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stopped = False
        self._stops = stops
        self._undecoded = b""
        self._held = ""

    @property
    def held_back(self) -> str:
        """What closing it now would release."""
        return copy.copy(self).close() if self._held or self._undecoded else ""

    def add(self, piece: bytes, *, last: bool = False) -> str:
        """Returns the text that this releases."""
        data = self._undecoded + piece
        decoded, used = codecs.utf_8_decode(data, "replace", last)
        self._undecoded = data[used:]
        pending = self._held + decoded
        if hits := [at for stop in self._stops if (at := pending.find(stop)) >= 0]:
            self.stopped, self._held, self._undecoded = True, "", b""
            return pending[: min(hits)]
        safe = len(pending) if last or not self._stops else self._start_of_possible_stop(pending)
        self._held = pending[safe:]
        return pending[:safe]

    def close(self) -> str:
        return self.add(b"", last=True)

    def _start_of_possible_stop(self, text: str) -> int:
        starts = (
            at for at in range(len(text)) if any(s.startswith(text[at:]) for s in self._stops)
        )
        return next(starts, len(text))
