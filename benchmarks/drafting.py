"""Shortlist against itself with `--no-draft`, on the same calls."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from benchmarks.datasets import Messages, chat, word_problems
from benchmarks.report import print_machine, print_table
from benchmarks.speed import Work, all_work, call_ours, race, warm_server
from shortlist_client import Client

_PROBLEMS, _WORDS = 4, 92


def passage(number: int) -> str:
    """Just over 100 tokens of word problems, from all over the set: neighbours are alike."""
    problems = word_problems()
    texts = (problems[(number + 125 * k) % len(problems)][0] for k in range(_PROBLEMS))
    return " ".join(" ".join(texts).split()[:_WORDS])


def copying(number: int) -> Messages:
    examples = [(passage(example), passage(example)) for example in (100, 110)]
    return chat("Repeat the user's text exactly.", examples, passage(number))


def drafting_work() -> dict[str, Work]:
    work = all_work()
    copy = Work("Copying 100 tokens, greedy", copying, 1, 1, 1, max_tokens=100, temperature=0)
    return {
        "extract": replace(work["all"], name="Extraction, n=1", n=1, calls=12),
        "best20": replace(work["best20"], name="Extraction, best of 20, pruned", calls=12),
        "all": work["all"],
        "copy": copy,
        "one": work["one"],
        "free": replace(work["free"], calls=2),
        "callers": replace(work["callers"], calls=12),
    }


def compare(work: Work, threads: int, repeats: int) -> list[object]:
    def call(client: Client, responses: dict[int, Any], number: int) -> None:
        responses[number] = call_ours(client, work, number)

    drafted: dict[int, Any] = {}
    plain: dict[int, Any] = {}
    with (
        warm_server(work, threads) as (_, drafting),
        warm_server(work, threads, "--no-draft") as (_, other),
    ):
        times = race(partial(call, drafting, drafted), partial(call, other, plain), work, repeats)
    assert all(drafted[number].candidates == plain[number].candidates for number in drafted)
    rows = (
        sum(getattr(response.usage, f"{kind}_tokens") for response in drafted.values())
        for kind in ("evaluated", "guessed", "accepted")
    )
    return [work.name, *times, " / ".join(f"{total / len(drafted):.0f}" for total in rows)]


def main() -> None:
    work = drafting_work()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"some of: {', '.join(work)}")
    parser.add_argument("--threads", type=int, default=psutil.cpu_count())
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args()
    print_machine()
    print_table(
        ("Work", "Drafting, s", "Not, s", "Times faster", "Rows needed / guessed / accepted"),
        (compare(work[row], args.threads, args.repeats) for row in args.rows or work),
    )


if __name__ == "__main__":
    main()
