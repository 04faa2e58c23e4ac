"""The one thread on which all of a server's models run, a step at a time.

ggml's worker threads belong to the thread that calls it. So the models share one set of them, and
never spin against each other. The next step goes to the busy model that has had least time.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from shortlist.errors import Unavailable

_log = logging.getLogger(__name__)
_Message = TypeVar("_Message")
_Message_contra = TypeVar("_Message_contra", contravariant=True)

_CREDIT_SECONDS = 0.25
"""How far ahead of the others a model starts after a pause, so that a quick call runs at once."""
_CONTENDED_SECONDS = 1.0
"""How long a model keeps its steps short after it last had to share the thread."""


class Stepper(Protocol[_Message_contra]):
    """One model's scheduler. Only the thread of its Turns uses it."""

    def receive(self, message: _Message_contra) -> None: ...

    def step(self, *, keeps_short: bool) -> bool:
        """Returns False if nothing can happen until the next message."""

    def end_all(self, error: Exception) -> None:
        """Fails the work that is left."""


@dataclass(eq=False)
class Seat(Generic[_Message]):
    stepper: Stepper[_Message]
    inbox: deque[_Message] = field(default_factory=deque)
    is_busy: bool = False
    seconds: float = 0.0
    """The time that it has had. Time that it did not ask for is not saved up."""
    contended_until: float = 0.0


class Turns:
    def __init__(self, on_death: Callable[[], object]) -> None:
        self._on_death = on_death
        self._seats: list[Seat[Any]] = []
        self._least_seconds = 0.0
        self.changed = threading.Condition()
        """Guards the seats' inboxes."""
        self._closed: str | None = None
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def seat(self, stepper: Stepper[_Message]) -> Seat[_Message]:
        with self.changed:
            self._seats.append(seat := Seat(stepper))
        return seat

    def send(self, seat: Seat[_Message], message: _Message, *, is_new_work: bool) -> None:
        """Never waits for a step. Once closed, it has ended all work, and refuses more."""
        with self.changed:
            if not self._closed:
                seat.inbox.append(message)
                self.changed.notify()
            elif is_new_work:
                raise Unavailable(self._closed)

    def close(self) -> None:
        self._close("the server is shutting down")
        self._thread.join()

    def _run(self) -> None:
        try:
            while seat := self._next():
                self._step(seat)
        except BaseException:
            _log.exception("the engine died")
            self._close("the engine died")
            self._on_death()
        self._read_inboxes()
        for seat in self._seats:
            seat.stepper.end_all(Unavailable(self._closed))

    def _next(self) -> Seat[Any] | None:
        """Waits for a model that has work. Returns None once closed."""
        with self.changed:
            self.changed.wait_for(
                lambda: self._closed or any(seat.is_busy or seat.inbox for seat in self._seats)
            )
            if self._closed:
                return None
            self._read_inboxes()
            return min((s for s in self._seats if s.is_busy), key=lambda seat: seat.seconds)

    def _step(self, seat: Seat[Any]) -> None:
        self._least_seconds = max(self._least_seconds, seat.seconds)
        started = time.perf_counter()
        seat.is_busy = seat.stepper.step(keeps_short=started < seat.contended_until)
        seat.seconds += (now := time.perf_counter()) - started
        for other in self._seats if seat.is_busy else ():
            if other.is_busy and other is not seat:
                other.contended_until = now + _CONTENDED_SECONDS

    def _read_inboxes(self) -> None:
        with self.changed:
            for seat in self._seats:
                if seat.inbox and not seat.is_busy:
                    seat.is_busy = True
                    seat.seconds = max(seat.seconds, self._least_seconds - _CREDIT_SECONDS)
                while seat.inbox:
                    seat.stepper.receive(seat.inbox.popleft())

    def _close(self, reason: str) -> None:
        with self.changed:
            self._closed = self._closed or reason
            self.changed.notify()
