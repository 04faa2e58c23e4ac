"""Mask workers: a compiled mask stays in the process that compiled it."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Self
from weakref import WeakSet

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.errors import LimitExceeded, MaskError
from shortlist.limits import MASK_SECONDS
from shortlist.sandbox.processes import Worker, WorkerLost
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
        mask = self.constraint.compile(libraries, self.source)
        with self.constraint.as_invalid_request():  # All that comes before the first draw.
            matcher = mask.start.copy()
            for token in matcher.forced():
                matcher.advance(token)
            matcher.allowed()
        _matchers[START] = mask.start
        return mask.checked_afterwards, mask.outline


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


_MOST_GROWTH_BYTES = 32 << 20
_current_cpu = getattr(ctypes.PyDLL(None), "sched_getcpu", lambda: None)


@dataclass(frozen=True)
class Compiled:
    worker: "MaskWorker"
    checked_afterwards: tuple[str, ...]
    outline: Outline
    is_slow: bool


class _History(NamedTuple):
    """A matcher's tokens as a linked list, so that copying and appending take constant time."""

    length: int = 0
    token: int = -1
    earlier: "_History | None" = None

    def since(self, start: int) -> tuple[int, ...]:
        tokens, link = [], self
        while link.length > start and link.earlier:
            tokens.append(link.token)
            link = link.earlier
        return tuple(reversed(tokens))


@dataclass(eq=False)
class _Position:
    """A matcher in a worker. Copies share it until they move on."""

    number: int
    length: int
    worker: Worker
    forgotten: deque[int]
    holders: WeakSet["RemoteMatcher"] = field(default_factory=WeakSet)

    def __del__(self) -> None:
        self.forgotten.append(self.number)


class MaskWorker:
    """Any thread may use it. Its worker ends once nothing refers to it."""

    def __init__(self, worker: Worker, replacement: Callable[[], Worker]) -> None:
        self.has_served = False
        """Whether a call has got to its result on this mask."""
        self._worker = self._first_worker = worker
        self._first_size = worker.size
        self._replacement = replacement
        self._lock = threading.Lock()
        self._numbers = count(START + 1)
        self._forgotten: deque[int] = deque()

    @property
    def size(self) -> int:
        """The bytes that it has taken for itself."""
        return self._worker.size

    @property
    def is_spent(self) -> bool:
        """Whether it has lost a worker, or grown by more than it can be trusted to give back."""
        return self._first_worker.has_ended or self.size > self._first_size + _MOST_GROWTH_BYTES

    def look(
        self, origin: _Position | None, history: _History, *, past_forced: bool
    ) -> tuple[_Position, Outlook]:
        """`tokens` are all since the start, so that a new worker can find its way there too."""
        with self._lock:
            if not self._worker.is_closed:  # It may yet turn out to have been killed.
                with suppress(WorkerLost):
                    return self._look(origin, history, past_forced)
            return self._look(origin, history, past_forced)

    def _look(
        self, origin: _Position | None, history: _History, past_forced: bool
    ) -> tuple[_Position, Outlook]:
        self._recover(origin, history)
        position = _Position(next(self._numbers), history.length, self._worker, self._forgotten)
        if origin is None:
            call = Look(START, position.number, history.since(0), past_forced)
        else:
            rest, is_last = history.since(origin.length), len(origin.holders) == 1
            call = Look(origin.number, position.number, rest, past_forced, takes_origin=is_last)
        outlook = self._ask(call)
        position.length += len(outlook.forced)
        return position, outlook

    def _recover(self, origin: _Position | None, history: _History) -> None:
        """Does again what was lost with a worker. If that is too slow, the caller must retry."""
        try:
            if self._worker.is_closed:
                self._worker = self._replacement()
            if origin and origin.worker is not self._worker:
                self._ask(Look(START, origin.number, history.since(0)[: origin.length]))
                origin.worker = self._worker
        except LimitExceeded:
            raise WorkerLost from None

    def _ask(self, call: Look) -> Outlook:
        forgotten = tuple(self._forgotten.popleft() for _ in range(len(self._forgotten)))
        call = call._replace(forgotten=forgotten, cpu=_current_cpu())
        return self._worker.run(call, MASK_SECONDS)


class RemoteMatcher:
    """Asks its host once a draw. Moves and copies go with the next question.

    After `forced`, it must be moved past all of those tokens before it has another mask.
    """

    def __init__(self, worker: MaskWorker) -> None:
        self._worker = worker
        self._history = _History()
        self._position: _Position | None = None
        self._outlook: Outlook | None = None

    def allowed(self) -> bytes:
        assert not self._is_behind
        allowed = (self._outlook or self._look(past_forced=False)).allowed
        if isinstance(allowed, str):
            raise MaskError(allowed)
        return allowed

    def forced(self) -> list[int]:
        return self._look(past_forced=True).forced

    def advance(self, token: int) -> None:
        if not self._is_behind:
            self._outlook = None
        self._history = _History(self._history.length + 1, token, self._history)

    def is_complete(self) -> bool:
        return not self._is_behind and (self._outlook or self._look(past_forced=False)).is_complete

    def copy(self) -> Self:
        twin = type(self)(self._worker)
        twin._history, twin._outlook = self._history, self._outlook
        if self._position:
            twin._hold(self._position)
        return twin

    @property
    def _is_behind(self) -> bool:
        """Whether its host has moved past forced tokens that it has not."""
        return self._position is not None and self._history.length < self._position.length

    def _look(self, *, past_forced: bool) -> Outlook:
        assert not self._is_behind
        position, outlook = self._worker.look(
            self._position, self._history, past_forced=past_forced
        )
        self._hold(position)
        self._outlook = outlook
        return outlook

    def _hold(self, position: _Position) -> None:
        if self._position:
            self._position.holders.discard(self)
        position.holders.add(self)
        self._position = position
