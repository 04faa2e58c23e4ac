"""Keeps one request's masks from holding up the engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from shortlist.errors import MaskError
from shortlist.limits import MASK_SECONDS
from shortlist.types.matcher import Matcher

_Result = TypeVar("_Result")


@dataclass
class _Clock:
    timed_out: bool = False


@dataclass(frozen=True)
class TimedMatcher:
    """Native code cannot be interrupted. So after one slow call, all copies refuse any more."""

    _matcher: Matcher
    _clock: _Clock = field(default_factory=_Clock)

    def allowed(self) -> bytes:
        return self._timed(self._matcher.allowed)

    def forced(self) -> list[int]:
        return self._timed(self._matcher.forced)

    def advance(self, token: int) -> None:
        self._timed(lambda: self._matcher.advance(token))

    def is_complete(self) -> bool:
        return self._timed(self._matcher.is_complete)

    def copy(self) -> Self:
        return replace(self, _matcher=self._matcher.copy())

    def untimed_copy(self) -> Matcher:
        """However slow its calls are, they do not count against the others."""
        return self._matcher.copy()

    def _timed(self, call: Callable[[], _Result]) -> _Result:
        if self._clock.timed_out:
            raise MaskError(f"one mask took over {MASK_SECONDS:g} s; is the grammar ambiguous?")
        started = time.thread_time()
        try:
            return call()
        finally:
            self._clock.timed_out = time.thread_time() - started > MASK_SECONDS
