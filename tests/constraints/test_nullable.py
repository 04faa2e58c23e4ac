"""OpenAPI's `nullable`."""

import json

import pytest

from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.tools.constraint import ToolCalls, Tools
from shortlist.types.tools import PLAIN_SYNTAX, Tool
from tests.support.matching import Compiled, dumps
from tests.support.scripted import saying

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
LETTER = {"type": "string", "enum": ["a"]}
REFERENCE = {"$ref": "#/components/schemas/Letter"}
FIELDS = [
    {"type": "string", "enum": ["a", None], "nullable": True},
    LETTER | {"nullable": True},
    LETTER | {"x-nullable": True},
    {"type": ["string", "null"], "enum": ["a"], "nullable": True},
    {"type": "string", "pattern": "^a$", "nullable": True},
    REFERENCE | {"nullable": True},
    {"allOf": [REFERENCE], "nullable": True},
    {"allOf": [REFERENCE, {"nullable": True, "description": "Its grade"}]},
    {"type": "string", "anyOf": [REFERENCE], "nullable": True},
    {"oneOf": [REFERENCE], "nullable": True},
    {"$ref": "#/components/schemas/Maybe"},
]


def holding(field):
    schemas = {"Letter": LETTER, "Maybe": LETTER | {"nullable": True}}
    properties = {"type": "object", "properties": {"v": field}, "required": ["v"]}
    return properties | {"components": {"schemas": schemas}}


@pytest.mark.parametrize("draft", [{}, {"$schema": DRAFT_4}], ids=["newest", "draft 4"])
@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_it_adds_null_and_nothing_else(field, draft):
    compiled = Compiled(holding(field) | draft)
    assert compiled.everything() == {'{"v": "a"}', '{"v": null}'}
    for value in ("a", None, "b", 1):
        assert compiled.is_valid(dumps({"v": value})) == (value in ("a", None))
    assert ", if stated)" in JsonSchema(dumps(holding(field))).outline().description


@pytest.mark.parametrize("field", FIELDS, ids=str)
def test_it_holds_in_a_tools_parameters(field):
    compiled = Compiled(ToolCalls(Tools((Tool("f", "", dumps(holding(field))),), required=True)))
    for value in ("a", None, "b"):
        assert compiled.accepts(PLAIN_SYNTAX.written([("f", {"v": value})])) == (value != "b")


def test_a_model_that_means_null_gives_it(scripted):
    best = scripted.ask(saying({'{"v": null}': 1}), schema=holding(FIELDS[0])).best
    assert best.valid and json.loads(best.text) == {"v": None}


@pytest.mark.parametrize(
    "field",
    [LETTER | {"nullable": False}, {"allOf": [REFERENCE, {"type": "string", "nullable": True}]}],
    ids=["false", "on one part only"],
)
def test_without_it_null_is_refused(field):
    assert not Compiled(holding(field)).accepts('{"v": null}')


def test_a_key_or_a_value_of_that_name_is_not_the_keyword():
    value = {"type": "string", "nullable": True}
    assert Compiled({"const": value}).everything() == {dumps(value)}
    assert Compiled({"properties": {"nullable": True, "not": LETTER}}).accepts('{"not": "a"}')


def test_references_and_reports_keep_the_places_that_the_caller_wrote():
    first = {"allOf": [{"properties": {"a b": LETTER}}], "not": {"const": 1}, "nullable": True}
    second = {"$ref": "#/properties/first/allOf/0/properties/a%20b"}
    compiled = Compiled({"properties": {"first": first, "second": second}})
    assert compiled.accepts('{"first": null, "second": "a"}')
    assert not compiled.accepts('{"second": null}')
    assert compiled.mask.checked_afterwards == ("/properties/first/not",)


def test_a_listed_value_that_defaults_to_null_is_always_written():
    field = LETTER | {"nullable": True, "default": None}
    compiled = Compiled({"type": "object", "properties": {"v": field}})
    assert compiled.everything() == {'{"v": "a"}', '{"v": null}'}
