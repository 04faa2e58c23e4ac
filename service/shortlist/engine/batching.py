"""Divides the rows of one step among the jobs that want them."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

from shortlist.engine.job import Job
from shortlist.model.protocol import StepCost

_Key = TypeVar("_Key")

_LEAST_SHARE = 16
_LEAST_CHUNK = 8
_CHUNKS_BESIDE_DECODING = 4
_CHUNKS_ALONE = 8
_LEAST_ROWS_ALONE = 128  # Read as fast as any more, and a call that arrives must wait them out.


@dataclass(frozen=True)
class Demand(Generic[_Key]):
    """One job's wish: rows for each of its branches, the most urgent first."""

    rows: Mapping[_Key, int]
    is_prompt: bool
    unread: int = 0
    """For a prompt that comes in many parts: how long it is, with those that are not yet due."""

    @property
    def total(self) -> int:
        return sum(self.rows.values())


@dataclass(frozen=True)
class Budget:
    rows: int
    chunk: int
    """So many rows of a prompt about double a small step, and are still read near full speed."""

    @classmethod
    def of(cls, max_batch_tokens: int, cost: StepCost) -> Self:
        return cls(
            max_batch_tokens,
            min(max(_LEAST_CHUNK, round(cost.tokens_per_pass)), max_batch_tokens // 2),
        )


def plan_batch(demands: Sequence[Demand[_Key]], budget: Budget, turn: int) -> dict[_Key, int]:
    """Decoding goes first, and prompts share a capped remainder. `demands` are oldest first.

    A job that is decoding keeps the steps short even while it wants no rows, since it soon will.
    """
    prompts = [demand for demand in demands if demand.is_prompt and demand.rows]
    decoding = [demand.rows for demand in demands if not demand.is_prompt]
    plan = _share_equally(decoding, budget.rows - (budget.chunk if prompts else 0), turn)
    used = sum(plan.values())
    if decoding:
        cap = max(used, min(len(prompts), _CHUNKS_BESIDE_DECODING) * budget.chunk)
    else:
        cap = max(_LEAST_ROWS_ALONE, _CHUNKS_ALONE * budget.chunk)
    return plan | _shortest_first(prompts, min(cap, budget.rows - used), budget.chunk)


def _share_equally(jobs: Sequence[Mapping[_Key, int]], left: int, turn: int) -> dict[_Key, int]:
    """When there are too many for that, they take turns at going first."""
    queue = deque(filter(None, jobs))
    queue.rotate(turn)
    equal = max(_LEAST_SHARE, left // max(1, len(queue)))
    plan: dict[_Key, int] = {}
    for wanted in queue:
        plan |= (dealt := _deal(wanted, min(left, equal)))
        left -= sum(dealt.values())
    return plan


def _shortest_first(prompts: Sequence[Demand[_Key]], left: int, chunk: int) -> dict[_Key, int]:
    """The oldest always gets a chunk, so that no flow of short prompts can starve it."""
    shares = [0 if age else min(prompt.total, chunk) for age, prompt in enumerate(prompts)]
    left -= sum(shares)
    lengths = [max(prompt.total, prompt.unread) for prompt in prompts]
    for place, age in enumerate(sorted(range(len(prompts)), key=lengths.__getitem__)):
        more = min(prompts[age].total - shares[age], left)
        if place and shares[age] + more < prompts[age].total:
            break  # These rows would only delay the first token of a prompt that ends here.
        shares[age] += more
        left -= more
    dealt = (_deal(prompt.rows, share) for prompt, share in zip(prompts, shares, strict=True))
    return {key: rows for each in dealt for key, rows in each.items()}


def _deal(wanted: Mapping[_Key, int], share: int) -> dict[_Key, int]:
    dealt = {}
    for key, rows in wanted.items():
        if rows := min(rows, share):
            dealt[key] = rows
            share -= rows
    return dealt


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
            self._suspect_until[job.task.cache_key] = rest_until

    def _is_suspect(self, job: Job, now: float) -> bool:
        return job.task.format.has_untried_masks and now < self._suspect_until[job.task.cache_key]
