"""Five good, different subject lines out of at most twenty, in units of the peer's one answer."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import fmean, median
from typing import Any

import psutil

from benchmarks.datasets import INTENTS, utterances, word_problems
from benchmarks.peer import Peer
from benchmarks.report import print_machine, print_table
from benchmarks.speed import Work, fastest_setting, warm_peer
from benchmarks.subject_lines import BRIEFS, GOOD_AND_DIFFERENT, JUDGES, SAMPLING, messages
from harness.servers import MODEL, Shortlist
from shortlist.scoring.repetition import DEGENERATE, repetition
from shortlist.workflows.evaluate import respond
from shortlist_client import Client, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_REPEATS = 3
_PEER = "llama-server, one answer"
_FIVE = {"n": 20, "top": 5, **GOOD_AND_DIFFERENT}
_ONE = {"n": 20, "top": 1, "checks": GOOD_AND_DIFFERENT["checks"]}
_CALLS: dict[str, dict[str, Any]] = {
    "One answer": {},
    "One that passes, of all 20": _ONE,
    "One that passes, with `fill`": {**_ONE, "fill": True},
    "Five, of all 20": _FIVE,
    "Five, with `fill`": {**_FIVE, "fill": True},
    "Five, of all 20, by three judges": {**_FIVE, "judges": JUDGES},
    "Five, with `fill`, by three judges": {**_FIVE, "fill": True, "judges": JUDGES},
}


def ask_ours(client: Client, options: dict[str, Any], brief: str, seed: int) -> pb.GenerateResponse:
    return respond(client, build_request(messages(brief), seed=seed, **SAMPLING, **options))


def ask_peer(peer: Peer, brief: str, seed: int) -> object:
    return peer.chat(messages=messages(brief), seed=seed, top_k=0, top_p=1, min_p=0, **SAMPLING)


def measure(client: Client, peer: Peer) -> None:
    """Each call's brief differs from the last one's, so only the examples come from a cache."""
    calls: dict[str, Callable[[str, int], Any]] = {_PEER: partial(ask_peer, peer)}
    calls |= {name: partial(ask_ours, client, options) for name, options in _CALLS.items()}
    seconds, responses = defaultdict[str, list[float]](list), defaultdict[str, list[Any]](list)
    for repeat in range(_REPEATS):
        for name, call in calls.items():
            started = time.perf_counter()
            responses[name] += [call(brief, 100 * repeat + n) for n, brief in enumerate(BRIEFS)]
            seconds[name].append((time.perf_counter() - started) / len(BRIEFS))

    def row(name: str) -> list[str]:
        units = [ours / theirs for ours, theirs in zip(seconds[name], seconds[_PEER], strict=True)]
        own, top = responses[name], _CALLS[name].get("top", 1)
        finished = [[c.finish_reason != pb.FINISH_REASON_PRUNED for c in r.candidates] for r in own]
        return [
            name,
            f"{median(units):.2f} ({min(units):.2f}-{max(units):.2f})",
            f"{fmean(map(sum, finished)):.1f}",
            f"{fmean(r.usage.evaluated_tokens for r in own):.0f}",
            f"{sum(len(r.ranking) == top for r in own)} of {len(own)}",
        ]

    unit = f"Time; the unit is {median(seconds[_PEER]):.2f} s"
    headings = ("Call", unit, "Finished", "Rows", "Full rankings")
    print_table(headings, map(row, _CALLS))


def false_loops() -> None:
    texts = [one.text for intent in INTENTS for one in utterances(intent)]
    texts += [problem for problem, _ in word_problems()]
    loops = sum(repetition(text) >= DEGENERATE for text in texts)
    print(f"\n{loops} of {len(texts)} texts that people wrote count as loops.")


def main() -> None:
    print_machine()
    threads = psutil.cpu_count() or 1
    work = Work("", lambda n: messages(BRIEFS[n]), n=1, peer_n=1, calls=3, max_tokens=24)
    print(f"The peer's setting is `{(setting := fastest_setting(work, threads))}`.")
    with (
        Shortlist("--model", MODEL, "--threads", threads) as server,
        server.client() as client,
        warm_peer(work, setting, threads) as peer,
    ):
        ask_ours(client, _FIVE, BRIEFS[-1], 0)
        measure(client, peer)
    false_loops()


if __name__ == "__main__":
    main()
