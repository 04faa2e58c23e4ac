"""Turns a table's rows into items to answer. A bad line becomes an item that has a problem."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, Self

from shortlist.errors import SetupError, shorten
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.read import Source
from shortlist.workflows.tables.rows import (
    NOT_TEXT,
    UNDECODED,
    Row,
    Unreadable,
    column_key,
    find_name,
)
from shortlist_client import Options

_MARK = re.compile(r"\{\{|\}\}|\{(?P<name>[^{}]+)\}|(?P<stray>[{}])")
_HOW = "name a column as {Name}, and write {{ and }} for braces"

_WHOLE_PROMPTS = ("prompt", "messages", "body")
_LINES_TO_LOOK_AT = 100

FOR_DOUBT, AT_RANDOM = "for doubt", "at random"
"""What a label from the review page says under `picked`. Its `prompt` is always whole."""
PLAIN_KEYS = {"prompt", "expected"}
_MODEL_KEYS = {"model", "escalate", "judge_model", "reranker", "encoder"}
OPTION_KEYS = {"prompt", "messages", "schema", "task", *Options.__annotations__} - _MODEL_KEYS
"""The keys of a JSON line that say what to ask, even if they are also kept.

The keys that choose a model are left out, since users' data has such names too: a car has a
`model`. In a label, or once they are kept, they are only data.
"""


class PromptTemplate:
    """Builds a prompt from a row. Unlike `str.format`, it allows any characters in a name."""

    def __init__(self, text: str) -> None:
        marks = list(_MARK.finditer(text))
        if stray := next((mark for mark in marks if mark["stray"]), None):
            place = f"at character {stray.end()}"
            raise SetupError(f"--prompt-template has a lone {stray[0]} {place}; {_HOW}")
        self.columns = [mark["name"].strip() for mark in marks if mark["name"]]
        if not self.columns:
            raise SetupError(f"--prompt-template names no column; {_HOW}")
        self.text = text

    def fill(self, value_of: Callable[[str], object]) -> str:
        def filled(mark: re.Match[str]) -> str:
            return as_text(value_of(mark["name"])).strip() if mark["name"] else mark[0][0]

        return _MARK.sub(filled, self.text)


@dataclass(frozen=True)
class Item:
    line: int
    id: object = None
    options: dict[str, Any] = field(default_factory=dict)
    """Flat options with a `prompt`, or the `url` and `body` of a line in OpenAI's batch format."""
    problem: str = ""
    kept: dict[str, Any] = field(default_factory=dict)
    is_row: bool = False
    """Whether the item comes from a table with a header, and not from a JSON line."""
    is_blank: bool = False
    """An empty row, which holds its place in a spreadsheet and is not answered."""
    former: "Item | None" = None
    """The item as the release with output format 1 read it, where that may differ."""
    reviewed: dict[str, Any] | None = None
    """If a person has answered the item: the `value` and the `text` of that answer."""

    @property
    def plain_prompt(self) -> str | None:
        """The prompt, if it is one message and the item has no options of its own."""
        prompt = self.options.get("prompt")
        is_plain = not self.problem and self.options.keys() & OPTION_KEYS == {"prompt"}
        return prompt if is_plain and isinstance(prompt, str) else None

    @property
    def may_lack_a_record(self) -> bool:
        return self.is_blank or bool(self.former and self.former.is_blank)


@dataclass(frozen=True)
class Input(Source):
    """A source of items, with the columns that give their prompts, ids and kept values."""

    prompt_column: str | None = None
    id_column: str | None = None
    template: PromptTemplate | None = None
    keep: Sequence[str] = ()
    expected_column: str | None = None
    may_have_whole_prompts: bool = False
    """Whether a JSON line that lacks the prompt's columns may have a `prompt` instead."""

    @property
    def prompt_columns(self) -> Sequence[str]:
        return self.template.columns if self.template else [self.prompt_column or "prompt"]

    def has_columns(self, names: Sequence[str]) -> bool:
        """Whether the header has them, or one of the first JSON lines. It is not for a pipe."""
        table = self.open(wanted := set(map(column_key, names)))
        lines = (_keys_in(row) for row in islice(table.rows, _LINES_TO_LOOK_AT))
        headers = [table.header] if table.header is not None else lines
        return any(wanted <= set(map(column_key, header)) for header in headers)

    def or_with_whole_prompts(self) -> Self:
        """Forgets the prompt's columns if the file lacks them, and has whole prompts instead."""
        is_named = self.prompt_column or self.template
        if is_named and self.is_pipe:
            return replace(self, may_have_whole_prompts=True)
        if not is_named or self.has_columns(self.prompt_columns):
            return self
        if any(self.has_columns([name]) for name in (*_WHOLE_PROMPTS, "file", "document")):
            return replace(self, prompt_column=None, template=None)
        return self

    def count(self) -> int | None:
        """Counts the items, or gives None for a pipe. Raises SetupError for a bad file."""
        if self.is_pipe:
            return None
        reading, total, has_good_line = Reading(self), 0, False
        unseen = [] if reading.header else [*reading.kept, *filter(None, [self.id_column])]
        unseen = [name for name in unseen if name not in self.prompt_columns]
        for row in reading.rows:
            total, has_good_line = total + (not row.is_blank), has_good_line or not row.problem
            unseen = [name for name in unseen if row.name_of(name) is None]
        if unseen and has_good_line:
            use = "to keep" if unseen[0] in reading.kept else "for --id-column"
            raise SetupError(f"no line of {self.name} has {unseen[0]!r}, {use}")
        return total


def _is_decision(line: Row) -> bool:
    return line.values.get("picked") in (FOR_DOUBT, AT_RANDOM) and "prompt" in line.values


def _keys_in(line: Row) -> list[str]:
    """A JSON line's keys, and those that a batch's record has carried along."""
    kept = line.values.get("kept")
    return [*line.values, *(kept if isinstance(kept, dict) else ())]


class Reading:
    """An input that has been read as far as its header."""

    def __init__(self, input: Input) -> None:
        table = input.open(set(map(column_key, input.prompt_columns)))
        self._input = input
        self._id = input.id_column or "id"
        self.rows = table.rows
        self.header = table.header or ()
        self.kept = self._kept()
        """The columns that are carried through, as the header spells them."""
        is_kept = column_key(self._id) in map(column_key, self.kept)
        self.shows_ids = not is_kept and (table.header is None or self._has_column(self._id))
        """Whether the output needs an id column: the input may have ids, and they are not kept."""
        self.has_own_options = False
        """Whether any item so far has had more than a prompt."""
        if table.header is not None:
            self._require_columns([*input.prompt_columns, input.id_column, *self.kept])
        elif input.id_column and input.is_pipe:
            self.rows = self._with_ids(self.rows)

    def items(self) -> Iterator[Item]:
        return map(self.item, self.rows)

    def item(self, row: Row) -> Item:
        item = self._item(row)
        self.has_own_options |= not item.options.keys() <= PLAIN_KEYS
        return replace(item, former=self._item(row.former)) if row.former else item

    def _item(self, row: Row) -> Item:
        if row.is_blank:
            return Item(row.line, is_blank=True)
        kept = {name: row.get(name) for name in self.kept if row.name_of(name) is not None}
        if self.header:
            kept = dict.fromkeys(self.kept, "") | kept
        item = Item(row.line, row.text(self._id), {}, row.problem, kept, bool(self.header))
        if not row.values and row.problem:
            return item
        if self.header or not self._has_whole_prompt(row):
            return self._from_columns(item, row)
        return self._from_options(item, row)

    def _has_whole_prompt(self, line: Row) -> bool:
        if not (self._input.template or self._input.prompt_column) or _is_decision(line):
            return True
        lacks_columns = None in map(line.name_of, self._input.prompt_columns)
        has_prompt = not line.values.keys().isdisjoint(_WHOLE_PROMPTS)
        return self._input.may_have_whole_prompts and lacks_columns and has_prompt

    def _from_columns(self, item: Item, row: Row) -> Item:
        """Takes the prompt from columns. A JSON line's keys then count as columns, not options."""
        template, columns = self._input.template, self._input.prompt_columns
        problem = item.problem
        for name in reversed(columns if not problem else ()):
            if row.name_of(name) is None:
                cells = f"{len(row.values)} of {len(self.header)} cells, and "
                problem = f"has {cells if self.header else ''}no {name!r}"
            elif isinstance(cell := row.get(name), Unreadable):
                problem = f"has {shorten(cell)!r} under {name!r}, which {cell.problem}"
        if not (problem or any(as_text(row.get(name)).strip() for name in columns)):
            problem = f"has nothing under {' or '.join(map(repr, dict.fromkeys(columns)))}"
        prompt = template.fill(row.text) if template else as_text(row.text(columns[0]))
        is_labelled = not self.header and "expected" in row.values
        label = {"expected": row.values["expected"]} if is_labelled else {}
        return replace(item, options={"prompt": prompt} | label, problem=problem)

    def _from_options(self, item: Item, row: Row) -> Item:
        if "body" in row.values and row.values.keys().isdisjoint(("prompt", "messages")):
            call = {
                key: row.values[key] for key in ("url", "body", "expected") if key in row.values
            }
            is_named = self._input.id_column or "custom_id" not in row.values
            return replace(item, id=item.id if is_named else row.values["custom_id"], options=call)
        carried = {"id", *map(column_key, [self._id, *self.kept]), *["picked"] * _is_decision(row)}
        options = {
            key: value
            for key, value in row.values.items()
            if key in OPTION_KEYS or column_key(key) not in carried
        }
        if "messages" in options and "prompt" not in options:
            options["prompt"] = options.pop("messages")
        problem = "" if options.get("prompt") is not None else "has no `prompt` or `messages`"
        return replace(item, options=options, problem=problem)

    def _kept(self) -> list[str]:
        """The names in --keep. Commas separate them, unless the whole text names a column."""
        lists = ([each] if self._has_column(each) else each.split(",") for each in self._input.keep)
        names = filter(None, map(str.strip, chain(*lists)))
        return list(dict.fromkeys(find_name(name, self.header) or name for name in names))

    def _has_column(self, name: str) -> bool:
        return column_key(name) in map(column_key, self.header)

    def _require_columns(self, names: Sequence[str | None]) -> None:
        for name in filter(None, names):
            if find_name(name, self.header) is None:
                header = list(map(column_key, self.header))
                problem = f"needs one column {column_key(name)!r}; it has {header}"
                if UNDECODED in "".join(header):
                    problem += f"; its header {NOT_TEXT}"
                elif header[-1:] == ["digest"]:
                    problem += "; a batch's output has only the input columns of --keep"
                elif (template := self._input.template) and name in template.columns:
                    problem += f"; the prompt's template is {shorten(template.text)!r}"
                elif self._input.prompt_columns == [name]:
                    problem += "; --prompt-column names another"
                raise SetupError(f"{self._input.name} {problem}")

    def _with_ids(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Checks --id-column on a pipe's first valid line, since a pipe cannot be read ahead."""
        for row in rows:
            if not row.problem and row.name_of(self._id) is None:
                place = f"line {row.line} of {self._input.name}"
                raise SetupError(f"{place} has no {self._id!r}, for --id-column")
            yield row
            if not row.problem:
                break
        yield from rows
