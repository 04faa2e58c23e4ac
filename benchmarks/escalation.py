"""Quality and time against the share of calls that go on from SmolLM2-360M to SmolLM3.

Each item is put to each model once, by one caller. A threshold's figures follow from those answers,
and real calls with `escalate` must agree with them.
"""

import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from benchmarks import choice_items
from benchmarks.choosing import items_of
from benchmarks.first_try import bare_slots
from benchmarks.measures import f1, interval, served
from benchmarks.pools import Item, slot_items
from benchmarks.report import print_machine, print_table
from benchmarks.snips_models import model_for
from harness.servers import MODEL, SMOLLM3, Shortlist
from shortlist.workflows.evaluate import response_of
from shortlist_client import Client, CutWarning, GenerateResponse

_SHARES = (0, 0.1, 0.25, 0.5, 0.75, 1)
_CONFIRMED_EVERY = 20

Numbers = NDArray[np.float64]


@dataclass(frozen=True)
class Answers:
    responses: Sequence[GenerateResponse]
    tallies: NDArray[Any]
    seconds: Numbers

    @classmethod
    def of(cls, client: Client, items: Sequence[Item], **options: Any) -> Self:
        responses, times = [], [time.perf_counter()]
        for item in items:
            own: dict[str, Any] = item.options | options
            responses.append(response_of(partial(client.generate, item.messages, **own)))
            times.append(time.perf_counter())
        return cls(responses, served(items, responses), np.diff(times))


def compare(client: Client, name: str, items: Sequence[Item]) -> None:
    small, large = (Answers.of(client, items, model=model) for model in ("small", "large"))
    sureness = np.array([each.best.scores.confidence for each in small.responses])
    has_answer = np.array([each.HasField("best") for each in large.responses])
    escalated = np.where(has_answer[:, None], large.tallies, small.tallies)

    def threshold(share: float, some: Any = slice(None)) -> float:
        return float(np.sort([*sureness[some], 1])[round(share * len(items))])

    def scores(share: float, some: Any = slice(None)) -> tuple[float, float]:
        """By confidence, and the expected score if as many items were chosen at random."""
        chosen = (sureness[some] < threshold(share, some))[:, None]
        first, second = small.tallies[some], escalated[some]
        return f1(np.where(chosen, second, first)), f1(first + chosen.mean() * (second - first))

    def row(share: float) -> list[object]:
        (ours, random), chosen = scores(share), sureness < threshold(share)
        low, high = interval(len(items), lambda some: float(np.subtract(*scores(share, some))))
        seconds = (small.seconds + part * large.seconds for part in (chosen, chosen.mean()))
        return [
            f"{chosen.mean():.0%}",
            f"{threshold(share):.2g}",
            *(f"{score:.1f}" for score in (ours, random)),
            f"{ours - random:+.1f} ({low:+.1f} to {high:+.1f})",
            *(f"{each.mean():.2f}" for each in seconds),
        ]

    headings = ("`below`", "By confidence", "At random", "Gain", "Seconds", "At random")
    print_table((f"{name}, {len(items)} items: escalated", *headings), map(row, _SHARES))
    print(f"\nSmolLM3 alone: {f1(large.tallies):.1f}, at {large.seconds.mean():.2f} s")
    escalate = {"model": "large", "below": threshold(0.5)}
    real = Answers.of(client, items[::_CONFIRMED_EVERY], escalate=escalate).responses
    for index, response in zip(range(0, len(items), _CONFIRMED_EVERY), real, strict=True):
        goes_on = sureness[index] < threshold(0.5) and has_answer[index]
        assert response.best == (large if goes_on else small).responses[index].best


def tasks() -> Iterator[tuple[str, list[Item]]]:
    yield "SNIPS intents", items_of(choice_items.intents(tuning=False))
    yield (
        "Banking77",
        items_of([c for each in choice_items.banking_sets(tuning=False) for c in each]),
    )
    quoted = bare_slots(
        slice(100, 120), lambda intent: {"schema": model_for(intent, verbatim=True)}
    )
    yield "SNIPS slots, bare", quoted
    yield "SNIPS slots, after six examples", slot_items(range(120), verbatim=True)


def main() -> None:
    warnings.simplefilter("ignore", CutWarning)
    print_machine()
    models = "--model", f"small={MODEL}", "--model", f"large={SMOLLM3}"
    with Shortlist(*models) as server, server.client() as client:
        for name, items in tasks():
            compare(client, name, items)


if __name__ == "__main__":
    main()
