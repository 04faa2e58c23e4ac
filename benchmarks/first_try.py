"""What a new user gets: a bare request and a plain model, with no instructions and no examples."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from benchmarks import stated
from benchmarks.datasets import INTENTS, asking, utterances
from benchmarks.measures import Responses, against, calibration, f1, served, with_interval
from benchmarks.pools import Item, Tally, intent_items, pools, slot_items, tally_answer, tally_slots
from benchmarks.report import print_table
from benchmarks.snips_models import MEANINGS, model_for
from shortlist_client import Client

_TEST, _TUNING = slice(100, 120), slice(200, 210)
"""Of each intent's requests. The wording was chosen on those from 200 to 215."""
_WITH_EXAMPLES = range(180, 243)

Options = dict[str, Any]


def first_try(client: Client) -> None:
    plain = bare_slots(_TEST, lambda intent: {"schema": model_for(intent)})
    quoted = bare_slots(_TEST, lambda intent: {"schema": model_for(intent, verbatim=True)})
    ways = {
        "Default options": (plain, pools(client, plain, seed=None)),
        "With `x-verbatim`": (quoted, pools(client, quoted, seed=None)),
        "Greedy": (plain, pools(client, plain, temperature=0)),
        "One draw": (plain, pools(client, plain, n=1)),
    }
    greedy = served(*ways["Greedy"])

    def row(name: str, items: list[Item], responses: Responses) -> list[object]:
        tallies, valid = served(items, responses), sum(r.HasField("best") for r in responses)
        scores = with_interval(tallies), against(tallies, greedy)
        return [name, f"{valid} of {len(items)}", *scores, *_calibration(items, responses)]

    headings = ("First try", "Valid", "Slot F1", "Against greedy", "Fields", "Whole answers")
    print_table(headings, (row(name, *way) for name, way in ways.items()))


def _calibration(items: list[Item], responses: Responses) -> tuple[str, str]:
    """Of the confidence in fields, and in whole answers."""
    fields, answers = [], []
    for item, response in zip(items, responses, strict=True):
        if response.HasField("best"):
            value, wanted = json.loads(response.best.text), item.slots or {}
            for field in response.best.fields:
                name = field.path.removeprefix("/")
                fields.append((field.confidence, value[name] == wanted.get(name)))
            is_right = len(set(item.tally(response.best.text))) == 1
            answers.append((response.best.scores.confidence, is_right))
    return calibration(fields), calibration(answers)


def describing(client: Client) -> None:
    """A schema's description, on items that its wording was not chosen on."""
    tasks = {"SNIPS slots": bare_slots(_TEST, lambda intent: {"schema": model_for(intent)})}
    _compare(client, tasks | {task: stated.items(task) for task in stated.TASKS})


def describing_others(client: Client) -> None:
    """These results decide which kinds of constraint are described by default."""
    tasks = {
        "Slots, bare, a template": bare_slots(_TUNING, _as_template, _tally_lines),
        "Intent, bare": _bare_intents(list(INTENTS)),
        "Intent, bare, with meanings": _bare_intents(MEANINGS),
        "Slots, after examples": slot_items(_WITH_EXAMPLES, verbatim=True),
        "Intent, after examples": intent_items(_WITH_EXAMPLES),
    }
    _compare(client, tasks)


def _compare(client: Client, tasks: dict[str, list[Item]]) -> None:
    """Greedy, with the description and without."""

    def row(name: str, items: list[Item]) -> list[object]:
        without, described = (
            served(items, pools(client, items, temperature=0, describe=describe))
            for describe in (False, True)
        )
        return [name, len(items), f"{f1(without):.1f}", against(described, without)]

    print_table(("Task", "Items", "Not described", "Described"), map(row, tasks, tasks.values()))


def _as_template(intent: str) -> Options:
    names = list(model_for(intent).model_fields)
    lines = "\n".join(f"{name}: {{{name}}}" for name in names)
    return {"template": lines, "slots": dict.fromkeys(names, "verbatim")}


def _tally_lines(wanted: dict[str, str], text: str | None) -> Tally:
    pairs = (line.partition(": ") for line in (text or "").splitlines())
    return tally_slots(wanted, json.dumps({name: value for name, _, value in pairs}))


def bare_slots(
    places: slice, format: Callable[[str], Options], tally: Callable[..., Tally] = tally_slots
) -> list[Item]:
    return [
        Item(asking(u.text), format(intent), partial(tally, u.slots), u.slots)
        for intent in INTENTS
        for u in utterances(intent)[places]
    ]


def _intents(places: slice) -> list[str]:
    return [intent for intent in INTENTS for _ in utterances(intent)[places]]


def _bare_intents(choices: object) -> list[Item]:
    items = bare_slots(_TUNING, lambda intent: {"choices": choices})
    return [
        replace(item, tally=partial(tally_answer, str, intent))
        for item, intent in zip(items, _intents(_TUNING), strict=True)
    ]
