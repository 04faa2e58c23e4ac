"""Writes a task file, and settles which labels a new one gets. The clients read it for calls."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest, SetupError, naming_file
from shortlist.text_files import replacing
from shortlist.workflows.calls import Notice
from shortlist.workflows.certify import CONFIDENCE
from shortlist.workflows.evaluate import gist_of
from shortlist.workflows.items import Item
from shortlist.workflows.labels import Label
from shortlist.workflows.report import Report
from shortlist_client._task import TASK_VERSION
from shortlist_client.v1 import shortlist_pb2 as pb


def write_task(path: Path, request: pb.GenerateRequest, report: Report, *, by: str) -> None:
    """`by` names the command whose report certifies the thresholds.

    A task with no reader keeps version 1, which older clients can read.
    """
    task = {
        "version": TASK_VERSION if request.selection.ranker.HasField("reader") else 1,
        "request": MessageToDict(request, preserving_proto_field_name=True),
        "certified": {
            "by": by,
            "items": report.acceptance_items,
            "confidence": CONFIDENCE,
            "thresholds": [asdict(each) for each in report.acceptance],
        },
    }
    text = json.dumps(task, indent=1, ensure_ascii=False, sort_keys=True)
    with naming_file("write", path), replacing(path, Path(f"{path}.partial")) as partial:
        partial.write_text(f"{text}\n", encoding="utf-8")


def labels_in(
    task: pb.GenerateRequest, constraint: Constraint | None, newer: Sequence[Label]
) -> list[Label]:
    """The task's examples, but for those that a newer label corrects. Each's line is its number."""
    reader, corrected, labels = ExampleReader(constraint), {gist_of(e.message) for e in newer}, []
    for number, example in enumerate(task.examples, 1):
        if gist_of(example.input) not in corrected:
            try:
                read = reader.read(example.input, example.output)
            except InvalidRequest as error:
                problem = f"breaks the format: {error.problem}"
                raise SetupError(f"example {number} of the task {problem}") from None
            labels.append(Label(Item(number, options={"prompt": read.input}), read.input, read))
    return labels


def without_superseded(labels: Sequence[Label]) -> list[Label]:
    """Where one message has different answers, keeps only the last answer, and warns."""
    last = {label.message: label for label in labels}
    kept, replacements = [], []
    for label in labels:
        if label.example.text == (final := last[label.message]).example.text:
            kept.append(label)
        else:
            replacements.append(f"line {final.item.line} replaces line {label.item.line}")
    if count := len(replacements):
        problem = f"left out {count} of the labels for a later answer to the same prompt"
        warnings.warn(f"{problem}; for example, {replacements[0]}", Notice, stacklevel=1)
    return kept
