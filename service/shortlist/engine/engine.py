"""The engine's thread, and the verbs that other threads use: submit, cancel and wake."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

from shortlist.engine.job import Job
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Listener, Task
from shortlist.errors import Unavailable
from shortlist.model.protocol import Model
from shortlist.model.vocabulary import Vocabulary

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineStats:
    waiting: int
    running: int
    sequences_in_use: int
    cache_bytes: int
    model_seconds: float


class Engine:
    def __init__(
        self,
        model: Model,
        vocabulary: Vocabulary,
        *,
        max_running: int,
        cache_bytes: int,
        express_cells: int,
        on_death: Callable[[], object],
    ) -> None:
        self._scheduler = Scheduler(
            model, max_running=max_running, cache_bytes=cache_bytes, express_cells=express_cells
        )
        self._vocabulary = vocabulary
        self._on_death = on_death
        self._lock = threading.Lock()
        self._arrivals: list[Job] = []
        self._closed: str | None = None
        self._work = threading.Event()
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def prepare(self, task: Task, listener: Listener) -> Job:
        """Does the work that needs no model, such as finding the first forced tokens."""
        return Job(task, listener, self._vocabulary)

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._closed:
                raise Unavailable(self._closed)
            self._arrivals.append(job)
        self.wake()

    def cancel(self, job: Job) -> None:
        """Its sequences are free before the next decode. It is harmless on a finished job."""
        job.cancelled = True
        self.wake()

    def wake(self) -> None:
        """Says that a pruner may now have an answer."""
        self._work.set()

    def close(self) -> None:
        self._closed = self._closed or "the server is shutting down"
        self.wake()
        self._thread.join()

    def stats(self) -> EngineStats:
        scheduler = self._scheduler
        return EngineStats(
            waiting=len(scheduler.waiting) + len(self._arrivals),
            running=len(scheduler.running),
            sequences_in_use=scheduler.seating.sequences_in_use,
            cache_bytes=scheduler.prompts.cache.bytes_used,
            model_seconds=scheduler.model_seconds,
        )

    def _run(self) -> None:
        try:
            while not self._closed:
                self._work.clear()
                self._take_arrivals()
                if not self._scheduler.step() and not self._closed:
                    self._work.wait()
        except BaseException:
            _log.exception("the engine died")
            self._closed = "the engine died"
            self._on_death()
        self._take_arrivals()
        for job in [*self._scheduler.running, *self._scheduler.waiting]:
            job.conclude(Unavailable(self._closed))
            job.flush()

    def _take_arrivals(self) -> None:
        with self._lock:
            self._scheduler.waiting += self._arrivals
            self._arrivals.clear()
