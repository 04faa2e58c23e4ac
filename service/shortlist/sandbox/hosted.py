"""A mask stays in the worker that compiled it, which is then its host.

A few hundred bytes of grammar can make one mask take minutes and gigabytes, long after the
first, and only a process can be stopped. kbnf also holds the GIL while it works.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Self
from weakref import WeakSet

from shortlist.errors import LimitExceeded, MaskError
from shortlist.limits import MASK_SECONDS
from shortlist.sandbox.masks import START, Look, Outlook
from shortlist.sandbox.processes import Worker, WorkerLost
from shortlist.types.outline import Outline

_MOST_GROWTH_BYTES = 32 << 20
_current_cpu = getattr(ctypes.PyDLL(None), "sched_getcpu", lambda: None)


@dataclass(frozen=True)
class Compiled:
    host: "Host"
    checked_afterwards: tuple[str, ...]
    outline: Outline
    is_slow: bool


@dataclass(eq=False)
class _Position:
    """A matcher in a worker. Copies share it until they move on."""

    number: int
    length: int
    worker: Worker
    forgotten: deque[int]
    holders: WeakSet["HostedMatcher"] = field(default_factory=WeakSet)

    def __del__(self) -> None:
        self.forgotten.append(self.number)


class Host:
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
        self, origin: _Position | None, tokens: list[int], *, past_forced: bool
    ) -> tuple[_Position, Outlook]:
        """`tokens` are all since the start, so that a new worker can find its way there too."""
        with self._lock:
            if not self._worker.is_closed:  # It may yet turn out to have been killed.
                with suppress(WorkerLost):
                    return self._look(origin, tokens, past_forced)
            return self._look(origin, tokens, past_forced)

    def _look(
        self, origin: _Position | None, tokens: list[int], past_forced: bool
    ) -> tuple[_Position, Outlook]:
        self._recover(origin, tokens)
        position = _Position(next(self._numbers), len(tokens), self._worker, self._forgotten)
        if origin is None:
            call = Look(START, position.number, tuple(tokens), past_forced)
        else:
            rest, is_last = tuple(tokens[origin.length :]), len(origin.holders) == 1
            call = Look(origin.number, position.number, rest, past_forced, takes_origin=is_last)
        outlook = self._ask(call)
        position.length += len(outlook.forced)
        return position, outlook

    def _recover(self, origin: _Position | None, tokens: list[int]) -> None:
        """Does again what was lost with a worker. If that is too slow, the caller must retry."""
        try:
            if self._worker.is_closed:
                self._worker = self._replacement()
            if origin and origin.worker is not self._worker:
                self._ask(Look(START, origin.number, tuple(tokens[: origin.length])))
                origin.worker = self._worker
        except LimitExceeded:
            raise WorkerLost from None

    def _ask(self, call: Look) -> Outlook:
        forgotten = tuple(self._forgotten.popleft() for _ in range(len(self._forgotten)))
        call = call._replace(forgotten=forgotten, cpu=_current_cpu())
        return self._worker.run(call, MASK_SECONDS)


class HostedMatcher:
    """Asks its host once a draw. Moves and copies go with the next question.

    After `forced`, it must be moved past all of those tokens before it has another mask.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._tokens: list[int] = []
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
        self._tokens.append(token)

    def is_complete(self) -> bool:
        return not self._is_behind and (self._outlook or self._look(past_forced=False)).is_complete

    def copy(self) -> Self:
        twin = type(self)(self._host)
        twin._tokens, twin._outlook = self._tokens.copy(), self._outlook
        if self._position:
            twin._hold(self._position)
        return twin

    @property
    def _is_behind(self) -> bool:
        """Whether its host has moved past forced tokens that it has not."""
        return self._position is not None and len(self._tokens) < self._position.length

    def _look(self, *, past_forced: bool) -> Outlook:
        assert not self._is_behind
        position, outlook = self._host.look(self._position, self._tokens, past_forced=past_forced)
        self._hold(position)
        self._outlook = outlook
        return outlook

    def _hold(self, position: _Position) -> None:
        if self._position:
            self._position.holders.discard(self)
        position.holders.add(self)
        self._position = position
