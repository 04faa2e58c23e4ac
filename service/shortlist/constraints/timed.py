"""Keeps one request's masks from holding up the engine."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self, TypeVar

from shortlist.errors import LimitExceeded
from shortlist.limits import DRAW_SECONDS
from shortlist.types.constraint import Matcher

_Result = TypeVar("_Result")


class _Clock(threading.local):
    """A thread's CPU time, plus the CPU time that workers have spent on its calls."""

    elsewhere = 0.0

    def now(self) -> float:
        return time.thread_time() + self.elsewhere


clock = _Clock()


@dataclass
class _Draw:
    seconds: float = 0.0


@dataclass(frozen=True)
class TimedMatcher:
    """Limits the total time of one draw's masks. The mask worker limits each mask alone."""

    _matcher: Matcher
    _draw: _Draw = field(default_factory=_Draw)
    """Shared with the matcher's copies, since one draw can start a branch per candidate."""

    def allowed(self) -> bytes:
        return self._timed(self._matcher.allowed)

    def forced(self) -> list[int]:
        return self._timed(self._matcher.forced)

    def advance(self, token: int) -> None:
        self._timed(lambda: self._matcher.advance(token))

    def is_complete(self) -> bool:
        return self._timed(self._matcher.is_complete)

    def copy(self) -> Self:
        return type(self)(self._matcher.copy(), self._draw)

    def for_next_draw(self) -> Self:
        return type(self)(self._matcher)

    def untimed_copy(self) -> Matcher:
        return self._matcher.copy()

    def _timed(self, call: Callable[[], _Result]) -> _Result:
        if self._draw.seconds > DRAW_SECONDS:
            raise LimitExceeded(f"takes more than the limit of {DRAW_SECONDS:g} s a token")
        started = clock.now()
        try:
            return call()
        finally:
            self._draw.seconds += clock.now() - started
