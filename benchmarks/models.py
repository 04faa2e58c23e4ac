"""Which model to take: every model does the same four jobs on the same SNIPS requests."""

from functools import partial

import numpy as np

from benchmarks import choice_items
from benchmarks.datasets import INTENTS, SlotFilling, asking, held_out
from benchmarks.fitted import READING_ALONE, Split, Task, tallies_of
from benchmarks.lineup import MODELS, models_asked, serving
from benchmarks.measures import served, with_interval
from benchmarks.pools import Item, plain_calls, slot_item, tally_slots
from benchmarks.report import print_machine, print_table
from benchmarks.snips_models import model_for
from harness.servers import Shortlist
from shortlist.model.files.locate import locate


def intents() -> list[Item]:
    return choice_items.items_of(choice_items.intents())


def schema_alone() -> list[Item]:
    """What a new user sends: the bare request and a Pydantic model."""
    return [
        Item(asking(u.text), {"schema": model_for(intent)}, partial(tally_slots, u.slots), u.slots)
        for intent in INTENTS
        for u in held_out(intent)
    ]


def after_examples() -> list[Item]:
    return [
        slot_item(task, utterance, verbatim=True)
        for intent in INTENTS
        for task in [SlotFilling(intent)]
        for utterance in held_out(intent)
    ]


def fitted(server: Shortlist, name: str, intent: str) -> Task:
    return Split.of(intent).fit(server, f"{name}-alone", *READING_ALONE)


def row(name: str) -> list[str]:
    with serving(name) as (server, client):
        jobs = intents(), schema_alone(), after_examples()
        tallies = [served(items, plain_calls(client, items)) for items in jobs]
        tests = {intent: Split.of(intent).labelled(held_out(intent)) for intent in INTENTS}
        grades = (fitted(server, name, each).tried(client, test) for each, test in tests.items())
        tallies.append(np.vstack([*map(tallies_of, grades)]))
    return [name, f"{locate(MODELS[name]).stat().st_size / 1e9:.2f}", *map(with_interval, tallies)]


def main() -> None:
    names = models_asked(__doc__)
    print_machine()
    jobs = ("Intent, % right", "Slot F1: a schema alone", "Six examples", "Fitted to 60 labels")
    print_table(("Model", "File, GB", *jobs), map(row, names))


if __name__ == "__main__":
    main()
