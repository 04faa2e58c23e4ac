"""An extraction's output for a spreadsheet: several rows for each document.

A document has a row for its single values, for each item of its lists, and for each missing piece.
Each row says which of how many it is, so a rerun can tell whether a kill cut the document short.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import BinaryIO, Self

from shortlist.constraints.kinds import JsonSchema
from shortlist.types.answer import child_pointer
from shortlist.workflows.calls import Record, failure
from shortlist.workflows.columns import NUMERIC, Keys, fields_of, items_of, member_at, types_in
from shortlist.workflows.extraction.output import (
    VERSION,
    DocumentOutput,
    about_missing,
    readable_json,
    stored_of,
)
from shortlist.workflows.items import Item
from shortlist.workflows.records import LaterFormat, Stamp, Stored, error_of
from shortlist.workflows.spreadsheet import (
    WorkbookOutput,
    claim_name,
    cut_to_fit,
    header_row,
    is_whole,
    rows_in,
)
from shortlist.workflows.tables import delimited, workbook
from shortlist.workflows.tables.json_lines import as_text

_FIRST_COLUMNS = ("file", "list")
_LAST_COLUMNS = (
    *("pages", "start", "end", "share", "confidence", "error", "warnings"),
    *("seed", "prompt_date", "fingerprint", "details", "row", "version", "made_from"),
)
_NUMERIC_COLUMNS = ("start", "end", "share", "confidence", "seed", "version")
_DETAILS = ("fields", "missing_pieces")
_END_OF_A_ROW = re.compile(rb'item=[0-9a-f]{8}( [\w-]+=\w+)*"?\r?\n')

_Row = dict[str, object]


class DocumentSheet:
    shows_cuts = True

    def __init__(self, schema: str, delimiter: str, *, is_for_workbook: bool) -> None:
        self._delimiter, self._is_for_workbook = delimiter, is_for_workbook
        self._singles: list[Keys] = []
        self._lists: dict[Keys, list[Keys]] = {}
        """The fields of each list's items. Fields of the same name share a column."""
        types = defaultdict[Keys, set[str]](set)
        for keys, shapes in fields_of([JsonSchema(schema).shape()]).items():
            items = items_of(shapes)
            if not (items and types_in(shapes) <= {"array", "null"}):
                self._singles.append(keys)
                types[keys] |= types_in(shapes)
            for inner, own in fields_of(items).items() if items else ():
                self._lists.setdefault(keys, []).append(inner)
                types[inner] |= types_in(own)
        taken = {*_FIRST_COLUMNS, *_LAST_COLUMNS}
        self._columns = {keys: claim_name(taken, _label(keys), "value") for keys in types}
        self.names = [*_FIRST_COLUMNS, *self._columns.values(), *_LAST_COLUMNS]
        self.header = header_row(self.names, delimiter)
        numeric = (self._columns[keys] for keys, own in types.items() if own <= NUMERIC)
        self.numeric_columns = set(map(self.names.index, [*numeric, *_NUMERIC_COLUMNS]))

    def encode(self, item: Item, stamp: Stamp, outcome: Record) -> Stored:
        rows = [*self._rows(outcome)] or [{}]
        warnings = [as_text(rows[0].get("warnings")), *outcome.get("warnings", ())]
        rows[0]["warnings"] = "\n".join(warnings).strip()
        labels = {"file": item.id, "version": VERSION, "made_from": stamp.spelled_parts}
        shared = labels | {
            "error": error_of(outcome),
            "seed": outcome.get("seed"),
            "prompt_date": outcome.get("date"),
            "fingerprint": outcome.get("fingerprint"),
        }
        whole = (shared | row | {"row": f"{at} of {len(rows)}"} for at, row in enumerate(rows, 1))
        return stored_of(b"".join(map(self._encoded, whole)), labels | outcome)

    def decode(self, stored: Stored) -> Record:
        return _record([self._cells(row, self.names) for row in rows_in(BytesIO(stored.data))])

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """Reads by the file's own header, so that an error can name the options that changed."""
        rows = rows_in(file)
        if self.header.startswith(header := next(rows, b"")) and not is_whole(header):
            return
        names = delimited.decode(header, self._delimiter)
        if header != header_row(names, self._delimiter) or names[-1] != _LAST_COLUMNS[-1]:
            raise ValueError
        data, cells = list[bytes](), list[dict[str, str]]()
        for row in rows:
            if not is_whole(row):
                if not row.startswith(b'"') or _END_OF_A_ROW.search(row):
                    raise ValueError  # A kill cannot have left this, so someone edited it.
                return
            data.append(row)
            cells.append(own := self._cells(row, names))
            place, count = map(int, own["row"].split(" of "))
            if place != len(cells) or own["file"] != cells[0]["file"]:
                raise ValueError
            if place == count:
                yield stored_of(b"".join(data), _record(cells))
                data, cells = [], []

    def continuing(self, file: BinaryIO) -> Self | None:
        return self if next(rows_in(file)) == self.header else None

    def _rows(self, outcome: Record) -> Iterator[_Row]:
        answer = outcome.get("value", outcome.get("found"))
        lists = {
            keys: items
            for keys in self._lists
            if isinstance(items := member_at(answer, keys), list)
        }
        by_item = _by_item(outcome.get("fields", ()), [child_pointer("", *keys) for keys in lists])
        singles = [keys for keys in self._singles if keys not in lists]
        if by_item[""] or any(member_at(answer, keys) is not None for keys in singles):
            yield self._row(answer, singles, by_item[""])
        for keys, items in lists.items():
            for index, item in enumerate(items):
                fields = by_item[child_pointer("", *keys, index)]
                yield {"list": _label(keys)} | self._row(item, self._lists[keys], fields)
        for piece in outcome.get("missing_pieces", ()):
            yield {
                **_place([piece], piece),
                "warnings": about_missing(piece),
                "details": readable_json({"missing_pieces": [piece]}),
            }

    def _row(self, value: object, shown: Sequence[Keys], fields: Sequence[Record]) -> _Row:
        row: _Row = {self._columns[keys]: member_at(value, keys) for keys in shown}
        if not fields:
            return row
        # The value that stands in the fewest places tells best where its row stands.
        rarest = min([field["spans"] for field in fields if field["spans"]] or [[{}]], key=len)
        return row | {
            **_place(fields, rarest[0]),
            "share": min(field["share"] for field in fields),
            "confidence": float(f"{math.prod(field['confidence'] for field in fields):.4g}"),
            "details": readable_json({"fields": fields}),
        }

    def _encoded(self, row: _Row) -> bytes:
        cells = {name: as_text(row.get(name)) for name in self.names}
        if self._is_for_workbook and (cuts := cut_to_fit(cells)):
            cells["warnings"] = workbook.truncated("\n".join([*cuts, cells["warnings"]]).strip())
        return delimited.encode(cells.values(), self._delimiter)

    def _cells(self, row: bytes, names: Sequence[str]) -> dict[str, str]:
        return dict(zip(names, delimited.decode(row, self._delimiter), strict=True))


class DocumentWorkbook(WorkbookOutput, DocumentOutput):
    """Resumes by document, from the rows of a workbook."""


def _label(keys: Keys) -> str:
    return ".".join(keys) or "value"


def _by_item(fields: Sequence[Record], lists: Sequence[str]) -> defaultdict[str, list[Record]]:
    """Groups fields by the pointer of their item. The single values have the empty pointer."""
    groups = defaultdict[str, list[Record]](list)
    for field in fields:
        path = field["path"]
        starts = (f"{pointer}/" for pointer in lists if path.startswith(f"{pointer}/"))
        items = (start + path.removeprefix(start).partition("/")[0] for start in starts)
        groups[next(items, "")].append(field)
    return groups


def _place(parts: Sequence[Record], span: Record) -> _Row:
    pages = sorted({page for part in parts for page in part.get("pages", ())})
    return {"pages": ", ".join(map(str, pages)), "start": span.get("start"), "end": span.get("end")}


def _record(rows: Sequence[dict[str, str]]) -> Record:
    """What one document's rows say of it. Raises LaterFormat, ValueError or LookupError."""
    first = rows[0]
    if (version := int(first["version"])) > VERSION:
        raise LaterFormat
    record: Record = {key: first[key] for key in ("file", "fingerprint", "made_from")}
    record |= {"version": version, **{key: [] for key in _DETAILS}}
    record |= failure(*first["error"].split(": ", 1)) if first["error"] else {}
    for row in rows:
        with suppress(ValueError):  # The cell is empty, or was cut to fit a workbook.
            for key, parts in json.loads(row["details"]).items():
                record[key] += parts
    said = set(map(about_missing, record["missing_pieces"]))
    lines = (line for row in rows for line in row["warnings"].splitlines())
    return record | {"warnings": [line for line in lines if line not in said]}
