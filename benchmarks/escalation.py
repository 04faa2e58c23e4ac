"""Quality against the share of calls that go on from SmolLM2-360M to SmolLM3.

Each item is put to each model once. A threshold's figures follow from those answers, and real
calls with `escalate` must agree with them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks import choice_items, models
from benchmarks.lineup import MODELS, serving
from benchmarks.measures import Responses, f1, interval, served
from benchmarks.pools import Item, plain_calls
from benchmarks.report import print_machine, print_table
from shortlist_client import Client

_SMALL, _LARGE = "360M", "SmolLM3"
_SHARES = (0.1, 0.25, 0.5)
_CONFIRMED_EVERY = 20


class Escalation:
    def __init__(self, items: Sequence[Item], small: Responses, large: Responses) -> None:
        """An escalated call keeps its first answer if the large model has none."""
        self._items, self._first = items, small
        self._second = [b if b.HasField("best") else a for a, b in zip(small, large, strict=True)]
        self._tallies = served(items, self._first), served(items, self._second)
        self._sureness = np.array([each.best.scores.confidence for each in small])

    def cell(self, share: float) -> str:
        """The score, and its lead over escalating at random."""
        ours, random = self._scores(share)
        low, high = interval(len(self._items), lambda s: np.subtract(*self._scores(share, s)))
        return f"{ours:.1f}, {ours - random:+.1f} ({low:+.1f} to {high:+.1f})"

    def threshold(self, share: float, some: Any = slice(None)) -> float:
        return float(np.sort(self._sureness[some])[round(share * len(self._items))])

    def confirm(self, client: Client) -> None:
        below, places = self.threshold(0.5), range(0, len(self._items), _CONFIRMED_EVERY)
        escalate = {"model": MODELS[_LARGE], "below": below}
        real = plain_calls(client, [self._items[at] for at in places], escalate=escalate)
        for at, response in zip(places, real, strict=True):
            expected = self._second if self._sureness[at] < below else self._first
            assert response.best == expected[at].best

    def _scores(self, share: float, some: Any = slice(None)) -> tuple[float, float]:
        """By confidence, and the expected score if as many items were chosen at random."""
        chosen = (self._sureness[some] < self.threshold(share, some))[:, None]
        first, second = (each[some] for each in self._tallies)
        return f1(np.where(chosen, second, first)), f1(first + chosen.mean() * (second - first))


def main() -> None:
    print_machine()
    tasks = {
        "SNIPS intents, % right": models.intents(),
        "Banking77, % right": choice_items.items_of(choice_items.banking()),
        "Slot F1, a schema alone": models.schema_alone(),
        "Slot F1, six examples": models.after_examples(),
    }
    with serving(_SMALL) as (_, small), serving(_LARGE) as (_, large):
        rows = {
            name: Escalation(items, plain_calls(small, items), plain_calls(large, items))
            for name, items in tasks.items()
        }
    print_table(
        ("Escalated", *(f"{share:.0%}" for share in _SHARES), "`below`, for 25%"),
        (
            [name, *map(each.cell, _SHARES), f"{each.threshold(0.25):.2g}"]
            for name, each in rows.items()
        ),
    )
    with serving(_SMALL, MODELS[_LARGE]) as (_, client):
        for each in rows.values():
            each.confirm(client)


if __name__ == "__main__":
    main()
