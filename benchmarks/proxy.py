"""The prefix cache behind deploy/haproxy.cfg: hashing on the prefix, against round robin."""

import random

from benchmarks.report import print_machine, print_table
from harness.prompts import filler
from harness.servers import SMALL_MODEL, Shortlist, haproxy
from shortlist_client import Client

_PROMPTS = 8
_REQUESTS = 80


def cached_share(*, hashed: bool) -> str:
    """Each replica's cache holds five of the eight system prompts."""
    options = ("--model", SMALL_MODEL, "--threads", 1, "--cache-mb", 26)
    with (
        Shortlist(*options) as first,
        Shortlist(*options) as second,
        haproxy([first.address(), second.address()]) as address,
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
