import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.constraints.kinds import Template
from shortlist.constraints.source import Source
from shortlist.constraints.template.slots import (
    VerbatimSlot,
)
from shortlist.errors import InvalidRequest
from tests.support.matching import Compiled, dumps

SOURCE = 'Add "Blue Train" to\nAnn\'s list \\ 東京都に行く, 3.5 stars'
QUOTE = {"type": "string", "x-verbatim": True}
SLOT = Template("<{q}>", (("q", VerbatimSlot()),))
TAGGED = [
    {"properties": {"k": {"const": k}, "v": v}, "required": ["k"], "type": "object"}
    for k, v in (("quote", QUOTE), ("free", {"type": "string"}))
]


@pytest.mark.parametrize(
    ("value", "is_quoted"),
    [
        *(
            (v, True)
            for v in ("Add", '"Blue Train"', "to\nAnn's", "list \\", "京都", "3.5", SOURCE)
        ),
        *((v, False) for v in ("", " ", "Blu", "rain", "Add ", "\nAnn's", "Ann", "3", "Add Blue")),
    ],
)
def test_a_value_is_a_run_of_whole_words(value, is_quoted):
    assert Compiled(QUOTE, SOURCE).accepts(dumps(value)) == is_quoted
    assert Compiled(SLOT, SOURCE).accepts(f"<{value}>") == is_quoted


@given(st.text('ab \n"\\語.', min_size=1, max_size=10).filter(str.strip))
def test_masks_and_verdict_agree_on_every_substring(source):
    schema, template = Compiled(QUOTE, source), Compiled(SLOT, source)
    for value in {source[a:b] for b in range(len(source) + 1) for a in range(b + 1)}:
        expected = Source(source).contains(value)
        assert schema.accepts(dumps(value)) == template.accepts(f"<{value}>") == expected


@pytest.mark.parametrize(
    ("schema", "wrap"),
    [
        (
            {"properties": {"a": {"properties": {"b": QUOTE}}}},
            lambda v: {"a": {"b": v, "c": "free"}},
        ),
        ({"items": {"items": QUOTE}}, lambda v: [["Add", v]]),
        ({"prefixItems": [{"type": "string"}, QUOTE]}, lambda v: ["free", v, "free"]),
        ({"additionalProperties": QUOTE}, lambda v: {"free": v}),
        ({"items": {"$ref": "#/$defs/q"}, "$defs": {"q": QUOTE}}, lambda v: [v]),
        (
            {"properties": {"q": QUOTE, "more": {"$ref": "#"}}},
            lambda v: {"more": {"more": {"q": v}}},
        ),
        ({"items": {"type": ["string", "null"], "x-verbatim": True}}, lambda v: [None, v]),
        (
            {"items": {"anyOf": [QUOTE, {"type": "null"}, {"const": "n/a"}]}},
            lambda v: [None, "n/a", v],
        ),
        (
            {"items": {"anyOf": [{"type": "string"}, {"type": "null"}], "x-verbatim": True}},
            lambda v: [None, v],
        ),
        ({"allOf": [{"maxLength": 12}, QUOTE]}, lambda v: v),
        (
            {"items": {"oneOf": TAGGED}},
            lambda v: [{"k": "free", "v": "Red"}, {"k": "quote", "v": v}],
        ),
    ],
)
def test_it_is_masked_at_any_depth(schema, wrap):
    compiled = Compiled(schema, SOURCE)
    assert compiled.accepts(dumps(wrap("Blue Train")))
    assert not compiled.accepts(dumps(wrap("Red Train")))
    assert not compiled.mask.checked_afterwards


@pytest.mark.parametrize(
    "schema",
    [{"patternProperties": {"^a": QUOTE}}, {"if": True, "then": {"properties": {"a": QUOTE}}}],
)
def test_anywhere_else_the_verdict_enforces_it(schema):
    compiled = Compiled(schema, SOURCE)
    assert compiled.accepts('{"a": "Blue"}') and compiled.mask.checked_afterwards
    assert "x-verbatim fails at /a" in compiled.verify('{"a": "Red"}')


@pytest.mark.parametrize("constraint", [QUOTE, SLOT])
def test_a_blank_source_is_refused(constraint):
    with pytest.raises(InvalidRequest, match="source: is blank"):
        Compiled(constraint, " \n")


@pytest.mark.parametrize(
    "format", [{"schema": QUOTE}, {"template": "{q}", "slots": {"q": "verbatim"}}]
)
def test_a_long_source_is_within_the_limits_on_a_real_vocabulary(client, format):
    source = " ".join(f"{'abcdefg'[n % 7]}{n % 900}" for n in range(2000))
    assert client.check_constraint(source=source, **format) == []
