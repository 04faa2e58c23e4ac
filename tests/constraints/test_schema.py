import json
import random
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from harness.vocabularies import longest_match_vocabulary
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Malformed
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.schema.document import Document
from shortlist.constraints.tools.constraint import ToolCalls, Tools
from shortlist.errors import InvalidRequest
from shortlist.sandbox.masks import Compile
from shortlist.types.answer import Answer
from shortlist.types.constraint import allows
from shortlist.types.tools import Tool
from tests.support.matching import LIBRARIES, Compiled, dumps

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "good", "bad", "afterwards"),
    [
        ({"items": INTEGER, "uniqueItems": True}, [1, 2], [1, 1], ["/uniqueItems"]),
        ({"not": {"const": 3}}, 4, 3, ["/not"]),
        ({"if": INTEGER, "then": {"minimum": 5}}, 5, 4, ["/if", "/then"]),
        ({"oneOf": [INTEGER, {"minimum": 2}]}, 1, 3, ["/oneOf"]),
        ({"contains": {"const": 1}}, [2, 1], [2], ["/contains"]),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}, ["/dependentRequired"]),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}, ["/dependencies"]),
        ({"unevaluatedProperties": False}, {}, {"a": 1}, ["/unevaluatedProperties"]),
        ({"pattern": "^(?!x)"}, "a", "x", ["/pattern"]),
        ({"format": "json-pointer"}, "/a", "a", ["/format"]),
        ({"format": "date"}, "2024-02-29", "2023-02-29", ["/format"]),
        (
            {"patternProperties": {"a": INTEGER, "b": {"minimum": 5}}},
            {"ab": 5},
            {"ab": 4},
            ["/patternProperties"],
        ),
        (
            {"properties": {"a/b": {"$ref": "#/$defs/x"}}, "$defs": {"x": {"not": INTEGER}}},
            {"a/b": "s"},
            {"a/b": 1},
            ["/$defs/x/not"],
        ),
    ],
)
def test_what_no_mask_enforces_the_verdict_does_and_is_listed(schema, good, bad, afterwards):
    compiled = Compiled(schema)
    assert compiled.accepts(dumps(good))
    assert compiled.can_write(dumps(bad)) and not compiled.is_valid(dumps(bad))
    assert list(compiled.mask.checked_afterwards) == afterwards


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"minimum": 1, "exclusiveMinimum": True}, 2, 1),
        ({"$schema": DRAFT_7, "items": [INTEGER], "additionalItems": False}, [1], [1, 2]),
        (
            {
                "$schema": DRAFT_7,
                "$ref": "#/definitions/a",
                "maximum": 0,
                "definitions": {"a": INTEGER},
            },
            5,
            "x",
        ),
        ({"$ref": "#/$defs/a", "maximum": 0, "$defs": {"a": INTEGER}}, 0, 5),
        ({"$ref": "#here", "$defs": {"a": {"$anchor": "here", **INTEGER}}}, 1, "x"),
        ({"$id": "urn:x:a", "items": {"$ref": "urn:x:a"}, "type": "array"}, [[], [[]]], [1]),
        ({"oneOf": [INTEGER, {"type": "string"}]}, "a", None),
        ({"const": 2**53 + 1}, 2**53 + 1, 2**53),
        ({"propertyNames": {"maxLength": 1}}, {"a": 1}, {"ab": 1}),
        ({"propertyNames": {"enum": ["a", "b"]}}, {"b": 1, "a": 1}, {"c": 1}),
        ({"patternProperties": {"^x|y$": INTEGER}}, {"xa": 1, "a": "", "ay": 2}, {"ay": ""}),
        ({"properties": dict.fromkeys("abc", INTEGER), "minProperties": 2}, {"c": 1, "a": 1}, {}),
        ({"enum": [1, "a", "abc", [1], {"k": None}], "maxLength": 1}, {"k": None}, "abc"),
        ({"type": "string", "pattern": r"^\d$"}, "3", "٣"),
        ({"type": "string", "format": "made-up"}, "a", 1),
        ({"properties": {"not": INTEGER, "$ref": INTEGER}}, {"not": 1, "$ref": 2}, {"not": ""}),
    ],
)
def test_the_mask_reads_a_schema_in_its_own_draft(schema, good, bad):
    compiled = Compiled(schema)
    assert compiled.accepts(dumps(good)) and not compiled.accepts(dumps(bad))
    assert not compiled.mask.checked_afterwards


def test_a_pydantic_schema_works_unchanged():
    class Cat(BaseModel):
        kind: Literal["cat"]
        kittens: list["Cat"] = []

    class Dog(BaseModel):
        kind: Literal["dog"]

    class Home(BaseModel):
        pet: Annotated[Cat | Dog, Field(discriminator="kind")]
        size: Enum("Size", {"S": "s", "L": "l"})
        since: date | None
        spot: tuple[int, float]
        tags: set[str]
        rooms: dict[str, Annotated[int, Field(gt=0)]]

    cat = Cat(kind="cat", kittens=[Cat(kind="cat")])
    home = Home(pet=cat, size="s", since=date.min, spot=(1, 2.5), tags={"a"}, rooms={"é": 1})
    compiled, value = Compiled(Home.model_json_schema()), home.model_dump(mode="json")
    assert compiled.accepts(dumps(value)) and not compiled.accepts(dumps(value | {"size": "m"}))
    written = [compiled.write(random.Random(seed)) for seed in range(40)]
    homes = [Home.model_validate_json(text) for text in written if compiled.is_valid(text)]
    assert len(homes) > 20 and {type(home.pet) for home in homes} == {Cat, Dog}


def test_a_schema_in_the_style_of_zod_works_unchanged():
    properties = {
        "email": {
            "type": "string",
            "format": "email",
            "pattern": r"^(?!\.)(?!.*\.\.)[\w.]+@\w+\.\w+$",
        },
        "age": {"type": "integer", "minimum": -(2**53) + 1, "maximum": 2**53 - 1},
        "nick": {"anyOf": [{"not": {}}, {"type": "string"}]},
        "again": {"$ref": "#/properties/age"},
        "extra": {
            "type": "object",
            "propertyNames": {"type": "string"},
            "additionalProperties": {},
        },
    }
    compiled = Compiled({"$schema": DRAFT_7, "type": "object", "properties": properties})
    value = {"email": "a.b@c.de", "age": 3, "nick": "n", "again": 4, "extra": {"k": [None]}}
    assert compiled.accepts(dumps(value))
    assert not compiled.is_valid(dumps(value | {"email": "a..b@c.de"}))


def test_a_schema_cannot_choose_its_own_whitespace():
    compiled = Compiled({"type": "array", "x-guidance": {"whitespace_flexible": True}})
    assert compiled.can_write("[1, 2]") and not compiled.can_write("[1,  2]")


@pytest.mark.parametrize(
    "text", ['{"a": 1, "a": 2}', "1e999", "NaN", "[1] x", "[" * 200 + "]" * 200]
)
def test_json_that_parsers_disagree_on_is_invalid(text):
    assert not Compiled({}).is_valid(text)


def test_leaves_are_found_where_they_are_spelled():
    text = '{"a/b": [1, {"c": "x\\"]"}], "d": {}, "": null}'
    leaves = Compiled({}).verify(text).leaves
    assert {leaf.path: text[leaf.start : leaf.end] for leaf in leaves} == {
        "/a~1b/0": "1",
        "/a~1b/1/c": '"x\\"]"',
        "/d": "{}",
        "/": "null",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "is not JSON"),
        ("[]", "must be a JSON object"),
        ("false", "no value satisfies it"),
        ('{"type": "integer", "minimum": 2, "maximum": 1}', "no value satisfies it"),
        ('{"type": "text"}', "at /type"),
        ('{"$ref": "#/nowhere"}', "nowhere"),
        (json.dumps({"$schema": DRAFT_7, "items": {"$ref": "#", "x-verbatim": True}}), "allOf"),
        ('{"x-verbatim": "yes"}', "true or false"),
        ('{"const": "\\ud800"}', "is not JSON"),
        ('{"items": ' * 101 + "{}" + "}" * 101, "the limit is 100"),
        ("[" * 100_000, "limit of 100"),
        (json.dumps({"anyOf": [{"$ref": f"#/{n}"} for n in range(1501)]}), "the limit is 1500"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_schema_is_refused_with_its_cause(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Compiled(JsonSchema(text))


KEYWORDS = st.sampled_from(
    [
        *("type", "enum", "const", "required", "pattern", "format", "minimum", "exclusiveMinimum"),
        *("multipleOf", "maxLength", "items", "prefixItems", "additionalItems", "properties"),
        *("patternProperties", "additionalProperties", "allOf", "anyOf", "oneOf", "not", "$ref"),
        *("$id", "id", "$defs", "$schema", "x-verbatim", "other", "a"),
    ]
)
SCALARS = st.sampled_from(
    [
        None,
        True,
        False,
        0,
        2,
        0.5,
        "a",
        "(",
        "string",
        "object",
        "#",
        "#/other",
        "#/enum/0",
        DRAFT_4,
    ]
)
SAMPLES = ("null", "true", "0", "2", "0.5", '"a"', "[]", "{}", '{"a": 0}')
ANYTHING = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
)


@settings(max_examples=500)
@given(
    st.dictionaries(KEYWORDS, ANYTHING, max_size=3), st.dictionaries(KEYWORDS, ANYTHING, max_size=3)
)
def test_a_schema_that_some_value_satisfies_compiles_or_meets_a_stated_limit(root, other):
    """The meta-schema does not look inside an unknown keyword, yet a $ref may lead there."""
    for schema in (root, {"$ref": "#/other", "other": other}):
        constraint = JsonSchema(json.dumps(schema))
        try:
            verify = constraint.verifier("a")
        except InvalidRequest as error:
            assert "is not a valid schema" in error.problem
            continue
        try:
            constraint.compile(LIBRARIES, "a")
        except InvalidRequest as error:
            valid = [text for text in SAMPLES if isinstance(verify(text), Answer)]
            assert not valid, error


def test_a_string_allows_just_the_tokens_that_fit_in_what_is_left_of_its_length():
    words = [letter * length for letter in "a語 " for length in range(2, 25)]
    pieces = [*(word.encode() for word in words), *(bytes([byte]) for byte in range(255)), b""]
    libraries = Libraries(longest_match_vocabulary(pieces, (len(pieces) - 1,)))
    matcher = JsonSchema('{"type": "string", "maxLength": 22}').compile(libraries, "").start
    matcher.advance(pieces.index(b'"'))
    for left in range(22, 0, -1):
        allowed = [word for token, word in enumerate(words) if allows(matcher.allowed(), token)]
        assert allowed == [word for word in words if len(word) <= left]
        matcher.advance(pieces.index(b"a"))


@pytest.mark.parametrize("as_tool", [False, True])
def test_a_compile_parses_each_schema_once(as_tool, monkeypatch):
    schema, parsed, parse = '{"properties": {"a": {"type": "integer"}}}', [], Document.__init__
    monkeypatch.setattr(Document, "__init__", lambda *given: parsed.append(parse(*given)))
    tools = ToolCalls(Tools((Tool("f", "", schema),), answer_schema=schema))
    _, outline = Compile(tools if as_tool else JsonSchema(schema), "").run(LIBRARIES)
    assert len(parsed) == 1 + as_tool and "a (integer" in outline.description


@pytest.mark.parametrize(
    ("schema", "text", "is_malformed"),
    [
        ({"pattern": "^a$"}, '"b"', True),
        ({"format": "date"}, '"b"', True),
        ({}, "{", True),
        ({"maxLength": 1}, '"a pattern fails"', False),
    ],
)
def test_a_verdict_says_whether_the_text_is_malformed(schema, text, is_malformed):
    tools = ToolCalls(Tools((Tool("f", "", json.dumps({"properties": {"a": schema}})),)))
    verdicts = [JsonSchema(json.dumps(schema)).verifier("")(text)]
    if schema:
        call = tools.format.syntax.written([("f", {"a": json.loads(text)})])
        verdicts.append(tools.verifier("")(call))
    assert all(isinstance(each, str) for each in verdicts)
    assert {isinstance(each, Malformed) for each in verdicts} == {is_malformed}
