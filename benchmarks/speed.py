"""Shortlist against llama-server, or against another commit of its own: the same GGUF, the same
threads, each through its socket.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, product
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.datasets import Messages, SlotFilling, chat
from benchmarks.peer import Peer
from benchmarks.report import print_machine, print_table
from harness.commits import python_with
from harness.prompts import filler
from harness.quantized import model_file
from harness.servers import LARGE_MODEL, MODEL, Shortlist
from shortlist_client import Client, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

_CONTEXT = 8192
_CELLS = 9216  # What we allocate for that context, with the eighth that is kept for small requests.
_ALWAYS_NEW = 1000
_TEMPERATURE = 0.8
# How many tokens must match, and how many are then guessed. Its defaults are 12 and 48.
_PEER_DRAFTS = [
    f"--spec-type ngram-simple --spec-ngram-simple-size-n {n} --spec-ngram-simple-size-m {m}"
    for n, m in ((2, 4), (4, 8))
]
_ESSAYS = ("a lighthouse keeper", "the history of bread", "a journey by train", "an old garden")

Prompt = Callable[[int], Messages]


@dataclass(frozen=True)
class Work:
    name: str
    prompt: Prompt
    """The prompt of the call with this number. No number is used twice."""
    n: int
    peer_n: int
    calls: int
    """In each repeat."""
    callers: int = 1
    max_tokens: int = 128
    schema: dict[str, Any] | None = None
    prune: bool = False
    model: tuple[str, str | None] = (MODEL, None)
    """A reference, and the format to quantize it to."""
    tokens: int = 1280
    """The most in a prompt and one candidate."""
    is_cold: bool = False


def essay(number: int) -> Messages:
    topic = _ESSAYS[number % len(_ESSAYS)]
    return chat("You are a writer.", [], f"Write {500 + number} words about {topic}.")


def behind(prompt: Prompt, sentences: int, *, versions: int = 1) -> Prompt:
    """Puts ten tokens a sentence in front, which the calls with one version have in common."""

    def longer(number: int) -> Messages:
        messages, version = prompt(number), number % versions
        start = f"{version}. {filler(sentences, version)}"
        messages[0]["content"] = f"{start}\n\n{messages[0]['content']}"
        return messages

    return longer


def free_text(n: int) -> Work:
    return Work(f"free text, n={n}", essay, n=n, peer_n=n, calls=1, max_tokens=64)


def cold_prompt(name: str, sentences: int) -> Work:
    """It ends at the first token."""
    prompt = behind(essay, sentences, versions=_ALWAYS_NEW)
    return Work(name, prompt, n=1, peer_n=1, calls=1, max_tokens=1, is_cold=True)


def all_work() -> dict[str, Work]:
    task = SlotFilling("AddToPlaylist")

    def extraction(number: int) -> Messages:
        return task.messages(task.items[number].text)

    extract = partial(Work, prompt=extraction, n=8, peer_n=8, calls=6, schema=task.schema())
    large = (LARGE_MODEL, "Q4_K_M")
    return {
        "all": extract("Extraction, all 8"),
        "best20": extract("Best of 20, pruned, against its n=1", n=20, peer_n=1, prune=True),
        "callers": extract(
            "Four callers, n=4, two 1,000-token system prompts",
            prompt=behind(extraction, 56, versions=2),
            n=4,
            peer_n=4,
            callers=4,
            calls=8,
        ),
        "long": extract(
            "All 8 behind 3,500 cached tokens", prompt=behind(extraction, 305), calls=1, tokens=3840
        ),
        "cold": extract(
            "That prompt cold",
            prompt=behind(extraction, 305, versions=_ALWAYS_NEW),
            calls=1,
            tokens=3840,
            is_cold=True,
        ),
        "one": replace(
            free_text(1),
            name="Free text, n=1, behind 4,000 tokens",
            prompt=behind(essay, 397),
            tokens=4352,
        ),
        "large": replace(free_text(8), name="1.7B Q4_K_M: free text, n=8", model=large),
        "large-cold": replace(cold_prompt("1.7B Q4_K_M: a cold 450-token prompt", 42), model=large),
    }


def request_of(work: Work, number: int) -> pb.GenerateRequest:
    return build_request(
        work.prompt(number),
        schema=work.schema,
        describe=False,  # Both servers read the same prompt.
        n=work.n,
        seed=number,
        temperature=_TEMPERATURE,
        max_tokens=work.max_tokens,
        prune=work.prune,
    )


def call_ours(client: Client, work: Work, number: int) -> pb.GenerateResponse:
    return client.generate(request_of(work, number)).response


def call_peer(peer: Peer, work: Work, number: int) -> None:
    as_json = {"type": "json_schema", "json_schema": {"name": "answer", "schema": work.schema}}
    reply = peer.chat(
        messages=work.prompt(number),
        response_format=as_json if work.schema else {"type": "text"},
        n=work.peer_n,
        seed=number,
        max_tokens=work.max_tokens,
        **{"temperature": _TEMPERATURE, "top_k": 0, "top_p": 1, "min_p": 0},
    )
    assert len(reply["choices"]) == work.peer_n


def seconds_a_call(call: Callable[[int], object], work: Work, numbers: Sequence[int]) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(work.callers) as callers:
        list(callers.map(call, numbers))
    return (time.perf_counter() - started) / len(numbers)


def warm_up(call: Callable[[Work, int], object], work: Work) -> None:
    """Brings the weights into memory, and what the prompts have in common into the cache."""
    brief = replace(work, max_tokens=min(work.max_tokens, 4), schema=None, prune=False)
    if work.is_cold:
        brief = replace(brief, prompt=lambda _: chat("Be brief.", [], "Hello"))
    seconds_a_call(partial(call, brief), brief, range(work.callers))


@contextmanager
def warm_peer(work: Work, setting: str, threads: int) -> Iterator[Peer]:
    slots = work.peer_n * work.callers
    # Without a unified cache each slot gets an equal share, and needs room for the whole prompt.
    context = _CELLS if "-kvu" in setting.split() else max(_CELLS, work.tokens * slots)
    common = ["-m", model_file(*work.model), "-t", threads, "-c", context, "-np", slots]
    with Peer(*common, *setting.split()) as peer:
        warm_up(partial(call_peer, peer), work)
        yield peer


@contextmanager
def warm_server(
    work: Work, threads: int, python: str | Path = sys.executable
) -> Iterator[tuple[Shortlist, Client]]:
    slots = work.n * work.callers + work.callers
    capacity = ["--context", _CONTEXT, "--max-running", work.callers, "--sequences", slots]
    model = ["--model", model_file(*work.model), "--threads", threads]
    with Shortlist(*model, *capacity, python=python) as server, server.client() as client:
        warm_up(partial(call_ours, client), work)
        yield server, client


def fastest_setting(work: Work, threads: int) -> str:
    """First the cache and attention, and then, with the best of those, the drafts."""

    @cache
    def seconds(setting: str) -> float:
        with warm_peer(work, setting, threads) as peer:
            numbers = range(4, 4 + max(work.callers, min(work.calls, 3)))
            return seconds_a_call(partial(call_peer, peer, work), work, numbers)

    caches = ("-kvu", "-no-kvu") if work.peer_n > 1 else ("-kvu",)
    plain = min(map(" ".join, product(caches, ("-fa off", "-fa on"))), key=seconds)
    return min([plain, *(f"{plain} {drafts}" for drafts in _PEER_DRAFTS)], key=seconds)


def race(
    ours: Callable[[int], object],
    theirs: Callable[[int], object],
    work: Work,
    repeats: int,
    digits: int = 2,
) -> list[str]:
    """Each one's seconds a call, and how many times faster ours is. They take turns to go first."""
    times: dict[object, list[float]] = {ours: [], theirs: []}
    fresh = count(10)
    for repeat in range(repeats):
        numbers = [next(fresh) for _ in range(work.calls)]
        for call in (ours, theirs) if repeat % 2 else (theirs, ours):
            times[call].append(seconds_a_call(call, work, numbers))
    ratios = [a / b for a, b in zip(times[theirs], times[ours], strict=True)]
    return [
        f"{median(times[ours]):.{digits}f}",
        f"{median(times[theirs]):.{digits}f}",
        f"{median(ratios):.{digits}f} ({min(ratios):.{digits}f}-{max(ratios):.{digits}f})",
    ]


def compare(work: Work, threads: int, repeats: int, setting: str | None) -> list[object]:
    setting = setting or fastest_setting(work, threads)
    with warm_server(work, threads) as (server, client), warm_peer(work, setting, threads) as peer:
        ours, theirs = partial(call_ours, client, work), partial(call_peer, peer, work)
        return [
            work.name,
            *race(ours, theirs, work, repeats),
            f"{server.megabytes('VmHWM'):.0f} / {peer.megabytes('VmHWM'):.0f}",
            f"`{setting}`",
        ]


def compare_with_commit(work: Work, threads: int, repeats: int, commit: str) -> list[object]:
    with (
        warm_server(work, threads) as (server, client),
        warm_server(work, threads, python=python_with(commit)) as (old_server, old_client),
    ):
        ours, theirs = partial(call_ours, client, work), partial(call_ours, old_client, work)
        return [
            work.name,
            *race(ours, theirs, work, repeats, digits=3),
            f"{server.megabytes('VmHWM'):.0f} / {old_server.megabytes('VmHWM'):.0f}",
        ]


def run(description: str, work: Mapping[str, Callable[[], Work]]) -> None:
    """The command, for any table of rows."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(work)}")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count())
    parser.add_argument("--repeats", type=int, default=5)
    rival = parser.add_mutually_exclusive_group()
    rival.add_argument("--peer", help="llama-server's options, to skip the search for the fastest")
    rival.add_argument("--against", metavar="COMMIT", help="time a commit in place of llama-server")
    args = parser.parse_args()
    chosen = [work[row]() for row in args.rows or work]
    print_machine()
    if commit := args.against:
        print_table(
            ("Work", "Now, s", f"{commit}, s", "Times faster", f"Peak MB, now / {commit}"),
            (compare_with_commit(each, args.threads, args.repeats, commit) for each in chosen),
        )
    else:
        print_table(
            ("Work", "Ours, s", "Peer, s", "Times faster", "Peak MB, ours / peer", "Peer"),
            (compare(each, args.threads, args.repeats, args.peer) for each in chosen),
        )


if __name__ == "__main__":
    run(__doc__, {row: partial(replace, work) for row, work in all_work().items()})
