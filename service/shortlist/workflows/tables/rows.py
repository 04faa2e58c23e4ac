"""The rows that every kind of table is read into, and how a table's header is found."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, ClassVar, NamedTuple

UNDECODED = "\udc80"
"""Stands for bytes that the file's encoding cannot read."""
NOT_TEXT = "is not valid in the file's encoding; name that with --encoding"
MOST_TITLE_LINES = 20
OURS = ("confidence", "seed", "error", "warnings", "rest", "line", "fingerprint", "digest")
"""The last columns of a batch's output."""

_DIGEST = re.compile(r"v([0-9])-[0-9a-f]{8}\b")
_IN_A_BLANK_ROW = ("line", "digest")
"""What `batch` writes for an empty row."""
_FEWEST_OF_OURS = 3
"""So many of those columns show a batch's output, from which people delete the others."""

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@]")
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?")


class Padded(str):
    """An unquoted cell that starts with spaces. They may be its own, or follow the delimiter."""


class Number(str):
    """A workbook's cell that holds a number, so that its point is surely a decimal point."""


class Text(str):
    """A workbook's cell that holds text, so that no spreadsheet has reinterpreted it."""


class Unreadable(str):
    """A cell that does not hold what its author meant. Its text is what can be shown of it."""

    problem: ClassVar[str]


@dataclass(frozen=True)
class Row:
    line: int
    """Where it starts in the file, or its number in the sheet."""
    values: Mapping[str, Any] = field(default_factory=dict)
    """By the name of the column or key. Cells are text, and a short row lacks the last ones."""
    problem: str = ""
    header: Sequence[str] = ()
    """Empty for a JSON line."""
    is_blank: bool = False
    is_ours: bool = False
    """Whether `batch` wrote it. Its cells are then as they were before they were escaped."""
    has_decimal_points: bool = True
    """False if it may come from where 1.200 means twelve hundred."""
    former: "Row | None" = None
    """As it was read for an output in format 1, if that may differ. Such outputs still resume."""

    def name_of(self, column: str) -> str | None:
        """The row's own spelling of a column's name, or None if the row lacks that column."""
        return column if column in self.values else find_name(column, self.values)

    def get(self, column: str) -> Any:
        return None if (name := self.name_of(column)) is None else self.values[name]

    def text(self, column: str) -> Any:
        """For a prompt or an id: a cell without what depends on how its file was saved."""
        value = self.get(column)
        return value if self.is_ours or not self.header or value is None else tidied(value)


@dataclass(frozen=True)
class Table:
    header: Sequence[str] | None
    """None for JSON Lines."""
    rows: Iterator[Row]
    doubt: str = ""
    """Why the header cannot be told, if it cannot."""


class Header(NamedTuple):
    """A row that may be the header. A workbook's has no delimiter."""

    names: tuple[str, ...] = ()
    end: int = 0
    """How many lines there are up to its end."""
    delimiter: str = ""
    is_spaced: bool = False
    """Whether a space follows each delimiter."""
    doubt: str = ""

    @property
    def width(self) -> int:
        """Up to its last name."""
        return max((place for place, name in enumerate(self.names, 1) if name), default=0)

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.names))


def column_key(name: str) -> str:
    """Names match in any case."""
    return name.strip().casefold()


def find_name(name: str, names: Collection[str]) -> str | None:
    """The one that is spelled the same, or else the only one that differs just in case."""
    found = [each for each in names if each == name.strip()]
    found = found or [each for each in names if column_key(each) == column_key(name)]
    return found[0] if len(found) == 1 else None


def tidied(cell: str) -> str:
    """With plain line ends, and without the spaces that follow a delimiter."""
    return re.sub(r"\r\n?", "\n", cell.lstrip(" ") if isinstance(cell, Padded) else cell)


def header_of(cells: Iterable[str]) -> tuple[str, ...]:
    return tuple(unescaped(tidied(cell)).strip() for cell in cells)


def matches(header: Sequence[str], wanted: Set[str]) -> int:
    """How many of the wanted columns it has. `wanted` is by `column_key`."""
    return len(wanted & set(map(column_key, header)))


def find_header(candidates: Iterable[Header], wanted: Set[str]) -> Header:
    """The first candidate with all the wanted columns, or else the one with most of them."""
    seen, first = [], islice(candidates, MOST_TITLE_LINES)
    for candidate in first:
        seen.append(candidate)
        if matches(candidate.names, wanted) < len(wanted):
            continue
        for above, following in pairwise(seen):
            if _may_head(above, following, candidate):
                missing = min(wanted - set(map(column_key, above.names)))
                problem = f"needs one column {missing!r}; it has {above.filled}"
                return above._replace(doubt=f"{problem}. If that line is a title, empty it")
        return _past_a_title(candidate, first, wanted) if len(candidate.filled) == 1 else candidate
    return max(seen, key=lambda each: matches(each.names, wanted), default=Header())


def _may_head(above: Header, following: Header, match: Header) -> bool:
    """Whether `match` may be just a row of the table that starts at `above`."""
    names = above.names[: above.width]
    names = names[1:] if names[:1] == ("",) else names  # pandas leaves its index unnamed.
    if above.width < match.width or not all(any(map(str.isalpha, name)) for name in names):
        return False
    has_a_phrase = any(" " in name for name in names)
    if len(names) == 1:
        return not has_a_phrase and following.end == above.end + 1
    return not (has_a_phrase and above.is_spaced and not match.is_spaced)


def _past_a_title(first: Header, others: Iterator[Header], wanted: Set[str]) -> Header:
    """A title may be just the name of a column: "Review", above "Shop,Review"."""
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
    """The format of the output that a cell under `digest` is from, if `batch` wrote it."""
    return int(found[1]) if (found := _DIGEST.match(digest)) else None


def row_of(
    line: int, header: Sequence[str], cells: Sequence[str], delimiter: str = "", problem: str = ""
) -> Row:
    """A workbook has no delimiter."""
    if not (problem or "".join(cells).strip()):
        return Row(line, is_blank=True)
    values, former = dict(zip(header, cells, strict=False)), None
    version = version_of(values.get("digest", ""))
    if not version and sum(name in header for name in OURS) >= _FEWEST_OF_OURS:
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
    """Blank rows count only above a filled one."""
    start = blanks = 0
    for row in rows:
        if row.is_blank:
            start, blanks = start if blanks else row.line, blanks + 1
            continue
        yield from (Row(line, is_blank=True) for line in range(start, start + blanks))
        blanks = 0
        yield row


def escaped(text: str) -> str:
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
