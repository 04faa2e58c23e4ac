"""Spreads an answer over a table's columns, and reads one back from a row.

Most answers can be read from their cells alone. A cell cannot tell null from "", or keep a
spreadsheet from turning 007 into 7. For such an answer, the column `rest` also holds it as JSON.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import count, islice, takewhile
from typing import Any

from shortlist.api.requests import read_check
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import respelled, types_of
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.kinds import Choices, JsonSchema, Template
from shortlist.constraints.kinds.template import ChoicesSlot, NumberSlot, Slot
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.constraints.tools.constraint import ToolCalls, Tools
from shortlist.errors import SetupError, shorten
from shortlist.workflows.cells import (
    Cell,
    is_boolean,
    may_be_respelling,
    spreadsheet_would_change,
)
from shortlist.workflows.tables.json_lines import as_text
from shortlist.workflows.tables.rows import Row, Text, Typed, find_name, tidied
from shortlist_client import build_request
from shortlist_client.v1 import shortlist_pb2 as pb

Keys = tuple[str, ...]
"""The path to a field. The whole answer's path is empty."""

NUMERIC = {"integer", "number", "null"}
"""The types that a column of numbers may have."""

_MAX_DEPTH = 4
_MAX_FIELDS = 1000
_EXPECTED = "expected"


def constraint_of(options: Mapping[str, Any]) -> Constraint | None:
    return constraint_in(build_request("", **options))


def constraint_in(request: pb.GenerateRequest) -> Constraint | None:
    if not request.HasField("constraint"):
        return None
    check = pb.CheckConstraintRequest(constraint=request.constraint)
    format, *_ = read_check(check.SerializeToString())
    return ToolCalls(format) if isinstance(format, Tools) else format


def fields_of(shapes: Sequence[Shape]) -> dict[Keys, Sequence[Shape]]:
    """The fields that get a column each, for a value that has one of these shapes."""
    return dict(islice(_leaves(shapes, (), set()), _MAX_FIELDS))


def items_of(shapes: Sequence[Shape]) -> list[Shape]:
    """The shapes of the items, if the value may be a list. A tuple is a single value."""
    variants = (variant for shape in shapes for variant in shape.variants)
    lists = (each for each in variants if "array" in each.types and each.values is None)
    return [each.item(0) for each in lists if not each.fixed_items]


def types_in(shapes: Sequence[Shape]) -> set[str]:
    return {name for shape in shapes for name in types_of(shape)}


class AnswerColumns:
    """One column for the whole answer, or one for each field: `address.city` for a nested one."""

    def __init__(self, format: Constraint | Shape | None, expected: str | None = None) -> None:
        """A Shape stands for a part of an answer. `expected` names a column of whole answers."""
        self._expected = expected or _EXPECTED
        self._constraint = None if isinstance(format, Shape) else format
        shape = format.shape() if isinstance(format, JsonSchema) else format
        self._shape = shape if isinstance(shape, Shape) else None
        fields: dict[Keys, set[str]] = {(): {"string"}}
        if self._shape:
            fields = {keys: types_in(shapes) for keys, shapes in fields_of([self._shape]).items()}
        elif isinstance(format, Template):
            fields = {(name,): {"string"} for name, _ in format.slots}
        self._fields = list(fields)
        self.names = [".".join(keys) or "value" for keys in fields]
        self.are_numbers = [types <= NUMERIC for types in fields.values()]

    @property
    def is_json(self) -> bool:
        return self._shape is not None

    def cells(self, value: object) -> list[str]:
        return [as_text(member_at(value, keys)) for keys in self._fields]

    def has_more(self, value: object) -> bool:
        """Whether some part of the answer has no column."""
        return _has_more(value, self._fields)

    def reads_back(self, value: object) -> bool:
        """Whether the cells alone give this answer back, even after a spreadsheet saves them."""
        if any(spreadsheet_would_change(member_at(value, keys)) for keys in self._fields):
            return False
        row = Row(0, dict(zip(self.names, self.cells(value), strict=True)), "", self.names)
        try:
            return self._spelled(self.read(row)) == self._spelled(self.output(value))
        except (ValueError, SetupError):
            return False

    def output(self, value: object) -> str:
        """An answer as the text of an example."""
        if isinstance(self._constraint, Template) and isinstance(value, dict):
            value = {name: _slot_text(each) for name, each in value.items()}
        is_text = isinstance(value, str) and not self._shape
        return as_text(value) if is_text else json.dumps(value, ensure_ascii=False)

    def value_of(self, output: str) -> object:
        """Undoes `output`. Raises ValueError."""
        return output if self._fields == [()] and not self._shape else parse_json(output)

    def is_empty(self, row: Row) -> bool:
        return not any((row.get(name) or "").strip() for name in [*self.of(row), self._expected])

    def has_expected(self, row: Row) -> bool:
        """Whether the label is under `expected`, which a reviewer may fill for only some rows."""
        name = self._expected
        if _key(name) in map(_key, self.names) or find_name(name, row.header) is None:
            return False
        return not row.is_output or bool((row.get(name) or "").strip())

    def read(self, row: Row) -> str:
        """Reads a row's label. Raises ValueError for a bad cell, SetupError for a lost column."""
        own = dict(zip(self.names, self.of(row), strict=True))
        columns = {name: name for name in row.header}
        columns |= {name: column for name, column in own.items() if column in columns}
        if self.has_expected(row):
            return self._from_one_cell(_Cells(row, columns, {}), self._expected)
        unedited = {}
        for value in self._written(row):
            parts = zip(self.names, (member_at(value, keys) for keys in self._fields), strict=True)
            unedited = {name: part for name, part in parts if _is_unedited(row, own[name], part)}
            if len(unedited) == len(own):
                return self.output(value)
        return self._from_fields(_Cells(row, columns, unedited))

    def edited(self, value: object, cells: Sequence[str]) -> str:
        """What a person made of a value by typing over its cells. Raises ValueError."""
        typed = dict(zip(self.names, map(Typed, cells), strict=True))
        parts = zip(self.names, (member_at(value, keys) for keys in self._fields), strict=True)
        unedited = {name: part for name, part in parts if typed[name] == as_text(part)}
        if self._fields == [()] and unedited and value is not None:
            return self.output(value)
        row = Row(0, typed, "", self.names, is_output=True)
        return self._from_fields(_Cells(row, {name: name for name in typed}, unedited))

    def of(self, row: Row) -> list[str]:
        """Each field's column. In a batch's output, a name that was taken has `value.` in front."""
        free, columns = set(row.header) - set(self.names), []
        for name in reversed(self.names):
            prefixed = takewhile(free.__contains__, ("value." * k + name for k in count(1)))
            columns.append(column := [name.strip(), *prefixed][-1])
            free.discard(column)
        return columns[::-1]

    def _written(self, row: Row) -> list[object]:
        """The values that `rest` may stand for. A list there may be the answer or the ranking."""
        with suppress(ValueError, RecursionError):
            rest = parse_json(row.values.get("rest", "") if row.is_output else "")
            return [rest, *rest[:1]] if isinstance(rest, list) else [rest]
        return []

    def _from_fields(self, cells: "_Cells") -> str:
        if self._fields == [()]:
            names = set(map(_key, cells.columns))
            if names.isdisjoint(("value", _key(self._expected))):
                other = "" if self._constraint else ", or a --schema for its other columns"
                problem = f"needs one column {self._expected!r}{other}"
                advice = "--expected-column names another"
                raise SetupError(f"{problem}; it has {list(cells.row.header)}; {advice}")
            return self._from_one_cell(cells, "value" if "value" in names else self._expected)
        value: Mapping[str, object]
        if self._shape:
            value = cells.members(self._shape, "")
        else:
            assert isinstance(self._constraint, Template)
            value = {name: cells.text(name, slot) for name, slot in self._constraint.slots}
        # Empty cells are a label only where they all stand for null, an empty list or no key.
        parts = [member_at(value, keys) for keys in self._fields]
        if "" in parts and all(part in ("", None, []) for part in parts):
            raise ValueError(
                f"has nothing under {self.names[parts.index('')]!r} or any other field"
            )
        return self.output(value)

    def _from_one_cell(self, cells: "_Cells", name: str) -> str:
        shape = self._shape
        value = cells.cell(name).value(shape) if shape else cells.text(name, self._constraint)
        if value == "":
            raise ValueError(f"has nothing under {name!r}")
        return self.output(value)

    def _spelled(self, output: str) -> str:
        return respelled(self._shape, output) if self._shape else output


@dataclass(frozen=True)
class _Cells:
    """A row's cells, by the names of fields."""

    row: Row
    columns: Mapping[str, str]
    unedited: Mapping[str, object]
    """The values that `rest` gives for those cells that nobody has changed."""

    def cell(self, name: str) -> Cell:
        alike = (each for each in self.columns if _key(each) == _key(name))
        found = [name] if name in self.columns else list(alike)
        if len(found) != 1 or self.row.header.count(self.columns[found[0]]) > 1:
            raise SetupError(f"needs one column {shorten(name)!r}; it has {list(self.row.header)}")
        if (column := self.columns[found[0]]) not in self.row.values:
            raise ValueError(f"ends before its cell under {column!r}")
        return Cell.of(self.row, column)

    def text(self, name: str, format: Constraint | Slot | None) -> str:
        if name in self.unedited:
            return _slot_text(self.unedited[name])
        cell = self.cell(name)
        if isinstance(format, NumberSlot):
            return cell.number(is_whole=format.whole)
        return cell.one_of(format.options if isinstance(format, Choices | ChoicesSlot) else ())

    def members(self, shape: Shape, prefix: str) -> dict[str, object]:
        variant, members = self._variant(shape, prefix), dict[str, object]()
        for key in variant.keys:
            name, member, is_required = prefix + key, variant.member(key), key in variant.required
            if self.unedited.get(name) is not None:
                members[key] = self.unedited[name]
            elif not (self._is_filled(member, name) or is_required):
                continue
            elif not self._is_spread(member, name):
                members[key] = self.cell(name).value(member)
            elif self._is_filled(member, name) or "null" not in types_of(member):
                members[key] = self.members(member, f"{name}.")
            else:
                members[key] = None
        return members

    def _variant(self, shape: Shape, prefix: str) -> Variant:
        """Picks the union's object that has a key for each filled cell, and matches its tags."""
        if len(objects := _objects(shape)) == 1:
            return objects[0]
        filled = {
            key
            for each in objects
            for key in each.keys
            if self._is_filled(each.member(key), prefix + key)
        }

        def wrong_tags(variant: Variant) -> int:
            listed = {key: variant.member(key).variants for key in filled}
            return sum(
                self.cell(prefix + key).text.casefold()
                not in (as_text(tag).casefold() for each in own for tag in each.values or ())
                for key, own in listed.items()
                if all(each.values for each in own)
            )

        if not (fitting := [each for each in objects if filled <= set(each.keys)]):
            raise ValueError(
                f"fills {sorted(filled)}, and no one object of the schema has them all"
            )
        return min(fitting, key=lambda each: (wrong_tags(each), len(set(each.required) - filled)))

    def _is_spread(self, shape: Shape, name: str) -> bool:
        within = (_key(column).startswith(f"{_key(name)}.") for column in self.columns)
        return bool(_objects(shape)) and any(within)

    def _is_filled(self, shape: Shape, name: str) -> bool:
        if not self._is_spread(shape, name):
            return bool(self.cell(name).text) or self.unedited.get(name) is not None
        members = ((each.member(key), key) for each in _objects(shape) for key in each.keys)
        return any(self._is_filled(member, f"{name}.{key}") for member, key in members)


def _slot_text(value: object) -> str:
    """A template slot's value as text. Numbers are written without an exponent."""
    return f"{Decimal(repr(value)):f}" if isinstance(value, float) else as_text(value)


def _is_unedited(row: Row, column: str, value: object) -> bool:
    cell, written = row.values.get(column, ""), as_text(value)
    is_exposed = cell != written and not isinstance(cell, Text) and spreadsheet_would_change(value)
    if is_exposed and may_be_respelling(cell, written):
        raise ValueError(
            f"has {cell!r} under {column!r}, where the answer was {written!r}: a spreadsheet may "
            "have changed it. Correct it, or if it is right, empty the row's `rest`"
        )
    # A spreadsheet saves true as TRUE, and 2.0 as 2.
    if isinstance(value, bool) or (is_exposed and is_boolean(written)):
        return tidied(cell).casefold() == written.casefold()
    if isinstance(value, float) and value.is_integer() and cell == str(int(value)):
        return True
    return tidied(cell) == tidied(written)


@lru_cache(4 * _MAX_FIELDS)
def _key(name: str) -> str:
    """The form in which field names are compared: without case, spaces, hyphens or underscores."""
    return re.sub(r"[\s_-]", "", name.casefold())


def _objects(shape: Shape) -> list[Variant]:
    return [each for each in shape.variants if "object" in each.types and each.keys]


def _leaves(
    shapes: Sequence[Shape], keys: Keys, above: set[Keys]
) -> Iterator[tuple[Keys, Sequence[Shape]]]:
    """A union has all its objects' fields. A recursive field is a leaf."""
    objects = [each for shape in shapes for each in _objects(shape)]
    names = tuple(dict.fromkeys(key for each in objects for key in each.keys))
    is_object = types_in(shapes) <= {"object", "null"} or not keys
    if not (names and is_object) or names in above or len(keys) == _MAX_DEPTH:
        yield keys, shapes
        return
    for name in names:
        members = [each.member(name) for each in objects if name in each.keys]
        yield from _leaves(members, (*keys, name), above | {names})


def member_at(value: object, keys: Keys) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _has_more(value: object, fields: Sequence[Keys]) -> bool:
    if () in fields or value is None:
        return False
    if not (fields and isinstance(value, dict)):
        return True
    return any(
        _has_more(member, [keys[1:] for keys in fields if keys[0] == key])
        for key, member in value.items()
    )
