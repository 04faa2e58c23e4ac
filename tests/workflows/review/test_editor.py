import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from shortlist.constraints.examples import ExampleReader
from shortlist.workflows.columns import constraint_of
from shortlist.workflows.review.editor import Editor

TEXTS = st.lists(st.sampled_from([*"'=[ \n,;1é", "null", "007", "#N/A"]), max_size=3).map("".join)
LINE = {"type": "object", "properties": {"item": {"type": "string"}, "count": {"type": "integer"}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": ["string", "null"]},
        "size": {"enum": ["S", 2, None]},
        "paid": {"type": "boolean"},
        "at": {"type": ["object", "null"], "properties": {"city": {"type": "string"}}},
        "tags": {"type": "array", "items": {"type": "string"}},
        "lines": {"type": ["array", "null"], "items": LINE | {"required": ["item", "count"]}},
    },
    "required": ["name", "size", "paid", "at", "tags", "lines"],
}
LINES = st.fixed_dictionaries({"item": TEXTS, "count": st.integers(-(10**20), 10**20)})
ANSWERS = st.fixed_dictionaries(
    {
        "name": st.none() | TEXTS,
        "size": st.sampled_from(["S", 2, None]),
        "paid": st.booleans(),
        "at": st.none() | st.fixed_dictionaries({"city": TEXTS.filter(str.strip)}),
        "tags": st.lists(TEXTS, max_size=2),
        "lines": st.none() | st.lists(LINES, max_size=2),
    }
)


def edited(value, changes, **options):
    """`changes` has new rows, by a field's name."""
    editor = Editor(constraint := constraint_of(options or {"schema": SCHEMA}))
    fields = editor.layout([] if value is None else [{"value": value}])
    output = editor.answer(value, [changes.get(each["name"], each["rows"]) for each in fields])
    return ExampleReader(constraint).read("Go", output).answer.value


@settings(max_examples=60, phases=[Phase.generate])
@given(ANSWERS)
def test_editing_one_field_leaves_the_others_as_they_were(answer):
    assert edited(answer, {}) == answer
    assert edited(answer, {"paid": [["true"]]}) == answer | {"paid": True}


def test_an_answer_can_be_typed_from_nothing():
    typed = {"size": [["2"]], "paid": [["false"]], "lines": [["mug", "1,234.0"], ["", " "]]}
    blank = {"name": None, "at": None, "tags": []}
    lines = [{"item": "mug", "count": 1234}]
    assert edited(None, typed) == blank | {"size": 2, "paid": False, "lines": lines}


@pytest.mark.parametrize(
    ("options", "value", "changes", "wanted"),
    [
        ({"choices": ["a", "b"]}, "a", {"answer": [["B"]]}, "b"),
        ({"regex": "[0-9]+"}, "1", {"answer": [["007"]]}, "007"),
        ({"schema": list[int]}, [1], {"answer": [["1"], ["2"]]}, [1, 2]),
        ({"schema": list[int]}, [1], {"answer": []}, []),
        ({"schema": list[str]}, [], {"answer": [["#N/A"], ["1.2E+11"]]}, ["#N/A", "1.2E+11"]),
        ({"schema": list[int]}, None, {}, []),
        ({"schema": {"type": "string"}}, "a", {"answer": [["null"]]}, "null"),
        (
            {"template": "{a}-{b}", "slots": {"b": "text", "a": "integer"}},
            {"a": 1, "b": "x"},
            {"a": [["2"]]},
            {"a": 2, "b": "x"},
        ),
    ],
)
def test_every_kind_of_answer_can_be_edited(options, value, changes, wanted):
    assert edited(value, changes, **options) == wanted


def test_an_answer_with_keys_that_have_no_field_is_edited_as_json():
    schema, value = LINE | {"additionalProperties": True}, {"item": "a", "other": [1]}
    [field] = Editor(constraint_of({"schema": schema})).layout([{"value": value}])
    assert field["cells"][0]["kind"] == "json" and json.loads(field["rows"][0][0]) == value
    assert edited(value, {}, schema=schema) == value
