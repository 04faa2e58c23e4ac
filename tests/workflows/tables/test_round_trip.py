"""What a batch writes is read back as labels, as it was."""

import csv
import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import openpyxl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from shortlist.errors import SetupError
from shortlist.workflows.batch import FileOutput, Redo, open_output
from shortlist.workflows.calls import Notice
from shortlist.workflows.columns import AnswerColumns, constraint_of
from shortlist.workflows.items import Input, Item
from shortlist.workflows.labels import read_labels
from shortlist.workflows.records import JsonLines, Stamper
from shortlist.workflows.spreadsheet import Spreadsheet, WorkbookOutput

KINDS = pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx", "jsonl"])
FAILURE = {"error": {"code": "NO_VALID_CANDIDATE", "message": "none"}}
RELEASED = Path(__file__).parents[2] / "released/batch-d208c67"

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
        unanswered = output.resume(items, Stamper({}, {}), Redo())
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


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *(("007", "7"), ("1.10", "1.1"), ("1e5", "1.00E+05"), ("1,200", "1200"), ("(5)", "-5")),
        *(("2026-03-02", "3/2/26"), ("1/2", "01/02/26"), ("March 2", "2-Mar"), ("1 1/2", "1.5")),
        *(("10:30", "10:30:00 AM"), ("22:30", "10:30:00 PM"), ("1.2.2026", "01.02.26")),
        *(("5%", "5.00%"), ("5.125%", "5.13%"), ("$5", "$5.00"), ("5 €", "5,00 €")),
        ("0:05.5", "00:05.50"),
    ],
)
def test_a_text_that_a_spreadsheet_took_for_a_number_or_date_is_refused(tmp_path, ours, theirs):
    write(path := tmp_path / "out.csv", PHONES, [("a", answer({"phone": ours}))])
    saved_again(path, [{"phone": theirs}])
    with pytest.raises(
        SetupError, match=f"line 2 has '{re.escape(theirs)}' .* a spreadsheet may have"
    ):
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


@pytest.mark.parametrize(
    ("ours", "theirs", "label"),
    [
        ("true", "TRUE", "true"),
        ("true", "false", "false"),
        ("007", "008", "008"),
        ("10:30", "9:45", "9:45"),
        ("2026-03-02", "2026-02-03", "2026-02-03"),
        ("$5", "$15", "$15"),
        ("5%", "none", "none"),
        ("+47 22", "'+47 22 33", "+47 22 33"),
    ],
)
def test_a_correction_is_not_taken_for_a_respelling(tmp_path, ours, theirs, label):
    write(path := tmp_path / "out.csv", PHONES, [("a", answer({"phone": ours}))])
    saved_again(path, [{"phone": theirs}])
    assert read(path, PHONES) == [("a", {"phone": label})]


def test_a_text_cell_of_a_workbook_is_read_as_it_was_corrected(tmp_path):
    write(path := tmp_path / "out.xlsx", None, [("a", answer("007"))])
    book = openpyxl.load_workbook(path)
    book.active["C2"] = "7"
    book.save(path)
    assert read(path, None) == [("a", "7")]


@pytest.mark.parametrize("without", [["digest"], ["seed", "rest", "line", "fingerprint", "digest"]])
def test_an_output_is_known_without_its_digest(tmp_path, without):
    rows = [("+44 is mine", answer("a")), ("b", answer("b", cut=["chopped"])), ("c", answer("c"))]
    write(path := tmp_path / "out.csv", None, rows)
    saved_again(path, [{"expected": ""}, {}, {"expected": "right"}], without=without)
    with pytest.warns(Notice, match="line 3 .* cut short"):
        assert read(path, None) == [("+44 is mine", "a"), ("c", "right")]


def test_a_cut_row_is_known_by_its_warning_alone(tmp_path):
    rows = "a,x,the answer was cut off by max_tokens after 4 tokens\nb,y,may contain nuts"
    (path := tmp_path / "out.csv").write_text(f"prompt,value,warnings\n{rows}")
    with pytest.warns(Notice, match="line 2 .* cut short"):
        assert read(path, None) == [("b", "y")]


@pytest.mark.parametrize("sign", [{"finish_reason": "FINISH_REASON_LENGTH"}, {"forced_end": True}])
def test_a_cut_answer_in_format_1_is_counted_and_is_no_label(tmp_path, sign):
    record = {"line": 1, "digest": "0", "kept": {"prompt": "a"}, "value": "b", "text": "b"}
    records = [record | sign, record, record | sign | {"expected": "c"}]
    (path := tmp_path / "out.jsonl").write_text("".join(f"{json.dumps(r)}\n" for r in records))
    with pytest.warns(Notice, match="line 1 .* cut short; .* give it an `expected`"):
        assert read(path, None) == [("a", "b"), ("a", "c")]
    with path.open("rb") as file:
        assert [bool(each.cut) for each in JsonLines().records(file)] == [True, False, True]


def test_a_correction_of_only_a_records_text_is_not_lost(tmp_path):
    path = tmp_path / "out.jsonl"
    write(path, PHONES, [("a", answer({"phone": "1"}, text='{"phone": "1"}'))])
    record = json.loads(path.read_text())

    def corrected(**changes):
        path.write_text(json.dumps(record | changes))
        return read(path, PHONES)[0][1]

    right = {"phone": "2"}
    assert corrected(value=right) == corrected(value=right, text='{"phone":"2"}') == right
    with pytest.raises(SetupError, match="line 1 has a `text` unlike its `value`"):
        corrected(text=json.dumps(right))
