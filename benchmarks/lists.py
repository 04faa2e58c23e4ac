"""What `uniqueItems` gains in a list, and whether the best of 8 adds to that."""

import json
import random
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.datasets import INTENTS, chat, data_path, utterances
from benchmarks.lineup import serving
from benchmarks.measures import against, f1, served
from benchmarks.pools import Item, Tally, pools
from benchmarks.report import print_machine, print_table
from shortlist_client import Client

_EXAMPLES, _TEST = slice(3), slice(20, 50)
"""The mask's behaviour was chosen on the items between the two."""
_LONGEST_ABSTRACT = 1000
_GREEDY: dict[str, Any] = {"n": 1, "temperature": 0}
_BEST_OF_8: dict[str, Any] = {"n": 8, "temperature": 0.8, "method": "logprob"}

_Labelled = tuple[str, list[str]]
"""A text, and the values that it should give."""


def row(client: Client, name: str, make: Callable[..., list[Item]]) -> list[str]:
    plain, unique = make(_TEST, unique=False), make(_TEST, unique=True)
    ways = (plain, _GREEDY), (unique, _GREEDY), (unique, _BEST_OF_8)
    answers = [pools(client, items, **options) for items, options in ways]
    baseline, *others = (served(plain, responses) for responses in answers)
    scores = f"{f1(baseline):.1f}", *(against(tallies, baseline) for tallies in others)
    valid = (sum(each.HasField("best") for each in responses) for responses in answers)
    return [name, *(f"{count} valid: {score}" for count, score in zip(valid, scores, strict=True))]


def _tally(wanted: list[str], text: str | None) -> Tally:
    """A value that is repeated counts once."""
    given = set(json.loads(text or "[]"))
    return len(given.intersection(wanted)), len(given), len(wanted)


def _items(
    task: str, value: object, labelled: list[_Labelled], places: slice, *, unique: bool
) -> list[Item]:
    schema = {"type": "array", "items": value, "uniqueItems": unique}
    options = {"schema": schema, "max_tokens": 100, "describe": False}
    turns = [(text, json.dumps(values)) for text, values in labelled[_EXAMPLES]]
    return [
        Item(chat(task, turns, text), options, partial(_tally, values))
        for text, values in labelled[places]
    ]


def _diseases(places: slice, *, unique: bool) -> list[Item]:
    """The different disease mentions in each of the NCBI corpus's shorter abstracts."""
    labelled = []
    for record in (
        data_path("ncbi-disease/NCBItrainset_corpus.txt").read_text().strip().split("\n\n")
    ):
        title, abstract, *mentions = record.strip().splitlines()
        text = " ".join(line.split("|", 2)[2].strip() for line in (title, abstract))
        if len(text) <= _LONGEST_ABSTRACT:
            labelled.append((text, [*dict.fromkeys(line.split("\t")[3] for line in mentions)]))
    random.Random(0).shuffle(labelled)
    task = "List the diseases that the abstract mentions, as JSON. Copy each exactly, and once."
    return _items(task, {"type": "string", "x-verbatim": True}, labelled, places, unique=unique)


def _intents(places: slice, *, unique: bool) -> list[Item]:
    """The different intents of two to four SNIPS requests, of which some may have the same."""
    chance, labelled = random.Random(0), []
    for _ in range(places.stop):
        intents = chance.choices(INTENTS, k=chance.randint(2, 4))
        text = "\n".join(chance.choice(utterances(intent)).text for intent in intents)
        labelled.append((text, [*dict.fromkeys(intents)]))
    task = f"List the intents of the requests as JSON, each once. They are: {', '.join(INTENTS)}."
    return _items(task, {"enum": INTENTS}, labelled, places, unique=unique)


def main() -> None:
    print_machine()
    tasks = {"Diseases": _diseases, "Intents": _intents}
    with serving("360M") as (_, client):
        headings = ("F1", "Greedy", "With `uniqueItems`", "And the best of 8")
        print_table(headings, map(partial(row, client), tasks, tasks.values()))


if __name__ == "__main__":
    main()
