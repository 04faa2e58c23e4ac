"""Metrics, and one log line per call. Neither ever holds a caller's text or bearer token."""

import logging
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shortlist.engine.engine import Engine
from shortlist.errors import ShortlistError
from shortlist.log_budget import LogBudget
from shortlist.types.response import Event, Finish, Result, Started, total_usage

_log = logging.getLogger(__name__)
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
_OUTCOMES = (
    *("ok", "none_valid", "invalid", "unauthenticated"),
    *("overloaded", "unavailable", "cancelled", "internal"),
)


@dataclass
class Record:
    """What is known about one call, filled in as it goes."""

    route: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    arrival: float = field(default_factory=time.perf_counter)
    tenant: str = ""
    started: Started | None = None
    results: list[Result] = field(default_factory=list)
    """One result per prompt that has been answered."""
    is_generating: bool = False
    failure: str | None = None

    def note_event(self, event: Event) -> None:
        if isinstance(event, Started):
            self.started, self.is_generating = event, True
        elif isinstance(event, Result):
            self.results.append(event)
            self.is_generating = False

    def note_error(self, error: ShortlistError) -> None:
        self.failure = error.outcome

    def note_cancelled(self) -> None:
        self.failure = None if self.results and not self.is_generating else "cancelled"

    @property
    def outcome(self) -> str:
        return self.failure or (
            "ok" if all(result.best for result in self.results) else "none_valid"
        )


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"shortlist_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"shortlist_{name}", meaning, buckets=_BUCKETS, registry=registry)

        self.admitted = Gauge("shortlist_admitted", "Calls that hold a place", registry=registry)
        self._requests = counter("requests", "Calls that ended", "route", "outcome")
        self._candidates = counter("candidates", "Candidates in results", "verdict")
        self._latency = histogram("request_seconds", "From arrival to the end, with a result")
        self._queue = histogram("queue_seconds", "Waiting for room in the engine")
        self._first_token = histogram("first_token_seconds", "Waiting, and reading the prompt")
        self._usage = {
            "prompt_tokens": counter("prompt_tokens", "Tokens in prompts"),
            "cached_prompt_tokens": counter("cached_prompt_tokens", "Prompt tokens from the cache"),
            "completion_tokens": counter("completion_tokens", "Tokens in candidates"),
            "reasoning_tokens": counter("reasoning_tokens", "Completion tokens of reasoning"),
            "evaluated_tokens": counter("evaluated_tokens", "Tokens evaluated after prompts"),
            "guessed_tokens": counter("guessed_tokens", "Draft tokens evaluated"),
            "accepted_tokens": counter("accepted_tokens", "Draft tokens that were right"),
            "judge_tokens": counter("judge_tokens", "Tokens evaluated for judges"),
        }
        for verdict in ("valid", "invalid", "pruned"):
            self._candidates.labels(verdict)
        self._unserved = {outcome: LogBudget(lines=100, seconds=60) for outcome in _OUTCOMES}

    def declare(self, route: str) -> None:
        """Starts a route's counters at 0, or Prometheus's `increase` would miss its first call."""
        for outcome in _OUTCOMES:
            self._requests.labels(route, outcome)

    def watch(self, engine: Engine) -> None:
        self.registry.register(_EngineCollector(engine))

    def finish(self, record: Record) -> None:
        seconds = time.perf_counter() - record.arrival
        self._requests.labels(record.route, record.outcome).inc()
        skipped = {} if record.started else self._unserved[record.outcome].take()
        if skipped is None:
            return
        facts: dict[str, object] = {
            "id": record.id,
            "route": record.route,
            "outcome": record.outcome,
            "seconds": round(seconds, 4),
            **skipped,
        }
        if record.tenant:
            facts["tenant"] = record.tenant
        if started := record.started:
            facts |= {"seed": next(iter(started.seeds), None), "n": started.n}
        if results := record.results:
            self._latency.observe(seconds)
            for result in results:
                self._count(result)
            valid = sum(candidate.valid for result in results for candidate in result.candidates)
            facts |= {"valid": valid, **asdict(total_usage(results))}
        _log.info("request", extra={"facts": facts})

    def _count(self, result: Result) -> None:
        self._queue.observe(result.timing.queue)
        self._first_token.observe(result.timing.queue + result.timing.prompt)
        for name, tokens in asdict(result.usage).items():
            self._usage[name].inc(tokens)
        for candidate in result.candidates:
            failure = "pruned" if candidate.finish_reason is Finish.PRUNED else "invalid"
            self._candidates.labels("valid" if candidate.valid else failure).inc()


class _EngineCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> Iterator[Metric]:
        stats = self._engine.stats()
        for name, meaning, value in (
            ("queued", "Requests that wait for room in the engine", stats.waiting),
            ("running", "Requests in the engine", stats.running),
            ("sequences_in_use", "Sequences of the KV cache in use", stats.sequences_in_use),
            ("prefix_cache_bytes", "The size of the prefix cache", stats.cache_bytes),
        ):
            yield GaugeMetricFamily(f"shortlist_{name}", meaning, value)
        yield CounterMetricFamily("shortlist_model_seconds", "Time in steps", stats.model_seconds)
        yield CounterMetricFamily("shortlist_preemptions", "Jobs that gave way", stats.preemptions)
