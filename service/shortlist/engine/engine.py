"""The engine's thread, and the inbox through which other threads reach it."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from shortlist.engine.job import Job, Message, Submit
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Listener, Task
from shortlist.errors import Unavailable
from shortlist.model.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineStats:
    waiting: int
    running: int
    sequences_in_use: int
    cache_bytes: int
    model_seconds: float
    preemptions: int


class Engine:
    def __init__(
        self, scheduler: Scheduler, vocabulary: Vocabulary, on_death: Callable[[], object]
    ) -> None:
        """From here on, only the engine's thread uses the scheduler."""
        self._scheduler = scheduler
        self._vocabulary = vocabulary
        self._on_death = on_death
        self._inbox: deque[Message] = deque()
        self._changed = threading.Condition()
        self._closed: str | None = None
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def prepare(self, task: Task, listener: Listener) -> Job:
        """Does the work that needs no model, such as finding the first forced tokens."""
        return Job(task, listener, self._vocabulary)

    def send(self, message: Message) -> None:
        """Never waits for a step. A closed engine has ended its jobs, and refuses new ones."""
        with self._changed:
            if not self._closed:
                self._inbox.append(message)
                self._changed.notify()
            elif isinstance(message, Submit):
                raise Unavailable(self._closed)

    def close(self) -> None:
        self._close("the server is shutting down")
        self._thread.join()

    def stats(self) -> EngineStats:
        scheduler = self._scheduler
        with self._changed:
            waiting = len(scheduler.waiting) + sum(isinstance(m, Submit) for m in self._inbox)
        return EngineStats(
            waiting=waiting,
            running=len(scheduler.running),
            sequences_in_use=scheduler.kv.sequences_in_use,
            cache_bytes=scheduler.kv.saved_bytes,
            model_seconds=scheduler.kv.model_seconds,
            preemptions=scheduler.preemptions,
        )

    def _run(self) -> None:
        try:
            while not self._closed:
                is_busy = self._scheduler.step()
                self._read_inbox(wait=not is_busy)
        except BaseException:
            _log.exception("the engine died")
            self._close("the engine died")
            self._on_death()
        self._read_inbox(wait=False)
        for job in [*self._scheduler.running, *self._scheduler.waiting]:
            job.conclude(Unavailable(self._closed))
            job.flush()

    def _read_inbox(self, *, wait: bool) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._inbox or self._closed or not wait)
            while self._inbox:
                self._scheduler.receive(self._inbox.popleft())

    def _close(self, reason: str) -> None:
        with self._changed:
            self._closed = self._closed or reason
            self._changed.notify()
