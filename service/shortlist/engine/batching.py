"""Divides the batch tokens of one step among the jobs, and rests the jobs whose masks are slow."""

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
_LEAST_TOKENS_ALONE = 128  # A larger batch prefills no faster, and makes a new call wait longer.

_REST_PER_SLOW_SECOND = 3.0
_STALL_SECONDS = 0.25


@dataclass(frozen=True)
class Demand(Generic[_Key]):
    """The batch tokens that one job wants for each of its branches, the most urgent first."""

    tokens: Mapping[_Key, int]
    is_prefill: bool
    unread: int = 0
    """For a prefill in many parts: the length that is left, counting parts that are not yet due."""

    @property
    def total(self) -> int:
        return sum(self.tokens.values())


@dataclass(frozen=True)
class Budget:
    tokens: int
    chunk: int
    """A prefill of this many tokens about doubles a small step, and is still near full speed."""

    @classmethod
    def of(cls, tokens: int, cost: StepCost) -> Self:
        return cls(tokens, min(max(_LEAST_CHUNK, round(cost.tokens_per_pass)), tokens // 2))


def plan_batch(
    demands: Sequence[Demand[_Key]], budget: Budget, turn: int, *, keeps_short: bool = False
) -> dict[_Key, int]:
    """Decoding goes first, and prefills share a capped remainder. `demands` are oldest first.

    A decoding job keeps the steps short even while it wants no tokens, since it soon will.
    `keeps_short` does the same for the sake of another model's jobs.
    """
    prefills = [demand for demand in demands if demand.is_prefill and demand.tokens]
    decoding = [demand.tokens for demand in demands if not demand.is_prefill]
    plan = _share_equally(decoding, budget.tokens - (budget.chunk if prefills else 0), turn)
    used = sum(plan.values())
    if decoding or keeps_short:
        cap = max(used, min(len(prefills), _CHUNKS_BESIDE_DECODING) * budget.chunk)
    else:
        cap = max(_LEAST_TOKENS_ALONE, _CHUNKS_ALONE * budget.chunk)
    return plan | _shortest_first(prefills, min(cap, budget.tokens - used), budget.chunk)


def _share_equally(jobs: Sequence[Mapping[_Key, int]], left: int, turn: int) -> dict[_Key, int]:
    """If the batch is too small for every job to get a share, they take turns at going first."""
    queue = deque(filter(None, jobs))
    queue.rotate(turn)
    equal = max(_LEAST_SHARE, left // max(1, len(queue)))
    plan: dict[_Key, int] = {}
    for wanted in queue:
        plan |= (dealt := _deal(wanted, min(left, equal)))
        left -= sum(dealt.values())
    return plan


def _shortest_first(prefills: Sequence[Demand[_Key]], left: int, chunk: int) -> dict[_Key, int]:
    """The oldest always gets a chunk, so that no flow of short prompts can starve it."""
    shares = [0 if age else min(prefill.total, chunk) for age, prefill in enumerate(prefills)]
    left -= sum(shares)
    lengths = [max(prefill.total, prefill.unread) for prefill in prefills]
    for place, age in enumerate(sorted(range(len(prefills)), key=lengths.__getitem__)):
        more = min(prefills[age].total - shares[age], left)
        if place and shares[age] + more < prefills[age].total:
            break  # These tokens would only delay the first output of a prompt that ends here.
        shares[age] += more
        left -= more
    dealt = (_deal(each.tokens, share) for each, share in zip(prefills, shares, strict=True))
    return {key: tokens for each in dealt for key, tokens in each.items()}


def _deal(wanted: Mapping[_Key, int], share: int) -> dict[_Key, int]:
    dealt = {}
    for key, tokens in wanted.items():
        if tokens := min(tokens, share):
            dealt[key] = tokens
            share -= tokens
    return dealt


class Pacer:
    """Makes jobs with slow masks take turns. Together they get a quarter of a busy engine's time.

    A mask shows that it is slow only by stalling a step. So after a stall without warning, the jobs
    with the same cache key whose masks are still untried rest too.
    """

    def __init__(self) -> None:
        self._resting_until = 0.0
        self._suspect_until = defaultdict[str, float](float)
        self._turn = 0

    def sitting_out(self, ready: Sequence[Job]) -> list[Job]:
        """The ready jobs that get no tokens in this step. At least one job always gets some."""
        now = time.perf_counter()
        out = [job for job in ready if job.is_slow or self._is_suspect(job, now)]
        if out and (len(out) == len(ready) or now >= self._resting_until):
            self._turn += 1
            del out[self._turn % len(out)]
        return out

    @contextmanager
    def timing(self, job: Job) -> Iterator[None]:
        """Wraps a job's own code, such as its masks."""
        was_slow, started = job.is_slow, time.perf_counter()
        yield
        seconds = (now := time.perf_counter()) - started
        rest_until, has_stalled = now + _REST_PER_SLOW_SECOND * seconds, seconds > _STALL_SECONDS
        if job.is_slow or has_stalled:
            self._resting_until = max(self._resting_until, rest_until)
        if has_stalled and not was_slow:
            self._suspect_until[job.task.cache_key] = rest_until

    def _is_suspect(self, job: Job, now: float) -> bool:
        return now < self._suspect_until[job.task.cache_key] and job.task.format.has_untried_masks
