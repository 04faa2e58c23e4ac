"""Reads a value from a cell's text as its author meant it, or says why that cannot be known."""

import ast
import io
import json
import re
import tokenize
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from typing import NoReturn, Self

from shortlist.constraints.json_text import parse_json
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.constraints.schema.spelling import types_of
from shortlist.errors import shorten
from shortlist.tables.escaping import unescaped
from shortlist.tables.rows import Number, Row, Unreadable, tidied

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?")
_IN_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(
    r"(?P<whole>[+-]?(\d+|[1-9]\d{0,2}(?P<mark>[,.'\u2019 \xa0\u202f])\d{3}((?P=mark)\d{3})*))"
    r"((?!(?P=mark))[.,](?P<fraction>\d+))?"
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ROUNDED = re.compile(r"-?\d([.,]\d+)?E\+0?[1-9]\d+|-?\d\.\d{5}e\+\d+")
"""How a spreadsheet shows a number of 12 digits or more, and how printf's %g does."""
_ERROR = re.compile(r"#(N/A|NAME\?|(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC)!)|Err:\d{3}|#{5,}")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SHOWN_DIGITS = 11


@dataclass(frozen=True)
class Cell:
    """Its methods raise ValueError, with a message that goes after the line's number."""

    text: str
    column: str
    has_decimal_point: bool

    @classmethod
    def of(cls, row: Row, column: str) -> Self:
        saved = row.values.get(column, "")
        # An apostrophe of ours stays in a row that has lost its digest, or was pasted elsewhere.
        text = tidied(saved if row.is_ours else unescaped(saved)).strip()
        cell = cls(text, column, row.has_decimal_points or isinstance(saved, Number))
        if isinstance(saved, Unreadable):
            cell._refuse(saved.problem)
        return cell

    def value(self, shape: Shape) -> object:
        """What fits no type stays text, for the verdict to name."""
        text, types = self.text, types_of(shape)
        if "null" in types and text.casefold() in ("", "null"):
            return None
        if types & {"array", "object"} and text.startswith(("[", "{")):
            with suppress(ValueError, RecursionError):
                return parse_json(text)
            with suppress(ValueError):
                return _python_literal(text)
            if "string" not in types:
                self._refuse("is not JSON")
        is_numeric = bool(types & {"integer", "number"})
        if is_numeric and _NUMBER.fullmatch(text):
            return self._parsed(is_whole="number" not in types)
        if "boolean" in types and text.casefold() in _BOOLEANS:
            return _BOOLEANS[text.casefold()]
        if "array" in types and "string" not in types:
            return self._items(next(each for each in shape.variants if "array" in each.types))
        if not text and "string" not in types:
            raise ValueError(f"has nothing under {self.column!r}")
        if is_numeric and "string" not in types:
            return self._parsed(is_whole="number" not in types)
        return self.one_of([value for each in shape.variants for value in each.values or ()])

    def one_of(self, options: Sequence[object]) -> str:
        """The option in any case, since spreadsheets change that. Otherwise the text itself."""
        text = self.text.casefold()
        alike = [each for each in options if isinstance(each, str) and each.casefold() == text]
        if not alike:
            self._require_intact()
        return alike[0] if len(alike) == 1 else self.text

    def number(self, *, is_whole: bool) -> str:
        """Its digits, as in -1234.5."""
        self._require_intact()
        is_decimal = "." in self.text and self.has_decimal_point and not is_whole
        if _IN_THOUSANDS.fullmatch(self.text) and not is_decimal:
            small = f"{float(plain := self.text.replace(',', '.')):g}"
            both = f"{plain.replace('.', '')} or {small + '0' * (small == plain)}"
            raise ValueError(f"{self._place}; write a number as {both}, since this is ambiguous")
        if not _NUMBER.fullmatch(plain := _with_plain_marks(self.text)):
            raise ValueError(f"{self._place}; write a number as in -1234.5")
        return plain

    def _parsed(self, *, is_whole: bool) -> int | float:
        number = Decimal(text := self.number(is_whole=is_whole))
        is_int = (is_whole or not re.search("[.eE]", text)) and number == int(number)
        return int(number) if is_int else float(number)

    def _require_intact(self) -> None:
        if _ROUNDED.fullmatch(self.text):
            self._refuse("a spreadsheet has rounded; write all its digits, in a text cell")
        if _ERROR.fullmatch(self.text):
            self._refuse("is a spreadsheet's error")

    def _items(self, variant: Variant) -> list[object]:
        parts = re.split("[;\n]", self.text)
        if len(parts) == 1 and "," in self.text:
            self._refuse(
                "may be one item or several; end each item with a semicolon, or write JSON"
            )
        items = (replace(self, text=text) for text in map(str.strip, parts) if text)
        return [item.value(variant.item(place)) for place, item in enumerate(items)]

    @property
    def _place(self) -> str:
        return f"has {shorten(self.text)!r} under {self.column!r}"

    def _refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self._place}, which {problem}")


def spreadsheet_would_change(value: object) -> bool:
    """Whether it is text that a spreadsheet saves otherwise: 007, 1.10, or 2026-03-02."""
    if not isinstance(value, str):
        return False
    if _NUMBER.fullmatch(value):
        return f"{float(value):.{_SHOWN_DIGITS}g}" != value
    return bool(_DATE.fullmatch(value))


def is_respelling(cell: str, text: str) -> bool:
    """Whether the cell has such a text's number or date, as a spreadsheet would save it."""
    if _DATE.fullmatch(text):
        theirs, ours = (sorted(int(n[-2:]) for n in re.findall(r"\d+", t)) for t in (cell, text))
        return theirs == ours and not _DATE.fullmatch(cell)
    cell = cell.replace(",", ".")
    return bool(_NUMBER.fullmatch(cell)) and float(cell) == float(text)


def _with_plain_marks(text: str) -> str:
    """1,234.5 and 1.234,5 and 1 234,5 all become 1234.5."""
    if _NUMBER.fullmatch(text) or not (found := _GROUPED.fullmatch(text)):
        return text
    whole = found["whole"].replace(found["mark"] or " ", "")
    return f"{whole}.{found['fraction']}" if found["fraction"] else whole


def _python_literal(text: str) -> object:
    """As pandas saves a list: ['food', 'service']. Raises ValueError for anything else."""
    try:
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        kinds = (token.type for token in tokens if token.type != tokenize.NL)
        if (tokenize.STRING, tokenize.STRING) in pairwise(kinds):
            raise ValueError  # NumPy prints ['food' 'service'], which Python joins into one word.
        with warnings.catch_warnings(action="ignore"):
            return parse_json(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, RecursionError, tokenize.TokenError) as error:
        raise ValueError from error
