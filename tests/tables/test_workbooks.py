"""Workbooks as spreadsheets save them, and the limits on their size."""

from datetime import date, datetime, time
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from shortlist.batch.columns import constraint_of
from shortlist.batch.read import Input
from shortlist.errors import SetupError
from shortlist.tables import workbook
from shortlist.tables.read import Source
from shortlist.tuning.labels import read_labels

SAVED = Path(__file__).with_name("saved-by-libreoffice.xlsx")


def book_of(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_workbook_that_libreoffice_saved_reads_as_it_shows():
    """It has a sheet of notes, a title, a merged cell, formulas, an empty row and a date."""
    table = Source(SAVED).open({"prompt"})
    assert table.header == ("Shop", "prompt", "Zip", "Day", "Total", "Paid")
    assert [(row.line, *row.values.values()) for row in table.rows] == [
        (4, "Café", "two\nlines", "0150", "2026-03-02", "1.2", "TRUE"),
        (5, "Café", "From Café", "7", "2026-03-03", "2.4", "FALSE"),
        (6,),
        (7, "", "=as text", "", "", "123456789012", ""),
    ]


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, "#,##0.00 €", "1234.5"),
        (0.15, "0%", "15%"),
        (date(2026, 3, 2), "dd/mm/yyyy", "2026-03-02"),
        (datetime(2026, 3, 2, 9, 30), "d.m.yy h:mm", "2026-03-02T09:30:00"),
        (time(9, 30), "h:mm", "09:30"),
    ],
)
def test_a_cell_has_one_text_whatever_its_style(tmp_path, value, style, text):
    book = book_of(path := tmp_path / "in.xlsx", Sheet=[["prompt"], [value]])
    book["Sheet"]["A2"].number_format = style
    book.save(path)
    assert next(Input(path).items()).options == {"prompt": text}


@pytest.mark.parametrize(
    ("value", "cause"),
    [("#REF!", "a spreadsheet's error"), ("=B9", "with no result"), (1.2345e17, "over 15 digits")],
)
def test_a_cell_that_has_lost_its_value_is_refused_by_line(tmp_path, value, cause):
    book_of(path := tmp_path / "in.xlsx", Sheet=[["prompt", "expected"], [value, 1], ["Go", value]])
    assert cause in next(Input(path).items()).problem
    with pytest.raises(SetupError, match=f"line 2 .*{cause}.*; line 3 .*{cause}"):
        read_labels(Input(path), None)


def test_a_number_in_a_workbook_is_never_ambiguous(tmp_path):
    book_of(path := tmp_path / "in.xlsx", Sheet=[["prompt", "expected"], ["Go", 1.125]])
    (label,) = read_labels(Input(path), constraint_of({"schema": {"type": "number"}}))
    assert label.example.answer.value == 1.125


def test_of_several_sheets_with_the_columns_one_must_be_named(tmp_path):
    book_of(path := tmp_path / "in.xlsx", May=[["prompt"], ["a"]], June=[["prompt"], ["b"]])
    with pytest.raises(SetupError, match=r"several sheets, \['May', 'June'\]; name one"):
        Input(path).count()
    with pytest.raises(SetupError, match="has no sheet 'July'"):
        Input(path, sheet="July").count()
    assert next(Input(path, sheet="june").items()).options == {"prompt": "b"}


def test_a_workbook_over_a_limit_is_refused_before_it_is_parsed(tmp_path):
    with ZipFile(path := tmp_path / "in.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("[Content_Types].xml", bytes(workbook.MOST_INFLATED_BYTES + 1))
    with pytest.raises(SetupError, match=r"inflates to .* over the limit of 128 MiB"):
        Input(path).count()
    with path.open("ab") as file:
        file.truncate(workbook.MOST_BYTES + 1)
    with pytest.raises(SetupError, match="is over the limit of 32 MiB"):
        Input(path).count()
