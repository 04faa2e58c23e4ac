"""What a new user gets: a bare request and a plain model, with no instructions and no examples."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks.datasets import INTENTS, utterances
from benchmarks.measures import against, f1, served
from benchmarks.pools import Item, Tally, intent_items, pools, slot_items, tally_answer, tally_slots
from benchmarks.report import print_table
from benchmarks.snips_models import MEANINGS, model_for
from shortlist_client import Client

_TEST, _TUNING = slice(100, 120), slice(200, 210)
"""Of each intent's requests. The wording was chosen on those from 200 to 215."""
_WITH_EXAMPLES = range(180, 243)
_SPELLING = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}

Options = dict[str, Any]


def first_try(client: Client) -> None:
    formats: dict[str, Callable[[str], Options]] = {
        "The first release's mask, not described": _as_first_released,
        "Default options": lambda intent: {"schema": model_for(intent)},
        "With `x-verbatim`": lambda intent: {"schema": model_for(intent, verbatim=True)},
    }

    def rows() -> Iterator[list[object]]:
        baseline = None
        for name, format in formats.items():
            responses = pools(client, items := _bare_slots(_TEST, format))
            answers = (json.loads(response.best.text or "{}") for response in responses)
            fields = (model_for(intent).model_fields for intent in _intents(_TEST))
            exact = sum(a.keys() == f.keys() for a, f in zip(answers, fields, strict=True))
            tallies = served(items, responses)
            score = f"{f1(tallies):.1f}" if baseline is None else against(tallies, baseline)
            baseline = tallies if baseline is None else baseline
            yield [name, f"{exact} of {len(items)}", score]

    print_table(("First try", "Exactly the model's fields", "Slot F1"), rows())


def describing(client: Client) -> None:
    """Greedy, with the description and without."""
    tasks = {
        "Slots, bare, a Pydantic model": _bare_slots(_TUNING, lambda i: {"schema": model_for(i)}),
        "Slots, bare, a template": _bare_slots(_TUNING, _as_template, _tally_lines),
        "Intent, bare": _bare_intents(list(INTENTS)),
        "Intent, bare, with meanings": _bare_intents(MEANINGS),
        "Slots, after examples": slot_items(_WITH_EXAMPLES, verbatim=True),
        "Intent, after examples": intent_items(_WITH_EXAMPLES),
    }

    def row(name: str, items: list[Item]) -> list[object]:
        without, described = (
            served(items, pools(client, items, temperature=0, describe=describe))
            for describe in (False, True)
        )
        return [name, len(items), f"{f1(without):.1f}", against(described, without)]

    print_table(("Task", "Items", "Not described", "Described"), map(row, tasks, tasks.values()))


def _as_first_released(intent: str) -> Options:
    """It gave the schema to llguidance as it was, which a Lark grammar can still do."""
    schema = model_for(intent).model_json_schema() | {"x-guidance": _SPELLING}
    return {"lark": f"start: %json {json.dumps(schema)}"}


def _as_template(intent: str) -> Options:
    names = list(model_for(intent).model_fields)
    lines = "\n".join(f"{name}: {{{name}}}" for name in names)
    return {"template": lines, "slots": dict.fromkeys(names, "verbatim")}


def _tally_lines(wanted: dict[str, str], text: str | None) -> Tally:
    pairs = (line.partition(": ") for line in (text or "").splitlines())
    return tally_slots(wanted, json.dumps({name: value for name, _, value in pairs}))


def _bare_slots(
    places: slice, format: Callable[[str], Options], tally: Callable[..., Tally] = tally_slots
) -> list[Item]:
    return [
        Item([{"role": "user", "content": u.text}], format(intent), partial(tally, u.slots))
        for intent in INTENTS
        for u in utterances(intent)[places]
    ]


def _intents(places: slice) -> list[str]:
    return [intent for intent in INTENTS for _ in utterances(intent)[places]]


def _bare_intents(choices: object) -> list[Item]:
    items = _bare_slots(_TUNING, lambda intent: {"choices": choices})
    return [
        replace(item, tally=partial(tally_answer, str, intent))
        for item, intent in zip(items, _intents(_TUNING), strict=True)
    ]
