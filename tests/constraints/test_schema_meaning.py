"""The mask writes what a schema's author meant, and the verdict stays that of the original."""

import json
import math
import random
from decimal import Decimal
from itertools import permutations

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from shortlist.constraints.kinds import JsonSchema
from shortlist.errors import InvalidRequest
from tests.support.matching import Compiled, dumps
from tests.support.scripted import logits_for, saying

ONE, STRING = {"const": 1}, {"type": "string"}
LISTED = {"type": "object", "properties": {"a": ONE}}


def ones(keys):
    return dumps(dict.fromkeys(keys, 1))


@pytest.mark.parametrize(
    "schema",
    [
        LISTED,
        {"allOf": [LISTED]},
        {"anyOf": [LISTED, {"properties": {"b": ONE}, "required": ["c"]}]},
    ],
)
def test_an_object_that_lists_properties_gets_no_others_though_they_are_valid(schema):
    compiled = Compiled(schema)
    assert compiled.accepts(ones("a"))
    assert compiled.is_valid(ones("ab")) and not compiled.can_write(ones("ab"))


@pytest.mark.parametrize(
    "asking",
    [
        {"additionalProperties": True},
        {"additionalProperties": {"type": "integer"}},
        {"unevaluatedProperties": True},
        {"patternProperties": {"^b": ONE}},
        {"propertyNames": {"maxLength": 1}},
        {"required": ["b"]},
        {"minProperties": 2},
        {"allOf": [{"properties": {"b": ONE}}]},
        {"dependentRequired": {"a": ["b"]}},
        {"if": True, "then": {"$ref": "#/$defs/b"}, "$defs": {"b": {"required": ["b"]}}},
    ],
    ids=lambda asking: next(iter(asking)),
)
def test_it_gets_others_where_the_schema_asks_for_them(asking):
    assert Compiled(LISTED | asking).accepts(ones("ab"))


@pytest.mark.parametrize("asking", [{}, {"additionalProperties": True}, {"minProperties": 1}])
def test_empty_properties_allow_no_key_unless_the_schema_asks_for_some(asking):
    empty = {"type": "object", "properties": {}} | asking
    assert Compiled(empty).can_write(ones("a")) == bool(asking)
    assert Compiled({"properties": {"o": empty}}).can_write('{"o": {"a": 1}}') == bool(asking)


def test_an_object_with_no_properties_keyword_takes_any_key():
    assert Compiled({"type": "object"}).accepts(ones("ab"))


def test_an_inner_object_gets_the_keys_that_an_unmasked_keyword_speaks_of():
    wanted = {"required": ["b"]}
    assert Compiled({"items": LISTED, "contains": wanted}).accepts(f"[{ones('ab')}]")
    schema = {"properties": {"o": LISTED}, "if": True, "then": {"properties": {"o": wanted}}}
    assert Compiled(schema).accepts(f'{{"o": {ones("ab")}}}')


@pytest.mark.parametrize("bound", ["minimum", "exclusiveMinimum"])
def test_a_positive_number_may_have_an_exponent(bound):
    compiled = Compiled({"type": "number", bound: 0})
    assert compiled.accepts("6.02e23") and compiled.accepts("0.1e-05")
    assert compiled.accepts("0.0e1") == (bound == "minimum") and not compiled.accepts("-1e1")


@pytest.mark.parametrize("types", ["array", "integer", ["object", "null"]], ids=str)
def test_verbatim_on_what_is_no_string_gets_a_warning(types):
    (warning,) = JsonSchema(dumps({"type": types, "x-verbatim": True})).outline().warnings
    assert "at the root does nothing" in warning


@pytest.mark.parametrize(
    ("field", "warns"),
    [
        ({"type": ["string", "null"], "enum": ["a"]}, True),
        ({"type": "string", "enum": ["a", None]}, True),
        ({"type": ["string", "null"], "enum": ["a", None]}, False),
        ({"type": "string", "enum": ["a"], "nullable": True}, False),
        ({"enum": ["a", None], "default": {"type": "null", "enum": []}}, False),
    ],
    ids=str,
)
def test_a_null_that_only_one_of_type_and_enum_allows_gets_a_warning(field, warns):
    schema = {"properties": {"v": field}}
    assert Compiled(schema).accepts('{"v": null}') != warns
    warnings = JsonSchema(dumps(schema)).outline().warnings
    assert ["at /properties/v is never null" in each for each in warnings] == [True] * warns


def test_an_optional_key_may_come_late_but_only_once_and_never_before_a_required_one():
    schema = {"type": "object", "properties": dict.fromkeys("aRbc", ONE), "required": ["R"]}
    orders = (keys for size in range(5) for keys in permutations("aRbc", size) if "R" in keys)
    expected = {ones(keys) for keys in orders if set(keys[: keys.index("R")]) <= {"a"}}
    assert Compiled(schema).everything() == expected


@pytest.mark.parametrize("count", [2, 70])
def test_an_optional_key_may_follow_one_that_the_schema_does_not_name(count):
    named = {"properties": {f"k{n}": ONE for n in range(count)}, "required": ["k0"]}
    compiled = Compiled(named | {"additionalProperties": True})
    assert compiled.accepts(ones(["k0", "x", "k1", "y"]))
    assert not compiled.can_write('{"k0": 1, "k1": 1, "x": 1, "k1": 1}')


@pytest.mark.parametrize("schema", [STRING, STRING | {"maxLength": 6}], ids=str)
def test_a_string_may_spell_a_letter_as_an_escape(schema):
    compiled = Compiled(schema)
    assert compiled.accepts(json.dumps("José 🦉")) and compiled.accepts(dumps("José 🦉"))
    assert not compiled.can_write(json.dumps("\ud83e"))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\x7f")))
def test_so_may_a_key(key):
    compiled = Compiled({"type": "object", "additionalProperties": ONE})
    assert compiled.accepts(json.dumps({key: 1})) and compiled.accepts(dumps({key: 1}))
    assert not compiled.can_write(json.dumps({f"{key}\ud83e": 1}))


@pytest.mark.parametrize(("count", "is_free"), [(63, True), (64, False), (1500, False)])
def test_very_many_optional_keys_keep_their_order(count, is_free):
    compiled = Compiled({"type": "object", "properties": {f"k{n}": ONE for n in range(count)}})
    assert compiled.accepts(ones(["k1", "k62"])) and compiled.accepts("{}")
    assert compiled.can_write(ones(["k62", "k1"])) == is_free


def test_a_text_that_gives_the_end_first_fills_both(scripted):
    schema = {"type": "object", "properties": {"start": STRING, "end": STRING}}
    best = scripted.ask(saying({'{"end": "5pm", "start": "3pm"}': 1}), schema=schema).best
    assert json.loads(best.text) == {"start": "3pm", "end": "5pm"}


def test_a_key_that_defaults_to_null_is_always_written():
    class Meeting(BaseModel):
        start: bool | None = None
        length: bool = True

    compiled = Compiled(Meeting.model_json_schema())
    assert all("start" in json.loads(text) for text in compiled.everything())
    assert compiled.accepts('{"start": null}') and compiled.is_valid("{}")


@pytest.mark.parametrize(
    "format",
    [
        {"schema": {"type": "integer"}},
        {"schema": {"type": "integer", "minimum": 1}},
        {"schema": {"type": "integer", "multipleOf": 3}},
        {"schema": {"type": "number"}},
        {"schema": {"type": "number", "minimum": 0, "exclusiveMaximum": 0.95}},
        {"template": "{n}", "slots": {"n": "integer"}},
        {"template": "{n}", "slots": {"n": "number"}},
    ],
    ids=str,
)
def test_a_number_ends_though_a_digit_is_always_the_favourite(scripted, format):
    favourites = logits_for({"9": 0.9, "3": 0.05, ".": 0.01, "0": 0.01})
    (ended,) = scripted.ask(lambda text: favourites, temperature=0, **format).candidates
    assert "max_tokens" not in ended.invalid_reason and math.isfinite(float(ended.text))
    assert "." in ended.text or abs(int(ended.text)) < 2**63
    assert "." in ended.text or "the model was writing" in ended.invalid_reason


@pytest.mark.parametrize("huge", [2**63 - 1, 2**64, 3.4e38, 1.7976931348623157e308])
@pytest.mark.parametrize("kind", ["integer", "number"])
def test_a_huge_bound_costs_no_other_its_mask(kind, huge):
    small, large = {"type": "integer", "minimum": 1, "maximum": 5}, {"type": kind, "maximum": huge}
    compiled = Compiled({"type": "array", "prefixItems": [small, large]})
    assert compiled.accepts(f"[5, {2**63 - 1}]") and not compiled.accepts("[6, 1]")
    assert not compiled.accepts(f"[1, {2 * int(huge)}]") and not compiled.mask.checked_afterwards


NUMBERS = st.decimals(-200, 200, places=2).map(float) | st.integers(-1200, 1200)


@settings(max_examples=200)
@given(
    st.sampled_from(["integer", "number"]),
    st.dictionaries(st.sampled_from(["minimum", "exclusiveMinimum"]), NUMBERS),
    st.dictionaries(st.sampled_from(["maximum", "exclusiveMaximum"]), NUMBERS),
)
def test_the_mask_and_the_verdict_agree_around_any_bounds(kind, lower, upper):
    near = [Decimal(str(b)) for b in (0, *lower.values(), *upper.values())]
    steps = ["0", "1", "0.001", "0.1", "10", "1000"]
    values = {
        (b + sign * Decimal(s)).normalize() + 0 for b in near for s in steps for sign in (1, -1)
    }
    texts = [f"{value.normalize():f}" for value in {*values, *map(Decimal, map(int, values))}]
    schema = {"type": kind, **lower, **upper}
    try:
        compiled = Compiled(schema)
    except InvalidRequest:
        verify = JsonSchema(dumps(schema)).verifier("")
        assert all(isinstance(verify(text), str) for text in texts)
    else:
        assert any([compiled.accepts(text) for text in texts])  # noqa: C419 - each one asserts


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\w-.]+$", "a-b.c", "a,é"),
        (r"^{[a-z]+}$", "{ab}", "ab"),
        (r"^a{,3}$", "a{,3}", "aa"),
        (r"^[[a&&b]+]$", "[&]", "c]"),
        (r"^\<\_\e\/\>$", "<_e/>", "_e/"),
        (r"^[^]\cJ\uD83E\uDD89$", "\n\n🦉", "\n\n"),
        (r"^[^]]{1, 3}[[:digit:]_-]\Z", "ab-", "a]1"),
        (r"^[\U0001F600-\U0001F64F][\D]$", "😀é", "😀1"),
        (r"^.$", "é", "\r"),
        (r"(?i)^\p{L}a\z", "éA", "1a"),
    ],
)
def test_a_pattern_is_masked_with_javascripts_meaning(pattern, good, bad):
    compiled = Compiled({"type": "string", "pattern": pattern})
    assert compiled.accepts(dumps(good)) and not compiled.accepts(dumps(bad))
    assert not compiled.mask.checked_afterwards


def test_of_a_pattern_with_look_around_the_rest_is_masked():
    compiled = Compiled({"type": "string", "pattern": r"^(?!0)\d+$"})
    assert compiled.accepts('"10"') and not compiled.can_write('"a"')
    assert not compiled.is_valid('"01"') and compiled.mask.checked_afterwards == ("/pattern",)


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "o", "strict": True, "schema": LISTED},
        {"type": "json_schema", "json_schema": {"name": "o", "schema": LISTED}},
        {"type": "function", "function": {"name": "o", "description": "", "parameters": LISTED}},
    ],
)
def test_the_schema_inside_an_envelope_is_used(wrapped):
    assert Compiled(wrapped).everything() == {"{}", ones("a")}
    assert not Compiled(wrapped).is_valid("1")


def test_a_chain_of_references_may_be_as_long_as_the_limit():
    chain = {f"d{n}": {"properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}} for n in range(1499)}
    compiled = Compiled({"$ref": "#/$defs/d0", "$defs": chain | {"d1499": ONE}})
    assert compiled.accepts('{"a": {"a": {}}}')


COUNTS = st.integers(0, 3)
SCHEMAS = st.recursive(
    st.sampled_from([False, ONE, {"type": "null"}, {"enum": ["a", [], 2]}, {"$ref": "#"}])
    | st.fixed_dictionaries({"type": st.just("string"), "minLength": COUNTS, "maxLength": COUNTS}),
    lambda inner: st.one_of(
        st.fixed_dictionaries(
            {"type": st.just("array"), "items": inner},
            optional={
                "prefixItems": st.lists(inner, min_size=1, max_size=2),
                "minItems": COUNTS,
                "maxItems": COUNTS,
            },
        ),
        st.fixed_dictionaries(
            {
                "type": st.just("object"),
                "properties": st.dictionaries(st.sampled_from("abc"), inner),
            },
            optional={
                "required": st.lists(st.sampled_from("abd"), unique=True),
                "additionalProperties": inner,
                "minProperties": COUNTS,
                "maxProperties": COUNTS,
            },
        ),
        st.dictionaries(
            st.sampled_from(["anyOf", "allOf", "oneOf"]),
            st.lists(inner.filter(lambda each: each != {"$ref": "#"}), min_size=1, max_size=2),
            min_size=1,
        ),
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(SCHEMAS.filter(lambda schema: schema != {"$ref": "#"}))
def test_what_the_mask_writes_is_valid_and_it_meets_no_dead_end(schema):
    try:
        compiled = Compiled(schema)
    except InvalidRequest as error:
        assert error.problem == "no value satisfies it"
        assume(False)
    for text in (compiled.write(random.Random(seed)) for seed in range(4)):
        is_excused = compiled.mask.checked_afterwards or "twice" in str(compiled.verify(text))
        assert compiled.is_valid(text) or is_excused, (text, compiled.verify(text))


SMALL, NULL = {"type": "integer", "maximum": 20}, {"type": "null"}


def pet(tag, **age):
    return {"properties": {"kind": tag, "age": age}, "required": ["kind", "age"]}


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
@pytest.mark.parametrize(
    ("branches", "value", "reason"),
    [
        ([NULL, SMALL], 120, "maximum fails at /v: 120 is greater than the maximum of 20"),
        ([{"anyOf": [NULL, STRING]}, {"oneOf": [ONE, SMALL]}], 120, "maximum of 20"),
        ([NULL, {"items": {"anyOf": [SMALL, NULL]}}], [1, 120], "maximum fails at /v/1"),
        ([NULL, {"enum": ["a"]}], "b", "enum fails at /v"),
        (
            [pet({"const": "cat"}), pet({"const": "dog"}, maximum=20)],
            {"kind": "dog", "age": 120},
            "maximum fails at /v/age",
        ),
        (
            [pet({"enum": ["cat"]}), {"required": ["name"]}, pet({"enum": ["dog"]}, maximum=20)],
            {"kind": "dog", "age": 120},
            "maximum fails at /v/age",
        ),
        ([NULL, SMALL, ONE], "a", "Of fails at /v"),
    ],
)
def test_the_reason_comes_from_the_branch_that_the_value_was_meant_for(
    union, branches, value, reason
):
    assert reason in Compiled({"properties": {"v": {union: branches}}}).verify(dumps({"v": value}))
