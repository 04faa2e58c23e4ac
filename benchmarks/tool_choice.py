"""The seven SNIPS intents as tools, and their slots as arguments."""

import json
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import jsonschema_rs
import numpy as np

from benchmarks.datasets import INTENTS, Utterance, asking, utterances
from benchmarks.lineup import models_asked, serving
from benchmarks.measures import Tallies, against, f1
from benchmarks.pools import Item, pools, share, tally_slots
from benchmarks.report import print_machine, print_table
from shortlist_client.v1 import shortlist_pb2 as pb

_TEST = range(140)
"""The default method was chosen on later requests."""
_MEANINGS = {
    "AddToPlaylist": "Add a song, album or artist to a playlist.",
    "BookRestaurant": "Book a table at a restaurant.",
    "GetWeather": "Get the weather forecast.",
    "PlayMusic": "Play music.",
    "RateBook": "Give a rating to a book.",
    "SearchCreativeWork": "Find a book, show, game, song or other work by its title.",
    "SearchScreeningEvent": "Find movie showtimes at cinemas.",
}
_OPTIONS = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 160}

Call = tuple[str, str] | None
"""The name and the arguments of the one call that the server returned."""


class Outcome(NamedTuple):
    returned: int
    valid: int
    tools: Tallies
    arguments: Tallies


def tools() -> list[dict[str, Any]]:
    functions = (
        {"name": intent, "description": _MEANINGS[intent], "parameters": _object(intent)}
        for intent in INTENTS
    )
    return [{"type": "function", "function": function} for function in functions]


def _object(intent: str) -> dict[str, object]:
    slots = sorted({name for utterance in utterances(intent) for name in utterance.slots})
    properties = {slot: {"type": "string"} for slot in slots}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def requests(places: range) -> list[Utterance]:
    return [u for intent in INTENTS for u in utterances(intent)[40:][share(places, INTENTS)]]


def outcome(asked: Sequence[Utterance], calls: Sequence[Call]) -> Outcome:
    """The arguments of the wrong tool are all wrong. A call counts even if it is not valid."""
    chosen, filled = [], []
    for utterance, call in zip(asked, calls, strict=True):
        name, arguments = call or ("", "")
        is_readable = _fits({"type": "object"}, arguments)
        right, given, wanted = tally_slots(utterance.slots, arguments if is_readable else None)
        chosen.append((int(name == utterance.intent), 1, 1))
        filled.append((right * (name == utterance.intent), given, wanted))
    validity = [_is_valid(*call) for call in calls if call]
    return Outcome(len(validity), sum(validity), np.array(chosen), np.array(filled))


def _is_valid(name: str, arguments: str) -> bool:
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in tools()}
    return name in schemas and _fits(schemas[name], arguments)


def _fits(schema: dict[str, Any], text: str) -> bool:
    try:
        return jsonschema_rs.is_valid(schema, json.loads(text))
    except ValueError:
        return False


def _call_of(candidate: pb.Candidate) -> Call:
    return next(((call.name, call.arguments) for call in candidate.tool_calls), None)


def rows(name: str) -> Iterator[list[object]]:
    asked, options = requests(_TEST), {"tools": tools(), **_OPTIONS}
    items = [Item(asking(u.text), options, partial(tally_slots, u.slots)) for u in asked]
    with serving(name) as (_, client):
        likeliest, sampled = pools(client, items, temperature=0), pools(client, items, n=8)
    greedy = outcome(asked, [_call_of(each.best) for each in likeliest])
    others = {
        # The first of a pool is the pool of n=1.
        "one sample": outcome(asked, [_call_of(each.candidates[0]) for each in sampled]),
        "best of 8": outcome(asked, [_call_of(each.best) for each in sampled]),
    }
    if any(each.valid < each.returned for each in (greedy, *others.values())):
        sys.exit("a call that we returned is not valid")
    yield [
        f"{name}, greedy",
        greedy.valid,
        f"{f1(greedy.tools):.1f}",
        f"{f1(greedy.arguments):.1f}",
    ]
    for way, own in others.items():
        scores = against(own.tools, greedy.tools), against(own.arguments, greedy.arguments)
        yield [f"{name}, {way}", own.valid, *scores]


def main() -> None:
    names = models_asked(__doc__, ("Granite", "1.7B", "SmolLM3"))
    print_machine()
    headings = ("Model", "Valid calls", "Right tool, %", "Argument F1")
    print_table(headings, chain.from_iterable(map(rows, names)))


if __name__ == "__main__":
    main()
