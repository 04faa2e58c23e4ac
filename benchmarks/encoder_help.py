"""What an embedding model adds to `choices=`, and to finding the nearest examples."""

import argparse
import json
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import choice_items
from benchmarks.choice_items import Case
from benchmarks.choosing import items_of
from benchmarks.datasets import INTENTS, SlotFilling, asking, banking_messages, utterances
from benchmarks.learning import Split
from benchmarks.measures import Tallies, against, calibration, f1, served
from benchmarks.pools import Item, pools, tally_answer, tally_slots
from benchmarks.report import print_machine, print_table
from harness.servers import EMBEDDER, MODEL, Shortlist
from shortlist.prompt.choosing import plain_names
from shortlist_client import Client, CutWarning

_LABELS_PER_CLASS = 5


def choices(client: Client, encoder: str, *, is_brief: bool) -> None:
    """On items that the encoder's weight was not chosen on."""
    messages = banking_messages()
    tasks = {
        "SNIPS, 7 intents": choice_items.intents(tuning=False),
        "Banking77, sets of 11": [c for s in choice_items.banking_sets(tuning=False) for c in s],
    }
    if not is_brief:
        tasks["Banking77, all 77"] = [
            Case(asking(text), (*messages,), name)
            for name in messages
            for text in messages[name][5:7]
        ]
        tasks["Questions"] = [c for s in choice_items.questions(tuning=False).values() for c in s]

    def row(name: str, cases: list[Case]) -> list[object]:
        items = items_of(cases)
        alone = served(items, pools(client, items, seed=None, encoder="none"))
        both = served(items, responses := pools(client, items, seed=None, encoder=encoder))
        confidences = (response.best.scores.confidence for response in responses)
        sureness = calibration([*zip(confidences, both[:, 0] == 1, strict=True)])
        by_cosine = f1(np.array([(_nearest(client, case) == case.right, 1, 1) for case in cases]))
        return [
            name,
            len(items),
            f"{by_cosine:.1f}",
            f"{f1(alone):.1f}",
            against(both, alone),
            sureness,
        ]

    headings = ("Choices", "Items", "The encoder alone", "The model alone", "Both")
    more = "Right, mean confidence, AUROC, calibration error"
    print_table((*headings, more), map(row, tasks, tasks.values()))


def _nearest(client: Client, case: Case) -> str:
    text = case.messages[-1]["content"]
    own, *names = client.embed([text, *plain_names(case.choices, text)])
    return case.choices[int(np.argmax(np.array(names) @ own))]


def examples(client: Client, encoder: str, *, tuning: bool) -> None:
    """Plain calls with `examples`, and no fit."""
    tasks = {
        "Banking77, five labels a class": [*_banking(tuning=tuning)],
        "SNIPS intents, five labels a class": [*_intents(tuning=tuning)],
        "SNIPS slots, 60 labels an intent": [*_slots(tuning=tuning)],
    }

    def tallies(items: list[Item], encoder: str) -> Tallies:
        return served(items, pools(client, items, seed=None, encoder=encoder))

    def row(name: str, items: list[Item]) -> list[object]:
        by_words = tallies(items, "none")
        return [name, len(items), f"{f1(by_words):.1f}", against(tallies(items, encoder), by_words)]

    print_table(
        ("Examples", "Items", "By words", "By the encoder"), map(row, tasks, tasks.values())
    )


def _classes(messages: dict[str, list[str]], places: slice) -> Iterator[Item]:
    labels = [(own[at], name) for at in range(_LABELS_PER_CLASS) for name, own in messages.items()]
    options = {"choices": [*messages], "examples": labels}
    for name, own in messages.items():
        yield from (Item(asking(t), options, partial(tally_answer, str, name)) for t in own[places])


def _banking(*, tuning: bool) -> Iterator[Item]:
    return _classes(banking_messages(), slice(10, 11) if tuning else slice(11, 13))


def _intents(*, tuning: bool) -> Iterator[Item]:
    messages = {intent: [each.text for each in utterances(intent)] for intent in INTENTS}
    return _classes(messages, slice(200, 210) if tuning else slice(100, 120))


def _slots(*, tuning: bool) -> Iterator[Item]:
    for intent in INTENTS:
        split = Split.of(intent)
        labels = [(text, json.dumps(slots)) for text, slots in split.labelled(split.labels)]
        options = {"schema": SlotFilling(intent).schema(verbatim=True), "examples": labels}
        for each in split.test[30:40] if tuning else split.test[40:60]:
            yield Item(asking(each.text), options, partial(tally_slots, each.slots))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help="choices, examples, or examples-tune")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--encoder", default=EMBEDDER)
    parser.add_argument("--brief", action="store_true", help="only the first two sets of choices")
    arguments = parser.parse_args()
    stages = {
        "choices": partial(choices, is_brief=arguments.brief),
        "examples": partial(examples, tuning=False),
        "examples-tune": partial(examples, tuning=True),
    }
    warnings.simplefilter("ignore", CutWarning)
    print_machine()
    models = "--model", arguments.model, "--model", arguments.encoder
    with Shortlist(*models) as server, server.client() as client:
        for name in arguments.stages or ("choices", "examples"):
            stages[name](client, arguments.encoder)


if __name__ == "__main__":
    main()
