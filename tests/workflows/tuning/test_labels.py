import json
from typing import Literal

import pytest
from pydantic import BaseModel

from shortlist.cli.request_options import RequestOptions
from shortlist.errors import SetupError
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.items import Input
from shortlist.workflows.labels import as_examples, read_labels


class Address(BaseModel):
    city: str
    post_code: str | None = None


class Order(BaseModel):
    count: int
    price: float | None
    paid: bool = False
    size: Literal["S", "L"] = "S"
    tags: list[str]
    address: Address | None = None


HEADER = "prompt,count,price,paid,size,tags,address.city,address.post_code\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="labels.csv", **options):
        (path := tmp_path / name).write_bytes(text.encode())
        return read_labels(Input(path), constraint_of(options or {"schema": Order}))

    return read


def test_a_spreadsheet_gives_the_same_labels_as_json_lines(read):
    full = {"count": 3, "price": 2.5, "paid": True, "size": "L", "tags": ["a, b", "c"]}
    full["address"] = {"city": "Oslo", "post_code": "0150"}
    items = [("one", full), ("two", {"count": 1, "price": None, "tags": []})]
    lines = "".join(json.dumps({"prompt": p, "expected": e}) + "\n" for p, e in items)
    sheet = (
        "\ufeffOrders\r\n\r\n"
        "Notes;Prompt;Count;Price;Paid;Size;Tags;Address.City;Address.Post Code\r\n"
        'x;one; 3.0 ;2.50;TRUE;l;"a, b; c";Oslo;0150\r\n;;;;;;;;\r\n;two;1;;;;;;\r\n'
    )
    assert as_examples(read(sheet)) == as_examples(read(lines, "labels.jsonl"))


@pytest.mark.parametrize(
    ("options", "text", "spelled"),
    [
        ({"choices": ["true", "x"]}, "prompt,expected\nGo, TRUE", "true"),
        ({"template": "<{a}>", "slots": {"a": {"choices": ["up"]}}}, "prompt,a\nGo,Up", "<up>"),
        ({"regex": "[0-9]+"}, "prompt,expected\nGo,007", "007"),
        ({"schema": list[int]}, "prompt,expected\nGo,1;2", "[1, 2]"),
        (
            {"schema": Address},
            'prompt,expected\nGo,"{""city"": ""A""}"',
            '{"city": "A", "post_code": null}',
        ),
        (
            {"template": "{a}-{b}", "slots": {"a": "integer", "b": "text"}},
            "b,prompt,a\nx,Go,1",
            "1-x",
        ),
    ],
)
def test_every_kind_of_answer_has_its_columns(read, options, text, spelled):
    assert as_examples(read(text, **options)) == [("Go", spelled)]


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.csv", HEADER, "has no labels"),
        ("a.csv", "prompt,count\nGo,1", "needs one column 'price'"),
        (
            "a.csv",
            HEADER + 'Go,1,,,,,,\nGo,"1,234"',
            "line 3 has '1,234' under 'count'; write a number",
        ),
        ("a.csv", HEADER + 'Go,1,,,,"a, b"', "line 2 has 'a, b' under 'tags', which may be one"),
        ("a.csv", HEADER + "Go,1,,,,[a", "which is not JSON"),
        ("a.csv", HEADER + "Go,1,,,XL,,,", "line 2 breaks the format: enum fails at /size"),
        ("a.csv", HEADER + ",1", "line 2 has nothing under 'prompt'"),
        ("a.csv", HEADER + "Go,\n" * 5, r"(?s)^5 labels need .* line 6 has nothing under 'count'$"),
        ("a.jsonl", '{"prompt": "Go"}', "line 1 has no `expected`"),
        ("a.jsonl", '\n{"prompt": "Go", ', "line 2 is not JSON"),
        ("a.jsonl", '{"prompt": 5, "expected": 1}', "line 1 .*must be a string"),
        ("a.jsonl", '{"prompt": "Go", "expected": {"count": 1}}', '"price" is a required'),
        ("a.jsonl", '{"prompt": "Go", "expected": 1, "regex": "1"}', "has its own `regex`"),
    ],
)
def test_a_bad_label_is_named_by_its_line(read, name, text, problem):
    with pytest.raises(SetupError, match=problem):
        read(text, name)


@pytest.mark.parametrize(
    ("options", "text", "advice"),
    [
        ({"system": "No format"}, "prompt,city\nGo,Rome", "'expected', or a --schema for its"),
        ({"choices": ["a,b"]}, "prompt,expected\nGo,a", r'not one of the choices \["a,b"\]'),
        ({"choices": ["a"]}, "body,expected\nGo,a", "--prompt-column names another"),
    ],
)
def test_a_slip_in_the_flags_shows_in_the_error(read, options, text, advice):
    with pytest.raises(SetupError, match=advice):
        read(text, **options)


def test_an_item_with_its_own_options_can_be_judged_but_is_no_example(read):
    line = {"prompt": "Who?", "source": "Ann did", "expected": "Ann"}
    labels = read(json.dumps(line), "a.jsonl", schema={"type": "string", "x-verbatim": True})
    assert labels[0].example.answer.value == "Ann"
    with pytest.raises(SetupError, match="line 1 has its own `source`"):
        as_examples(labels)


def test_examples_are_read_as_the_input_is_and_their_text_is_not_escaped(tmp_path):
    (sheet := tmp_path / "a.csv").write_bytes("text,expected\ncafé,oui".encode("cp1252"))
    options = RequestOptions(examples=sheet).for_client(Input(sheet, "text", encoding="cp1252"))
    assert options["examples"] == [("café", "oui")]
    (lines := tmp_path / "a.jsonl").write_text(json.dumps({"prompt": "a", "expected": ["北京"]}))
    options = RequestOptions(examples=lines).for_client(Input(sheet, "text"))
    assert options["examples"] == [("a", '["北京"]')]


def label_of(read, kind, cell, delimiter=","):
    text = f'prompt{delimiter}expected\nGo{delimiter}"{cell}"'
    return read(text, schema={"type": kind})[0].example.answer.value


@pytest.mark.parametrize(
    ("kind", "cell", "delimiter", "value"),
    [
        ("number", "1.200", ",", 1.2),
        ("number", "0.125", ";", 0.125),
        ("number", "2,50", ";", 2.5),
        ("number", "-1.234,5", ";", -1234.5),
        ("number", "1,234.50", ",", 1234.5),
        ("integer", "1\xa0234\xa0567", ";", 1234567),
        ("integer", "2.00", ",", 2),
        ("array", "['food', 'service']", ",", ["food", "service"]),
    ],
)
def test_a_cell_with_one_meaning_is_read(read, kind, cell, delimiter, value):
    assert label_of(read, kind, cell, delimiter) == value


@pytest.mark.parametrize(
    ("kind", "cell", "delimiter", "cause"),
    [
        ("integer", "2.000", ",", "as 2000 or 2, since this is ambiguous"),
        ("number", "1.200", ";", "as 1200 or 1.2, since this is ambiguous"),
        ("number", "1,200", "\t", "as 1200 or 1.2, since this is ambiguous"),
        ("number", "1,2,3", ",", "as in -1234.5"),
        ("integer", "1.23457E+11", ",", "a spreadsheet has rounded"),
        ("integer", "1.23457E+08", ",", "a spreadsheet may have rounded"),
        ("integer", "1.234568e+11", ",", "a spreadsheet may have rounded"),
        ("integer", "1E+08", ",", "a spreadsheet may have rounded"),
        ("string", "1,23457E+11", ";", "a spreadsheet has rounded"),
        ("string", "#NAME?", ",", "a spreadsheet's error"),
        ("array", "['food' 'service']", ",", "is not JSON"),
    ],
)
def test_a_cell_that_is_ambiguous_or_damaged_is_refused_by_line(read, kind, cell, delimiter, cause):
    with pytest.raises(SetupError, match=f"line 2 has .*{cause}"):
        label_of(read, kind, cell, delimiter)


def test_a_number_slot_is_read_as_a_number_field_is(read):
    options = {"template": "{a} kg", "slots": {"a": "number"}}
    assert as_examples(read("prompt;a\nGo;2,5", **options)) == [("Go", "2.5 kg")]
    with pytest.raises(SetupError, match="ambiguous"):
        read("prompt;a\nGo;1.200", **options)


def test_a_lines_own_keys_are_ignored_and_openais_format_is_read(read):
    body = {"model": "any", "messages": [{"role": "user", "content": "Two"}]}
    lines = [{"prompt": "One", "checked_by": "Ann"}, {"custom_id": "2", "body": body}]
    text = "\n".join(json.dumps(line | {"expected": "a"}) for line in lines)
    assert as_examples(read(text, "a.jsonl", regex="a")) == [("One", "a"), ("Two", "a")]


def test_the_second_header_of_joined_files_is_no_label(read):
    labels = read("\ufeffprompt,expected\nGo,a\n" * 2, regex=".*")
    assert as_examples(labels) == [("Go", "a")] * 2


def an_object(kind):
    return {"properties": {"a": {"type": kind}, "b": {"type": kind}}, "required": ["a", "b"]}


@pytest.mark.parametrize(
    ("options", "text", "problem"),
    [
        ({"regex": ".*"}, "prompt,expected\nhi,", "has nothing under 'expected'"),
        ({"schema": str}, "prompt,expected\nhi,", "has nothing under 'expected'"),
        ({"regex": ".*"}, "prompt,expected\nhi", "ends before its cell under 'expected'"),
        ({"schema": Address}, "prompt,expected\nhi", "ends before its cell under 'expected'"),
        ({"schema": an_object("string")}, "prompt,a,b\nhi,,", "has nothing under 'a' or any"),
        ({"template": "<{a}>", "slots": {"a": "text"}}, "prompt,a\nhi,", "has nothing under 'a'"),
        ({"schema": an_object(["string", "null"])}, "prompt,a,b\nhi,x", "ends before .* 'b'"),
        ({"regex": ".*"}, '\n{"prompt": "hi", "expected": NaN}', "has null or NaN"),
    ],
)
def test_a_row_without_its_label_is_refused(read, options, text, problem):
    with pytest.raises(SetupError, match=f"line 2 {problem}"):
        read(text, "labels", **options)


@pytest.mark.parametrize(
    "text", ["prompt,a,b\nhi,,", '{"prompt": "hi", "expected": {"a": NaN, "b": null}}']
)
def test_fields_that_may_be_null_may_all_be_missing(read, text):
    (label,) = read(text, "labels", schema=an_object(["string", "null"]))
    assert label.example.answer.value == {"a": None, "b": None}


def test_slots_whose_text_would_divide_in_another_way_are_refused(read):
    options = {"template": "{first} {last}", "slots": {"first": "text", "last": "text"}}
    assert read("prompt,first,last\nGo,Mary,Ann Lee", **options)
    with pytest.raises(SetupError, match="would be read with 'Mary' under 'first'"):
        read("prompt,first,last\nGo,Mary Ann,Lee", **options)
