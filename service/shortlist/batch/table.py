"""Finds the header and the rows of a CSV or TSV file."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Set
from itertools import islice

from shortlist.batch.prompt_template import column_key
from shortlist.limits import MAX_REQUEST_BYTES

Lines = Iterator[tuple[int, str]]
"""Each with its number."""

_MOST_TITLE_LINES = 20


def find_header(lines: Lines, wanted: Set[str], usual: str) -> tuple[str, list[str]]:
    """The delimiter and names of the first line with the wanted columns, or with most of them.

    A single column shows no delimiter, and gets the `usual` one.
    """

    def found(reading: tuple[str, list[str]]) -> int:
        return len(wanted & set(map(column_key, reading[1])))

    readings = []
    for _, line in islice((line for line in lines if line[1].strip()), _MOST_TITLE_LINES):
        options = [(mark, _names(line, mark)) for mark in f"{usual},;\t|"]
        readings.append(max(options, key=lambda option: (found(option), len(option[1]))))
        if found(readings[-1]) == len(wanted):
            break
    return max(readings, key=found, default=(usual, []))


def rows(lines: Lines, delimiter: str, width: int) -> Iterator[tuple[int, list[str] | str]]:
    """Each one's line, and its cells or what is wrong with it.

    After a broken row it reads on from the next line, so a stray quote swallows nothing.
    """
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            taken.append(line)
            yield line[1]

    while True:
        taken.clear()
        csv.field_size_limit(MAX_REQUEST_BYTES - 1)  # It is shared with whatever else reads CSV.
        row: list[str] | str
        try:
            row = next(_reader(feed(), delimiter))
        except StopIteration:
            return
        except csv.Error as error:
            row = f"is not CSV: {error}"
        number, first = taken[0]
        is_typed = delimiter == "\t" and _is_typed(row, first, width)
        if is_typed or isinstance(row, str):
            again.extendleft(reversed(taken[1:]))
        yield number, _as_typed(first) if is_typed else row


def _is_typed(row: list[str] | str, first_line: str, width: int) -> bool:
    """A spreadsheet quotes TSV as it does CSV. People and most programs do not quote it at all."""
    if isinstance(row, str):
        return len(first_line) < MAX_REQUEST_BYTES
    return any("\t" in cell for cell in row) and len(_as_typed(first_line)) == width


def _as_typed(line: str) -> list[str]:
    return [cell.lstrip(" ") for cell in line.removesuffix("\n").split("\t")]


def _reader(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)


def _names(line: str, delimiter: str) -> list[str]:
    try:
        names = next(_reader([line], delimiter), [])
    except csv.Error:
        names = _as_typed(line) if delimiter == "\t" else []
    return [name.strip() for name in names]
