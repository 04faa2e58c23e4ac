"""The calls that make a worker the host of a mask, and then use it. Each `run` happens there."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.errors import MaskError
from shortlist.types.matcher import Matcher
from shortlist.types.outline import Outline

START = 0
"""The number of the matcher that is never advanced."""

_matchers: dict[int, Matcher] = {}


@dataclass(frozen=True)
class _WarmUp:
    example: Constraint
    quotes_source: bool
    warm_up = None

    def run(self, libraries: Libraries) -> object:
        Compile(self.example, "").run(libraries)
        return self.quotes_source and libraries.trie


@dataclass(frozen=True)
class Compile:
    """Gives the keywords that it does not enforce, and its outline. Raises InvalidRequest."""

    constraint: Constraint
    source: str | None

    @property
    def warm_up(self) -> _WarmUp:
        return _WarmUp(self.constraint.example(), self.constraint.quotes_source)

    def run(self, libraries: Libraries) -> tuple[tuple[str, ...], Outline]:
        self.constraint.verifier(self.source)
        mask = self.constraint.compile(libraries, self.source)
        with self.constraint.as_invalid_request():  # All that comes before the first draw.
            matcher = mask.start.copy()
            for token in matcher.forced():
                matcher.advance(token)
            matcher.allowed()
        _matchers[START] = mask.start
        return mask.checked_afterwards, self.constraint.outline()


class Outlook(NamedTuple):
    forced: list[int]
    """The matcher has moved past these, and the rest is as it stands there."""
    is_complete: bool
    allowed: bytes | str
    """Or why there is no mask. That is met only by a branch that goes on to draw."""


class Look(NamedTuple):
    """Moves a matcher past some tokens, and says what may follow them."""

    origin: int
    number: int
    """What the matcher is called afterwards."""
    tokens: tuple[int, ...]
    past_forced: bool = False
    takes_origin: bool = False
    """Otherwise a copy moves."""
    forgotten: tuple[int, ...] = ()
    cpu: int | None = None
    """The asker's, which is free while it waits. Waking a host on another takes twice as long."""

    @property
    def warm_up(self) -> None:
        return None

    def run(self, libraries: Libraries) -> Outlook:
        if self.cpu is not None:
            with suppress(OSError):
                os.sched_setaffinity(0, {self.cpu})
        for number in self.forgotten:
            _matchers.pop(number, None)  # It may have moved on, or been a lost worker's.
        matcher = _matchers.pop(self.origin) if self.takes_origin else _matchers[self.origin].copy()
        _matchers[self.number] = matcher
        for token in self.tokens:
            matcher.advance(token)
        forced = matcher.forced() if self.past_forced else []
        for token in forced:
            matcher.advance(token)
        is_complete = matcher.is_complete()
        try:
            return Outlook(forced, is_complete, matcher.allowed())
        except MaskError as error:
            return Outlook(forced, is_complete, str(error))
