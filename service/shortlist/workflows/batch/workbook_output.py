"""The output as a workbook.

Nothing can be appended to a workbook, so the rows go to a CSV file beside it while the batch runs.
The workbook is made from that file when the batch ends or stops. Only a kill leaves it behind.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

from shortlist.errors import SetupError
from shortlist.workflows.batch.formats import Format
from shortlist.workflows.batch.read import Item
from shortlist.workflows.batch.run import Record
from shortlist.workflows.batch.spreadsheet import Spreadsheet
from shortlist.workflows.batch.write import FileOutput
from shortlist.workflows.tables import delimited, workbook


class WorkbookOutput(FileOutput):
    def __init__(self, name: str, path: Path, files: ExitStack, format: Format) -> None:
        assert isinstance(format, Spreadsheet)
        self._sheet = format
        self._book = path.resolve()
        rows_path = path.with_name(f"{path.name}.partial")
        own_files = files.enter_context(ExitStack())  # They stay open for `_close`.
        super().__init__(name, rows_path, own_files, format)
        self._is_ahead = self._path.stat().st_size > 0
        """Whether the CSV file has rows that the workbook lacks."""
        self._has_resumed = False
        files.callback(self._close)
        self._require_unsaved()
        if self._has_book:
            shutil.copymode(self._book, self._path)

    def add(self, item: Item, outcome: Record) -> None:
        self._is_ahead = True
        super().add(item, outcome)

    @property
    def _has_book(self) -> bool:
        return self._book.exists() and self._book.stat().st_size > 0

    def _unanswered(self, items: Iterator[Item], retry_failed: bool) -> Iterator[Item]:
        if self._has_book and not self._is_ahead:
            rows = (delimited.encode(row, ",") for row in workbook.written_rows(self._book))
            self._replace(chain([delimited.BOM.encode()], rows))
        try:
            unanswered = super()._unanswered(items, retry_failed)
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
        rows = (delimited.decode(each.data, ",") for each in self._stored(self._file))
        new_path = self._book.with_name(f"{self._book.name}.new")
        try:
            with new_path.open("w+b") as new:
                shutil.copymode(self._path, new_path)
                first = islice(chain([self._sheet.names], rows), workbook.MOST_ROWS)
                workbook.write(new, first, self._sheet.numeric_columns)
                new.flush()
                os.fsync(new)
            if next(rows, None):
                limit = f"a workbook's limit of {workbook.MOST_ROWS:,} rows"
                raise SetupError(f"{self.name} would be over {limit}; {self._path} has them as CSV")
            new_path.replace(self._book)
        finally:
            new_path.unlink(missing_ok=True)

    def _require_unsaved(self) -> None:
        """Writing it again would lose whatever someone has added to it."""
        if self._has_book and not workbook.is_as_written(self._book):
            advice = f"move it away, and the batch goes on from {self._path.name}"
            problem = f"will not write over {self.name}, as another program has saved it"
            raise SetupError(f"{problem}; {advice if self._is_ahead else 'write to another file'}")
