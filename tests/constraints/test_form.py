import json
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel

from shortlist.constraints.examples import ExampleReader
from shortlist.constraints.form import ABSENT, NULL, Holds, form_of
from shortlist.constraints.kinds import Choices, JsonSchema, Template
from shortlist.constraints.kinds.grammars import Regex
from shortlist.constraints.kinds.template import ChoicesSlot, NumberSlot, VerbatimSlot


class Mood(Enum):
    UP = "up"
    DOWN = "down"


class Place(BaseModel):
    city: str
    floor: int | None = None


class Order(BaseModel):
    kind: Literal["order"]
    place: Place
    other: Place | None
    mood: Mood | None
    paid: bool
    tags: list[str]
    lines: list[Place]
    note: str = "none"


ORDER = JsonSchema(json.dumps(Order.model_json_schema()))
READ = {"/kind": '"order"', "/place/city": '"Bern"', "/mood": NULL, "/paid": "true"}
READ |= {"/tags": NULL, "/note": NULL}


def test_a_schemas_fields_say_what_they_hold_and_how_they_are_blank():
    assert {f.path: (f.holds, f.values, f.blank) for f in form_of(ORDER).fields} == {
        "/kind": (Holds.LISTED, ('"order"',), None),
        "/place/city": (Holds.STRING, (), None),
        "/place/floor": (Holds.OTHER, (), NULL),
        "/other": (Holds.OTHER, (), NULL),
        "/mood": (Holds.LISTED, ('"up"', '"down"', NULL), NULL),
        "/paid": (Holds.LISTED, ("true", "false"), None),
        "/tags": (Holds.STRINGS, (), "[]"),
        "/lines": (Holds.OTHER, (), None),
        "/note": (Holds.STRING, (), ABSENT),
    }


def test_a_form_is_written_as_the_mask_would_write_it():
    text = form_of(ORDER).write(READ | {"/place/floor": "2", "/other": NULL, "/lines": "[]"})
    assert ExampleReader(ORDER).read("Bern", text).text == text and "note" not in text


def test_a_schema_that_is_filled_in_allows_only_answers_with_those_values():
    verify = form_of(ORDER).filled_in(READ).verifier("Bern")
    right = {"kind": "order", "place": {"city": "Bern", "floor": 1}, "other": {"city": "Rome"}}
    right |= {"mood": None, "paid": True, "tags": [], "lines": []}
    assert verify(json.dumps(right)).value == right
    for wrong in ({"place": {"city": "Rome"}}, {"tags": ["a"]}, {"note": "a"}, {"lines": 1}):
        assert isinstance(verify(json.dumps(right | wrong)), str)


def test_filling_in_a_recursive_schema_binds_only_its_top():
    node = {"properties": {"name": {"type": "string"}, "next": {"$ref": "#"}}, "required": ["name"]}
    verify = form_of(JsonSchema(json.dumps(node))).filled_in({"/name": '"a"'}).verifier("")
    assert verify('{"name": "a", "next": {"name": "b"}}').value
    assert isinstance(verify('{"name": "b"}'), str)


def test_a_template_and_choices_are_forms_too():
    slots = ("who", VerbatimSlot()), ("how", ChoicesSlot(("up", "down"))), ("n", NumberSlot(True))
    form = form_of(Template("{who} is {how} by {n}", slots))
    assert [each.holds for each in form.fields] == [Holds.STRING, Holds.LISTED, Holds.OTHER]
    verify = form.filled_in({"who": '"Al"', "how": '"up"'}).verifier("Al Bo")
    assert verify("Al is up by 3").captures["n"] == "3" and isinstance(verify("Bo is up by 3"), str)
    assert form_of(Choices((" a", "b"))).write({"": '"a"'}) == " a"


@pytest.mark.parametrize(
    "constraint",
    [
        None,
        Regex("a"),
        Choices((" a", "a")),
        JsonSchema('{"type": "object"}'),
        JsonSchema(
            json.dumps({"properties": {str(key): {"type": "string"} for key in range(300)}})
        ),
    ],
)
def test_anything_else_is_one_field_that_no_reader_can_fill(constraint):
    assert [(each.path, each.holds) for each in form_of(constraint).fields] == [("", Holds.OTHER)]
