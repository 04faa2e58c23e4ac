"""What an embedding model adds to `choices=`, and to finding the nearest examples."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from benchmarks import choice_items
from benchmarks.choice_items import Case, items_of
from benchmarks.datasets import asking, banking_messages
from benchmarks.lineup import models_asked, serving
from benchmarks.measures import against, f1, served
from benchmarks.pools import plain_calls
from benchmarks.report import print_machine, print_table
from harness.servers import EMBEDDER
from shortlist.prompt.choosing import plain_names
from shortlist_client import Client

_EXAMPLES_PER_CLASS = 5


def choices(name: str) -> Iterator[list[str]]:
    """On items that the encoder's weight was not chosen on."""
    tasks = {"SNIPS": choice_items.intents(), "Banking77, in sets of 11": choice_items.banking()}
    if name == "360M":
        tasks["Banking77, all 77 classes"] = _all_classes(slice(5, 7))
        tasks["Questions"] = [*chain(*choice_items.questions().values())]
    with serving(name) as (_, alone), serving(name, EMBEDDER) as (_, helped):
        for task, cases in tasks.items():
            items = items_of(cases)
            without = served(items, plain_calls(alone, items))
            both = served(items, plain_calls(helped, items, encoder=EMBEDDER))
            by_cosine = np.mean([_nearest(helped, case) == case.right for case in cases])
            yield [f"{name}, {task}", f"{100 * by_cosine:.1f}", against(both, without)]


def _nearest(client: Client, case: Case) -> str:
    text = case.messages[-1]["content"]
    own, *names = client.embed([text, *plain_names(case.choices, text)])
    return case.choices[int(np.argmax(np.array(names) @ own))]


def examples(client: Client) -> list[str]:
    """Plain calls with `examples`, and no fit."""
    messages = banking_messages()
    known = [(own[at], name) for at in range(_EXAMPLES_PER_CLASS) for name, own in messages.items()]
    items = items_of(_all_classes(slice(11, 13)))
    by_words, by_meaning = (
        served(items, plain_calls(client, items, examples=known, encoder=encoder))
        for encoder in ("none", EMBEDDER)
    )
    return ["Banking77, all 77 classes", f"{f1(by_words):.1f}", against(by_meaning, by_words)]


def _all_classes(places: slice) -> list[Case]:
    messages = banking_messages()
    return [
        Case(asking(t), (*messages,), name) for name in messages for t in messages[name][places]
    ]


def main() -> None:
    names = models_asked(__doc__, ("360M", "SmolLM3"))
    print_machine()
    headings = ("% right", "The encoder alone", "Both, against the model alone")
    print_table(headings, chain.from_iterable(map(choices, names)))
    if "360M" in names:
        with serving("360M", EMBEDDER) as (_, client):
            print_table(("Examples, 360M", "By words", "By the encoder"), [examples(client)])


if __name__ == "__main__":
    main()
