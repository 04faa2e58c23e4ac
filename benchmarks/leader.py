"""How well a stream's partials foretell the winner, and how often their value jumps.

Each stream is also fed to the rule that the clients used to have, which went by agreement alone.
That code is read from git, so both rules are measured on the same events.
"""

import subprocess
from itertools import pairwise
from statistics import fmean
from typing import Any

from benchmarks import subject_lines
from benchmarks.datasets import (
    INTENTS,
    Messages,
    SlotFilling,
    intent_messages,
    utterances,
    word_problem_messages,
    word_problems,
)
from benchmarks.report import print_table
from harness.servers import ROOT, SMALL_MODEL, Shortlist
from shortlist_client import Candidate, Client, Delta, Partial

_OLD_RULE = "d208c67:clients/python/shortlist_client/_leader.py"
_REPORTED = range(100, 130)
"""The rule and its margins were chosen on items 0 to 29."""

Call = tuple[Messages, dict[str, Any]]


def calls(item: int) -> dict[str, Call]:
    """One call of each kind."""
    intent = INTENTS[item % len(INTENTS)]
    slots = SlotFilling(intent)
    text = slots.items[item].text
    extraction = slots.messages(text)
    line = subject_lines.messages(utterances(intent)[-1 - item].text)
    problem = word_problem_messages(word_problems()[item][0])
    return {
        "JSON, by logprob": (extraction, {"schema": slots.schema()}),
        "JSON, by vote": (extraction, {"schema": slots.schema(), "method": "vote"}),
        "Choices, by vote": (intent_messages(text), {"choices": INTENTS}),
        "A line of text, by perplexity": (line, subject_lines.SAMPLING),
        "A line of text, by consensus": (line, subject_lines.SAMPLING | {"method": "consensus"}),
        "A worked sum, by perplexity": (problem, {"max_tokens": 64}),
    }


def old_rule() -> Any:
    source = subprocess.check_output(["git", "show", _OLD_RULE], cwd=ROOT)
    names: dict[str, Any] = {}
    exec(source, names)
    return names["Race"]


def measure(shown: list[str], winner: str) -> tuple[float, int]:
    """Takes the text on the screen after each event of one stream.

    Gives the share of those texts that the winner starts with, and how many times the text jumped
    rather than grew, counting the last step to the winner.
    """
    jumps = sum(not later.startswith(earlier) for earlier, later in pairwise([*shown, winner]))
    return fmean(winner.startswith(text) for text in shown), jumps


def follow(client: Client, race: Any, call: Call, seed: int) -> list[tuple[bool, float, int]]:
    """For the old rule and then the server's: whether the last leader won, and `measure`."""
    stream = client.stream(call[0], n=8, seed=seed, partials=True, **call[1])
    old: list[str] = []
    new: list[str] = []
    last = Partial(None, "", 0)
    for event in stream:
        if isinstance(event, Partial):
            last, new[-1] = event, event.text
        elif isinstance(event, Delta | Candidate):
            (race.grow if isinstance(event, Delta) else race.finish)(event)
            old.append(race.leader.text if race.leader else "")
            new.append(last.text)
    winner = stream.answer()
    # The last partial's text may lack closing brackets, since they do not change the value.
    return [
        (old[-1] == winner.text, *measure(old, winner.text)),
        (last.value == winner.value, *measure(new, winner.text)),
    ]


def main() -> None:
    new_race = old_rule()
    results: dict[str, list[Any]] = {}
    with Shortlist("--model", SMALL_MODEL) as server, server.client() as client:
        for item in _REPORTED:
            for name, call in calls(item).items():
                results.setdefault(name, []).append(follow(client, new_race(), call, item))
    results["All"] = [stream for streams in results.values() for stream in streams]

    def row(name: str) -> list[str]:
        old, new = ([*zip(*rule, strict=True)] for rule in zip(*results[name], strict=True))
        return [
            name,
            f"{sum(new[0])} of {len(new[0])} ({sum(old[0])})",
            f"{fmean(new[1]):.0%} ({fmean(old[1]):.0%})",
            f"{fmean(new[2]):.1f} ({fmean(old[2]):.1f})",
        ]

    headings = ["Call", "The last leader wins", "Shows the winner's start", "Jumps per stream"]
    print_table(headings, map(row, results))


if __name__ == "__main__":
    main()
