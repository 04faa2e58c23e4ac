"""What a few dozen labels are worth: stages of the quality benchmark."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from benchmarks.crf import crf_slots
from benchmarks.datasets import INTENTS, SlotFilling, Utterance, intent_messages, utterances
from benchmarks.fitted import Fitter, Labelled, Tried
from benchmarks.measures import Tallies, against, f1, served
from benchmarks.pools import Item, pools, slot_item, tally_answer, tally_slots
from benchmarks.report import print_table
from shortlist.constraints.source import Source
from shortlist.workflows.grades import Grade
from shortlist.workflows.report import (
    Outcomes,
    acceptance,
    answer_outcomes,
    auroc,
    calibration_error,
    field_outcomes,
)
from shortlist_client import Client

LABELS, TEST = 60, 60
TUNED_ON = ("AddToPlaylist", "RateBook", "GetWeather")
"""The features and the defaults were chosen by cross-validation within these intents' labels."""
UNSEEN = ("PlayMusic", "SearchScreeningEvent")
CURVE, CURVE_INTENTS = (10, 20, 60, 200), ("AddToPlaylist", "PlayMusic")
_TEST_A_CLASS = 30


@dataclass(frozen=True)
class Split:
    task: SlotFilling
    labels: list[Utterance]
    test: list[Utterance]

    @classmethod
    def of(cls, intent: str, labels: int = LABELS) -> Self:
        """A value that starts within a word cannot be quoted. The test keeps such items."""
        rest, test = utterances(intent)[:-TEST], utterances(intent)[-TEST:]
        quotable = [u for u in rest if all(map(Source(u.text).contains, u.slots.values()))]
        return cls(SlotFilling(intent), quotable[:labels], test)

    def labelled(self, items: Sequence[Utterance]) -> Labelled:
        return [(u.text, {name: u.slots.get(name) for name in self.task.slots}) for u in items]

    def tried(self, fitter: Fitter) -> Tried:
        schema = self.task.schema(verbatim=True)
        return fitter.tried(self.labelled(self.labels), self.labelled(self.test), schema=schema)

    def tallies(self, texts: Sequence[str | None]) -> Tallies:
        return np.array([tally_slots(u.slots, t) for u, t in zip(self.test, texts, strict=True)])

    def columns(self, tried: Tried) -> dict[str, Tallies]:
        tagged = crf_slots(self.labels, [u.text for u in self.test])
        return {
            "CRF": self.tallies(list(map(json.dumps, tagged))),
            "Nearest examples": self.tallies(_texts(tried.plain)),
            "Fitted task": self.tallies(_texts(tried.task)),
            "Oracle": self.tallies(_texts(tried.oracle)),
        }

    def with_fixed_examples(self, client: Client) -> Tallies:
        items = [slot_item(self.task, utterance, verbatim=True) for utterance in self.test]
        return served(items, pools(client, items, n=8))


def learning(client: Client, *, with_fixed: bool = True) -> None:
    fitter, rows, grades = Fitter(client), {}, {}
    for intent in (*TUNED_ON, *UNSEEN):
        tried = (split := Split.of(intent)).tried(fitter)
        fixed = {"Fixed examples": split.with_fixed_examples(client)} if with_fixed else {}
        rows[intent], grades[intent] = fixed | split.columns(tried), tried.task
    for name, intents in (("The two unseen", UNSEEN), ("All", (*TUNED_ON, *UNSEEN))):
        rows[name] = _joined([rows[intent] for intent in intents])
        grades[name] = [grade for intent in intents for grade in grades[intent]]
    _print_f1("Slot F1", rows)
    if with_fixed:
        print(
            "\nOver fixed examples:",
            against(rows["All"]["Fitted task"], rows["All"]["Fixed examples"]),
        )
    _print_probabilities(grades)


def curve(client: Client) -> None:
    fitter, rows = Fitter(client), {}
    for size in CURVE:
        splits = [Split.of(intent, size) for intent in CURVE_INTENTS]
        rows[str(size)] = _joined([split.columns(split.tried(fitter)) for split in splits])
    _print_f1("Labels", rows)


def pool_shapes(client: Client) -> None:
    """Why `fit` asks for 16 candidates at 1.2. It uses only labels, and no test item."""
    fitter = Fitter(client)

    def row(name: str, **options: int) -> list[str]:
        cells = []
        for split in map(Split.of, TUNED_ON):
            schema = split.task.schema(verbatim=True)
            report = fitter.fit(split.labelled(split.labels), schema=schema, **options)[0].report
            cells.append(", ".join(f"{100 * each.f1:.1f}" for each in report.methods.values()))
        return [name, *cells]

    print_table(("LOGPROB, ranker, oracle", *TUNED_ON), [row("8 at 0.8", n=8), row("16 at 1.2")])


def classes(client: Client) -> None:
    test = [(u.text, u.intent) for name in INTENTS for u in utterances(name)[-_TEST_A_CLASS:]]
    options = {"choices": INTENTS, "describe": False, "method": "exhaustive"}
    items = [Item(intent_messages(t), options, partial(tally_answer, str, i)) for t, i in test]
    fixed, fitter, grades = served(items, pools(client, items)), Fitter(client), {}

    def rows() -> Iterator[list[object]]:
        for each in (10, LABELS):
            labels = [(utterances(name)[at].text, name) for at in range(each) for name in INTENTS]
            tried = fitter.tried(labels, test, choices=INTENTS)
            grades[f"{each} labels a class"] = tried.task
            columns = ([(g.is_right, 1, 1) for g in own] for own in (tried.plain, tried.task))
            yield [each, f"{f1(fixed):.1f}", *(against(np.array(c), fixed) for c in columns)]

    print_table(("Labels a class", "Fixed examples", "Nearest examples", "Fitted task"), rows())
    _print_probabilities(grades)


def _texts(grades: Sequence[Grade]) -> list[str | None]:
    return [grade.entry.candidate.text if grade.entry else None for grade in grades]


def _joined(parts: Sequence[dict[str, Tallies]]) -> dict[str, Tallies]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _print_f1(title: str, rows: dict[str, dict[str, Tallies]]) -> None:
    """The task's cell has its lead over the CRF."""

    def cell(name: str, row: dict[str, Tallies]) -> str:
        return against(row[name], row["CRF"]) if name == "Fitted task" else f"{f1(row[name]):.1f}"

    cells = ([name, *(cell(column, row) for column in row)] for name, row in rows.items())
    print_table((title, *next(iter(rows.values()))), cells)


def _print_probabilities(grades: dict[str, list[Grade]]) -> None:
    def pair(outcomes: Outcomes) -> str:
        area, error = auroc(outcomes), calibration_error(outcomes)
        return "" if area is None else f"{area:.3f}, {error:.3f}"

    def row(name: str, own: list[Grade]) -> list[str]:
        given = [
            (field.probability or 0.0, grade.is_right_at(field.path))
            for grade in own
            for field in (grade.entry.candidate.fields if grade.entry else ())
            if grade.entry and grade.entry.values[field.path] is not None
        ]
        answers = answer_outcomes(own)
        kept = [(count, right) for score, count, right in acceptance(answers) if score >= 0.8]
        accepted = f"{kept[-1][0]} of {len(own)}, {kept[-1][1]:.0%} right" if kept else "none"
        return [name, *map(pair, (field_outcomes(own), given, answers)), accepted]

    headings = (
        "AUROC, calibration error",
        "Fields",
        "Those not null",
        "Answers",
        "Answers from 0.8",
    )
    print_table(headings, (row(*each) for each in grades.items()))
