"""`extract`'s rows for a spreadsheet."""

import json

import openpyxl
import pytest

from tests.support.documents import pdf
from tests.support.reading import QUOTE, holding, listing


def cells(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows]


@pytest.mark.parametrize("output", ["out.csv", "out.tsv"])
def test_each_item_missing_piece_and_empty_document_has_a_row(extract, output):
    party = pdf("*tea* for Ann today.", "it is all garbled.", "then came Bob.")
    extract.write({"a.pdf": party, "b.txt": "nobody came", "c.txt": ""})
    extract(".", "-o", output, "--piece-tokens", 24, "--overlap-tokens", 0)
    rows = extract.rows(output)
    assert cells(
        rows, "file", "list", "title", "name", "role", "pages", "start", "end", "share"
    ) == [
        ("a.pdf", "", "tea", "", "", "1", "1", "4", "1.0"),
        ("a.pdf", "people", "", "Ann", "guest", "1", "10", "13", "1.0"),
        ("a.pdf", "people", "", "Bob", "guest", "3", "50", "53", "1.0"),
        ("a.pdf", "", "", "", "", "2", "21", "39", ""),
        ("b.txt", *[""] * 8),
        ("c.txt", *[""] * 8),
    ]
    assert rows[3]["warnings"].startswith("piece 1, on page 2, has no valid candidate")
    assert [row["error"] for row in rows] == [*[""] * 5, "BAD_FILE: c.txt is empty"]
    assert {row["version"] for row in rows} == {"1"}


def test_lists_share_columns_and_no_field_takes_the_name_of_another_column(extract):
    pair = {"type": "array", "prefixItems": [QUOTE, QUOTE], "items": False}
    groups = holding(hosts=listing(QUOTE), guests=listing(QUOTE))
    extract.schema = holding(file=holding(x=QUOTE), row=pair, who=groups)
    answer = {"file": {"x": "a"}, "row": ["a", "b"], "who": {"hosts": ["c"], "guests": ["d", "e"]}}
    extract.answer_for = lambda piece: answer
    extract.write({"a.txt": "a b c d e"})
    extract("a.txt", "-o", "out.csv")
    assert cells(extract.rows("out.csv"), "list", "file.x", "value.row", "value", "start") == [
        ("", "a", '["a", "b"]', "", "0"),
        *(("who.hosts", "", "", "c", "4"), ("who.guests", "", "", "d", "6")),
        ("who.guests", "", "", "e", "8"),
    ]


def test_an_invalid_answer_has_its_error_on_every_row(extract):
    extract.write({"a.txt": "Ann and Bob"})
    extract("a.txt", "-o", "out.csv", "--check", "size(output.people) > 2", status=3)
    rows = extract.rows("out.csv")
    assert [(row["name"], row["error"][:8]) for row in rows] == [
        ("Ann", "NO_VALID"),
        ("Bob", "NO_VALID"),
    ]


def test_text_is_never_a_formula_and_numbers_are_numbers(extract):
    extract.schema = listing(holding(code={"type": "string"}, price={"type": "number"}))
    extract.answer_for = lambda piece: [
        {"code": "=1+1", "price": -2.5},
        {"code": "007", "price": 3},
    ]
    extract.write({"@a.txt": "=1+1 costs -2.5, and 007 costs 3"})
    for output in ("out.csv", "out.xlsx"):
        extract("@a.txt", "-o", output)
    columns = ("file", "code", "price", "share")
    assert cells(extract.rows("out.csv"), *columns)[0] == ("'@a.txt", "'=1+1", "-2.5", "1.0")
    assert cells(extract.rows("out.xlsx"), *columns) == [
        *(("@a.txt", "=1+1", -2.5, 1), ("@a.txt", "007", 3, 1))
    ]
    assert openpyxl.load_workbook("out.xlsx").active["C2"].data_type == "s"


def test_a_cell_too_long_for_a_workbook_is_cut_with_a_warning_and_still_resumes(extract):
    extract.schema = listing(holding(a=QUOTE, b=QUOTE))
    extract.answer_for = lambda piece: [{"a": "x", "b": "y"}]
    extract.write({"a.txt": "x y " * 700})
    for _ in range(2):
        extract("a.txt", "-o", "out.xlsx", "--piece-tokens", 3000, "--html", "page.html")
    [row] = extract.rows("out.xlsx")
    assert "the cell under 'details' was cut" in row["warnings"] and not extract.pieces
    with pytest.raises(ValueError):
        json.loads(row["details"])
