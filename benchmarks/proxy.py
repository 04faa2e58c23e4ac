"""The prefix cache behind deploy/haproxy.cfg: hashing on the prefix, against round robin."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from benchmarks.datasets import filler
from benchmarks.report import print_machine, print_table
from benchmarks.servers import ROOT, SMALL_MODEL, Process, Shortlist, eventually, free_port
from shortlist_client import Client

_PROMPTS = 8
_REQUESTS = 80


@contextmanager
def haproxy(replicas: Sequence[Shortlist]) -> Iterator[str]:
    """Gives its address, once each replica has passed a health check."""
    addresses = {f"REPLICA_{n}": replica.address() for n, replica in enumerate(replicas, 1)}
    addresses["LISTEN"] = f"127.0.0.1:{free_port()}"
    command = ["haproxy", "-db", "-f", ROOT / "deploy/haproxy.cfg"]
    with Process(command, os.environ | addresses) as proxy:
        eventually(lambda: proxy.log.count("succeeded") >= len(replicas))
        yield addresses["LISTEN"]


def cached_share(*, hashed: bool) -> str:
    """Each replica's cache holds five of the eight system prompts."""
    options = ("--model", SMALL_MODEL, "--threads", 1, "--cache-mb", 26)
    with (
        Shortlist(*options) as first,
        Shortlist(*options) as second,
        haproxy([first, second]) as address,
        Client(address) as client,
    ):

        def call(number: int) -> tuple[int, int]:
            system = filler(20, random.Random(number).randrange(_PROMPTS))
            prefix = system if hashed else None
            answer = client.generate(f"Task {number}?", system=system, prefix=prefix, max_tokens=1)
            return answer.response.usage.cached_prompt_tokens, answer.response.usage.prompt_tokens

        cached, prompt = map(sum, zip(*map(call, range(_REQUESTS)), strict=True))
    return f"{cached / prompt:.0%}"


def main() -> None:
    print_machine()
    print_table(
        ("With the prefix header", "Round robin"),
        [(cached_share(hashed=True), cached_share(hashed=False))],
    )


if __name__ == "__main__":
    main()
