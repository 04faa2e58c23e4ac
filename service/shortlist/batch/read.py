"""Reads a batch's items one at a time, from JSON Lines or CSV. A bad line is an item too."""

import codecs
import csv
import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

from shortlist.errors import SetupError
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_REQUEST_BYTES
from shortlist.text_files import encoding_of

_MOST_TITLE_LINES = 20
_UNDECODED = "\udc80"
codecs.register_error("shortlist", lambda error: (_UNDECODED, getattr(error, "end", 0)))
_NOT_TEXT = "is not valid in the file's encoding; name that with --encoding"


@dataclass(frozen=True)
class Item:
    line: int
    id: object = None
    options: dict[str, Any] = field(default_factory=dict)
    problem: str = ""
    cells: tuple[tuple[str, str], ...] = ()
    """Of a CSV row, each with its column's name in lower case."""


@dataclass(frozen=True)
class Input:
    file: Path
    prompt_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None

    def items(self) -> Iterator[Item]:
        if not self.file.is_file():
            raise SetupError(f"{self.file} is not a file")
        with self.file.open("rb") as start:
            encoding = self.encoding or encoding_of(start.read(4))
        try:
            "".encode(encoding)
        except LookupError:
            raise SetupError(f"{encoding!r} is not a text encoding") from None
        with self.file.open(encoding=encoding, errors="shortlist") as text:
            if self.prompt_column or self.file.suffix.lower() in (".csv", ".tsv"):
                yield from self._csv_items(_lines(text))
            else:
                for number, line in _lines(text):
                    if number == 1 and line.strip() == "[":
                        raise SetupError(
                            f"{self.file} is one JSON array; it needs an object a line"
                        )
                    if line.strip():
                        yield _json_item(number, line)

    def _csv_items(self, lines: Iterator[tuple[int, str]]) -> Iterator[Item]:
        wanted = (self.prompt_column or "prompt").casefold()
        id_column = (self.id_column or "id").casefold()
        delimiter, header = _find_header(lines, wanted)
        for column in (wanted, id_column) if self.id_column else (wanted,):
            if header.count(column) != 1:
                raise SetupError(f"{self.file} needs one column {column!r}; it has {header}")
        for line, row in _rows(lines, delimiter):
            if isinstance(row, str):
                yield Item(line, problem=row)
            elif any(cell.strip() for cell in row):
                cells = dict(zip(header, row, strict=False))
                id = cells.get(id_column)
                if _UNDECODED in "".join(row):
                    yield Item(line, None if _UNDECODED in (id or "") else id, problem=_NOT_TEXT)
                elif any(row[len(header) :]) or wanted not in cells:
                    yield Item(line, id, problem=f"has {len(row)} cells, not {len(header)}")
                else:
                    named = tuple(zip_longest(header, row[: len(header)], fillvalue=""))
                    yield Item(line, id, {"prompt": cells[wanted]}, cells=named)


def _lines(text: TextIO) -> Iterator[tuple[int, str]]:
    """A line that is too long comes back cut just over the limit."""
    number = 0
    while line := text.readline(MAX_REQUEST_BYTES + 1):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(MAX_REQUEST_BYTES)
        number += 1
        yield number, line.lstrip("\ufeff")  # Files that were joined have a BOM each.


def _json_item(number: int, line: str) -> Item:
    if len(line) > MAX_REQUEST_BYTES:
        return Item(number, problem=f"is over the limit of {MAX_REQUEST_BYTES} bytes")
    if _UNDECODED in line:
        return Item(number, problem=_NOT_TEXT)
    try:
        options = json.loads(line, parse_constant=str)
    except (ValueError, RecursionError) as error:
        return Item(number, problem=f"is not JSON: {getattr(error, 'msg', error)}")
    if not isinstance(options, dict):
        return Item(number, problem="must be a JSON object")
    if _is_deeper(options, 2 * MAX_CONSTRAINT_DEPTH):
        return Item(number, problem="is nested too deeply")
    id = options.pop("id", None)
    if "messages" in options and "prompt" not in options:
        options["prompt"] = options.pop("messages")
    return Item(number, id, options, "" if "prompt" in options else "has no `prompt` or `messages`")


def _is_deeper(value: object, levels: int) -> bool:
    """What barely parses here would overflow the stack when it is written out again."""
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)


def _find_header(lines: Iterator[tuple[int, str]], wanted: str) -> tuple[str, list[str]]:
    """The delimiter and names of the first line with the wanted column, or else of the first."""
    readings = []
    for _, line in islice((line for line in lines if line[1].strip()), _MOST_TITLE_LINES):
        options = [(mark, _names(line, mark)) for mark in ",;\t|"]
        readings.append(max(options, key=lambda option: (wanted in option[1], len(option[1]))))
        if wanted in readings[-1][1]:
            return readings[-1]
    return readings[0] if readings else (",", [])


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _names(line: str, delimiter: str) -> list[str]:
    try:
        return [name.strip().casefold() for name in next(_reader([line], delimiter), [])]
    except csv.Error:
        return []


def _rows(
    lines: Iterator[tuple[int, str]], delimiter: str
) -> Iterator[tuple[int, list[str] | str]]:
    """After a broken row it reads on from the next line, so a stray quote swallows nothing."""
    csv.field_size_limit(MAX_REQUEST_BYTES - 1)
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]

    while True:
        taken.clear()
        try:
            row = next(_reader(feed(), delimiter))
        except StopIteration:
            return
        except csv.Error as error:
            again.extendleft(reversed(taken[1:]))
            yield taken[0][0], f"is not CSV: {error}"
        else:
            yield taken[0][0], row
