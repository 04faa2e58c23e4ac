"""Reads a batch's items one at a time, from JSON Lines or CSV. A bad line is an item too."""

import codecs
import io
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, dropwhile, zip_longest
from pathlib import Path
from typing import Any

from shortlist.batch import typed_json
from shortlist.batch.prompt_template import PromptTemplate, column_key
from shortlist.batch.table import Lines, find_header, rows
from shortlist.errors import SetupError, naming_file
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_REQUEST_BYTES
from shortlist.text_files import STANDARD_STREAM, encoding_of
from shortlist_client import Options

_UNDECODED = "\udc80"
codecs.register_error("shortlist", lambda error: (_UNDECODED, getattr(error, "end", 0)))
_NOT_TEXT = "is not valid in the file's encoding; name that with --encoding"
_OWN_KEYS = {"prompt", "messages", "schema", *Options.__annotations__}


@dataclass(frozen=True)
class Item:
    line: int
    id: object = None
    options: dict[str, Any] = field(default_factory=dict)
    problem: str = ""
    cells: tuple[tuple[str, str], ...] = ()
    """Of a CSV row, each with its column's name in lower case."""
    kept: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Reading:
    items: Iterator[Item]
    kept: Sequence[str]
    """The names of the columns that are carried through."""
    shows_ids: bool
    """It may have ids, and they are not among those."""


@dataclass(frozen=True)
class Input:
    file: Path
    prompt_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    template: PromptTemplate | None = None
    keep: Sequence[str] = ()

    @property
    def name(self) -> str:
        return "standard input" if self.file == STANDARD_STREAM else str(self.file)

    @property
    def is_pipe(self) -> bool:
        """Then it can be read only once."""
        return self.file == STANDARD_STREAM or not self.file.is_file()

    @property
    def is_json_lines(self) -> bool:
        return self.file.suffix.lower() in (".jsonl", ".ndjson", ".json")

    def items(self) -> Iterator[Item]:
        return self.open().items

    def count(self) -> int | None:
        """None for a pipe. It also finds what is wrong with the whole, before any call is made."""
        if self.is_pipe:
            return None
        reading, total = self.open(), 0
        unseen, is_any_sound = list(reading.kept), False
        for item in reading.items:
            total, is_any_sound = total + 1, is_any_sound or not item.problem
            unseen = [name for name in unseen if name not in item.kept]
        if unseen and is_any_sound:
            raise SetupError(f"no line of {self.name} has {unseen[0]!r}, to keep")
        return total

    def open(self) -> Reading:
        """Reads as far as the header."""
        lines: Lines = dropwhile(lambda line: not line[1].strip(), self._lines())
        number, first = next(lines, (0, ""))
        lines = chain([(number, first)], lines)
        if self._is_table(first):
            return self._table(lines)
        if (number, first.strip()) == (1, "["):
            raise SetupError(f"{self.name} is one JSON array; it needs an object a line")
        kept = self._kept(())
        items = (self._json_item(number, line, kept) for number, line in lines if line.strip())
        return Reading(items, kept, shows_ids="id" not in map(column_key, kept))

    def _is_table(self, first_line: str) -> bool:
        if self.prompt_column or self.file.suffix.lower() in (".csv", ".tsv"):
            return True
        may_be = not self.is_json_lines and (self.is_pipe or self.template is not None)
        return may_be and first_line.lstrip()[:1] not in "{["

    def _lines(self) -> Lines:
        """A line that is too long comes back cut just over the limit."""
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise SetupError(f"{self.encoding!r} is not a text encoding") from None
        # Not sys.stdin itself, whose lock Python needs at exit, when we may still be waiting here.
        source = os.dup(sys.stdin.fileno()) if self.file == STANDARD_STREAM else self.file
        with naming_file("read", self.name), io.BufferedReader(io.FileIO(source)) as data:
            encoding = self.encoding or encoding_of(data.peek(4))
            text, number = io.TextIOWrapper(data, encoding, errors="shortlist"), 0
            while line := text.readline(MAX_REQUEST_BYTES + 1):
                rest = line
                while rest and not rest.endswith("\n"):
                    rest = text.readline(MAX_REQUEST_BYTES)
                number += 1
                yield number, line.lstrip("\ufeff")  # Files that were joined have a BOM each.

    def _kept(self, header: Sequence[str]) -> list[str]:
        """As the header spells them. Commas part names, unless the whole is a column's."""
        spelled = {column_key(name): name for name in header}
        lists = ([each] if column_key(each) in spelled else each.split(",") for each in self.keep)
        names = filter(None, map(str.strip, chain(*lists)))
        return list(dict.fromkeys(spelled.get(column_key(name), name) for name in names))

    def _table(self, lines: Lines) -> Reading:
        prompt, id_column = column_key(self.prompt_column or "prompt"), self.id_column or "id"
        wanted = self.template.columns if self.template else [prompt]
        usual = "\t" if self.file.suffix.lower() == ".tsv" else ","
        delimiter, names = find_header(lines, set(wanted), usual)
        header, kept = list(map(column_key, names)), self._kept(names)
        for column in map(column_key, filter(None, [*wanted, self.id_column, *kept])):
            if header.count(column) != 1:
                hint = f"; its header {_NOT_TEXT}" if _UNDECODED in "".join(header) else ""
                raise SetupError(f"{self.name} needs one column {column!r}; it has {header}{hint}")

        def item(line: int, row: list[str] | str) -> Item:
            if isinstance(row, str):
                return Item(line, problem=row)
            named = tuple(zip_longest(header, row[: len(header)], fillvalue=""))
            cells, given = dict(named), dict(zip(header, row, strict=False))
            readable = {key: cell for key, cell in given.items() if _UNDECODED not in cell}
            id = readable.get(column_key(id_column))
            own: dict[str, object] = {name: readable.get(column_key(name), "") for name in kept}
            if _UNDECODED in "".join(row):
                return Item(line, id, problem=_NOT_TEXT, kept=own)
            if any(row[len(header) :]) or given.keys().isdisjoint(wanted):
                return Item(line, id, problem=f"has {len(row)} cells, not {len(header)}", kept=own)
            text = self.template.fill(cells) if self.template else cells[prompt]
            return Item(line, id, {"prompt": text}, cells=named, kept=own)

        filled = (each for each in rows(lines, delimiter, len(header)) if "".join(each[1]).strip())
        shows_ids = column_key(id_column) in set(header) - set(map(column_key, kept))
        return Reading((item(*each) for each in filled), kept, shows_ids)

    def _json_item(self, number: int, line: str, keep: Sequence[str]) -> Item:
        if isinstance(options := _json_object(line), str):
            return Item(number, problem=options)
        row = {column_key(key): value for key, value in options.items()}
        kept = {
            name: options.get(name, row[key]) for name in keep if (key := column_key(name)) in row
        }
        id = options.pop("id", None)
        if self.template:  # Then its keys are columns, and none is an option.
            id = row.get(column_key(self.id_column or "id"))
            if missing := [name for name in self.template.columns if name not in row]:
                return Item(number, id, problem=f"has no {missing[0]!r}", kept=kept)
            label = {"expected": options["expected"]} if "expected" in options else {}
            return Item(number, id, {"prompt": self.template.fill(row)} | label, kept=kept)
        carried = set(map(column_key, keep))
        options = {
            k: v for k, v in options.items() if k in _OWN_KEYS or column_key(k) not in carried
        }
        if "messages" in options and "prompt" not in options:
            options["prompt"] = options.pop("messages")
        problem = "" if "prompt" in options else "has no `prompt` or `messages`"
        return Item(number, id, options, problem, kept=kept)


def _json_object(line: str) -> dict[str, Any] | str:
    """Or what is wrong with it."""
    if len(line) > MAX_REQUEST_BYTES:
        return f"is over the limit of {MAX_REQUEST_BYTES} bytes"
    if _UNDECODED in line:
        return _NOT_TEXT
    try:
        options = typed_json.loads(line)
    except (ValueError, RecursionError) as error:
        return f"is not JSON: {getattr(error, 'msg', error)}"
    if not isinstance(options, dict):
        return "must be a JSON object"
    return "is nested too deeply" if _is_deeper(options, 2 * MAX_CONSTRAINT_DEPTH) else options


def _is_deeper(value: object, levels: int) -> bool:
    """What barely parses here would overflow the stack when it is written out again."""
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in children)
