"""What n candidates of free text cost on each server, in units of the peer's single answer."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

import psutil

from benchmarks.report import figure, print_machine, print_table
from benchmarks.speed import (
    all_work,
    call_ours,
    call_peer,
    fastest_setting,
    seconds_a_call,
    warm_peer,
    warm_server,
)

_SIZES = (1, 2, 4, 8, 20)
_REPEATS = 5
_OURS, _PEER = "Shortlist", "llama-server"


def measure(threads: int) -> dict[str, dict[int, list[float]]]:
    """Each repeat goes through every n on both servers, so that a drift in speed touches all."""
    work = {n: replace(all_work()["free"], n=n, peer_n=n) for n in _SIZES}
    settings = {n: fastest_setting(work[n], threads) for n in _SIZES}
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


def main() -> None:
    print_machine()
    seconds = measure(psutil.cpu_count() or 1)
    unit = median(seconds[_PEER][1])
    costs = {name: [median(times[n]) / unit for n in _SIZES] for name, times in seconds.items()}
    print_table(
        (f"n; the unit is {unit:.2f} s", *map(str, _SIZES)),
        ([name, *(f"{cost:.2f}" for cost in row)] for name, row in costs.items()),
    )
    with figure("scaling", 1, 1) as ((axes,),):
        for name, row in costs.items():
            axes.plot(_SIZES, row, marker="o", label=name)
        axes.set(xlabel="candidates of free text", ylabel="time, in llama-server's for one")
        axes.set(xticks=_SIZES, ylim=0)
        axes.legend()


if __name__ == "__main__":
    main()
