"""What a cold 2,000-token prompt does to a short call and to a stream, and what busy cores do."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count, pairwise
from statistics import median

from benchmarks.report import print_machine, print_table
from harness.prompts import filler
from harness.servers import MODEL, Shortlist, busy_process, eventually
from shortlist_client import Client, Delta

_REPEATS = 3
_LONG, _SHORT = 197, 14  # Sentences, for 2,000 and 170 tokens.
_fresh = count()


def cold_call(client: Client, sentences: int, max_tokens: int) -> tuple[float, int]:
    """Its seconds, and the tokens of its prompt."""
    number, started = next(_fresh), time.perf_counter()
    prompt = f"{number}. {filler(sentences, number)} Now write a story about a garden by the sea."
    response = client.generate(
        prompt, system=f"Call {number}.", seed=number, max_tokens=max_tokens
    ).response
    assert response.best.token_count == max_tokens
    return time.perf_counter() - started, response.usage.prompt_tokens


def behind(server: Shortlist, client: Client, max_tokens: int) -> list[object]:
    def once() -> tuple[float, float, int, int]:
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(cold_call, client, _LONG, 1)
            eventually(lambda: server.metric("running"))
            short, short_prompt = cold_call(client, _SHORT, max_tokens)
            long, long_prompt = first.result()
        return short, long, short_prompt, long_prompt

    shorts, longs, *prompts = zip(*(once() for _ in range(_REPEATS)), strict=True)
    shares = [short / long for short, long in zip(shorts, longs, strict=True)]
    return [
        max_tokens,
        " / ".join(f"{median(tokens):.0f}" for tokens in prompts),
        f"{median(shorts):.2f} / {median(longs):.2f}",
        f"{median(shares):.0%} ({min(shares):.0%}-{max(shares):.0%})",
    ]


def gaps(client: Client, *, beside_a_long_prompt: bool) -> list[str]:
    """Between the deltas of one stream: for 100 of them, or until the long call ends."""
    times: list[float] = []
    with (
        ThreadPoolExecutor(1) as pool,
        client.stream("Write a story.", regex="[a-z ]{4000}", max_tokens=4000, seed=1) as stream,
    ):
        deltas = (event for event in stream if isinstance(event, Delta))
        next(deltas)
        long = pool.submit(cold_call, client, _LONG, 1) if beside_a_long_prompt else None
        while not long.done() if long else len(times) < 100:
            next(deltas)
            times.append(time.perf_counter())
    waits = [1000 * (later - earlier) for earlier, later in pairwise(times)]
    return [f"{median(waits):.0f}", f"{max(waits):.0f}", f"{long.result()[0]:.2f}" if long else ""]


def on_busy_cores(client: Client, processes: int) -> list[object]:
    with ExitStack() as stack:
        for _ in range(processes):
            stack.enter_context(busy_process())
        return [processes, *gaps(client, beside_a_long_prompt=False)[:2]]


def main() -> None:
    print_machine()
    with Shortlist("--model", MODEL) as server, server.client() as client:
        cold_call(client, _SHORT, 8)
        print_table(
            ("The short call's answer", "Prompts", "Short / long, s", "Share"),
            (behind(server, client, max_tokens) for max_tokens in (1, 16, 32)),
        )
        print_table(
            ("A stream", "Median gap, ms", "Longest gap, ms", "The long call, s"),
            [
                ["Alone", *gaps(client, beside_a_long_prompt=False)],
                ["Beside the long prompt", *gaps(client, beside_a_long_prompt=True)],
                ["No stream", "", "", f"{cold_call(client, _LONG, 1)[0]:.2f}"],
            ],
        )
        print_table(
            ("Busy processes", "Median gap, ms", "Longest gap, ms"),
            (on_busy_cores(client, processes) for processes in (0, 1, 2, 4, 8)),
        )


if __name__ == "__main__":
    main()
