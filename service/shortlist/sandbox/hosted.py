"""A mask that stays in the worker which compiled it.

kbnf holds the GIL while it works, has no limits of its own, and cannot hand over what it has
compiled. So it never runs in the server's process.
"""

import threading
from collections import deque
from itertools import count
from typing import Any, Self

from shortlist.constraints.backends.guidance import Guidance
from shortlist.limits import MASK_SECONDS
from shortlist.sandbox.calls import START, AskMatcher
from shortlist.sandbox.processes import Worker


class Host:
    """Any thread may use it. Its worker ends once nothing refers to it."""

    def __init__(self, worker: Worker, guidance: Guidance) -> None:
        self.guidance = guidance
        self.numbers = count(START + 1)
        self.dropped: deque[int] = deque()
        """Matchers to forget with the next call."""
        self._worker = worker
        self._lock = threading.Lock()

    @property
    def has_ended(self) -> bool:
        return self._worker.has_ended

    def ask(self, number: int, method: str, argument: int | None = None) -> Any:
        with self._lock:
            dropped = tuple(self.dropped.popleft() for _ in range(len(self.dropped)))
            return self._worker.run(AskMatcher(number, method, argument, dropped), MASK_SECONDS)


class HostedMatcher:
    def __init__(self, host: Host, number: int = START) -> None:
        self._host = host
        self._number = number

    def __del__(self) -> None:
        self._host.dropped.append(self._number)

    def allowed(self) -> bytes:
        return bytes(self._host.ask(self._number, "allowed"))

    def forced(self) -> list[int]:
        """Only the server has the model's tokenizer."""
        return self._host.guidance.certain_tokens(*self._host.ask(self._number, "forced_text"))

    def advance(self, token: int) -> None:
        self._host.ask(self._number, "advance", token)

    def is_complete(self) -> bool:
        return bool(self._host.ask(self._number, "is_complete"))

    def copy(self) -> Self:
        self._host.ask(self._number, "copy", twin := next(self._host.numbers))
        return type(self)(self._host, twin)
