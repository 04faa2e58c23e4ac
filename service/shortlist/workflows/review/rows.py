"""Reads what is to be reviewed: a batch's output, an extraction's, or inputs with no answers."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from shortlist.constraints.constraint import Constraint
from shortlist.errors import SetupError
from shortlist.workflows.answered import AskedItems, as_input, is_record, review_of, stamp_in
from shortlist.workflows.calls import Record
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
from shortlist.workflows.review.stored import confidence_of, number_in, record_in, sound
from shortlist.workflows.tables.rows import Row
from shortlist.workflows.tasks import Task
from shortlist.workflows.triage import is_by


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
            return sound(row or {})
        if not self._columns.is_empty(row) or row.get("confidence"):
            with suppress(ValueError, SetupError):
                value = self._columns.value_of(self._columns.read(row))
                cut = [*filter(None, [row.get("warnings")])]
                return {"value": value, "confidence": number_in(row.get("confidence")), "cut": cut}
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
            stored: Row | Record = (values := record_in(sheet))
        elif row.is_output:
            stored, values["cut"] = replace(row, former=None), values.get("warnings")
        elif is_record(row) or (self.documents and "made_from" in values):
            stored = values
        else:
            return entry
        self.has_done_rows |= (review := review_of(row, self._columns)) == DONE
        entry = replace(entry, stored=stored, confidence=confidence_of(values), stamp=stamp_in(row))
        return replace(entry, is_marked=review == NEEDED)
