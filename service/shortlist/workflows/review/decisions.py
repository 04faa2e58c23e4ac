"""Keeps a person's decisions in an ordinary file of labels, as JSON Lines.

Each change reads the file and replaces it whole. So a kill leaves the old file or the new one, and
lines that someone else has written or edited stay as they are.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import JsonSchema
from shortlist.errors import SetupError, naming_file
from shortlist.text_files import read_text, replacing
from shortlist.types.answer import Example
from shortlist.workflows.calls import Record
from shortlist.workflows.extraction.labels import FILE, read_labelled_documents
from shortlist.workflows.extraction.output import readable_json
from shortlist.workflows.items import AT_RANDOM, FOR_DOUBT, Input
from shortlist.workflows.labels import Label, read_labels
from shortlist.workflows.review.rows import Entry, Rows


class Decisions:
    def __init__(self, input: Input, rows: Rows, constraint: Constraint | None) -> None:
        self.input = input
        self._path, self._rows, self._constraint = input.file.resolve(), rows, constraint
        self._column = rows.documents or "prompt"

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(lock_path := self._path.with_name(f".{self._path.name}.lock"))
        with naming_file("write", self.input.name):
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise SetupError(f"another review is writing {self.input.name}") from None
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)
            lock.release()

    def labels(self) -> list[Label]:
        """All that the file has now. Raises SetupError."""
        if not any(map(str.strip, self._lines())):
            return []
        if self._rows.documents:
            return read_labelled_documents(self.input, self._column, self._constraint)
        return read_labels(self.input, self._constraint)

    def key_of(self, cell: str) -> str:
        """The key of the rows that a label is for, from its prompt or its document's name."""
        return self._rows.key_of(self._rows.subject_of(cell, self.input))

    def record(self, entry: Entry, example: Example, *, is_doubtful: bool) -> Record:
        subject, value = entry.subject, example.answer.value
        if self._column == FILE:
            subject = os.path.relpath(subject, self.input.file.parent.resolve())
        is_json = isinstance(self._constraint, JsonSchema) and not isinstance(value, str)
        return {
            **({} if entry.id in (None, "") else {"id": entry.id}),
            self._column: subject,
            "expected": value if is_json else example.text,
            "picked": FOR_DOUBT if is_doubtful else AT_RANDOM,
        }

    def add(self, records: Sequence[Record]) -> None:
        self._write([*self._lines(), *map(readable_json, records)])

    def remove(self, record: Record) -> None:
        """Takes out the last line that has this decision."""
        lines, keys = self._lines(), (self._column, "expected")
        for place in self._where(lines, lambda own: all(own[k] == record[k] for k in keys))[-1:]:
            del lines[place]
        self._write(lines)

    def count_as_random(self, keys: Set[str]) -> None:
        """Notes that the fair sample has reached these rows, which were decided out of turn."""

        def is_reached(record: Record) -> bool:
            return record["picked"] == FOR_DOUBT and self.key_of(record[self._column]) in keys

        if places := self._where(lines := self._lines(), is_reached):
            for place in places:
                lines[place] = readable_json(json.loads(lines[place]) | {"picked": AT_RANDOM})
            self._write(lines)

    def _where(self, lines: Sequence[str], test: Callable[[Record], bool]) -> list[int]:
        places = []
        for place, line in enumerate(lines):
            with suppress(ValueError, LookupError, TypeError, AttributeError):  # It is not ours.
                if test(json.loads(line)):
                    places.append(place)
        return places

    def _lines(self) -> list[str]:
        text = read_text(self._path).rstrip("\n") if self._path.exists() else ""
        return text.split("\n") if text else []

    def _write(self, lines: Sequence[str]) -> None:
        temporary = self._path.with_name(f".{self._path.name}.new")
        with naming_file("write", self.input.name), replacing(self._path, temporary):
            temporary.touch()
            if self._path.exists():
                shutil.copymode(self._path, temporary)
            temporary.write_text("".join(f"{line}\n" for line in lines), "utf-8")
