"""A batch's output for a spreadsheet: CSV, TSV or an xlsx workbook."""

import codecs
import io
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Protocol, Self, cast

from shortlist.errors import SetupError
from shortlist.text_files import replacing
from shortlist.workflows.batch import FileOutput, Redo
from shortlist.workflows.calls import Record
from shortlist.workflows.columns import AnswerColumns
from shortlist.workflows.items import Item
from shortlist.workflows.records import (
    VERSION,
    Format,
    LaterFormat,
    Stamp,
    Stored,
    cuts_of,
    error_of,
)
from shortlist.workflows.tables import delimited, json_lines, workbook
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import BATCH_COLUMNS, version_of

_COLUMNS_IN_VERSION_1 = ("confidence", "seed", "error", "rest", "line", "fingerprint", "digest")
_NUMERIC_COLUMNS = ("confidence", "seed", "line")
_END_OF_A_ROW = re.compile(rb'v\d+-[0-9a-f]{8}( [\w-]+=\w+)*"?\r?\n')


class Sheet(Format, Protocol):
    """A format whose records are rows of CSV or TSV."""

    @property
    def names(self) -> list[str]: ...

    @property
    def numeric_columns(self) -> set[int]: ...


@dataclass(frozen=True)
class Spreadsheet:
    delimiter: str
    shows_ids: bool
    kept: Sequence[str]
    answer: AnswerColumns
    places: int = 1
    """How many answers of the ranking get columns."""
    is_for_workbook: bool = False
    last_columns: Sequence[str] = BATCH_COLUMNS
    """Under --precision, these start with `review`."""

    @cached_property
    def names(self) -> list[str]:
        """The column names. A name that is taken gets the prefix `input.` or `value.`."""
        unique = partial(claim_name, {*self.last_columns, *["id"] * self.shows_ids})
        fields = self.answer.names
        later = (f"{name} {place}" for place in range(2, self.places + 1) for name in fields)
        return [
            *["id"] * self.shows_ids,
            *(unique(name, "input") for name in self.kept),
            *(unique(name, "value") for name in [*fields, *later]),
            *self.last_columns,
        ]

    @property
    def header(self) -> bytes:
        return header_row(self.names, self.delimiter)

    @property
    def numeric_columns(self) -> set[int]:
        carried = [False] * (self.shows_ids + len(self.kept))
        last = (name in _NUMERIC_COLUMNS for name in self.last_columns)
        are_numbers = [*carried, *self.answer.are_numbers * self.places, *last]
        return {place for place, is_number in enumerate(are_numbers) if is_number}

    @property
    def shows_cuts(self) -> bool:
        return "warnings" in self.last_columns

    def encode(self, item: Item, stamp: Stamp, outcome: Record) -> Stored:
        values = [each["value"] for each in outcome.get("top", [outcome]) if "value" in each]
        shown = [*values, *[None] * self.places][: self.places]
        last = {
            "review": outcome.get("review"),
            "confidence": outcome.get("confidence"),
            "seed": outcome.get("seed"),
            "error": error_of(outcome),
            "rest": self._rest(values),
            "prompt_date": outcome.get("date"),
            "line": item.line,
            "fingerprint": outcome.get("fingerprint"),
            # The version also keeps a spreadsheet from taking the digest for a number.
            "digest": f"v{VERSION}-{stamp.digest} {stamp.spelled_parts}",
        }
        cells = [
            *map(as_text, [item.id] * self.shows_ids + list(map(item.kept.get, self.kept))),
            *(cell for value in shown for cell in self.answer.cells(value)),
            *(as_text(last.get(name)) for name in self.last_columns),
        ]
        row = dict(zip(self.names, cells, strict=True))
        cut = "; ".join([*(cut_to_fit(row) if self.is_for_workbook else ()), *cuts_of(outcome)])
        if self.shows_cuts:
            row["warnings"] = workbook.truncated(cut)
        data, fingerprint = delimited.encode(row.values(), self.delimiter), row["fingerprint"]
        stored = Stored(data, item.line, stamp, row["error"], cut, fingerprint, item.is_blank)
        return replace(stored, review=outcome.get("review", ""))

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """Reads by the file's own header, so that an error can name the options that changed."""
        rows = rows_in(file)
        if not (header := next(rows, b"")).endswith(b"\n"):
            if not any(each.header.startswith(header) for each in self._versions()):
                raise ValueError
            return
        names = delimited.decode(header, self.delimiter)
        is_as_written = header == header_row(names, self.delimiter)
        if not (is_as_written and names[-3:] == list(BATCH_COLUMNS[-3:])):
            raise ValueError
        has_warnings = names[-len(BATCH_COLUMNS) :] == list(BATCH_COLUMNS)
        for data in rows:
            if not is_whole(data):
                if _END_OF_A_ROW.search(data) or not data.startswith(b'"'):
                    raise ValueError  # A kill cannot have left this, so someone edited it.
                return
            row = dict(zip(names, delimited.decode(data, self.delimiter), strict=True))
            yield _stored(data, row, row["warnings"] if has_warnings else "")

    def continuing(self, file: BinaryIO) -> Self | None:
        header = next(rows_in(file))
        return next((each for each in self._versions() if each.header == header), None)

    def _versions(self) -> list[Self]:
        if "review" in self.last_columns:
            return [self]
        return [replace(self, last_columns=last) for last in (BATCH_COLUMNS, _COLUMNS_IN_VERSION_1)]

    def _rest(self, values: Sequence[object]) -> str:
        if len(values) > self.places or any(map(self.answer.has_more, values)):
            return json_lines.dumps(values if len(values) > 1 else values[0], ensure_ascii=False)
        if values and not self.answer.reads_back(values[0]):
            return json_lines.dumps(values[0], ensure_ascii=False)
        return ""


def claim_name(taken: set[str], name: str, origin: str) -> str:
    """A column's name, with `origin.` in front if that name is taken. It is added to `taken`."""
    while name.casefold() in taken:
        name = f"{origin}.{name}"
    taken.add(name.casefold())
    return name


def header_row(names: Sequence[str], delimiter: str) -> bytes:
    """Without the BOM, Excel reads the file in the system's code page."""
    return codecs.BOM_UTF8 + delimited.encode(names, delimiter)


def cut_to_fit(row: dict[str, str]) -> list[str]:
    """Cuts the cells that are too long for a workbook, and returns a warning for each."""
    cuts: list[str] = []
    for name, cell in row.items():
        row[name] = workbook.truncated(cell)
        if row[name] != cell:
            limit = f"a workbook's limit of {workbook.MAX_CHARACTERS:,} characters"
            cuts.insert(0, f"the cell under {name!r} was cut to {limit}; CSV has no limit")
    return cuts


def is_whole(row: bytes) -> bool:
    return row.endswith(b'"\r\n') and row.count(b'"') % 2 == 0


def rows_in(file: BinaryIO) -> Iterator[bytes]:
    """Yields each row's bytes, which may span lines, and then any unfinished rest."""
    lines, quotes = [], 0
    for line in file:
        lines.append(line)
        quotes += line.count(b'"')
        if quotes % 2 == 0:
            yield b"".join(lines)
            lines.clear()
    if lines:
        yield b"".join(lines)


def _stored(data: bytes, row: dict[str, str], cut: str) -> Stored:
    if (version := version_of(row["digest"])) is None:
        raise ValueError
    if version > VERSION:
        raise LaterFormat
    digest, _, parts = row["digest"].removeprefix(f"v{version}-").partition(" ")
    is_blank = not (row["error"] or row["confidence"])
    stamp = Stamp.parse(digest, parts)
    stored = Stored(data, int(row["line"]), stamp, row["error"], cut, row["fingerprint"], is_blank)
    return replace(stored, review=row["review"].strip().casefold() if stamp.is_marked else "")


class WorkbookOutput(FileOutput):
    """Writes rows to a CSV file beside the workbook, since a workbook cannot be appended to.

    The workbook is made from that file when the batch ends or stops. Only a kill leaves it behind.
    """

    def __init__(self, name: str, path: Path, files: ExitStack, format: Format) -> None:
        self._sheet = cast(Sheet, format)
        self._book = path.resolve()
        rows_path = path.with_name(f"{path.name}.partial")
        own_files = files.enter_context(ExitStack())  # Still open during `_close`.
        super().__init__(name, rows_path, own_files, format)
        self._is_ahead = self._path.stat().st_size > 0
        """Whether the CSV file has rows that the workbook lacks."""
        self._has_resumed = False
        files.callback(self._close)
        if self._has_book:
            shutil.copymode(self._book, self._path)

    def add(self, item: Item, outcome: Record) -> Stored:
        self._is_ahead = True
        return super().add(item, outcome)

    @property
    def _has_book(self) -> bool:
        return self._book.exists() and self._book.stat().st_size > 0

    def _clear(self) -> None:
        super()._clear()
        self._book.unlink(missing_ok=True)
        self._is_ahead = False

    def _unanswered(self, items: Iterator[Item], redo: Redo) -> Iterator[Item]:
        self._require_unsaved()
        if self._has_book and not self._is_ahead:
            rows = (delimited.encode(row, ",") for row in workbook.written_rows(self._book))
            self._replace(chain([delimited.BOM.encode()], rows))
        try:
            unanswered = super()._unanswered(items, redo)
        except SetupError as error:
            if self._is_ahead:
                raise SetupError(f"{error}. A killed run left its rows in {self._path}") from None
            raise
        self._has_resumed = True
        return unanswered

    def _close(self) -> None:
        if self._has_resumed and (self._is_ahead or not self._has_book):
            self.finish()
            self._publish()
        if self._has_resumed or not self._is_ahead:
            self._path.unlink()

    def _publish(self) -> None:
        self._require_unsaved()
        records = (io.BytesIO(each.data) for each in self._stored(self._file))
        rows = (delimited.decode(row, ",") for record in records for row in rows_in(record))
        new_path = self._book.with_name(f"{self._book.name}.new")
        with replacing(self._book, new_path), new_path.open("w+b") as new:
            shutil.copymode(self._path, new_path)
            first = islice(chain([self._sheet.names], rows), workbook.MAX_ROWS)
            workbook.write(new, first, self._sheet.numeric_columns)
            if next(rows, None):
                limit = f"a workbook's limit of {workbook.MAX_ROWS:,} rows"
                raise SetupError(f"{self.name} would be over {limit}; {self._path} has them as CSV")

    def _require_unsaved(self) -> None:
        """Refuses a workbook that another program has saved, since its edits would be lost."""
        if self._has_book and not workbook.is_as_written(self._book):
            advice = f"move it away, and the {self._job} goes on from {self._path.name}"
            problem = f"will not write over {self.name}, as another program has saved it"
            raise SetupError(f"{problem}; {advice if self._is_ahead else 'write to another file'}")
