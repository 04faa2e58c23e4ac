"""The output as rows for a spreadsheet: CSV, TSV, or the CSV from which a workbook is made."""

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO, Self

from shortlist.workflows.batch.columns import AnswerColumns
from shortlist.workflows.batch.formats import LaterFormat, Stored, cuts_of, error_of
from shortlist.workflows.batch.read import Item
from shortlist.workflows.batch.run import Record
from shortlist.workflows.batch.stamps import VERSION, Stamp
from shortlist.workflows.tables import delimited, json_lines, workbook
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import OURS, version_of

_OURS_IN_VERSION_1 = tuple(name for name in OURS if name != "warnings")
_OUR_NUMBERS = ("confidence", "seed", "line")
_END_OF_A_ROW = re.compile(rb'v\d+-[0-9a-f]{8}( [\w-]+=\w+)*"?\r?\n')


@dataclass(frozen=True)
class Spreadsheet:
    delimiter: str
    shows_ids: bool
    kept: Sequence[str]
    answer: AnswerColumns
    places: int = 1
    """How many answers of the ranking get columns."""
    is_for_workbook: bool = False
    ours: Sequence[str] = OURS

    @cached_property
    def names(self) -> list[str]:
        """No two are alike: one that is taken says where it is from."""
        taken = {*self.ours, *["id"] * self.shows_ids}

        def unique(name: str, origin: str) -> str:
            while name.casefold() in taken:
                name = f"{origin}.{name}"
            taken.add(name.casefold())
            return name

        fields = self.answer.names
        later = (f"{name} {place}" for place in range(2, self.places + 1) for name in fields)
        return [
            *["id"] * self.shows_ids,
            *(unique(name, "input") for name in self.kept),
            *(unique(name, "value") for name in [*fields, *later]),
            *self.ours,
        ]

    @property
    def header(self) -> bytes:
        """Without the BOM, Excel reads the file in the system's code page."""
        return codecs.BOM_UTF8 + delimited.encode(self.names, self.delimiter)

    @property
    def numeric_columns(self) -> set[int]:
        carried = [False] * (self.shows_ids + len(self.kept))
        ours = (name in _OUR_NUMBERS for name in self.ours)
        are_numbers = [*carried, *self.answer.are_numbers * self.places, *ours]
        return {place for place, is_number in enumerate(are_numbers) if is_number}

    @property
    def shows_cuts(self) -> bool:
        return "warnings" in self.ours

    def encode(self, item: Item, stamp: Stamp, outcome: Record) -> Stored:
        values = [each["value"] for each in outcome.get("top", [outcome]) if "value" in each]
        shown = [*values, *[None] * self.places][: self.places]
        ours = {
            "confidence": outcome.get("confidence"),
            "seed": outcome.get("seed"),
            "error": error_of(outcome),
            "rest": self._rest(values),
            "line": item.line,
            "fingerprint": outcome.get("fingerprint"),
            # The version also keeps a spreadsheet from taking the digest for a number.
            "digest": f"v{VERSION}-{stamp.digest} {stamp.spelled_parts}",
        }
        cells = [
            *map(as_text, [item.id] * self.shows_ids + list(map(item.kept.get, self.kept))),
            *(cell for value in shown for cell in self.answer.cells(value)),
            *(as_text(ours.get(name)) for name in self.ours),
        ]
        row, cuts = dict(zip(self.names, cells, strict=True)), cuts_of(outcome)
        for name, cell in row.items() if self.is_for_workbook else ():
            row[name] = workbook.fitted(cell)
            if row[name] != cell:
                limit = f"a workbook's limit of {workbook.MOST_CHARACTERS:,} characters"
                cuts.insert(0, f"the cell under {name!r} was cut to {limit}; CSV has no limit")
        cut = "; ".join(cuts)
        if self.shows_cuts:
            row["warnings"] = workbook.fitted(cut)
        data, fingerprint = delimited.encode(row.values(), self.delimiter), row["fingerprint"]
        return Stored(data, item.line, stamp, row["error"], cut, fingerprint, item.is_blank)

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """They are read by the file's own header, so that other options can be named as a cause."""
        rows = _whole_rows(file)
        if not (header := next(rows, b"")).endswith(b"\n"):
            if not any(each.header.startswith(header) for each in self._versions()):
                raise ValueError
            return
        names = delimited.decode(header, self.delimiter)
        is_as_written = header == codecs.BOM_UTF8 + delimited.encode(names, self.delimiter)
        if not (is_as_written and names[-3:] == list(OURS[-3:])):
            raise ValueError
        has_warnings = names[-len(OURS) :] == list(OURS)
        for data in rows:
            if not data.endswith(b'"\r\n') or data.count(b'"') % 2:
                if _END_OF_A_ROW.search(data) or not data.startswith(b'"'):
                    raise ValueError  # No kill left this.
                return
            row = dict(zip(names, delimited.decode(data, self.delimiter), strict=True))
            yield _stored(data, row, row["warnings"] if has_warnings else "")

    def continuing(self, file: BinaryIO) -> Self | None:
        header = next(_whole_rows(file))
        return next((each for each in self._versions() if each.header == header), None)

    def _versions(self) -> list[Self]:
        return [replace(self, ours=ours) for ours in (OURS, _OURS_IN_VERSION_1)]

    def _rest(self, values: Sequence[object]) -> str:
        if len(values) > self.places or any(map(self.answer.has_more, values)):
            return json_lines.dumps(values if len(values) > 1 else values[0], ensure_ascii=False)
        if values and not self.answer.reads_back(values[0]):
            return json_lines.dumps(values[0], ensure_ascii=False)
        return ""


def _whole_rows(file: BinaryIO) -> Iterator[bytes]:
    """And then what is left, if anything is."""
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
    return Stored(data, int(row["line"]), stamp, row["error"], cut, row["fingerprint"], is_blank)
