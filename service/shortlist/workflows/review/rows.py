"""Reads what is to be reviewed: a batch's output, an extraction's, or inputs with no answers."""

import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from shortlist.constraints.constraint import Constraint
from shortlist.errors import SetupError
from shortlist.workflows.answered import AskedItems, as_input, is_record, review_of, stamp_in
from shortlist.workflows.calls import Record, failure
from shortlist.workflows.columns import AnswerColumns
from shortlist.workflows.documents import read_document
from shortlist.workflows.extraction.labels import (
    FILE,
    document_column,
    is_extractions_sheet,
    path_of,
    table_of,
)
from shortlist.workflows.items import Input, Item, Reading
from shortlist.workflows.labels import prompt_key, warn_of_left_out
from shortlist.workflows.records import DONE, NEEDED
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import Row
from shortlist.workflows.tasks import Task
from shortlist.workflows.triage import is_by
from shortlist_client._errors import is_about_ranker


@dataclass(frozen=True)
class Entry:
    """One row or document to review."""

    name: str
    """Its line, or its file."""
    id: object
    subject: str
    """The prompt, or else a document's text or the real path of its file."""
    stored: Row | Record | None = None
    """The answer that it has already. A table's row is only parsed if it is shown."""
    confidence: float | None = None
    stamp: str = ""
    """What that answer was made from."""
    is_marked: bool = False
    """Whether its batch says that it needs review."""


class Rows:
    def __init__(self, input: Input, asked: Input | None, constraint: Constraint | None) -> None:
        """`asked` is a batch's input, for an output that lacks the prompts."""
        self.input, self._asked = input, asked
        self.prompts = asked or input
        """The file that has the prompts."""
        self._columns = AnswerColumns(constraint)
        self.is_batchs_output = input.has_columns(["line", "digest"])
        self.documents = None if self.is_batchs_output else document_column(input)
        """The column that has documents, if the rows have those in place of prompts."""
        self.has_done_rows = False
        """Whether any row so far was marked as reviewed in the file itself."""
        if asked and not self.is_batchs_output:
            raise SetupError(f"--input is for a batch's output, and {input.name} is none")
        if self.is_batchs_output and not (asked or input.has_columns(input.prompt_columns)):
            lacking = f"{input.name} lacks the prompts ({', '.join(input.prompt_columns)})"
            advice = "name the batch's input with --input, or the column with --prompt-column"
            raise SetupError(f"{lacking}; {advice}")

    def entries(self) -> Iterator[Entry]:
        """Raises SetupError. A warning lists the rows that cannot be labelled."""
        asked = self._asked and AskedItems(self.input, self._asked, self._columns)
        table = table_of(self.input, self.documents) if self.documents else self.input
        reading = Reading(replace(table, prompt_column="digest", template=None) if asked else table)
        left_out = defaultdict[str, list[int]](list)
        for row, others in self._grouped(row for row in reading.rows if not row.is_blank):
            try:
                item = asked.item_for(row) if asked else reading.item(as_input(row))
                yield self._entry(item, row, others)
            except ValueError as error:
                left_out[f"the row {error}"].append(row.line)
        for why, lines in left_out.items():
            warn_of_left_out(lines, self.input.name, why)

    def stands(self, entry: Entry, task: Task | None) -> bool:
        """Whether the stored answer is this task's. With no task, any stored answer will do."""
        return task is None or is_by(task, entry.stamp, is_exactly=not self.documents)

    def text_of(self, entry: Entry) -> str:
        """Raises SetupError."""
        if self.documents != FILE:
            return entry.subject
        return read_document(Path(entry.subject), self.input.encoding).text

    def answer_of(self, entry: Entry) -> Record:
        """The stored answer, as a record of JSON Lines. It is empty if there is none to read."""
        if not isinstance(row := entry.stored, Row):
            return _sound(row or {})
        if not self._columns.is_empty(row) or row.get("confidence"):
            with suppress(ValueError, SetupError):
                value = self._columns.value_of(self._columns.read(row))
                cut = [*filter(None, [row.get("warnings")])]
                return {"value": value, "confidence": _number(row.get("confidence")), "cut": cut}
        return {}

    def subject_of(self, cell: str, input: Input) -> str:
        """What a file means by the cell that has its prompt or its document."""
        return os.path.realpath(path_of(cell, input)) if self.documents == FILE else cell

    def key_of(self, subject: str) -> str:
        """Equal for the rows that one label settles."""
        return subject if self.documents == FILE else prompt_key(subject)

    def _grouped(self, rows: Iterator[Row]) -> Iterator[tuple[Row, list[Row]]]:
        """Each entry's first row, and all its rows if it is a document in a spreadsheet."""
        if self.documents and is_extractions_sheet(self.input):
            for _, group in groupby(rows, lambda row: row.get(FILE)):
                yield (own := [*group])[0], own
        else:
            yield from ((row, []) for row in rows)

    def _entry(self, item: Item, row: Row, sheet: list[Row]) -> Entry:
        if (prompt := item.plain_prompt) is None:
            raise ValueError(item.problem or "has options of its own, or is a conversation")
        if not prompt.strip():
            raise ValueError("has an empty prompt")
        name = prompt if self.documents == FILE else f"Line {item.line}"
        entry = Entry(name, item.id, self.subject_of(prompt, self.input))
        values = dict(row.values)
        if sheet:
            stored: Row | Record = (values := _record_in(sheet))
        elif row.is_output:
            stored, values["cut"] = replace(row, former=None), values.get("warnings")
        elif is_record(row) or (self.documents and "made_from" in values):
            stored = values
        else:
            return entry
        self.has_done_rows |= (review := review_of(row, self._columns)) == DONE
        entry = replace(entry, stored=stored, confidence=confidence_of(values), stamp=stamp_in(row))
        return replace(entry, is_marked=review == NEEDED)


def confidence_of(record: Record) -> float | None:
    """An answer that failed, is incomplete or is not the task's own is the most doubtful of all."""
    is_spoilt = any(map(record.get, ("error", "cut", "missing_pieces")))
    said = record.get("warnings")
    is_spoilt |= isinstance(said, list) and any(is_about_ranker(str(text)) for text in said)
    return 0.0 if is_spoilt else _number(record.get("confidence"))


class _Field(BaseModel, strict=True):
    path: str
    confidence: float


class _Error(BaseModel):
    code: str
    message: str


class _Record(BaseModel, strict=True, allow_inf_nan=False):
    """What the page reads of a record, beside its value."""

    confidence: float | None = None
    scores: dict[str, object] = {}
    fields: list[_Field] = []
    warnings: list[str] = []
    cut: list[str] = []
    error: _Error | None = None
    top: list["_Record"] = []


def _sound(record: Record) -> Record:
    """Of a record that has been edited out of shape, only the value is used."""
    try:
        _Record.model_validate(record)
    except ValidationError:
        return {key: record[key] for key in record.keys() & {"value"}}
    return record


def _number(cell: object) -> float | None:
    """A spreadsheet may have saved it with a decimal comma."""
    try:
        number = float(as_text(cell).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _record_in(sheet: Iterable[Row]) -> Record:
    """Puts a document's answer together from the `details` of its rows."""
    first, *_ = rows = [*sheet]
    record: Record = {"made_from": first.get("made_from")}
    if error := first.get("error"):
        record |= failure(*error.partition(": ")[::2])
    try:
        details = [json.loads(row.get("details") or "{}") for row in rows]
        fields = [field for each in details for field in each.get("fields", ())]
        answer: dict[str, Any] = {}
        for field in fields:
            *parents, key = (
                step.replace("~1", "/").replace("~0", "~") for step in field["path"].split("/")
            )
            holder = answer
            for name in parents:
                holder = holder.setdefault(name, {})
            holder[key] = field["value"]
    except (ValueError, LookupError, TypeError, AttributeError):
        return record  # A cell was edited, or was cut to fit a workbook.
    confidences = (_number(row.get("confidence")) for row in rows)
    return record | {
        "value": _with_lists(answer.get("")),
        "fields": fields,
        "confidence": min((each for each in confidences if each is not None), default=0.0),
        "missing_pieces": [piece for each in details for piece in each.get("missing_pieces", ())],
        "warnings": [*filter(None, (row.get("warnings") for row in rows))],
    }


def _with_lists(value: object) -> object:
    """Turns each object whose keys are all positions into a list."""
    if not isinstance(value, dict):
        return value
    members = {key: _with_lists(each) for key, each in value.items()}
    return [*members.values()] if all(map(str.isdigit, members)) else members
