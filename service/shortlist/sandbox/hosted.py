"""A mask stays in the worker that compiled it, which is then its host.

A few hundred bytes of grammar can make one mask take minutes and gigabytes, long after the
first, and only a process can be stopped. kbnf also holds the GIL while it works.
"""

import ctypes
import threading
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Self

from shortlist.limits import MASK_SECONDS
from shortlist.sandbox.masks import START, Bookkeeping, Look, Outlook
from shortlist.sandbox.processes import Worker

_MOST_GROWTH_BYTES = 32 << 20
_current_cpu = getattr(ctypes.PyDLL(None), "sched_getcpu", lambda: None)


@dataclass(frozen=True)
class Compiled:
    host: "Host"
    checked_afterwards: tuple[str, ...]
    size: int
    """The bytes that its host took for itself."""
    is_slow: bool


class Host:
    """Any thread may use it. Its worker ends once nothing refers to it."""

    def __init__(self, worker: Worker) -> None:
        self.has_served = False
        """Whether a call has got to its result on this mask."""
        self._worker = worker
        self._first_peak = worker.peak_bytes
        self._lock = threading.Lock()
        self._numbers = count(START + 1)
        self._unsent: deque[Bookkeeping] = deque()

    @property
    def is_spent(self) -> bool:
        """Whether it has ended, or has grown by more than it can be trusted to give back."""
        worker = self._worker
        return worker.has_ended or worker.peak_bytes > self._first_peak + _MOST_GROWTH_BYTES

    def start(self) -> "HostedMatcher":
        return HostedMatcher(self, self.copy(START))

    def copy(self, number: int) -> int:
        self._unsent.append((twin := next(self._numbers), number))
        return twin

    def forget(self, number: int) -> None:
        self._unsent.append((number, None))

    def look(self, number: int, tokens: tuple[int, ...], *, past_forced: bool) -> Outlook:
        with self._lock:
            unsent = tuple(self._unsent.popleft() for _ in range(len(self._unsent)))
            call = Look(unsent, number, tokens, past_forced, _current_cpu())
            return self._worker.run(call, MASK_SECONDS)


class HostedMatcher:
    """Asks its host once a draw. Moves and copies go with the next question.

    After `forced`, it must be moved past all of those tokens before it has another mask.
    """

    def __init__(self, host: Host, number: int) -> None:
        self._host = host
        self._number = number
        self._unsent: tuple[int, ...] = ()
        self._behind = 0
        """The forced tokens that its host has moved past, and it has not."""
        self._outlook: Outlook | None = None

    def __del__(self) -> None:
        self._host.forget(self._number)

    def allowed(self) -> bytes:
        assert not self._behind
        allowed = (self._outlook or self._look(past_forced=False)).allowed
        if isinstance(allowed, Exception):
            raise allowed
        return allowed

    def forced(self) -> list[int]:
        return self._look(past_forced=True).forced

    def advance(self, token: int) -> None:
        if self._behind:
            self._behind -= 1
        else:
            self._unsent, self._outlook = (*self._unsent, token), None

    def is_complete(self) -> bool:
        return not self._behind and (self._outlook or self._look(past_forced=False)).is_complete

    def copy(self) -> Self:
        twin = type(self)(self._host, self._host.copy(self._number))
        twin._unsent, twin._behind, twin._outlook = self._unsent, self._behind, self._outlook
        return twin

    def _look(self, *, past_forced: bool) -> Outlook:
        assert not self._behind
        tokens, self._unsent = self._unsent, ()
        self._outlook = self._host.look(self._number, tokens, past_forced=past_forced)
        self._behind = len(self._outlook.forced)
        return self._outlook
