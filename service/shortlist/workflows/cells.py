"""Reads a value from a cell's text as its author meant it, or says why that cannot be known."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from typing import NoReturn, Self

from shortlist.constraints.examples import types_of
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.errors import shorten
from shortlist.workflows.tables.rows import (
    Number,
    Row,
    Typed,
    Unreadable,
    escaped,
    tidied,
    unescaped,
)

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?")
_IN_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(
    r"(?P<whole>[+-]?(\d+|[1-9]\d{0,2}(?P<mark>[,.'\u2019 \xa0\u202f])\d{3}((?P=mark)\d{3})*))"
    r"((?!(?P=mark))[.,](?P<fraction>\d+))?"
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_WEEKDAY = "(mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_FIGURES = re.compile(rf"(?=.*\d)([\W\d]|({_MONTH}|{_WEEKDAY}|[ap]m?|[et])(?![a-z]))+", re.I)
"""What a spreadsheet may take for a number, an amount, a date or a time."""
_LONGEST_FIGURES = 40
_ROUNDED = re.compile(r"-?\d([.,]\d+)?E\+0?[1-9]\d+|-?\d\.\d{5}e\+\d+")
"""How a spreadsheet shows a number of 12 digits or more, and how printf's %g does."""
_ERROR = re.compile(r"#(N/A|NAME\?|(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC)!)|Err:\d{3}|#{5,}")
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SHOWN_DIGITS = 11


@dataclass(frozen=True)
class Cell:
    """One cell. The methods raise ValueError, with a message that continues "line 7 ..."."""

    text: str
    column: str
    has_decimal_point: bool
    is_typed: bool

    @classmethod
    def of(cls, row: Row, column: str) -> Self:
        saved = row.values.get(column, "")
        # Our escaping apostrophe is still there if the row lost its digest or was pasted elsewhere.
        text = tidied(saved if row.is_output else unescaped(saved)).strip()
        has_decimal_point = row.has_decimal_points or isinstance(saved, Number)
        cell = cls(text, column, has_decimal_point, isinstance(saved, Typed))
        if isinstance(saved, Unreadable):
            cell._refuse(saved.problem)
        return cell

    def value(self, shape: Shape) -> object:
        """Parses the cell by its schema. Text that fits no type is left for validation."""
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
        if "string" not in types:
            if "array" in types:
                return self._items(next(each for each in shape.variants if "array" in each.types))
            if not text:
                raise ValueError(f"has nothing under {self.column!r}")
            if is_numeric:
                return self._parsed(is_whole="number" not in types)
        return self.one_of([value for each in shape.variants for value in each.values or ()])

    def one_of(self, options: Sequence[object]) -> str:
        """The option that matches in any case, since spreadsheets change case, or else the text."""
        text = self.text.casefold()
        alike = [each for each in options if isinstance(each, str) and each.casefold() == text]
        if not (alike or self.is_typed):
            self._require_intact()
        return alike[0] if len(alike) == 1 else self.text

    def number(self, *, is_whole: bool) -> str:
        """The cell's number in plain form, as in -1234.5."""
        self._require_intact()
        if is_whole and _NUMBER.fullmatch(self.text) and "e" in self.text.lower():
            self._refuse("a spreadsheet may have rounded; write all its digits")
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
    """Whether a spreadsheet may change this text on saving, as with 007, true, 10:30 or 5%."""
    if not isinstance(value, str) or escaped(value) != value:  # An apostrophe keeps it text.
        return False
    if _NUMBER.fullmatch(value):
        return f"{float(value):.{_SHOWN_DIGITS}g}" != value
    return is_boolean(value) or _is_figures(value)


def is_boolean(text: str) -> bool:
    return text.casefold() in ("true", "false")


def may_be_respelling(cell: str, text: str) -> bool:
    """Whether the cell may be a spreadsheet's reformatting of the text, and not a person's edit.

    A spreadsheet may write figures in any form, so only other numbers in the same form are surely
    an edit.
    """
    if not (_is_figures(cell) and _is_figures(text)):
        return False
    if len({re.sub(r"\d+", "0", each) for each in (cell, text)}) > 1:
        return True
    shown, exact = (re.findall(r"\d+(?:\.\d+)?", each.replace(",", ".")) for each in (cell, text))
    if len(shown) == len(exact) and all(map(_is_rounding, shown, exact)):
        return True
    # The parts of a date or a time. A year may lose or gain its century.
    theirs, ours = ([int(n[-2:]) for n in re.findall(r"\d+", each)] for each in (cell, text))
    return len(exact) > 1 and theirs == ours


def _is_figures(text: str) -> bool:
    return len(text) <= _LONGEST_FIGURES and bool(_FIGURES.fullmatch(text))


def _is_rounding(shown: str, exact: str) -> bool:
    """Whether the numbers agree to the decimals shown, or to a spreadsheet's 15 digits."""
    half = 0.501 * 10.0 ** -len(shown.partition(".")[2])
    return math.isclose(float(shown), float(exact), rel_tol=1e-14, abs_tol=half)


def _with_plain_marks(text: str) -> str:
    """1,234.5 and 1.234,5 and 1 234,5 all become 1234.5."""
    if _NUMBER.fullmatch(text) or not (found := _GROUPED.fullmatch(text)):
        return text
    whole = found["whole"].replace(found["mark"] or " ", "")
    return f"{whole}.{found['fraction']}" if found["fraction"] else whole


def _python_literal(text: str) -> object:
    """Parses a list as pandas saves it: ['food', 'service']. Raises ValueError otherwise."""
    try:
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        kinds = (token.type for token in tokens if token.type != tokenize.NL)
        if (tokenize.STRING, tokenize.STRING) in pairwise(kinds):
            raise ValueError  # NumPy prints ['food' 'service'], which Python joins into one word.
        with warnings.catch_warnings(action="ignore"):
            return parse_json(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, RecursionError, tokenize.TokenError) as error:
        raise ValueError from error
