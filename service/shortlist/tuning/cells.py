"""Reads an expected answer from a spreadsheet's row, in which everything is text."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.kinds import Choices, JsonSchema, Template
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.constraints.schema.spelling import types_of
from shortlist.constraints.template.slots import ChoicesSlot, Slot
from shortlist.errors import SetupError, shorten

_NUMBER = re.compile(r"[+-]?(\d+|(\d+\.\d*|\.\d+|\d+)([eE][+-]?\d{1,2})?)")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_WHOLE = "expected"


class Columns:
    """There is one for the whole answer, or one for each field: `address.city` for a nested one."""

    def __init__(self, constraint: Constraint | None, names: Sequence[str]) -> None:
        self._constraint = constraint
        self._names = names
        self._shape = constraint.shape() if isinstance(constraint, JsonSchema) else None

    def output(self, cells: Sequence[str]) -> str:
        """Raises ValueError for a cell, and SetupError for a column that is not there."""
        if self._shape and (fields := _fields(self._shape)) and self._is_spread(fields.keys):
            return json.dumps(dict(self._members(fields, "", cells)))
        if isinstance(self._constraint, Template):
            slots = dict(self._constraint.slots)
            if self._is_spread(slots):
                return json.dumps(
                    {n: _listed(self._cell(n, cells), _options(s)) for n, s in slots.items()}
                )
        cell = self._cell(_WHOLE, cells)
        if self._shape:
            return json.dumps(_value(self._shape, cell, _WHOLE))
        return _listed(cell, _options(self._constraint))

    def _is_spread(self, fields: Iterable[str]) -> bool:
        return _WHOLE in fields or _WHOLE not in self._names

    def _members(
        self, variant: Variant, prefix: str, cells: Sequence[str]
    ) -> Iterator[tuple[str, object]]:
        for key in variant.keys:
            name, shape = prefix + key, variant.member(key)
            within = [at for at, each in enumerate(self._names) if _is_within(each, name)]
            if within and (fields := _fields(shape)):
                is_filled = any(cells[at].strip() for at in within)
                if is_filled or (key in variant.required and "null" not in types_of(shape)):
                    yield key, dict(self._members(fields, f"{name}.", cells))
                elif key in variant.required:
                    yield key, None
            elif (cell := self._cell(name, cells)) or key in variant.required:
                yield key, _value(shape, cell, name)

    def _cell(self, name: str, cells: Sequence[str]) -> str:
        places = [at for at, each in enumerate(self._names) if each == name.casefold()]
        places = places or [at for at, each in enumerate(self._names) if _key(each) == _key(name)]
        if len(places) != 1:
            raise SetupError(f"needs one column {shorten(name)!r}; it has {list(self._names)}")
        return cells[places[0]].strip()


def _options(format: Constraint | Slot | None) -> Sequence[str]:
    return format.options if isinstance(format, Choices | ChoicesSlot) else ()


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _is_within(column: str, field: str) -> bool:
    return _key(column).startswith(f"{_key(field)}.")


def _fields(shape: Shape) -> Variant | None:
    objects = [each for each in shape.variants if "object" in each.types and each.keys]
    return objects[0] if len(objects) == 1 else None


def _value(shape: Shape, cell: str, name: str) -> object:
    """What fits no type stays text, for the verdict to name."""
    types = types_of(shape)
    if "null" in types and cell.casefold() in ("", "null"):
        return None
    if types & {"array", "object"} and cell.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return parse_json(cell)
        if "string" not in types:
            raise ValueError(f"has {shorten(cell)!r} under {name!r}, which is not JSON")
    if types & {"integer", "number"} and (number := _NUMBER.fullmatch(cell)):
        return float(cell) if number[2] else int(cell)
    if "boolean" in types and cell.casefold() in _BOOLEANS:
        return _BOOLEANS[cell.casefold()]
    if "array" in types and "string" not in types:
        return _items(next(each for each in shape.variants if "array" in each.types), cell, name)
    if not cell and "string" not in types:
        raise ValueError(f"has nothing under {name!r}")
    if types & {"integer", "number"} and "string" not in types:
        raise ValueError(f"has {shorten(cell)!r} under {name!r}; write a number as in -1234.5")
    return _listed(cell, [value for each in shape.variants for value in each.values or ()])


def _items(variant: Variant, cell: str, name: str) -> list[object]:
    parts = re.split("[;\n]", cell)
    if len(parts) == 1 and "," in cell:
        problem = "may be one item or several; end each item with a semicolon, or write JSON"
        raise ValueError(f"has {shorten(cell)!r} under {name!r}, which {problem}")
    items = filter(None, map(str.strip, parts))
    return [_value(variant.item(place), item, name) for place, item in enumerate(items)]


def _listed(cell: str, options: Sequence[object]) -> str:
    """Spreadsheets change the case of what is typed."""
    alike = [
        each for each in options if isinstance(each, str) and each.casefold() == cell.casefold()
    ]
    return alike[0] if len(alike) == 1 else cell
