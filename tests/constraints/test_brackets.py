"""A model cannot pick a lone bracket that it means to follow with a newline."""

import json

import pytest

from harness.vocabularies import longest_match_vocabulary
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema
from shortlist.types.constraint import allows
from tests.support.scripted import END, MARK, PIECES, after_endings, scripted_server, table

MERGED = [b'["', b"[]", b" [", b' ["', b" []", b'{"', b"{}"]
VOCABULARY = longest_match_vocabulary([*PIECES, *MERGED], (END,))
STRINGS = {"type": "array", "items": {"type": "string"}}
QUOTES = {"type": "array", "items": {"type": "string", "x-verbatim": True}}


def allowed_after(text, schema):
    matcher = JsonSchema(json.dumps(schema)).compile(Libraries(VOCABULARY), "a b").start.copy()
    for token in VOCABULARY.spell(text):
        matcher.advance(token)
    mask = matcher.allowed()
    return {p.decode() for p in (b"[", b"{", *MERGED) if allows(mask, VOCABULARY.pieces.index(p))}


@pytest.mark.parametrize(
    ("text", "schema", "allowed"),
    [
        ("", STRINGS, {'["', "[]"}),
        ("", QUOTES, {'["', "[]"}),
        ("", STRINGS | {"minItems": 1}, {'["'}),
        ('{"a":', {"properties": {"a": STRINGS}, "required": ["a"]}, {" [", ' ["', " []"}),
        ("", {"type": "object", "properties": {"a": {}}}, {'{"', "{}"}),
        ("", {"type": "array", "items": {"type": ["string", "integer"]}}, {"[", '["', "[]"}),
    ],
)
def test_an_answer_starts_with_a_lone_bracket_only_if_some_text_needs_it(text, schema, allowed):
    assert allowed_after(text, schema) == allowed


def test_a_model_that_would_indent_a_list_still_fills_it():
    rows = {
        "": {"[": 0.9, '["': 0.09, "[]": 0.01},
        "[": {"\n": 0.99, "]": 0.01},
        '["': {"a": 1},
        '["a': {'"': 1},
        '["a"': {"]": 1},
    }
    with scripted_server(vocabulary=VOCABULARY) as scripted:
        options = {"schema": STRINGS, "raw": True, "temperature": 0}
        best = scripted.ask(after_endings(VOCABULARY, rows), f"Go{MARK}", **options).best
    assert best.text == '["a"]'


@pytest.mark.parametrize(
    ("after_bracket", "schema", "text"),
    [
        ({"\n": 0.9, "]": 0.09, '"': 0.01}, STRINGS, '["a"]'),
        ({"]": 0.9, "\n": 0.09, '"': 0.01}, STRINGS, "[]"),
        ({"\n": 0.9, "]": 0.09, '"': 0.01}, STRINGS | {"maxItems": 0}, "[]"),
    ],
)
def test_with_no_token_for_an_empty_list_it_is_empty_only_if_that_was_meant(
    scripted, after_bracket, schema, text
):
    script = table(
        {"": {"[": 1}, "[": after_bracket, '["': {"a": 1}, '["a': {'"': 1}, '["a"': {"]": 1}}
    )
    sampled = scripted.ask(script, schema=schema, temperature=0).best
    assert sampled.text == text
    (ranked,) = scripted.client.rank("Go", [text], schema=schema).response.candidates
    assert ranked.scores.logprob == sampled.scores.logprob
