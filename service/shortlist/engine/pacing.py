"""Keeps jobs whose masks are slow from slowing every step of the others."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shortlist.engine.job import Job

_REST_FOR_A_SECOND = 3.0
_STALL_SECONDS = 0.25


class Pacer:
    """Such jobs take turns, and together get a quarter of the time while others want it.

    A mask shows itself to be slow only by holding up a step. So after one has done that without
    warning, its tenant's jobs whose masks are untried rest too.
    """

    def __init__(self) -> None:
        self._resting_until = 0.0
        self._suspect_until = defaultdict[str, float](float)
        self._turn = 0

    def sitting_out(self, ready: Sequence[Job]) -> list[Job]:
        """Of the jobs that want rows, those that get none in this step. Never all of them."""
        now = time.perf_counter()
        out = [job for job in ready if job.is_slow or self._is_suspect(job, now)]
        if out and (len(out) == len(ready) or now >= self._resting_until):
            self._turn += 1
            del out[self._turn % len(out)]
        return out

    @contextmanager
    def timing(self, job: Job) -> Iterator[None]:
        """Wraps a job's own code."""
        was_slow, started = job.is_slow, time.perf_counter()
        yield
        seconds = (now := time.perf_counter()) - started
        rest_until, has_stalled = now + _REST_FOR_A_SECOND * seconds, seconds > _STALL_SECONDS
        if job.is_slow or has_stalled:
            self._resting_until = max(self._resting_until, rest_until)
        if has_stalled and not was_slow:
            self._suspect_until[job.task.tenant] = rest_until

    def _is_suspect(self, job: Job, now: float) -> bool:
        return job.task.has_untried_masks and now < self._suspect_until[job.task.tenant]
