"""What a batch writes is read back as labels, as it was."""

import csv
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from shortlist.batch.columns import AnswerColumns, constraint_of
from shortlist.batch.formats import JsonLines
from shortlist.batch.read import Input, Item
from shortlist.batch.run import Notice
from shortlist.batch.spreadsheet import Spreadsheet
from shortlist.batch.stamps import Stamper
from shortlist.batch.workbook_output import WorkbookOutput
from shortlist.batch.write import FileOutput, open_output
from shortlist.errors import SetupError
from shortlist.tuning.labels import read_labels

KINDS = pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx", "jsonl"])
FAILURE = {"error": {"code": "NO_VALID_CANDIDATE", "message": "none"}}
RELEASED = Path(__file__).parents[1] / "released/batch-d208c67"

PIECES = [
    *"=+-@'\"\t\r\n ,;1é🦉\0\uff1d[",
    "_x000D_",
    "null",
    "007",
    "1.200",
    "1E+11",
    "#N/A",
    "TRUE",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False) | st.sampled_from([1.125, 2.0, -0.5])
SCHEMA = {
    "type": "object",
    "properties": {
        "prompt": {"type": "string"},  # As a kept column is named.
        "error": {"type": ["string", "null"]},  # As one of ours is.
        "count": {"type": "integer"},
        "price": {"type": "number"},
        "paid": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
        "at": {"type": ["object", "null"], "properties": {"city": {"type": "string"}}},
        "any": {"type": ["string", "integer", "boolean"]},
    },
    "required": ["prompt", "error", "count", "price", "paid", "tags", "at"],
}
OBJECTS = st.fixed_dictionaries(
    {
        "prompt": TEXTS,
        "error": st.none() | TEXTS,
        "count": st.integers(-(10**20), 10**20),
        "price": NUMBERS,
        "paid": st.booleans(),
        "tags": st.lists(TEXTS, max_size=2),
        "at": st.none() | st.fixed_dictionaries({}, optional={"city": TEXTS}),
    },
    optional={"any": TEXTS | st.integers(0, 1) | st.booleans()},
)
FORMATS = {
    "text": (None, TEXTS),
    "object": (constraint_of({"schema": SCHEMA}), OBJECTS),
    "template": (
        constraint_of(
            {"template": "<{a}|{b}>", "slots": {"a": {"regex": "[^|]*"}, "b": "integer"}}
        ),
        st.fixed_dictionaries({"a": TEXTS, "b": st.integers(-9999, 9999)}),
    ),
}
PHONES = constraint_of({"schema": {"properties": {"phone": {"type": "string"}, "n": {}}}})


def answer(value, **more):
    return {"value": value, "confidence": 0.5, "seed": 1, "fingerprint": "f", **more}


def write(path, constraint, rows):
    """Each row is a prompt and its outcome. Gives the number of records that were there."""
    is_workbook, delimiter = path.suffix == ".xlsx", "\t" if path.suffix == ".tsv" else ","
    sheet = Spreadsheet(delimiter, True, ["prompt"], AnswerColumns(constraint), 1, is_workbook)
    format = JsonLines() if path.suffix == ".jsonl" else sheet
    items = (
        Item(line, prompt, {"prompt": prompt}, kept={"prompt": prompt}, is_blank=prompt is None)
        for line, (prompt, _) in enumerate(rows, 1)
    )
    with open_output(path, format, WorkbookOutput if is_workbook else FileOutput) as output:
        unanswered = output.resume(items, Stamper({}, {}), retry_failed=False)
        resumed = output.tally.records
        for item in unanswered:
            output.add(item, rows[item.line - 1][1])
    return resumed


def read(path, constraint):
    labels = read_labels(Input(path), constraint)
    examples = (label.example for label in labels)
    return [(each.input, each.answer.value if constraint else each.text) for each in examples]


@KINDS
@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=25, phases=[Phase.generate])
@given(data=st.data())
def test_any_prompts_and_answers_come_back_also_after_a_resume(kind, format, data):
    constraint, values = FORMATS[format]
    pairs = data.draw(st.lists(st.tuples(TEXTS.filter(str.strip), values), min_size=2, max_size=6))
    rows = [(prompt, answer(value)) for prompt, value in pairs]
    with TemporaryDirectory() as folder:
        write(path := Path(folder, f"out.{kind}"), constraint, rows[:-1])
        assert write(path, constraint, rows) == len(rows) - 1
        found = read(path, constraint)
    if format == "object":
        for _, value in found:  # An example spells a large float with all its digits.
            value["price"] = float(value["price"])
        # True == 1.
        assert [type(v.get("any")) for _, v in found] == [type(v.get("any")) for _, v in pairs]
    assert found == pairs


@KINDS
def test_failed_and_cut_rows_are_no_labels_and_that_is_said(tmp_path, kind):
    good, cut = answer({"phone": "+44 20"}), answer({"phone": "+4"}, cut=["it was chopped"])
    rows = [("a", good), ("b", FAILURE), (None, {}), ("c", cut)]
    write(path := tmp_path / f"out.{kind}", PHONES, rows)
    with pytest.warns(Notice) as notices:
        assert read(path, PHONES) == [("a", {"phone": "+44 20"})]
    failed, chopped = (str(notice.message) for notice in notices)
    assert f"line {2 if kind == 'jsonl' else 3} " in failed and "failed in the batch" in failed
    assert "cut short" in chopped


def saved_again(path, edits, *, without=(), delimiter=","):
    """As a spreadsheet saves it: with no BOM, and with few quotes."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | edit for row, edit in zip(csv.DictReader(file), edits, strict=True)]
    with path.open("w", newline="") as file:
        names = [name for name in rows[0] if name not in without]
        writer = csv.DictWriter(file, names, delimiter=delimiter, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_corrections_are_the_labels(tmp_path, delimiter):
    rows = [
        ("a", answer({"phone": "", "n": "1"})),
        ("b", FAILURE),
        ("c", answer({"phone": "+4"}, cut=["it was chopped"])),
        ("d", answer({"phone": "wrong"})),
    ]
    write(path := tmp_path / "out.csv", PHONES, rows)
    edits = [
        {"n": "2", "expected": ""},
        {"phone": "typed in"},
        {"phone": "'+47 22", "warnings": ""},
        {"expected": '{"phone": "right"}'},
    ]
    saved_again(path, edits, delimiter=delimiter)
    assert [value for _, value in read(path, PHONES)] == [
        {"phone": "", "n": 2},
        {"phone": "typed in"},
        {"phone": "+47 22"},
        {"phone": "right"},
    ]


def test_it_is_read_back_without_its_last_columns_too(tmp_path):
    write(
        path := tmp_path / "out.csv", PHONES, [("a", answer({"phone": "+44 20"})), ("b", FAILURE)]
    )
    saved_again(path, [{}, {}], without=("rest", "line", "fingerprint", "digest"))
    with pytest.warns(Notice, match="line 3"):
        assert read(path, PHONES) == [("a", {"phone": "+44 20"})]


@pytest.mark.parametrize(("ours", "theirs"), [("007", "7"), ("2026-03-02", "3/2/26")])
def test_a_text_that_a_spreadsheet_took_for_a_number_or_date_is_refused(tmp_path, ours, theirs):
    write(path := tmp_path / "out.csv", PHONES, [("a", answer({"phone": ours}))])
    saved_again(path, [{"phone": theirs}])
    with pytest.raises(SetupError, match=f"line 2 has '{theirs}' .* a spreadsheet may have"):
        read(path, PHONES)


@pytest.mark.parametrize("name", ["output.csv", "output.jsonl"])
def test_an_output_of_d208c67_gives_labels(name):
    constraint = constraint_of({"schema": json.loads((RELEASED / "schema.json").read_text())})
    with pytest.warns(Notice, match="failed in the batch"):
        labels = read(RELEASED / name, constraint)
    first = ("Call +44 20 for Ann", {"phone": "+44 20", "line": -3, "first": "Ann"})
    assert len(labels) == 5 and labels[0] == first


def test_a_number_that_a_spreadsheet_spells_otherwise_is_the_same_number(tmp_path):
    value = {"phone": "007", "n": 2.0}  # The first puts the whole answer in `rest`.
    write(path := tmp_path / "out.xlsx", PHONES, [("a", answer(value))])
    assert read(path, PHONES) == [("a", value)]
