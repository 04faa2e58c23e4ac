"""Keeps jobs whose masks are slow from slowing every step of the others."""

import time
from collections.abc import Sequence

from shortlist.engine.job import Job

_REST_FOR_A_SECOND = 3.0


class Pacer:
    """Such jobs take turns, and together get a quarter of the time while others want it."""

    def __init__(self) -> None:
        self._resting_until = 0.0
        self._turn = 0

    def sitting_out(self, ready: Sequence[Job]) -> list[Job]:
        """Of the jobs that want rows, those that get none in this step. Never all of them."""
        slow = [job for job in ready if job.is_slow]
        if slow and (len(slow) == len(ready) or time.perf_counter() >= self._resting_until):
            self._turn += 1
            del slow[self._turn % len(slow)]
        return slow

    def note(self, job: Job, seconds: float) -> None:
        """Takes the time that a job's own code has just spent."""
        if job.is_slow:
            self._resting_until = time.perf_counter() + _REST_FOR_A_SECOND * seconds
