"""Workbooks as spreadsheets save them, and the limits on their size."""

import re
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest

from shortlist.cli.request_options import RequestOptions
from shortlist.errors import SetupError
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.items import Input, Reading
from shortlist.workflows.labels import read_labels
from shortlist.workflows.tables import workbook
from shortlist.workflows.tables.read import Source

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
        (datetime(2026, 1, 2, 3, 4), "yyyy-mm-dd", "2026-01-02T03:04:00"),
        (time(3, 4, 5), "h:mm", "03:04:05"),
        (timedelta(hours=25, seconds=5), "[h]:mm", "25:00:05"),
        (timedelta(seconds=65.5), "[h]:mm:ss", "0:01:05.500"),
        (150, '"INV-"0000', "INV-0150"),
        (150, r"\I\N\V\-0000", "INV-0150"),
        (150, '"$"0', "150"),
    ],
)
def test_a_cell_has_one_text_whatever_its_style(tmp_path, value, style, text):
    book = book_of(path := tmp_path / "in.xlsx", Sheet=[["prompt"], [value]])
    book["Sheet"]["A2"].number_format = style
    book.save(path)
    assert next(Reading(Input(path)).items()).options == {"prompt": text}


@pytest.mark.parametrize(
    ("value", "cause"),
    [("#REF!", "a spreadsheet's error"), ("=B9", "with no result"), (1.2345e17, "over 15 digits")],
)
def test_a_cell_that_has_lost_its_value_is_refused_by_line(tmp_path, value, cause):
    book_of(path := tmp_path / "in.xlsx", Sheet=[["prompt", "expected"], [value, 1], ["Go", value]])
    assert cause in next(Reading(Input(path)).items()).problem
    with pytest.raises(SetupError, match=f"line 2 .*{cause}.*\n.* line 3 .*{cause}"):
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
    assert next(Reading(Input(path, sheet="june")).items()).options == {"prompt": "b"}


def test_a_workbook_over_a_limit_is_refused_before_it_is_parsed(tmp_path):
    with ZipFile(path := tmp_path / "in.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("[Content_Types].xml", bytes(workbook.MAX_INFLATED_BYTES + 1))
    with pytest.raises(SetupError, match=r"inflates to .* over the limit of 128 MiB"):
        Input(path).count()
    with path.open("ab") as file:
        file.truncate(workbook.MAX_BYTES + 1)
    with pytest.raises(SetupError, match="is over the limit of 32 MiB"):
        Input(path).count()


@pytest.mark.parametrize(
    ("settings", "is_calculated"),
    [
        ('calcId="124519" fullCalcOnLoad="1"', False),  # XlsxWriter.
        ('calcId="124519" calcMode="manual" calcOnSave="0"', False),  # Its manual mode.
        ('iterateCount="100" refMode="A1" iterate="false"', True),  # LibreOffice.
        ('calcId="191029"', True),  # Excel.
    ],
)
def test_a_result_of_0_counts_only_if_it_was_calculated(tmp_path, settings, is_calculated):
    book_of(plain := tmp_path / "plain.xlsx", Sheet=[["prompt"], [1], [2], [0], [0], [3]])
    changes = {
        "<calcPr[^>]*>": f"<calcPr {settings}/>",
        "<v>1</v>": "<f>2-2</f><v>0</v>",
        "<v>2</v>": '<f t="array" ref="A3:A4">B3:B4</f><v>0</v>',
        "<v>3</v>": "<f>2+3</f><v>5</v>",
    }
    with ZipFile(plain) as old, ZipFile(path := tmp_path / "in.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for pattern, changed in changes.items():
                text = re.sub(pattern, changed, text)
            new.writestr(name, text)
    items = list(Reading(Input(path)).items())
    assert ["with no result" in item.problem for item in items[:3]] == [not is_calculated] * 3
    assert [item.problem or item.options["prompt"] for item in items[3:]] == ["0", "5"]


def test_a_row_of_data_is_not_the_header_and_a_title_is_not_either(tmp_path):
    book_of(path := tmp_path / "in.xlsx", Sheet=[["type", "text"], ["prompt", "a"], ["b", "c"]])
    with pytest.raises(SetupError, match=r"it has \['type', 'text'\]"):
        Input(path).count()
    book_of(path, Sheet=[["Prompt"], ["Shop", "Prompt"], ["A", "good"]])
    assert [item.options for item in Reading(Input(path)).items()] == [{"prompt": "good"}]


def test_the_advice_for_examples_on_one_of_several_sheets_works(tmp_path):
    done = [["prompt", "expected"], ["a", "b"]]
    book = book_of(path := tmp_path / "in.xlsx", Done=done, Todo=[["prompt"], ["c"]])
    input = Input(path, sheet="Todo")
    with pytest.raises(SetupError, match="For --examples, only hiding works"):
        RequestOptions(examples=path).for_client(input)
    book["Todo"].sheet_state = "hidden"
    book.save(path)
    assert RequestOptions(examples=path).for_client(input)["examples"] == [("a", "b")]
    assert next(Reading(input).items()).options == {"prompt": "c"}
