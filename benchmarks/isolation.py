"""The soak's second half: an honest caller beside misbehaving ones, and a rolling restart."""

import multiprocessing
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import grpc
import numpy as np
from grpc_health.v1.health_pb2 import HealthCheckResponse

from benchmarks.report import print_machine, print_table
from harness.misbehaving import HEALTH, Misbehaver, gzip_bomb
from harness.restart import rolling_restart
from harness.servers import SMALL_MODEL, Shortlist, require_all_free
from harness.soak import honest_call
from shortlist.server.process import allow_descriptors
from shortlist_client import Client

_CALLS, _CALLERS = 1000, 4
_PAUSE_SECONDS = 1.0
"""Between two acts of one kind. The misbehaving callers run on the server's own cores."""
_LONGEST_SECONDS = 1800
_MOST_SLOWDOWN, _MOST_HEALTH_SECONDS, _MOST_GROWTH = 3.0, 0.25, 1.25


@dataclass(frozen=True)
class Phase:
    results: list[object]
    seconds: list[float]
    health_seconds: list[float]
    megabytes: list[float]

    @property
    def p99(self) -> float:
        return float(np.percentile(self.seconds, 99))

    @property
    def peaks(self) -> list[float]:
        """Of memory, in each half."""
        return [float(half.max()) for half in np.array_split(self.megabytes, 2)]

    def row(self) -> list[str]:
        return [
            f"{np.median(self.seconds):.2f} / {self.p99:.2f}",
            f"{1000 * np.median(self.health_seconds):.0f} / {1000 * max(self.health_seconds):.0f}",
            " / ".join(f"{peak:.0f}" for peak in self.peaks),
        ]


@contextmanager
def sampling(measure: Callable[[], float], pause: float) -> Iterator[list[float]]:
    samples, done = list[float](), threading.Event()

    def sample() -> None:
        while not done.wait(pause):
            samples.append(measure())

    with ThreadPoolExecutor(1) as pool:
        sampler = pool.submit(sample)
        try:
            yield samples
        finally:
            done.set()
        sampler.result()


def honest_load(server: Shortlist, client: Client, calls: int) -> Phase:
    def timed(number: int) -> tuple[object, float]:
        started = time.perf_counter()
        return honest_call(client, number), time.perf_counter() - started

    def health() -> float:
        """On a new connection each time, as a probe would make."""
        started = time.perf_counter()
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            check: Any = channel.unary_unary(HEALTH)
            reply = check(b"", timeout=9)
        assert HealthCheckResponse.FromString(reply).status == HealthCheckResponse.SERVING
        return time.perf_counter() - started

    address = server.address()
    with (
        sampling(health, 0.1) as health_seconds,
        sampling(lambda: server.megabytes("VmRSS"), 2) as megabytes,
        ThreadPoolExecutor(_CALLERS) as pool,
    ):
        results, seconds = zip(*pool.map(timed, range(calls)), strict=True)
    return Phase(list(results), list(seconds), health_seconds, megabytes)


def misbehave(misbehaver: Misbehaver, started: Any, done: Any) -> Counter[str]:
    """In a process of its own, so that it does not share the honest caller's GIL."""
    allow_descriptors(2000)
    gzip_bomb(1024)
    acts, times, end = misbehaver.acts(), Counter[str](), time.monotonic() + _LONGEST_SECONDS

    def repeat(name: str) -> None:
        while not done.wait(_PAUSE_SECONDS) and time.monotonic() < end:
            acts[name]()
            times[name] += 1

    started.set()
    with ThreadPoolExecutor(len(acts)) as pool:
        list(pool.map(repeat, acts))
    return times


def beside_misbehaving_callers(calls: int) -> list[str]:
    """Returns the targets that it missed."""
    options = ("--model", SMALL_MODEL, "--cache-mb", 64, "--http", "127.0.0.1:0")
    spawning = multiprocessing.get_context("spawn")
    with (
        Shortlist(*options, env=os.environ | {"SHORTLIST_TOKENS": "honest,other"}) as server,
        server.client(token="honest", retries=0) as client,
        spawning.Manager() as shared,
        ProcessPoolExecutor(1, spawning) as elsewhere,
    ):
        honest_load(server, client, 100)
        alone, started, done = honest_load(server, client, calls), shared.Event(), shared.Event()
        misbehaver = Misbehaver(server.address(), server.address("http"), "other")
        acting = elsewhere.submit(misbehave, misbehaver, started, done)
        try:
            assert started.wait(120)
            beside = honest_load(server, client, calls)
        finally:
            done.set()
        times = acting.result()
        require_all_free(server)
        assert not server.events("fault") and times.keys() == misbehaver.acts().keys()
    print_table(("Misbehaviour", "Times"), times.items())
    print_table(
        ("The honest calls", "Median / p99, s", "Health, median / longest, ms", "Peak MB by half"),
        [["Alone", *alone.row()], ["Beside all of those", *beside.row()]],
    )
    replayed = sum(a == b for a, b in zip(alone.results, beside.results, strict=True))
    print(f"\n{replayed} of {calls} replayed; p99 is {beside.p99 / alone.p99:.2f} times as long.")
    targets = {
        "replay": replayed == calls,
        "p99": beside.p99 <= _MOST_SLOWDOWN * alone.p99,
        "health": max(beside.health_seconds) <= _MOST_HEALTH_SECONDS,
        "memory": beside.peaks[1] <= _MOST_GROWTH * beside.peaks[0],
    }
    return [name for name, is_met in targets.items() if not is_met]


def main() -> None:
    print_machine()
    missed = beside_misbehaving_callers(_CALLS)
    options: list[object] = ["--model", SMALL_MODEL, "--threads", 1]
    outcomes = rolling_restart(options, honest_call, callers=8, rounds=3)
    print_table(("During six restarts", "Calls"), outcomes.most_common())
    missed += ["restart"] * (outcomes.keys() != {"answered"})
    if missed:
        raise SystemExit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
