"""Metrics, and one log line per call. Neither ever holds a caller's text or bearer token."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from shortlist.engine.engine import EngineStats
from shortlist.errors import ShortlistError
from shortlist.log_budget import LogBudget
from shortlist.types.response import Encoded, Event, Finish, Result, Started, Usage

_log = logging.getLogger(__name__)
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
_OUTCOMES = (
    *("ok", "none_valid", "invalid", "unauthenticated"),
    *("overloaded", "unavailable", "cancelled", "internal"),
)
_TOKENS = {
    "prompt_tokens": "Tokens in prompts",
    "cached_prompt_tokens": "Prompt tokens from the cache",
    "completion_tokens": "Tokens in candidates",
    "reasoning_tokens": "Completion tokens of reasoning",
    "evaluated_tokens": "Tokens evaluated after prompts",
    "guessed_tokens": "Draft tokens evaluated",
    "accepted_tokens": "Draft tokens that were right",
    "judge_tokens": "Tokens evaluated for judges",
    "encoded_tokens": "Tokens embedded or reranked",
}
"""A counter for each field of Usage."""


@dataclass
class Record:
    """What is known about one call, filled in as it goes."""

    route: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    arrival: float = field(default_factory=time.perf_counter)
    tenant: str = ""
    model: str = ""
    """The one that answered, or that was asked first."""
    spent: defaultdict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))
    """The tokens so far, by model."""
    texts: int = 0
    """How many Embed or Rerank has encoded."""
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
            self.model, self.is_generating = event.model, False

    def note_encoded(self, encoded: Encoded) -> None:
        self.texts = len(encoded.outputs)
        self.spent[encoded.model] += Usage(encoded_tokens=encoded.tokens)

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
            name = f"shortlist_{name}"
            return Histogram(name, meaning, ["model"], buckets=_BUCKETS, registry=registry)

        self.admitted = Gauge("shortlist_admitted", "Calls that hold a place", registry=registry)
        self._requests = counter("requests", "Calls that ended", "route", "outcome")
        self._candidates = counter("candidates", "Candidates in results", "model", "verdict")
        self._latency = histogram("request_seconds", "From arrival to the end, with a result")
        self._queue = histogram("queue_seconds", "Waiting for room in the engine")
        self._first_token = histogram("first_token_seconds", "Waiting, and reading the prompt")
        self._usage = {name: counter(name, meaning, "model") for name, meaning in _TOKENS.items()}
        self._unserved = {outcome: LogBudget(lines=100, seconds=60) for outcome in _OUTCOMES}

    def declare(self, route: str) -> None:
        """Starts a route's counters at 0, or Prometheus's `increase` would miss its first call."""
        for outcome in _OUTCOMES:
            self._requests.labels(route, outcome)

    def watch(self, engines: Mapping[str, Callable[[], EngineStats]]) -> None:
        """`engines` are by the names of their models, whose metrics all start at 0."""
        self.registry.register(_EngineCollector(engines))
        for model in engines:
            for metric in (self._latency, self._queue, self._first_token, *self._usage.values()):
                metric.labels(model)
            for verdict in ("valid", "invalid", "pruned"):
                self._candidates.labels(model, verdict)

    def finish(self, record: Record) -> None:
        seconds = time.perf_counter() - record.arrival
        self._requests.labels(record.route, record.outcome).inc()
        for model, usage in record.spent.items():
            for name, tokens in asdict(usage).items():
                self._usage[name].labels(model).inc(tokens)
        skipped = {} if record.started or record.texts else self._unserved[record.outcome].take()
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
        if record.model:
            facts["model"] = record.model
        if helpers := sorted(record.spent.keys() - {record.model}):
            facts["other_models"] = helpers
        if record.texts:
            facts |= {"texts": record.texts, "tokens": record.spent[record.model].encoded_tokens}
        if record.texts or record.results:
            self._latency.labels(record.model).observe(seconds)
        if started := record.started:
            facts |= {"seed": next(iter(started.seeds), None), "n": started.n}
        if results := record.results:
            for result in results:
                self._count(result)
            valid = sum(candidate.valid for result in results for candidate in result.candidates)
            facts |= {"valid": valid, **asdict(sum(record.spent.values(), Usage()))}
        _log.info("request", extra={"facts": facts})

    def _count(self, result: Result) -> None:
        model, timing = result.model, result.timing
        self._queue.labels(model).observe(timing.queue)
        self._first_token.labels(model).observe(timing.queue + timing.prompt)
        for candidate in result.candidates:
            failure = "pruned" if candidate.finish_reason is Finish.PRUNED else "invalid"
            self._candidates.labels(model, "valid" if candidate.valid else failure).inc()


class _EngineCollector(Collector):
    def __init__(self, engines: Mapping[str, Callable[[], EngineStats]]) -> None:
        self._engines = engines

    def collect(self) -> Iterator[Metric]:
        stats = {model: read() for model, read in self._engines.items()}
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, meaning, attribute in (
            (gauge, "queued", "Requests that wait for room in the engine", "waiting"),
            (gauge, "running", "Requests in the engine", "running"),
            (gauge, "sequences_in_use", "Sequences of the KV cache in use", "sequences_in_use"),
            (gauge, "prefix_cache_bytes", "The size of the prefix cache", "cache_bytes"),
            (counter, "model_seconds", "Time in steps", "model_seconds"),
            (counter, "preemptions", "Jobs that gave way", "preemptions"),
        ):
            metric = kind(f"shortlist_{name}", meaning, labels=["model"])
            for model, own in stats.items():
                metric.add_metric([model], getattr(own, attribute))
            yield metric
