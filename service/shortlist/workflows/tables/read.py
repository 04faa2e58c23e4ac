"""Opens a file or a pipe as a table of whichever kind it holds, and reads a row at a time."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Set
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path

from shortlist.errors import SetupError, naming_file
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.text_files import STANDARD_STREAM
from shortlist.workflows.tables import delimited, json_lines
from shortlist.workflows.tables.rows import UNDECODED, Table

codecs.register_error("shortlist", lambda error: (UNDECODED, getattr(error, "end", 0)))

_ZIP = b"PK\x03\x04"
_OLE = b"\xd0\xcf\x11\xe0"
_ARRAY = re.compile(r"\s*\[\s*(\{|\]?\s*$)")


@dataclass(frozen=True)
class Source:
    file: Path
    _: KW_ONLY
    encoding: str | None = None
    sheet: str | None = None

    @property
    def name(self) -> str:
        return "standard input" if self.file == STANDARD_STREAM else str(self.file)

    @property
    def is_pipe(self) -> bool:
        """Whether the source can be read only once."""
        return self.file == STANDARD_STREAM or not self.file.is_file()

    @property
    def is_named_as_json(self) -> bool:
        return self.file.suffix.lower() in (".jsonl", ".ndjson", ".json")

    def open(self, wanted: Set[str]) -> Table:
        """Reads up to the header, which is the row that has the `wanted` column keys."""
        if (table := self._table(wanted)).doubt:
            raise SetupError(f"{self.name} {table.doubt}")
        return table

    def _table(self, wanted: Set[str]) -> Table:
        # A copy of stdin: at exit Python needs sys.stdin's lock, while a read may still wait here.
        source = os.dup(sys.stdin.fileno()) if self.file == STANDARD_STREAM else self.file
        with naming_file("read", self.name), ExitStack() as files:
            data = files.enter_context(io.BufferedReader(io.FileIO(source)))
            if (start := data.peek(4)[:4]) == _ZIP:
                from shortlist.workflows.tables import workbook  # A slow import.

                return workbook.read(data, self.name, wanted, self.sheet)
            if start == _OLE:
                problem = "is an xls workbook, or has a password"
                raise SetupError(f"{self.name} {problem}; save it as plain xlsx or as CSV")
            if self.sheet is not None:
                raise SetupError(f"{self.name} is no workbook, so it has no sheet {self.sheet!r}")
            named = None if start.startswith(codecs.BOM_UTF8) else self.encoding
            encoding = named or json.detect_encoding(start)
            try:
                text = io.TextIOWrapper(data, encoding, "shortlist", "")
            except LookupError:
                raise SetupError(f"{self.encoding!r} is not a text encoding") from None
            files.pop_all()
        return self._text_table(self._lines(text), wanted)

    def _text_table(self, lines: delimited.Lines, wanted: Set[str]) -> Table:
        lines = dropwhile(lambda line: not line[1].lstrip("\ufeff").strip(), lines)
        number, first = next(lines, (0, ""))
        first = first.lstrip("\ufeff")
        lines = chain([(number, first)], lines)
        suffix, is_array = self.file.suffix.lower(), _ARRAY.match(first)
        looks_like_json = is_array or first.lstrip()[:1] in ("{", "")
        if not (self.is_named_as_json or (looks_like_json and suffix not in (".csv", ".tsv"))):
            return delimited.read(lines, wanted, "\t" if suffix == ".tsv" else ",")
        if is_array or first.strip() == "{":
            found, filter = ("is one JSON array", ".[]") if is_array else ("is indented JSON", ".")
            advice = f"it needs an object a line, as `jq -c '{filter}'` writes"
            raise SetupError(f"{self.name} {found}; {advice}")
        if json_lines.error_position(first) == len(first):  # Multi-line JSON, or one cut line.
            start = list(islice(lines, 2))
            both, lines = first + start[-1][1], chain(start, lines)
            is_continued = len(start) == 2 and start[1][1].strip()
            if is_continued and json_lines.error_position(both) in (None, len(both)):
                advice = 'it needs an object a line, such as {"prompt": "Hello"}'
                raise SetupError(f"{self.name} has one JSON value over several lines; {advice}")
        return Table(None, json_lines.read(lines))

    def _lines(self, text: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
        """Yields numbered lines. A line over the size limit is cut to just over that limit."""
        with naming_file("read", self.name), text:
            number = 0
            try:
                while line := text.readline(MAX_REQUEST_BYTES + 1):
                    rest = line
                    while rest and not rest.endswith(("\n", "\r")):
                        rest = text.readline(MAX_REQUEST_BYTES)
                    number += 1
                    yield number, line
            except UnicodeError as error:  # Such as UTF-16 with no BOM.
                problem = f"cannot read {self.name} as {text.encoding}: {error}"
                raise SetupError(f"{problem}; leave out --encoding, or name another") from None
