"""Fits tasks with `shortlist fit`, and tries them on items that the fit never saw."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.servers import ROOT, Shortlist
from shortlist.constraints.kinds import JsonSchema
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.evaluate import Study, respond
from shortlist.workflows.grades import Grade
from shortlist.workflows.items import Input
from shortlist.workflows.labels import read_labels
from shortlist_client import Client

Items = Sequence[tuple[str, object]]
"""Texts, each with its right answer."""

_FOLDER = ROOT / "build/learning"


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


def fit(
    server: Shortlist,
    name: str,
    labels: Items,
    *flags: str,
    python: str | Path = sys.executable,
    is_timed: bool = False,
) -> Task:
    """A fit that is not timed uses the pools of the last one with this name."""
    _FOLDER.mkdir(parents=True, exist_ok=True)
    path = _FOLDER / f"{name}.json"
    if is_timed:
        Path(f"{path}.pools").unlink(missing_ok=True)
    command = [python, "-m", "shortlist", "fit", _written(path.with_suffix(".jsonl"), labels)]
    command += ["--server", server.address(), "--json", "-o", path, *flags]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=_FOLDER)
    if done.returncode:
        sys.exit(done.stderr)
    return Task(path, json.loads(done.stdout), time.perf_counter() - started)


def _written(path: Path, items: Items) -> Path:
    lines = (json.dumps({"prompt": text, "expected": expected}) for text, expected in items)
    path.write_text("\n".join(lines))
    return path
