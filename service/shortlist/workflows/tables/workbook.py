"""Reads and writes xlsx workbooks, with openpyxl. Cells pass as text, in both directions."""

import io
import math
import re
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence, Set
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles.numbers import is_datetime
from openpyxl.utils import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.functions import fromstring, iterparse

from shortlist.errors import SetupError, shorten
from shortlist.workflows.tables.rows import (
    Header,
    Number,
    Row,
    Table,
    Text,
    Unreadable,
    column_key,
    escaped,
    find_header,
    header_of,
    matches,
    row_of,
    unescaped,
    without_blank_end,
)

MAX_BYTES = 32 << 20
MAX_INFLATED_BYTES = 128 << 20
# Excel's own limits.
MAX_ROWS = 1 << 20
MAX_CHARACTERS = 32_767
_EXACT_BELOW = 10**15

_MARK = b"Written by Shortlist"
"""The zip comment that marks our workbooks. Any program that saves the workbook drops it."""
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
_CODED = re.compile("_x(00[01][0-9A-Fa-f]|FFF[EF]|005F)_")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?(e-[0-9]+)?")
_PREFIXED_CODE = re.compile(r'(?P<prefix>("[^"]*"|\\.)+)(?P<zeros>00+)')
_SETTINGS = "xl/workbook.xml"
_ERROR = "is a spreadsheet's error"
_ROUNDED = "is a number of over 15 digits, which a spreadsheet rounds; enter it as text"
_UNCALCULATED = (
    "is a formula with no result; recalculate the workbook in a spreadsheet "
    "(Ctrl+Shift+F9 in LibreOffice), and save it"
)


def read(file: IO[bytes], name: str, wanted: Set[str], title: str | None) -> Table:
    """Reads the sheet with this title, or else the only visible one with the wanted columns."""
    data = _within_limits(file, name)
    with _parsing(name):
        sheets = _load(data).worksheets
        titles = [sheet.title for sheet in sheets]
        if title is None:
            sheets = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        else:
            sheets = [sheet for sheet in sheets if column_key(sheet.title) == column_key(title)]
        if not sheets:
            raise SetupError(f"{name} has no sheet {title or 'on show'!r}; it has {titles}")
        headed = [(sheet, _header(sheet, wanted)) for sheet in sheets]
        has_placeholders = _awaits_calculation(data)
    fitting = [
        each.title for each, header in headed if matches(header.names, wanted) == len(wanted)
    ]
    if len(fitting) > 1:
        problem = f"{name} has the columns on several sheets, {fitting}"
        advice = "name one with --sheet, or hide the others. For --examples, only hiding works"
        raise SetupError(f"{problem}; {advice}")
    sheet, header = max(headed, key=lambda each: matches(each[1].names, wanted))
    names = header.names[: header.width]
    rows = _rows(sheet, name, header.end, names, has_placeholders)
    return Table(names, without_blank_end(rows), header.doubt)


def write(file: IO[bytes], rows: Iterable[Sequence[str]], numeric: Container[int]) -> None:
    """Writes text cells, except for numbers in the `numeric` columns. No cell is a formula."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Answers")
    sheet.freeze_panes = "A2"

    def cell(text: str, is_numeric: bool) -> Any:
        if is_numeric and _is_exact(text):
            return float(text)
        written = WriteOnlyCell(sheet, _coded(text) or None)
        if not is_numeric:
            written.number_format = "@"  # The cell stays text when someone edits it.
        if text:
            written.data_type = "s"
        return written

    for row in rows:
        sheet.append([cell(text, place in numeric) for place, text in enumerate(row)])
    book.save(file)
    with ZipFile(file, "a") as archive:
        archive.comment = _MARK


def truncated(text: str) -> str:
    """Truncates a text to what one cell can hold."""
    text = text[:MAX_CHARACTERS]
    while (excess := _length(text) - MAX_CHARACTERS) > 0:
        text = text[: -math.ceil(excess / len("_x000D_"))]
    return text


def is_as_written(path: Path) -> bool:
    """Whether `write` made this file, and no other program has saved it since."""
    if not is_zipfile(path):
        return False
    with _parsing(str(path)), ZipFile(path) as archive:
        return archive.comment == _MARK


def written_rows(path: Path) -> Iterator[list[str]]:
    """Reads back the rows that `write` was given."""
    with _parsing(str(path)), path.open("rb") as file, closing(_load(file)) as book:
        width = None
        for cells in book.worksheets[0].iter_rows():
            width = width or len(cells)
            yield [unescaped(_text(cell)) for cell in cells] + [""] * (width - len(cells))


def _within_limits(file: IO[bytes], name: str) -> IO[bytes]:
    """Reads the file and checks its sizes. The zip directory states the inflated size."""
    advice = "save the sheet as CSV, which has no such limit"
    if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise SetupError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB; {advice}")
    with _parsing(name), ZipFile(io.BytesIO(data)) as archive:
        inflated = sum(member.file_size for member in archive.infolist())
        if "[Content_Types].xml" not in archive.namelist():
            raise SetupError(f"{name} is a zip file, but no xlsx workbook; save it as xlsx or CSV")
    if inflated > MAX_INFLATED_BYTES:
        limit = f"over the limit of {MAX_INFLATED_BYTES >> 20} MiB"
        raise SetupError(f"{name} inflates to {inflated:,} bytes, {limit}; {advice}")
    return io.BytesIO(data)


def _load(file: IO[bytes]) -> Any:
    # openpyxl warns of features that saving would lose, but this workbook is never saved.
    warnings.filterwarnings("ignore", module="openpyxl")
    book: Any = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs state too few rows.
    return book


@contextmanager
def _parsing(name: str) -> Iterator[None]:
    """openpyxl raises errors of many classes for a damaged file."""
    try:
        yield
    except SetupError:
        raise
    except Exception as error:
        raise SetupError(
            f"cannot read {name} as an xlsx workbook: {shorten(str(error))}"
        ) from error


def _header(sheet: Any, wanted: Set[str]) -> Header:
    rows = enumerate(sheet.iter_rows(max_row=MAX_ROWS), 1)
    named = (Header(header_of(map(_text, cells)), line) for line, cells in rows if cells)
    return find_header((each for each in named if each.filled), wanted)


def _awaits_calculation(data: IO[bytes]) -> bool:
    """Whether formulas may hold 0 in place of their results, as XlsxWriter leaves them.

    Such a file asks for a calculation on loading or, in manual mode, says that none was made on
    saving. openpyxl reports the first flag even for files that lack it, so this reads the XML.
    """
    with ZipFile(data) as archive:
        if _SETTINGS not in archive.namelist():
            return False
        found = fromstring(archive.read(_SETTINGS)).find("{*}calcPr")
    settings = {} if found is None else found.attrib
    is_manual = (settings.get("calcId"), settings.get("calcOnSave")) == ("124519", "0")
    return is_manual or settings.get("fullCalcOnLoad") in ("1", "true")


def _rows(
    sheet: Any, name: str, header_line: int, header: Sequence[str], has_placeholders: bool
) -> Iterator[Row]:
    """Hidden rows are read too. A cell that is merged down a column counts for each of its rows."""
    with _parsing(name):
        merged_until, uncalculated = _merges_and_formulas(sheet, has_placeholders)
        carried: dict[int, tuple[str, int]] = {}
        rows = sheet.iter_rows(min_row=header_line + 1, max_row=MAX_ROWS, max_col=len(header))
        last: object = None
        for line, cells in enumerate(rows, header_line + 1):
            if cells is last and not carried:  # openpyxl reuses one object for missing rows.
                yield Row(line, is_blank=True)
                continue
            texts, last = list(map(_text, cells)), cells
            for place in range(len(texts)):
                if formula := uncalculated.get((line, place + 1)):
                    texts[place] = Unreadable(formula, _UNCALCULATED)
                if until := merged_until.get((line, place + 1)):
                    carried[place] = texts[place], until
            for place, (text, _) in carried.items():
                texts[place] = text
            carried = {place: each for place, each in carried.items() if each[1] > line}
            yield row_of(line, header, texts)


def _merges_and_formulas(
    sheet: Any, has_placeholders: bool
) -> tuple[dict[tuple[int, int], int], dict[tuple[int, int], str]]:
    """Finds each merged cell's last row, and each formula with no result, by row and column.

    openpyxl gives neither while it streams a sheet, so this reads the sheet's XML.
    """
    merged_until, uncalculated = {}, {}
    arrays: dict[int, tuple[int, str]] = {}  # By column: an array formula's last row, and its text.
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            match element.tag.rpartition("}")[2]:
                case "mergeCell":
                    cells = CellRange(element.get("ref"))
                    merged_until[cells.min_row, cells.min_col] = cells.max_row
                case "c" if (formula := element.find("{*}f")) is not None:
                    result, kind = element.findtext("{*}v"), element.get("t", "n")
                    is_placeholder = has_placeholders and (result, kind) == ("0", "n")
                    if is_placeholder or not (result or kind == "str"):
                        text = f"={formula.text or ''}"
                        uncalculated[coordinate_to_tuple(element.get("r"))] = text
                        if is_placeholder and formula.get("t") == "array":
                            cells = CellRange(formula.get("ref"))
                            columns = range(cells.min_col, cells.max_col + 1)
                            arrays |= dict.fromkeys(columns, (cells.max_row, text))
                case "c" if arrays:  # Only an array's first cell has the formula.
                    line, column = coordinate_to_tuple(element.get("r"))
                    last, text = arrays.get(column, (0, ""))
                    if line <= last:
                        uncalculated[line, column] = text
                case "row":
                    element.clear()
    return merged_until, uncalculated


def _text(cell: Any) -> str:
    """What the sheet shows, but with dates as in ISO 8601, and numbers with all their digits."""
    match value := cell.value:
        case None:
            return ""
        case str() if cell.data_type == "e":
            return Unreadable(value, _ERROR)
        case str():
            return Text(_CODED.sub(lambda code: chr(int(code[1], 16)), value))
        case bool():
            return str(value).upper()
        case int() | float():
            return _number(value, cell.number_format)
        case datetime() if value.time() == time() and _shows_only_a_date(cell.number_format):
            return value.date().isoformat()
        case time() if not (value.second or value.microsecond or "s" in cell.number_format.lower()):
            return value.isoformat("minutes")
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds(), 3), 60)
            hours = f"{'-' * (value.days < 0)}{minutes // 60:.0f}"
            return f"{hours}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
        case date() | time():
            return value.isoformat()
    return str(value)


def _shows_only_a_date(style: str) -> bool:
    return bool(is_datetime(style.lower()) == "date")


def _number(value: float, style: str) -> str:
    if abs(value) >= _EXACT_BELOW:
        return Unreadable(str(value), _ROUNDED)
    if "%" in re.sub(r'"[^"]*"|\\.', "", style):
        return f"{100 * value:.15g}%"
    mask, is_code = re.sub(r'["\\]', "", style), value >= 0 and value == int(value)
    if is_code and (code := _PREFIXED_CODE.fullmatch(style)):  # Such as "INV-"0000.
        return mask.removesuffix(code["zeros"]) + str(int(value)).zfill(len(code["zeros"]))
    if is_code and re.fullmatch("[0 ()-]+", mask):
        # A code with leading zeros, or a phone number: 150 under 0000 shows as 0150.
        digits = list(str(int(value)).zfill(mask.count("0")))
        shown = [digits.pop() if mark == "0" else mark for mark in reversed(mask)]
        return "".join([*digits, *reversed(shown)])
    return Number(f"{value:.15g}")


def _is_exact(text: str) -> bool:
    """Whether the text is a number that a spreadsheet gives back with the same digits."""
    return bool(_DECIMAL.fullmatch(text)) and f"{float(text):.15g}" == text.removesuffix(".0")


def _length(text: str) -> int:
    """The length of a text in a cell, which Excel counts in UTF-16 code units."""
    return len(_coded(text).encode(errors="backslashreplace").decode().encode("utf-16-le")) // 2


def _coded(text: str) -> str:
    """Encodes a cell's text for XML. Only a leading apostrophe needs our formula escape."""
    text = escaped(text) if text.startswith("'") else text
    return _NOT_IN_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
