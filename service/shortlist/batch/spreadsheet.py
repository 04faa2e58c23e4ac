"""The output as CSV that a spreadsheet opens rightly, and in which no cell is a formula."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

from shortlist.batch.columns import Keys, confidence_of, has_more, value_at
from shortlist.batch.formats import Stored
from shortlist.batch.read import Item, Reading
from shortlist.batch.run import Record
from shortlist.batch.typed_json import as_text
from shortlist.limits import MAX_CHOICES
from shortlist_client import GenerateRequest

_VERSION = "v1-"
"""It leads each digest, which also keeps a spreadsheet from taking that for a number."""
_OURS = ("confidence", "seed", "error", "rest", "line", "fingerprint", "digest")
_END_OF_A_ROW = re.compile(rb'v\d+-[0-9a-f]{8}"?\r?\n')
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@]")
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?")


class Spreadsheet:
    def __init__(
        self, delimiter: str, reading: Reading, fields: Sequence[Keys], request: GenerateRequest
    ) -> None:
        self._delimiter = delimiter
        self._reading = reading
        self._fields = fields
        self._n = request.n
        self._places = max(1, min(request.selection.top, MAX_CHOICES))  # None ranks more.
        # Without the BOM, Excel reads it in the system's code page.
        self.header = codecs.BOM_UTF8 + self._row(self._names())

    def encode(self, item: Item, digest: str, outcome: Record) -> bytes:
        ranked: list[Record] = [*outcome.get("top", [outcome]), *[{}] * self._places]
        error, n = outcome.get("error"), item.options.get("n") or self._n
        ours = {
            "confidence": None if error else float(f"{confidence_of(outcome, int(float(n))):.4g}"),
            "seed": outcome.get("seed"),
            "error": error and f"{error['code']}: {error['message']}",
            "rest": self._rest(outcome),
            "line": item.line,
            "fingerprint": outcome.get("fingerprint"),
            "digest": _VERSION + digest,
        }
        places = (each.get("value") for each in ranked[: self._places])
        values = (value_at(each, keys) for each in places for keys in self._fields)
        return self._row([*self._carried(item), *values, *(ours[name] for name in _OURS)])

    def id_of(self, item: Item) -> object:
        return (_inert(as_text(item.id)) or None) if self._reading.shows_ids else None

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        lines, quotes = [], 0
        for line in file:
            lines.append(line)
            quotes += line.count(b'"')
            if quotes % 2 == 0 and line.endswith(b"\n"):
                yield self._stored(b"".join(lines))
                lines.clear()
        if any(map(_END_OF_A_ROW.search, lines)):  # No kill left this, but a stray quote.
            raise ValueError

    def fits(self, data: bytes, item: Item, digest: str) -> bool:
        start = self._row(self._carried(item)).removesuffix(b"\r\n")
        return data.startswith(start[: len(data)])

    def _rest(self, outcome: Record) -> object:
        values = [each.get("value") for each in outcome.get("top", [outcome])]
        if len(values) > self._places or any(has_more(each, self._fields) for each in values):
            return values if len(values) > 1 else values[0]
        return None

    def _carried(self, item: Item) -> list[object]:
        return [item.id] * self._reading.shows_ids + list(map(item.kept.get, self._reading.kept))

    def _names(self) -> list[str]:
        """No two are alike: one that is taken says where it is from."""
        taken = {*_OURS, *["id"] * self._reading.shows_ids}

        def unique(name: str, origin: str) -> str:
            while name.casefold() in taken:
                name = f"{origin}.{name}"
            taken.add(name.casefold())
            return name

        fields = [".".join(keys) or "value" for keys in self._fields]
        fields += [f"{name} {place}" for place in range(2, self._places + 1) for name in fields]
        return [
            *["id"] * self._reading.shows_ids,
            *(unique(name, "input") for name in self._reading.kept),
            *(unique(name, "value") for name in fields),
            *_OURS,
        ]

    def _row(self, values: Iterable[object]) -> bytes:
        """All is quoted, since an importer may also split at a semicolon or a space."""
        writer = csv.writer(row := io.StringIO(), delimiter=self._delimiter, quoting=csv.QUOTE_ALL)
        writer.writerow(_inert(as_text(value)) for value in values)
        return row.getvalue().encode(errors="backslashreplace")

    def _stored(self, data: bytes) -> Stored:
        csv.field_size_limit(len(data))
        try:
            (row,) = csv.reader([data.decode()], delimiter=self._delimiter)
        except csv.Error:
            raise ValueError from None
        ours = dict(zip(_OURS, row[-len(_OURS) :], strict=True))
        digest, code = ours["digest"].removeprefix(_VERSION), ours["error"].partition(":")[0]
        id = (row[0] or None) if self._reading.shows_ids else None
        return Stored(data, int(ours["line"]), id, digest, code, ours["fingerprint"])


def _inert(text: str) -> str:
    """An apostrophe makes it text. Some spreadsheets also obey the signs' full-width forms."""
    would_run = _FORMULA.match(unicodedata.normalize("NFKC", text))
    return f"'{text}" if would_run and not _NEGATIVE.fullmatch(text) else text
