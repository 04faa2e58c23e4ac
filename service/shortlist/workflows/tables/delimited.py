"""CSV and TSV: reads them as people save or type them, and writes them for a spreadsheet."""

import csv
import io
from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import chain, count, islice

from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.workflows.tables.rows import (
    MAX_TITLE_LINES,
    Header,
    Padded,
    Row,
    Table,
    escaped,
    find_header,
    header_of,
    matches,
    row_of,
    unescaped,
    version_of,
    without_blank_end,
)

Lines = Iterator[tuple[int, str]]
"""Numbered lines, each with its own line end."""

BOM = "\ufeff"
_ONE_CELL_OR_SEVERAL = (
    "opens a quote that line {} closes, so these lines may be one cell or several; "
    "add a second column, or save the file as CSV or xlsx"
)


def read(lines: Lines, wanted: Set[str], usual: str) -> Table:
    """Finds the header and the delimiter. A table of one column gets the `usual` delimiter."""
    seen: list[tuple[int, str]] = []

    def from_place(start: int) -> Iterator[str]:
        """Yields lines from `start` on, reading no further than needed, as a pipe may be slow."""
        for place in count(start):
            seen.extend(islice(lines, place + 1 - len(seen)) if place >= len(seen) else ())
            if place >= len(seen):
                return
            yield seen[place][1].lstrip(BOM)

    def header_at(start: int, delimiter: str) -> Header:
        reader = csv.reader(
            islice(from_place(start), MAX_TITLE_LINES),
            delimiter=delimiter,
            skipinitialspace=True,
            strict=True,
        )
        try:
            names, end = next(reader), start + reader.line_num
        except csv.Error:
            names, end = _as_typed(seen[start][1]) if delimiter == "\t" else [], start + 1
        is_spaced = len(names) > 1 and seen[end - 1][1].count(f"{delimiter} ") >= len(names) - 1
        return Header(header_of(names), end, delimiter, is_spaced)

    def best_at(start: int) -> Header:
        options = (header_at(start, delimiter) for delimiter in f"{usual},;\t|")
        return max(options, key=lambda each: (matches(each.names, wanted), len(each.names)))

    filled = (place for place, line in enumerate(from_place(0)) if line.strip())
    names, end, delimiter, is_spaced, doubt = find_header(map(best_at, filled), wanted)
    rows = _rows(chain(seen[end:], lines), names, delimiter or usual, is_spaced)
    return Table(names, without_blank_end(rows), doubt)


def encode(cells: Iterable[str], delimiter: str) -> bytes:
    """Encodes one row. Every cell is quoted, as importers may split at semicolons or spaces."""
    writer = csv.writer(row := io.StringIO(), delimiter=delimiter, quoting=csv.QUOTE_ALL)
    writer.writerow(map(escaped, cells))
    return row.getvalue().encode(errors="backslashreplace")


def decode(data: bytes, delimiter: str) -> list[str]:
    """Undoes `encode`. Raises ValueError for data that `encode` did not write."""
    csv.field_size_limit(max(len(data), MAX_REQUEST_BYTES - 1))
    try:
        (cells,) = csv.reader([data.decode("utf-8-sig")], delimiter=delimiter)
    except csv.Error as error:
        raise ValueError(error) from None
    return list(map(unescaped, cells))


def _rows(lines: Lines, header: Sequence[str], delimiter: str, is_spaced: bool) -> Iterator[Row]:
    """Parses the rows. After a broken row, parsing resumes on the next line, so no row is lost.

    `is_spaced` means that a space follows each delimiter of the header, and so is part of no cell.
    """
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            # Files that were joined have a BOM each.
            taken.append(line if taken else (line[0], line[1].lstrip(BOM)))
            yield taken[-1][1]

    while True:
        taken.clear()
        csv.field_size_limit(MAX_REQUEST_BYTES - 1)  # Other code may change this global limit.
        cells, problem = [], ""
        try:
            cells = next(
                csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True)
            )
        except StopIteration:
            return
        except csv.Error as error:
            problem = f"is not CSV: {error}"
        number, first = taken[0]
        if _has_literal_quotes(None if problem else cells, first, len(header), delimiter):
            again.extendleft(reversed(taken[1:]))
            typed = _as_typed(first) if len(header) > 1 else [_padded(first.rstrip("\r\n"))]
            row = row_of(number, header, typed, delimiter)
            is_ragged = len(header) == 1 and cells and not any(cells[1:])  # Such as `Hello,`.
            yield replace(row, former=row_of(number, header, cells)) if is_ragged else row
        elif problem:
            again.extendleft(reversed(taken[1:]))
            yield Row(number, problem=problem, header=header)
        else:
            texts = [text for _, text in taken]
            if len(header) == 1 and delimiter == "\t" and _may_be_several(texts):
                problem = _ONE_CELL_OR_SEVERAL.format(taken[-1][0])
            cells = cells if is_spaced else _with_spaces(cells, texts, delimiter)
            yield row_of(number, header, cells, delimiter, problem)


def _has_literal_quotes(
    cells: list[str] | None, first_line: str, width: int, delimiter: str
) -> bool:
    """Whether quotes in this line are only text. `cells` is None if it does not parse as CSV.

    A spreadsheet quotes TSV as it does CSV. People and most programs quote neither TSV nor a
    single column.
    """
    if len(first_line) >= MAX_REQUEST_BYTES or not (width == 1 or delimiter == "\t"):
        return False
    if cells is None or width == 1:
        return cells is None or len(cells) > 1
    has_swallowed = any("\t" in cell for cell in cells) and len(_as_typed(first_line)) == width
    return has_swallowed and not version_of(cells[-1])


def _may_be_several(lines: Sequence[str]) -> bool:
    """Whether a quoted cell may really be several rows. Excel's CRLF and LF leave no doubt."""
    return len(lines) > 1 and (lines[0].endswith("\r\n") or not lines[-1].endswith("\r\n"))


def _with_spaces(cells: list[str], lines: Sequence[str], delimiter: str) -> list[str]:
    """Restores unquoted cells' leading spaces, which were skipped in order to read `7, "a, b"`."""
    try:
        spaced, *more = csv.reader(lines, delimiter=delimiter)
    except csv.Error:
        return cells
    if more or len(spaced) != len(cells):
        return cells
    pairs = zip(cells, spaced, strict=True)
    return [Padded(own) if own != cell == own.lstrip(" ") else cell for cell, own in pairs]


def _as_typed(line: str) -> list[str]:
    return list(map(_padded, line.rstrip("\r\n").split("\t")))


def _padded(cell: str) -> str:
    return Padded(cell) if cell.startswith(" ") else cell
