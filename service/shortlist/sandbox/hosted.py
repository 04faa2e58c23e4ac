"""A mask stays in the worker that compiled it, which is then its host.

A few hundred bytes of grammar can make one mask take minutes and gigabytes, long after the
first, and only a process can be stopped. kbnf also holds the GIL while it works.
"""

import threading
from collections import deque
from dataclasses import dataclass
from itertools import count
from typing import Self

from shortlist.limits import MASK_SECONDS
from shortlist.sandbox.masks import START, Bookkeeping, Look, Outlook
from shortlist.sandbox.processes import Worker

_MOST_GROWTH_BYTES = 32 << 20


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

    def look(self, number: int, tokens: tuple[int, ...], *, at_forced: bool) -> Outlook:
        with self._lock:
            unsent = tuple(self._unsent.popleft() for _ in range(len(self._unsent)))
            return self._worker.run(Look(unsent, number, tokens, at_forced), MASK_SECONDS)


class HostedMatcher:
    """Asks its host about once a token: moves and copies go with the next question."""

    def __init__(self, host: Host, number: int) -> None:
        self._host = host
        self._number = number
        self._unsent: list[int] = []
        self._outlook: Outlook | None = None

    def __del__(self) -> None:
        self._host.forget(self._number)

    def allowed(self) -> bytes:
        if self._outlook is None or self._outlook.allowed is None:
            self._look(at_forced=False)
        assert self._outlook is not None and self._outlook.allowed is not None
        if isinstance(self._outlook.allowed, Exception):
            raise self._outlook.allowed
        return self._outlook.allowed

    def forced(self) -> list[int]:
        return self._look(at_forced=True).forced

    def advance(self, token: int) -> None:
        self._unsent.append(token)
        self._outlook = None

    def is_complete(self) -> bool:
        return (self._outlook or self._look(at_forced=False)).is_complete

    def copy(self) -> Self:
        twin = type(self)(self._host, self._host.copy(self._number))
        twin._unsent, twin._outlook = self._unsent.copy(), self._outlook
        return twin

    def _look(self, *, at_forced: bool) -> Outlook:
        tokens, self._unsent = tuple(self._unsent), []
        self._outlook = self._host.look(self._number, tokens, at_forced=at_forced)
        return self._outlook
