"""A generating model's engine, as other threads reach it."""

from dataclasses import dataclass

from shortlist.engine.job import Job, Message, Submit
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Listener, Task
from shortlist.engine.turns import Turns
from shortlist.model.vocabulary import Vocabulary


@dataclass(frozen=True)
class EngineStats:
    waiting: int
    running: int
    model_seconds: float
    sequences_in_use: int = 0
    cache_bytes: int = 0
    preemptions: int = 0


class Engine:
    def __init__(self, scheduler: Scheduler, vocabulary: Vocabulary, turns: Turns) -> None:
        """From here on, only the thread of `turns` uses the scheduler."""
        self._scheduler = scheduler
        self._vocabulary = vocabulary
        self._turns = turns
        self._seat = turns.seat(scheduler)

    def prepare(self, task: Task, listener: Listener) -> Job:
        """Does the work that needs no model, such as finding the first forced tokens."""
        return Job(task, listener, self._vocabulary)

    def send(self, message: Message) -> None:
        """Never waits for a step. A closed engine has ended its jobs, and refuses new ones."""
        self._turns.send(self._seat, message, is_new_work=isinstance(message, Submit))

    def stats(self) -> EngineStats:
        scheduler = self._scheduler
        with self._turns.changed:
            unread = sum(isinstance(message, Submit) for message in self._seat.inbox)
            waiting = len(scheduler.waiting) + unread
        return EngineStats(
            waiting=waiting,
            running=len(scheduler.running),
            model_seconds=scheduler.kv.model_seconds,
            sequences_in_use=scheduler.kv.sequences_in_use,
            cache_bytes=scheduler.kv.saved_bytes,
            preemptions=scheduler.preemptions,
        )
