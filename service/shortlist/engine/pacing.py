"""Keeps jobs whose masks are slow from slowing every step of the others."""

import time
from collections.abc import Sequence

from shortlist.engine.job import Job

_REST_FOR_A_SECOND = 3.0


class Pacer:
    """Such jobs take turns, and together get a quarter of the time while others want it.

    A mask shows itself to be slow only by holding up a step. So after one has, jobs whose masks
    are untried rest too.
    """

    def __init__(self) -> None:
        self._resting_until = 0.0
        self._turn = 0

    def sitting_out(self, ready: Sequence[Job]) -> list[Job]:
        """Of the jobs that want rows, those that get none in this step. Never all of them."""
        is_resting = time.perf_counter() < self._resting_until
        out = [job for job in ready if job.is_slow or (is_resting and job.task.has_untried_masks)]
        if out and (len(out) == len(ready) or not is_resting):
            self._turn += 1
            del out[self._turn % len(out)]
        return out

    def note(self, job: Job, seconds: float) -> None:
        """Takes the time that a job's own code has just spent."""
        if job.is_slow:
            now = time.perf_counter()
            self._resting_until = max(self._resting_until, now + _REST_FOR_A_SECOND * seconds)
