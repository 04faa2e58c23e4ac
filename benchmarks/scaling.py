"""What n candidates of free text cost on each server, in units of the peer's single answer."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

import psutil

from benchmarks.lineup import MODELS
from benchmarks.report import figure, print_machine, print_table
from benchmarks.speed import (
    call_ours,
    call_peer,
    fastest_setting,
    free_text,
    seconds_a_call,
    warm_peer,
    warm_server,
)

_SIZES, _FEWER_SIZES = (1, 2, 4, 8, 20), (1, 8, 20)
_REPEATS = 5
_TRIALS = 3
"""Calls for each of the peer's settings. One call is too noisy to choose by."""
_OURS, _PEER = "Shortlist", "llama-server"


def measure(threads: int) -> dict[str, dict[int, list[float]]]:
    """Each repeat goes through every n on both servers, so that a drift in speed touches all."""
    work = {n: free_text(n) for n in _SIZES}
    settings = {n: fastest_setting(replace(work[n], calls=_TRIALS), threads) for n in _SIZES}
    print_table(("n", "The peer's setting"), ((n, f"`{settings[n]}`") for n in _SIZES))
    seconds: dict[str, dict[int, list[float]]] = {
        _OURS: defaultdict(list),
        _PEER: defaultdict(list),
    }
    with ExitStack() as servers:
        _, client = servers.enter_context(warm_server(work[max(_SIZES)], threads))
        peers = {n: servers.enter_context(warm_peer(work[n], settings[n], threads)) for n in _SIZES}
        for repeat in range(_REPEATS):
            for n in _SIZES:
                calls: dict[str, Callable[[int], object]] = {
                    _OURS: partial(call_ours, client, work[n]),
                    _PEER: partial(call_peer, peers[n], work[n]),
                }
                for name, call in calls.items():
                    seconds[name][n].append(seconds_a_call(call, work[n], [100 * repeat + n]))
    return seconds


def on_a_larger_model(name: str, threads: int) -> list[str]:
    """Our cost for each n. The peer gives only the unit."""
    work = {n: replace(free_text(n), model=(MODELS[name], None)) for n in _FEWER_SIZES}
    setting, costs = fastest_setting(work[1], threads), defaultdict[int, list[float]](list)
    with (
        warm_server(work[max(work)], threads) as (_, client),
        warm_peer(work[1], setting, threads) as peer,
    ):
        for number in range(10, 10 + _REPEATS):
            unit = seconds_a_call(partial(call_peer, peer, work[1]), work[1], [number])
            for n, own in work.items():
                call = partial(call_ours, client, own)
                costs[n].append(seconds_a_call(call, own, [100 * number + n]) / unit)
    return [name, *(f"{median(each):.2f}" for each in costs.values())]


def main() -> None:
    print_machine()
    seconds = measure(threads := psutil.cpu_count() or 1)
    unit = median(seconds[_PEER][1])
    costs = {name: [median(times[n]) / unit for n in _SIZES] for name, times in seconds.items()}
    print_table(
        (f"n; the unit is {unit:.2f} s", *map(str, _SIZES)),
        ([name, *(f"{cost:.2f}" for cost in row)] for name, row in costs.items()),
    )
    with figure("scaling") as axes:
        for name, row in costs.items():
            axes.plot(_SIZES, row, marker="o", label=name)
        axes.set(xlabel="candidates of free text", ylabel="time, in llama-server's for one")
        axes.set(xticks=_SIZES, ylim=0)
        axes.legend()
    rows = (on_a_larger_model(name, threads) for name in ("SmolLM3", "Granite"))
    print_table(("n", *map(str, _FEWER_SIZES)), rows)


if __name__ == "__main__":
    main()
