"""Fits tasks with `shortlist fit`, and tries them on items that the fit never saw."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks.datasets import SlotFilling, Utterance, utterances
from benchmarks.measures import Tallies
from harness.servers import ROOT, Shortlist
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.source import Source
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.evaluate import Study, respond
from shortlist.workflows.grades import Grade
from shortlist.workflows.items import Input
from shortlist.workflows.labels import read_labels
from shortlist_client import Client

Items = Sequence[tuple[str, object]]
"""Texts, each with its right answer."""

LABELS, _TEST = 60, 90
"""The reader's design was chosen on each intent's first 200 requests, and the test is its last."""
READING_ALONE = ("--sample-below", "0")
FOLDER = ROOT / "build/learning"


@dataclass(frozen=True)
class Task:
    path: Path
    report: Mapping[str, Any]
    seconds: float
    """How long its fit took."""

    @property
    def way(self) -> str:
        request = json.loads(self.path.read_bytes())["request"]
        ways = {each["sample_below"]: each["name"] for each in self.report.get("ways", ())}
        return str(ways.get(request.get("sample_below"), "sampling"))

    def tried_both(self, client: Client, test: Items) -> tuple[list[Grade], list[Grade]]:
        """Reading alone, and as it was fitted."""
        own = self.tried(client, test)
        return own if self.way == "reading alone" else self.tried(client, test, sample_below=0), own

    def tried(self, client: Client, test: Items, **options: Any) -> list[Grade]:
        """The test's answers need not satisfy the task's schema."""
        constraint = constraint_of(options := {"task": self.path, **options})
        lenient = JsonSchema("{}") if isinstance(constraint, JsonSchema) else constraint
        labels = read_labels(Input(_written(self.path.with_suffix(".test.jsonl"), test)), lenient)
        study = Study(options, constraint, labels)
        return [study.best(label, respond(client, study.request(label))) for label in labels]


@dataclass(frozen=True)
class Split:
    task: SlotFilling
    labels: list[Utterance]
    test: list[Utterance]

    @classmethod
    def of(cls, intent: str, labels: int = LABELS) -> Self:
        """A value that starts within a word cannot be quoted. The test keeps such items."""
        rest, test = utterances(intent)[:-_TEST], utterances(intent)[-_TEST:]
        quotable = [u for u in rest if all(map(Source(u.text).contains, u.slots.values()))]
        return cls(SlotFilling(intent), quotable[:labels], test)

    def labelled(self, items: Sequence[Utterance]) -> Items:
        return [(u.text, {name: u.slots.get(name) for name in self.task.slots}) for u in items]

    def fit(self, server: Shortlist, name: str, *flags: str) -> Task:
        schema = json.dumps(self.task.schema(verbatim=True))
        name = f"{name}-{self.test[0].intent}-{len(self.labels)}"
        return fit(server, name, self.labelled(self.labels), "--schema", schema, *flags)


def fit(server: Shortlist, name: str, labels: Items, *flags: str) -> Task:
    """It uses the pools that the last fit with this name kept."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{name}.json"
    file = _written(path.with_suffix(".jsonl"), labels)
    command = [sys.executable, "-m", "shortlist", "fit", str(file), "--server", server.address()]
    command += ["--json", "-o", str(path), *flags]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=FOLDER)
    if done.returncode:
        sys.exit(done.stderr)
    return Task(path, json.loads(done.stdout), time.perf_counter() - started)


def tallies_of(grades: Sequence[Grade]) -> Tallies:
    counts = [
        [(p.is_right, p.given is not None, p.expected is not None) for p in g.pairs] for g in grades
    ]
    return np.array([np.reshape(each, (-1, 3)).sum(axis=0) for each in counts], np.int64)


def _written(path: Path, items: Items) -> Path:
    lines = (json.dumps({"prompt": text, "expected": expected}) for text, expected in items)
    path.write_text("\n".join(lines))
    return path
