"""How far `confidence` can be trusted with no labels, in calls of `models` and `classifying`."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from benchmarks import choice_items, models
from benchmarks.lineup import models_asked, serving
from benchmarks.measures import Responses
from benchmarks.pools import Item, plain_calls
from benchmarks.report import print_machine, print_table
from shortlist.workflows.report import auroc

Outcome = tuple[float, bool]
"""A confidence, and whether it was in something right."""


def answers(items: Sequence[Item], responses: Responses) -> Iterator[Outcome]:
    for item, response in zip(items, responses, strict=True):
        if response.HasField("best"):
            right, given, wanted = item.tally(response.best.text)
            yield response.best.scores.confidence, right == given == wanted


def fields(items: Sequence[Item], responses: Responses) -> Iterator[Outcome]:
    for item, response in zip(items, responses, strict=True):
        for field in response.best.fields:
            name, wanted = field.path.removeprefix("/"), item.slots or {}
            yield field.confidence, json.loads(response.best.text)[name] == wanted.get(name)


def cells(outcomes: Sequence[Outcome]) -> list[str]:
    confidence, right = np.mean(outcomes, axis=0)
    area = auroc(outcomes)
    return [f"{confidence:.2f} ({right:.2f})", "None right" if area is None else f"{area:.2f}"]


def row(name: str) -> list[str]:
    others = chain(choice_items.banking(), *choice_items.questions().values())
    choices, slots = [*models.intents(), *choice_items.items_of(others)], models.schema_alone()
    with serving(name) as (_, client):
        chosen, filled = plain_calls(client, choices), plain_calls(client, slots)
    kinds = answers(choices, chosen), fields(slots, filled), answers(slots, filled)
    return [name, *(cell for outcomes in kinds for cell in cells([*outcomes]))]


def main() -> None:
    names = models_asked(__doc__)
    print_machine()
    headings = ("Choices", "AUROC", "Fields", "AUROC", "Whole objects", "AUROC")
    print_table(("Mean confidence (share right)", *headings), map(row, names))


if __name__ == "__main__":
    main()
