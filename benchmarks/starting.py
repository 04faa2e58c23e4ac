"""How long each server takes to give its first token, on a file that it has started on before."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks.peer import Peer
from benchmarks.report import print_machine, print_table
from benchmarks.speed import all_work, call_ours, call_peer, summary
from harness.quantized import model_file
from harness.servers import GRANITE, SMOLLM3, Shortlist

_REPEATS = 7
# A virtual machine gives freed memory back to its host, and is then slow to get it again. With no
# pause, a server would gain from the memory that the one before it had just freed.
_PAUSE_SECONDS = 8
_WORK = replace(all_work()["free"], n=1, peer_n=1, max_tokens=1)


def start_ours(path: Path) -> float:
    started = time.perf_counter()
    with Shortlist("--model", path) as server, server.client() as client:
        call_ours(client, _WORK, 0)
        return time.perf_counter() - started


def start_peer(path: Path) -> float:
    started = time.perf_counter()
    with Peer("-m", path, "-c", 8192, "-t", psutil.cpu_count()) as peer:
        call_peer(peer, _WORK, 0)
        return time.perf_counter() - started


def after_a_pause(start: Callable[[], float]) -> float:
    time.sleep(_PAUSE_SECONDS)
    return start()


def compare(reference: str) -> list[str]:
    start_ours(path := model_file(reference, None))
    starts = partial(start_ours, path), partial(start_peer, path)
    pairs = [[after_a_pause(start) for start in starts] for _ in range(_REPEATS)]
    ours, theirs = zip(*pairs, strict=True)
    return [path.stem, *summary(ours, theirs)]


if __name__ == "__main__":
    print_machine()
    print_table(("Model", "Ours, s", "Peer, s", "Times faster"), map(compare, (SMOLLM3, GRANITE)))
