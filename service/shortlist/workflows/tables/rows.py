"""The rows that every kind of table is read into, and how a table's header is found."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

UNDECODED = "\udc80"
"""Stands for bytes that the file's encoding cannot read."""
NOT_TEXT = "is not valid in the file's encoding; name that with --encoding"
MAX_TITLE_LINES = 20
BATCH_COLUMNS = (
    *("confidence", "seed", "error", "warnings", "rest"),
    *("prompt_date", "line", "fingerprint", "digest"),
)
"""The last columns of a batch's output."""

_DIGEST = re.compile(r"v([0-9])-[0-9a-f]{8}\b")
_IN_A_BLANK_ROW = ("line", "digest")
"""The only columns that `batch` fills for an empty row."""
_MIN_BATCH_COLUMNS = 3
"""This many of BATCH_COLUMNS identify a batch's output, since people delete the others."""

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@]")
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?")


class Padded(str):
    """An unquoted cell with leading spaces, which may be data or padding after the delimiter."""


class Number(str):
    """A workbook's cell that holds a number, so that its point is surely a decimal point."""


class Text(str):
    """A workbook's cell that holds text, so that no spreadsheet has reinterpreted it."""


class Typed(str):
    """A cell that a person has just typed, so that it means what it says."""


class Unreadable(str):
    """A workbook's cell that has lost its author's value, such as `#N/A`. `problem` says how."""

    problem: str

    def __new__(cls, text: str, problem: str = "") -> Self:
        cell = super().__new__(cls, text)
        cell.problem = problem
        return cell


@dataclass(frozen=True)
class Row:
    line: int
    """The line on which the row starts, or the row's number in a sheet."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """The values by column or key. Cells are text, and a short row lacks the last columns."""
    problem: str = ""
    header: Sequence[str] = ()
    """Empty for a JSON line."""
    is_blank: bool = False
    is_output: bool = False
    """Whether `batch` wrote the row. If so, `values` holds the cells unescaped."""
    has_decimal_points: bool = True
    """False if the file may come from a locale in which 1.200 means twelve hundred."""
    former: "Row | None" = None
    """The row as the release with output format 1 read it, so that its outputs still resume."""

    def name_of(self, column: str) -> str | None:
        """The row's own spelling of a column's name, or None if the row lacks that column."""
        return column if column in self.values else find_name(column, self.values)

    def get(self, column: str) -> Any:
        return None if (name := self.name_of(column)) is None else self.values[name]

    def text(self, column: str) -> Any:
        """A cell for a prompt or an id, without the line ends and padding that saving may add."""
        value = self.get(column)
        return value if self.is_output or not self.header or value is None else tidied(value)


@dataclass(frozen=True)
class Table:
    header: Sequence[str] | None
    """None for JSON Lines."""
    rows: Iterator[Row]
    doubt: str = ""
    """Why the header is ambiguous, if it is."""


class Header(NamedTuple):
    """A row that may be the header. A workbook's has no delimiter."""

    names: tuple[str, ...] = ()
    end: int = 0
    """The number of lines up to and including this row."""
    delimiter: str = ""
    is_spaced: bool = False
    """Whether a space follows each delimiter."""
    doubt: str = ""

    @property
    def width(self) -> int:
        """The number of columns up to the last one that has a name."""
        return max((place for place, name in enumerate(self.names, 1) if name), default=0)

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.names))


def column_key(name: str) -> str:
    """The form in which column names are compared: trimmed, and in any case."""
    return name.strip().casefold()


def find_name(name: str, names: Collection[str]) -> str | None:
    """The entry of `names` that equals `name`, or else the only one that differs just in case."""
    found = [each for each in names if each == name.strip()]
    found = found or [each for each in names if column_key(each) == column_key(name)]
    return found[0] if len(found) == 1 else None


def tidied(cell: str) -> str:
    """A cell with plain line ends, and without the padding that follows a delimiter."""
    return re.sub(r"\r\n?", "\n", cell.lstrip(" ") if isinstance(cell, Padded) else cell)


def header_of(cells: Iterable[str]) -> tuple[str, ...]:
    """If someone has changed the case of a batch's own columns, they get their names back."""
    names = tuple(unescaped(tidied(cell)).strip() for cell in cells)
    if "digest" in names or not {"fingerprint", "digest"} <= set(map(column_key, names)):
        return names
    ours = (*BATCH_COLUMNS, "review")
    return tuple(column_key(name) if column_key(name) in ours else name for name in names)


def matches(header: Sequence[str], wanted: Set[str]) -> int:
    """Counts the wanted columns in a header. `wanted` holds the results of `column_key`."""
    return len(wanted & set(map(column_key, header)))


def find_header(rows: Iterable[Header], wanted: Set[str]) -> Header:
    """The first row that has all the wanted columns, or else the row that has most of them."""
    seen, first = [], islice(rows, MAX_TITLE_LINES)
    for row in first:
        seen.append(row)
        if matches(row.names, wanted) < len(wanted):
            continue
        for above, following in pairwise(seen):
            if _may_head(above, following, row):
                missing = min(wanted - set(map(column_key, above.names)))
                problem = f"needs one column {missing!r}; it has {above.filled}"
                return above._replace(doubt=f"{problem}. If that line is a title, empty it")
        return _past_a_title(row, first, wanted) if len(row.filled) == 1 else row
    return max(seen, key=lambda each: matches(each.names, wanted), default=Header())


def _may_head(above: Header, following: Header, match: Header) -> bool:
    """Whether `above` may be the real header, with `match` as one of its rows of data."""
    names = above.names[: above.width]
    names = names[1:] if names[:1] == ("",) else names  # pandas leaves its index unnamed.
    if above.width < match.width or not all(any(map(str.isalpha, name)) for name in names):
        return False
    has_a_phrase = any(" " in name for name in names)
    if len(names) == 1:
        return not has_a_phrase and following.end == above.end + 1
    return not (has_a_phrase and above.is_spaced and not match.is_spaced)


def _past_a_title(first: Header, others: Iterator[Header], wanted: Set[str]) -> Header:
    """Skips a title that is only a column's name, such as "Review" above "Shop,Review"."""
    below = next(others, Header())
    if len(below.filled) < 2 or not matches(below.names, wanted):
        return first
    if first.delimiter and len(first.names) == 1:  # Then a line with commas may be one cell.
        are_as_wide = [len(each.names) >= len(below.names) for each in others]
        if 2 * sum(are_as_wide) <= len(are_as_wide):
            return first
    if not (below.is_spaced or matches(below.names[first.width - 1 : first.width], wanted)):
        return below
    problem = f"may have the columns {first.filled}, or a title and then {below.filled}"
    return first._replace(doubt=f"{problem}; empty the title, or move that row further down")


def version_of(digest: str) -> int | None:
    """The output format that a `digest` cell names, or None if `batch` did not write the cell."""
    return int(found[1]) if (found := _DIGEST.match(digest)) else None


def row_of(
    line: int, header: Sequence[str], cells: Sequence[str], delimiter: str = "", problem: str = ""
) -> Row:
    """Builds a row from its cells. `delimiter` is empty for a workbook."""
    if not (problem or "".join(cells).strip()):
        return Row(line, is_blank=True)
    values, former = dict(zip(header, cells, strict=False)), None
    version = version_of(values.get("digest", ""))
    if not version and sum(name in header for name in BATCH_COLUMNS) >= _MIN_BATCH_COLUMNS:
        version = 2 if "warnings" in header else 1
    if version:
        if not any(cell.strip() for name, cell in values.items() if name not in _IN_A_BLANK_ROW):
            return Row(line, is_blank=True)
        former = Row(line, values, header=header)
        values = {name: unescaped(cell, version) for name, cell in values.items()}
    if UNDECODED in "".join(cells):
        values, problem = {k: v for k, v in values.items() if UNDECODED not in v}, NOT_TEXT
    elif any(map(str.strip, cells[len(header) :])):
        problem = f"has {len(cells)} cells, not {len(header)}"
    has_decimal_points = delimiter == "," or (bool(version) and delimiter != ";")
    return Row(line, values, problem, header, False, bool(version), has_decimal_points, former)


def without_blank_end(rows: Iterable[Row]) -> Iterator[Row]:
    """Drops the blank rows at the end of a table."""
    start = blanks = 0
    for row in rows:
        if row.is_blank:
            start, blanks = start if blanks else row.line, blanks + 1
            continue
        yield from (Row(line, is_blank=True) for line in range(start, start + blanks))
        blanks = 0
        yield row


def escaped(text: str) -> str:
    """Keeps a spreadsheet from running a cell as a formula, in a way that `unescaped` undoes.

    `=1+1` is written as `'=1+1`, and `'=1+1` as `''=1+1`. A number such as `-3` stays as it is.
    """
    return f"'{text}" if _would_run(text.lstrip("'")) else text


def unescaped(cell: str, version: int = 2) -> str:
    """Format 1 did not escape a text that already started with an apostrophe."""
    if not cell.startswith("'"):
        return cell
    return cell[1:] if _would_run(cell[1:] if version == 1 else cell.lstrip("'")) else cell


def _would_run(text: str) -> bool:
    """Some spreadsheets also obey the signs' full-width forms."""
    is_formula = _FORMULA.match(unicodedata.normalize("NFKC", text))
    return bool(is_formula) and not _NEGATIVE.fullmatch(text)
