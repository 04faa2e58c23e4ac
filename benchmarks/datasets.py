"""Public, labelled data from the folder that BENCH_DATA names, as prompts and right answers."""

import csv
import json
import os
import random
import re
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

INTENTS = (
    *("AddToPlaylist", "BookRestaurant", "GetWeather", "PlayMusic", "RateBook"),
    *("SearchCreativeWork", "SearchScreeningEvent"),
)
_EXAMPLES, _HELD_OUT = 6, 30

Messages = list[dict[str, str]]


def data_path(name: str) -> Path:
    path = Path(os.environ.get("BENCH_DATA") or "data", name)
    if not path.exists():
        sys.exit(f"{path} is missing. docs/benchmarks.md says what BENCH_DATA must hold.")
    return path


@dataclass(frozen=True)
class Utterance:
    intent: str
    text: str
    slots: dict[str, str]
    spans: dict[str, tuple[int, int]]


@cache
def utterances(intent: str) -> list[Utterance]:
    """In a fixed random order, less the few that fill one slot twice."""
    rows = json.loads(data_path(f"snips/train_{intent}.json").read_bytes())[intent]
    found = []
    for row in rows:
        pairs = [(part["entity"], part["text"].strip()) for part in row["data"] if "entity" in part]
        if len(dict(pairs)) == len(pairs):
            text = "".join(part["text"] for part in row["data"]).strip()
            found.append(Utterance(intent, text, dict(pairs), _spans(row["data"])))
    random.Random(0).shuffle(found)
    return found


def held_out(intent: str) -> list[Utterance]:
    """An intent's last requests. Nothing was tuned on them, and none is an example or a label."""
    return utterances(intent)[-_HELD_OUT:]


def _spans(parts: list[dict[str, str]]) -> dict[str, tuple[int, int]]:
    spans, before = {}, ""
    for part in parts:
        before = (before + part["text"]).lstrip()
        if "entity" in part:
            end = len(before.rstrip())
            spans[part["entity"]] = end - len(part["text"].strip()), end
    return spans


class SlotFilling:
    """One intent's slots as nullable strings, after six worked examples."""

    def __init__(self, intent: str, draw: int = 0) -> None:
        """Each draw has its own examples, and its own first 20 items."""
        everything = utterances(intent)
        everything = everything[(start := draw * 40) :] + everything[:start]
        self.slots = sorted({name for utterance in everything for name in utterance.slots})
        self.examples: list[Utterance] = []
        for _ in range(_EXAMPLES):  # Each shows as many new slots as one of the first 40 can.
            shown = {name for example in self.examples for name in example.slots}
            unused = [u for u in everything[:40] if u not in self.examples]
            self.examples.append(max(unused, key=lambda u: len(u.slots.keys() - shown)))
        self.items = everything[40:]

    def schema(self, *, verbatim: bool = False) -> dict[str, Any]:
        value = {"type": ["string", "null"], **({"x-verbatim": True} if verbatim else {})}
        return {
            "type": "object",
            "properties": dict.fromkeys(self.slots, value),
            "required": self.slots,
            "additionalProperties": False,
        }

    def messages(self, text: str) -> Messages:
        task = (
            f"Extract these fields from the request as JSON: {', '.join(self.slots)}. "
            "Copy each value exactly from the request. Use null for a field that it does not give."
        )
        answers = ({name: e.slots.get(name) for name in self.slots} for e in self.examples)
        turns = [
            (example.text, json.dumps(answer, ensure_ascii=False))
            for example, answer in zip(self.examples, answers, strict=True)
        ]
        return chat(task, turns, text)


def intent_messages(text: str) -> Messages:
    task = f"Name the intent of the request. It is one of: {', '.join(INTENTS)}."
    turns = [(utterances(intent)[place].text, intent) for place in (0, 1) for intent in INTENTS]
    return chat(task, turns, text)


def word_problems() -> list[tuple[str, float]]:
    rows = json.loads(data_path("svamp/first-500.json").read_bytes())
    return [(f"{row['Body'].rstrip('.')}. {row['Question']}", row["Answer"]) for row in rows]


def word_problem_messages(text: str) -> Messages:
    turns = [
        (
            "A shelf holds 17 jars. Ana takes 9 of them down. How many jars are left on the shelf?",
            "There were 17 jars and 9 were taken down. 17 - 9 = 8.\n\nAnswer:\n8",
        ),
        (
            "Each crate holds 6 melons. A farm has 4 crates and 3 carts. How many melons is that?",
            "There are 4 crates with 6 melons each. The carts do not matter. 4 * 6 = 24."
            "\n\nAnswer:\n24",
        ),
        (
            "Omar gave away 5 stamps and has 12 left. How many stamps did he have at first?",
            "At first he had those he gave away and those left. 5 + 12 = 17.\n\nAnswer:\n17",
        ),
        (
            "35 pupils form teams of 7. How many teams are there?",
            "35 pupils are split into teams of 7. 35 / 7 = 5.\n\nAnswer:\n5",
        ),
    ]
    return chat("Solve the problem. Reason briefly, then give the number.", turns, text)


def asking(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def chat(system: str, turns: list[tuple[str, str]], question: str) -> Messages:
    messages = [{"role": "system", "content": system}]
    for asked, answered in turns:
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return [*messages, {"role": "user", "content": question}]


@cache
def banking_messages() -> dict[str, list[str]]:
    """Banking77's messages by class. Both are in a fixed random order."""
    with data_path("banking77/train.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    random.Random(0).shuffle(rows)
    by_class: dict[str, list[str]] = {}
    for row in rows:
        by_class.setdefault(row["category"], []).append(row["text"].strip())
    return dict(random.Random(0).sample(sorted(by_class.items()), len(by_class)))


def geography_questions(split: str) -> list[tuple[str, str]]:
    """GeoQuery's questions of "dev" or "train", each with its SQL, in a fixed random order."""

    def filled(text: str, variables: dict[str, str]) -> str:
        return re.sub(r"\w+", lambda word: variables.get(word[0], word[0]), text)

    found = [
        (filled(each["text"], each["variables"]), filled(query["sql"][0], each["variables"]))
        for query in json.loads(data_path("geoquery/geography.json").read_bytes())
        for each in query["sentences"]
        if each["question-split"] == split
    ]
    return random.Random(0).sample(found, len(found))
