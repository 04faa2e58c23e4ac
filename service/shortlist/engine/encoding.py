"""An encoder's engine. Each step encodes one batch, to which the jobs add their texts in turn."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from shortlist.engine.engine import EngineStats
from shortlist.engine.turns import Turns
from shortlist.errors import InvalidRequest
from shortlist.model.protocol import Encoder, EncoderInput, Vector


@dataclass(eq=False)
class _Job:
    unread: deque[EncoderInput]
    outputs: list[Vector] = field(default_factory=list)
    future: Future[list[Vector]] = field(default_factory=Future)

    def end(self, error: Exception | None = None) -> None:
        with suppress(InvalidStateError):  # The caller has cancelled it.
            self.future.set_exception(error) if error else self.future.set_result(self.outputs)


class _Batcher:
    def __init__(self, encoder: Encoder) -> None:
        self.jobs = deque[_Job]()
        """The next to add a text is first."""
        self.model_seconds = 0.0
        self._encoder = encoder

    def receive(self, message: _Job) -> None:
        self.jobs.append(message)

    def step(self, *, keeps_short: bool) -> bool:
        self.jobs = deque(job for job in self.jobs if not job.future.done())
        if not (batch := self._fill()):
            return False
        started = time.perf_counter()
        try:
            outputs = self._encoder.encode([input for _, input in batch])
        except (MemoryError, InvalidRequest) as error:
            for job, _ in batch:
                job.end(error)
            return True
        self.model_seconds += time.perf_counter() - started
        for (job, _), output in zip(batch, outputs, strict=True):
            job.outputs.append(output)
        for job in {job for job, _ in batch if not job.unread}:
            job.end()
        return True

    def end_all(self, error: Exception) -> None:
        for job in self.jobs:
            job.end(error)

    def _fill(self) -> list[tuple[_Job, EncoderInput]]:
        """A text that does not fit ends the batch, and so is first in the next one."""
        batch: list[tuple[_Job, EncoderInput]] = []
        room, passed = self._encoder.batch_tokens, 0
        while passed < len(self.jobs):
            if not (job := self.jobs[0]).unread:
                passed += 1
            elif batch and len(job.unread[0].tokens) > room:
                break
            else:
                batch.append((job, input := job.unread.popleft()))
                room, passed = room - len(input.tokens), 0
            self.jobs.rotate(-1)
        return batch


class EncoderEngine:
    def __init__(self, encoder: Encoder, turns: Turns) -> None:
        """From here on, only the thread of `turns` uses the encoder."""
        self._batcher = _Batcher(encoder)
        self._turns = turns
        self._seat = turns.seat(self._batcher)

    def submit(self, inputs: Sequence[EncoderInput]) -> Future[list[Vector]]:
        """Takes at least one input. Cancelling the future drops those that are still unread."""
        self._turns.send(self._seat, job := _Job(deque(inputs)), is_new_work=True)
        return job.future

    def stats(self) -> EngineStats:
        batcher = self._batcher
        return EngineStats(len(self._seat.inbox), len(batcher.jobs), batcher.model_seconds)
