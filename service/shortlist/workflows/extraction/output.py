"""An extraction's output: one record per document, as JSON Lines. A rerun resumes from it.

A batch's records follow its input's lines. These go by the file's name instead, because a folder
gains and loses files between runs.
"""

import json
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Protocol, Self

from shortlist.workflows.batch import FileOutput, Redo, may_replace
from shortlist.workflows.calls import Notice, Record
from shortlist.workflows.documents import spelled_pages
from shortlist.workflows.extraction.files import identity
from shortlist.workflows.items import Item
from shortlist.workflows.records import Format, LaterFormat, Stamp, Stored, error_of, is_torn

VERSION = 1
"""The version of the output's format."""

_START = b'{"file": '
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
"""A terminal would obey these, or a program would end the line there."""


class DocumentFormat(Format, Protocol):
    def decode(self, stored: Stored) -> Record:
        """Gives back at least the record's `error`, `fields`, `missing_pieces` and `warnings`."""


class DocumentLines:
    header = b""
    shows_cuts = True

    def encode(self, item: Item, stamp: Stamp, outcome: Record) -> Stored:
        record = {"file": item.id, **outcome}
        record |= {"version": VERSION, "made_from": stamp.spelled_parts}
        return stored_of(f"{readable_json(record)}\n".encode(), record)

    def decode(self, stored: Stored) -> Record:
        return dict(json.loads(stored.data))

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """Someone may have corrected the values, in an editor that adds or drops a last newline."""
        for data in filter(bytes.strip, file):
            try:
                record = json.loads(data)
            except ValueError:
                if is_torn(data, _START):
                    return
                raise
            yield stored_of(data.removesuffix(b"\n") + b"\n", record)

    def continuing(self, file: BinaryIO) -> Self:
        return self


def readable_json(value: object) -> str:
    """JSON in which a person can read and correct any script."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace").decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def stored_of(data: bytes, record: Record) -> Stored:
    """A missing piece counts as a cut. Raises LaterFormat, ValueError or LookupError."""
    name, stamp = record["file"], Stamp.parse("", record["made_from"])
    if record["version"] > VERSION:
        raise LaterFormat
    missing = "".join(map(about_missing, record.get("missing_pieces", [])[:1]))
    return Stored(
        data, 0, stamp, error_of(record), missing, record.get("fingerprint", ""), file=name
    )


def about_missing(piece: Record) -> str:
    place = f"at characters {piece['start']} to {piece['end']}"
    if "pages" in piece:
        place = f"on {spelled_pages(piece['pages'])}"
    return f"piece {piece['piece']}, {place}, has no valid candidate: {piece['reason']}"


def is_of_same_text(one: Stamp, other: Stamp) -> bool:
    return one.parts.get("item") == other.parts.get("item")


class DocumentOutput(FileOutput):
    _job = "extraction"
    _other_ways = ()

    def __init__(self, name: str, path: Path, files: ExitStack, format: Format) -> None:
        super().__init__(name, path, files, format)
        self.kept = 0
        """How many of this run's documents need no new answer."""
        self._redoing: set[object] = set()

    def records(self) -> list[Stored]:
        return list(self._stored(self._file))

    def _match(
        self, items: Iterator[Item], set_aside: Callable[[Item], None], redo: Redo
    ) -> Iterator[Item]:
        records = self.records()
        whole = [self.format.header, *(each.data for each in records)]
        if sum(map(len, whole)) != self._path.stat().st_size:  # It is new, or a kill cut it short.
            self._replace(whole)
        unmatched = {identity(each.file): each for each in records}
        while unmatched and (document := next(items, None)):
            stored, stamp = (
                unmatched.pop(identity(str(document.id)), None),
                self._stamper.stamp(document),
            )
            if stored is None:
                set_aside(document)
            elif self._is_outdated(stored, document, redo.failed):
                self._redoing.add(document.id)
                set_aside(document)
            else:
                self.kept += 1
                self._keep(stored, stamp)
        for stored in unmatched.values():
            self._keep(stored, stored.stamp)
        if names := [each.file for each in unmatched.values()]:
            listed = names[0] + f" and {len(names) - 1} more" * (len(names) > 1)
            _notify(f"{self.name} keeps what it had for {listed}, which this run does not have")
        return items

    def _is_outdated(self, stored: Stored, document: Item, retry_failed: bool) -> bool:
        if is_of_same_text(stored.stamp, self._stamper.stamp(document)):
            return retry_failed and bool(stored.error or stored.cut)
        if stored.error:
            return True
        if document.problem:
            _notify(f"{document.problem}; its earlier answer is kept, and may be out of date")
        else:
            _notify(f"{document.id} has changed, so it is read again")
        return not document.problem

    def _has_record(self, item: Item) -> bool:
        return item.id in self._redoing

    def _merged(self, old: Iterator[Stored], redone: Iterator[Stored]) -> Iterator[Stored]:
        latest = {identity(each.file): each for each in redone}
        for stored in old:
            new = latest.get(identity(stored.file), stored)
            is_stale = not is_of_same_text(stored.stamp, new.stamp)
            yield new if is_stale or may_replace(new, stored) else stored


def _notify(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=1)
