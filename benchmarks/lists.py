"""What `uniqueItems` in the mask gains, against leaving it out or rejecting repeats afterwards."""

import json
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks.datasets import INTENTS, chat, data_path, utterances
from benchmarks.measures import Responses, Tallies, against, f1
from benchmarks.pools import Item, Tally, pools
from benchmarks.report import print_table
from shortlist_client import Client
from shortlist_client.v1 import shortlist_pb2 as pb

_EXAMPLES, _TEST = slice(3), slice(20, 50)
"""The mask's behaviour was chosen on the items between the two."""
_LONGEST_ABSTRACT = 1000
_DECODINGS: dict[str, dict[str, Any]] = {
    "Greedy": {"n": 1, "temperature": 0},
    "Best of 8": {"n": 8, "temperature": 0.8, "method": "logprob"},
}
_HEADINGS = ("Task", "Decoding", "Repeats are", "Valid", "Answered", "Items")

_Labelled = tuple[str, list[str]]
"""A text, and the values that it should give."""


def lists(client: Client) -> None:
    rows = (
        [task, decoding, *row]
        for task, items in {"Diseases": _diseases, "Intents": _intents}.items()
        for decoding, options in _DECODINGS.items()
        for row in _compare(client, partial(items, _TEST), options)
    )
    print_table((*_HEADINGS, "Precision", "Recall", "F1"), rows)


def _compare(
    client: Client, items: Callable[..., list[Item]], options: dict[str, Any]
) -> Iterator[list[object]]:
    """A check does not change what is sampled, so its row is read from the pools without one."""
    plain, unique = items(unique=False), items(unique=True)
    free, masked = pools(client, plain, **options), pools(client, unique, **options)
    ways = {
        "Allowed": (free, _valid),
        "Rejected by a check": (free, _without_repeats),
        "Masked": (masked, _valid),
    }
    baseline = _served(plain, free, _without_repeats)
    for name, (responses, passing) in ways.items():
        valid = [passing(response) for response in responses]
        lengths = [len(json.loads(text)) for texts in valid for text in texts]
        tallies = _served(plain, responses, passing)
        right, given, wanted = tallies.sum(axis=0)
        yield [
            name,
            f"{len(lengths)} of {sum(len(response.candidates) for response in responses)}",
            f"{sum(map(bool, valid))} of {len(valid)}",
            f"{np.mean(lengths):.1f}",
            f"{100 * right / given:.1f}",
            f"{100 * right / wanted:.1f}",
            f"{f1(tallies):.1f}" if passing is _without_repeats else against(tallies, baseline),
        ]


def _valid(response: pb.GenerateResponse) -> list[str]:
    """The valid candidates, the best first."""
    return [response.candidates[index].text for index in response.ranking]


def _without_repeats(response: pb.GenerateResponse) -> list[str]:
    return [text for text in _valid(response) if len(set(v := json.loads(text))) == len(v)]


def _served(
    items: Sequence[Item], responses: Responses, passing: Callable[[pb.GenerateResponse], list[str]]
) -> Tallies:
    best = (next(iter(passing(response)), None) for response in responses)
    return np.array([item.tally(text) for item, text in zip(items, best, strict=True)])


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
