"""What a cold 2,000-token prompt does to a short call."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import median

from benchmarks.report import print_machine, print_table
from harness.prompts import filler
from harness.servers import MODEL, Shortlist, eventually
from shortlist_client import Client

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


def main() -> None:
    print_machine()
    with Shortlist("--model", MODEL) as server, server.client() as client:
        cold_call(client, _SHORT, 8)
        print_table(
            ("The short call's answer", "Prompts", "Short / long, s", "Share"),
            (behind(server, client, max_tokens) for max_tokens in (1, 16, 32)),
        )


if __name__ == "__main__":
    main()
