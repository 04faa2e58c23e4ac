"""Lays an answer out as fields for a person to edit, and puts the edited fields together again.

A field has rows of cells, and each cell is text. A single value is one row of one cell. A list has
a row for each item, with a cell for each of the item's own fields.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices, JsonSchema, Template
from shortlist.constraints.kinds.template import ChoicesSlot, NumberSlot, Slot, VerbatimSlot
from shortlist.constraints.schema.shapes import Shape
from shortlist.types.answer import child_pointer
from shortlist.workflows.calls import Record
from shortlist.workflows.columns import (
    AnswerColumns,
    Keys,
    fields_of,
    items_of,
    member_at,
    types_in,
)
from shortlist.workflows.tables.json_lines import as_text

Cells = Sequence[str]


@dataclass(frozen=True)
class Cell:
    name: str
    kind: Literal["quotation", "text", "number", "choice", "json"]
    options: Sequence[str] = ()


@dataclass(frozen=True)
class Field:
    name: str
    keys: Keys
    cells: Sequence[Cell]
    items: AnswerColumns | None = None
    """For a list, the columns of an item."""

    def rows(self, answer: object) -> Iterator[tuple[str, object, tuple[str, ...]]]:
        """Each row that this answer has here: its pointer, its value and its cells."""
        value, pointer = member_at(answer, self.keys), child_pointer("", *self.keys)
        if self.items is None:
            yield pointer, value, (as_text(value),)
        elif isinstance(value, list):
            for place, item in enumerate(value):
                yield child_pointer(pointer, place), item, tuple(self.items.cells(item))


_AS_JSON = Field("answer", (), [Cell("", "json")])


class Editor:
    def __init__(self, constraint: Constraint | None) -> None:
        self._columns = AnswerColumns(constraint)
        self._fields = [*_fields_of(constraint)]

    def layout(self, guesses: Sequence[Record]) -> list[Record]:
        """The fields with the first guess's rows. `known` has every guess's, with a confidence."""
        suggested = guesses[0]["value"] if guesses else None
        fields = self._fields_for(suggested)
        rated = [(guess, _confidences(guess)) for guess in guesses]
        laid_out = []
        for field in fields:
            known: dict[Cells, float | None] = {}
            for guess, confidences in rated:
                for pointer, _, cells in field.rows(guess["value"]):
                    if known.get(cells) is None:
                        known[cells] = confidences.get(pointer)
            laid_out.append(
                {
                    "name": field.name,
                    "is_list": field.items is not None,
                    "cells": [*map(asdict, field.cells)],
                    "rows": [cells for _, _, cells in field.rows(suggested)],
                    "known": [{"cells": k, "confidence": v} for k, v in known.items()],
                }
            )
        return laid_out

    def answer(self, suggested: object, edited: Sequence[Sequence[Cells]]) -> str:
        """Takes each field's rows. Raises ValueError, whose message follows "The answer"."""
        fields = self._fields_for(suggested)
        if fields == [_AS_JSON]:
            [[[text]]] = edited
            return text
        pairs = zip(fields, edited, strict=True)
        return self._columns.edited(suggested, [_cell(*pair, suggested) for pair in pairs])

    def blamed(self, suggested: object, problem: str) -> Record | None:
        """The positions of the `field` that a problem names, and of its `item` if it names one."""
        for place, field in enumerate(self._fields_for(suggested)):
            pointer, name = map(re.escape, (child_pointer("", *field.keys), repr(field.name)))
            if found := re.search(rf"at {pointer}(?:/(\d+))?[/: ]|under {name}", f"{problem} "):
                return {"field": place, "item": int(found[1]) if found[1] else None}
        return None

    def _fields_for(self, suggested: object) -> list[Field]:
        """If no cell would hold some part of an answer, it is edited as JSON, to lose nothing."""
        has_more = self._columns.has_more(suggested) or any(
            field.items.has_more(item)
            for field in self._fields
            if field.items
            for _, item, _ in field.rows(suggested)
        )
        return [_AS_JSON] if has_more else self._fields


def _cell(field: Field, rows: Sequence[Cells], suggested: object) -> str:
    """A field as one cell of a table, in which a list is JSON."""
    if field.items is None:
        [[text]] = rows
        return text
    unedited = {cells: item for _, item, cells in field.rows(suggested)}
    try:
        items = [
            json.dumps(unedited[cells]) if cells in unedited else field.items.edited(None, cells)
            for cells in map(tuple, rows)
            if cells in unedited or any(map(str.strip, cells))
        ]
    except ValueError as error:
        raise ValueError(f"has an item under {field.name!r} that {error}") from None
    was_list = isinstance(member_at(suggested, field.keys), list)
    return f"[{', '.join(items)}]" if items or was_list else ""


def _confidences(guess: Record) -> dict[str, float]:
    """By pointer. A value that has parts is as sure as the least sure of them."""
    found: dict[str, float] = {}
    for field in guess.get("fields", ()):
        path, own = field["path"], field["confidence"]
        pointer = path if path[:1] in "/" else child_pointer("", path)  # A slot goes by its name.
        while pointer:
            found[pointer] = min(own, found.get(pointer, own))
            pointer = pointer.rpartition("/")[0]
    whole = guess.get("confidence", guess.get("scores", {}).get("confidence"))
    return found | ({} if whole is None else {"": whole})


def _fields_of(constraint: Constraint | None) -> Iterator[Field]:
    """They are in the order of the answer's columns."""
    match constraint:
        case JsonSchema():
            for keys, shapes in fields_of([constraint.shape()]).items():
                name, items = ".".join(keys) or "answer", items_of(shapes)
                if len(items) == 1 and types_in(shapes) <= {"array", "null"}:
                    cells = [_of_shapes(".".join(k), own) for k, own in fields_of(items).items()]
                    yield Field(name, keys, cells, AnswerColumns(items[0]))
                else:
                    yield Field(name, keys, [_of_shapes("", shapes)])
        case Template(_, slots) if slots:
            yield from (Field(name, (name,), [_of_slot(slot)]) for name, slot in slots)
        case Choices(options):
            yield Field("answer", (), [Cell("", "choice", options)])
        case _:
            yield Field("answer", (), [Cell("", "text")])


def _of_shapes(name: str, shapes: Sequence[Shape]) -> Cell:
    types = types_in(shapes) - {"null"}
    variants = [each for shape in shapes for each in shape.variants if each.types != ["null"]]
    if types == {"boolean"}:
        return Cell(name, "choice", ("true", "false"))
    if all(each.values for each in variants):
        values = (value for each in variants for value in each.values or () if value is not None)
        return Cell(name, "choice", [*dict.fromkeys(map(as_text, values))])
    if types == {"string"}:
        return Cell(name, "quotation" if all(each.is_verbatim for each in variants) else "text")
    return Cell(name, "number" if types <= {"integer", "number"} else "json")


def _of_slot(slot: Slot) -> Cell:
    match slot:
        case ChoicesSlot(options):
            return Cell("", "choice", options)
        case NumberSlot():
            return Cell("", "number")
    return Cell("", "quotation" if isinstance(slot, VerbatimSlot) else "text")
