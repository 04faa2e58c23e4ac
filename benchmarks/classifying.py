"""`choices=` with no other option on each model, and what asking in other ways does."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from benchmarks import choice_items
from benchmarks.choice_items import items_of
from benchmarks.datasets import INTENTS, asking
from benchmarks.lineup import models_asked, serving
from benchmarks.measures import Tallies, against, f1, served, with_interval
from benchmarks.pools import plain_calls, pools
from benchmarks.report import print_machine, print_table
from benchmarks.snips_models import MEANINGS
from shortlist_client import Client

_LISTING = f"Classify the request as one of: {', '.join(INTENTS)}."


def by_task(name: str) -> dict[str, Tallies]:
    """Banking77's, and those of each kind of question."""
    tasks = {"Banking77": choice_items.banking(), **choice_items.questions()}
    items = items_of(chain(*tasks.values()))
    with serving(name) as (_, client):
        tallies = served(items, plain_calls(client, items))
    ends = np.cumsum([*map(len, tasks.values())])[:-1]
    return dict(zip(tasks, np.split(tallies, ends), strict=True))


def other_ways(client: Client) -> Iterator[tuple[str, str]]:
    items, system = items_of(choice_items.intents()), {"role": "system", "content": _LISTING}
    in_system = [replace(each, messages=[system, *each.messages]) for each in items]
    in_user = [
        replace(each, messages=asking(f"{_LISTING}\n\n{each.messages[0]['content']}"))
        for each in items
    ]
    ways = {
        "Each option has a description": plain_calls(client, items, choices=MEANINGS),
        "The system message lists the options": plain_calls(client, in_system),
        "The user's message lists them": plain_calls(client, in_user),
        "One random draw, `n=1`": pools(client, items, n=1),
        '`method="exhaustive"`': pools(client, items, method="exhaustive"),
    }
    plain = served(items, plain_calls(client, items))
    for name, responses in ways.items():
        yield name, against(served(items, responses), plain)


def main() -> None:
    names = models_asked(__doc__)
    print_machine()
    results = {name: by_task(name) for name in names}
    kinds = [*choice_items.questions()]
    print_table(
        ("% right", "Banking77", "Questions"),
        (
            [name, *map(with_interval, (own["Banking77"], np.vstack([own[k] for k in kinds])))]
            for name, own in results.items()
        ),
    )
    print_table(
        ("% right, by kind of question", *names),
        ([kind, *(f"{f1(own[kind]):.0f}" for own in results.values())] for kind in kinds),
    )
    if "360M" in names:
        with serving("360M") as (_, client):
            print_table(("SNIPS, 360M", "% right, against the plain call"), other_ways(client))


if __name__ == "__main__":
    main()
