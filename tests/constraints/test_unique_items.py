"""Under `uniqueItems`, the mask forbids a repeat among listed values and quotations."""

import json
import random
from enum import Enum
from itertools import permutations
from typing import Literal

import pytest
from pydantic import BaseModel

from harness.vocabularies import longest_match_vocabulary
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest
from shortlist.types.answer import Answer
from shortlist.types.constraint import allows
from tests.constraints.test_tools import FAMILIES, tools_of
from tests.support.calling import function, written
from tests.support.matching import LIBRARIES, Compiled, dumps
from tests.support.scripted import END, PIECES, VOCABULARY

QUOTE = {"type": "string", "x-verbatim": True}
AB = {"enum": ["a", "b"]}
SPANNING = ['["', '",', '", "', '", "a', '"]', '"]}', '"], ["', ' "', 'a"', 'a",', 'b"]', ' ["a']
SPANNING += [", ", ", 1", "1,", "12", "1]", "[1", ".0", "ab", "a b", " a", "null", "true,", "]]"]
MERGED = longest_match_vocabulary([*PIECES, *map(str.encode, SPANNING)], (END,))


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def object_with(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def arrangements(values, fewest=0, most=9):
    return {dumps(each) for n in range(fewest, most + 1) for each in permutations(values, n)}


@pytest.mark.parametrize(
    ("items", "source", "values"),
    [
        ({"enum": ["a", "ab", 'é"', ""]}, "", ["a", "ab", 'é"', ""]),
        ({"enum": [1, 12, True, "1"]}, "", [1, 12, True, "1"]),
        ({"enum": ["a, b", "a", "]"]}, "", ["a, b", "a", "]"]),
        ({"type": ["boolean", "null"]}, "", [True, False, None]),
        ({"anyOf": [AB, {"const": "a"}, {"type": "null"}]}, "", ["a", "b", None]),
        ({"oneOf": [{"const": 0}, {"const": False}]}, "", [0, False]),
        ({"enum": [1, 2, 30], "maximum": 9}, "", [1, 2]),
        (False, "", []),
        (QUOTE, "cancer risk", ["cancer", "risk", "cancer risk"]),
        (QUOTE, "a a", ["a", "a a"]),
        (QUOTE, 'é"', ["é", '"', 'é"']),
        (QUOTE, "a\nb", ["a", "b", "a b", "a\nb"]),
        (QUOTE | {"maxLength": 2}, "a ab a b", ["a", "ab", "b"]),
        (QUOTE | {"format": "date"}, "2031-01-25 or 2031-01-26", ["2031-01-25", "2031-01-26"]),
        (QUOTE | {"enum": ["a", "b", "c"]}, "a b", ["a", "b"]),
        (QUOTE | {"pattern": "z"}, "a b", []),
        ({"anyOf": [QUOTE, AB, {"type": "null"}]}, "a", ["a", "b", None]),
    ],
)
def test_the_mask_allows_each_arrangement_of_the_values_and_nothing_else(items, source, values):
    assert Compiled(unique(items), source).everything() == arrangements(values)


@pytest.mark.parametrize(("fewest", "most"), [(0, 0), (0, 1), (1, 2), (2, 2), (3, 9)])
@pytest.mark.parametrize("items", [QUOTE, {"enum": ["a", "b", "a b"]}])
def test_the_counts_hold(items, fewest, most):
    compiled = Compiled(unique(items, minItems=fewest, maxItems=most), "a b")
    assert compiled.everything() == arrangements(["a", "b", "a b"], fewest, most)
    assert compiled.mask.checked_afterwards == ()


def test_two_spellings_of_a_number_are_one_value():
    compiled = Compiled(unique({"enum": [1, 1.0, 1.5]}))
    assert compiled.everything() == arrangements([1, 1.5]) | arrangements([1.0, 1.5])


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Paint(BaseModel):
    colours: set[Colour]
    sizes: frozenset[Literal[1, 2, "big"]] | None
    layers: list[set[Colour | None]]


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("colours", ["blue", "red"], ["red", "red"]),
        ("sizes", [2, "big", 1], [2, "big", 2]),
        ("layers", [["red", None], ["red", None], []], [["red"], [None, None]]),
    ],
)
def test_pydantics_sets_are_masked_and_each_has_its_own_memory(field, good, bad):
    compiled = Compiled(Paint.model_json_schema())
    usual = {"colours": ["red"], "sizes": None, "layers": []}
    assert compiled.accepts(dumps(usual | {field: good}))
    assert not compiled.accepts(dumps(usual | {field: bad}))
    assert compiled.mask.checked_afterwards == ()


def test_each_branch_of_a_union_keeps_its_own_rule():
    tags = {"set": unique(AB), "wider": unique({"enum": [*"abc"]}), "list": {"items": AB}}
    branches = [object_with(tags=s, q=QUOTE, kind={"const": kind}) for kind, s in tags.items()]
    compiled = Compiled({"anyOf": branches}, "x")

    def kinds(values):
        return {k for k in tags if compiled.accepts(dumps({"tags": values, "q": "x", "kind": k}))}

    assert kinds(["a", "b"]) == {"set", "wider", "list"}
    assert kinds(["a", "c"]) == {"wider"}
    assert kinds(["a", "a"]) == {"list"}


def test_a_long_run_of_ambiguous_lists_still_ends():
    overlapping = {"anyOf": [unique({"enum": ["a", other]}) for other in "bcdefg"]}
    compiled = Compiled({"type": "array", "items": overlapping})
    assert compiled.accepts(dumps([["a"]] * 8 + [["a", "g"]]))


@pytest.mark.parametrize(
    ("schema", "repeat"),
    [
        (unique({"type": "string"}), ["a", "a"]),
        (unique({"anyOf": [AB, {"type": "integer"}]}), ["a", "a"]),
        (unique({"enum": [[1], [2]]}), [[1], [1]]),
        (unique(object_with(a=AB)), [{"a": "a"}, {"a": "a"}]),
        (unique(AB, prefixItems=[AB]), ["a", "a"]),
        ({"enum": [[1, 1], [2]], "uniqueItems": True}, [1, 1]),
    ],
)
def test_other_items_are_left_to_the_verdict(schema, repeat):
    compiled = Compiled(schema)
    assert compiled.can_write(dumps(repeat)) and not compiled.is_valid(dumps(repeat))
    assert compiled.mask.checked_afterwards == ("/uniqueItems",)


def test_a_keyword_that_is_masked_in_only_one_of_its_uses_is_still_listed():
    uses = {"a": {"$ref": "#/$defs/set", "items": AB}, "b": {"$ref": "#/$defs/set"}}
    compiled = Compiled(object_with(**uses) | {"$defs": {"set": {"uniqueItems": True}}})
    assert compiled.mask.checked_afterwards == ("/$defs/set/uniqueItems",)
    assert not compiled.accepts('{"a": ["a", "a"], "b": []}')


def test_what_the_mask_leaves_out_of_an_item_is_still_listed():
    compiled = Compiled(unique({"oneOf": [AB, {"const": "a"}]}))
    assert compiled.mask.checked_afterwards == ("/items/oneOf",)


@pytest.mark.parametrize(
    ("items", "field", "problem"),
    [
        ({"enum": [1, 1.0, 2, 3]}, "constraint.json_schema", "/tags needs 4 different .* only 3"),
        (QUOTE, "source", "too little to quote: the list /tags needs 4 different .* only 3"),
        (QUOTE | {"pattern": "z"}, "source", "nothing for the verbatim field /tags/0"),
    ],
)
def test_a_list_that_needs_more_values_than_there_are_is_refused(items, field, problem):
    tags = unique(items, minItems=4)
    with pytest.raises(InvalidRequest, match=problem) as refusal:
        Compiled(object_with(tags=tags), "a b")
    assert refusal.value.field == field
    assert Compiled({"anyOf": [tags, {"type": "null"}]}, "a b").everything() == {"null"}


def test_a_source_that_is_not_known_yet_may_have_enough():
    mask = JsonSchema(json.dumps(unique(QUOTE, minItems=50))).compile(LIBRARIES, None)
    assert mask.checked_afterwards == ()


def test_the_rest_of_a_listed_value_is_forced():
    schema = JsonSchema(json.dumps(unique({"enum": ["a", "élan"]})))
    matcher = schema.compile(LIBRARIES, "").start.copy()
    for token in '["é'.encode()[:-1]:
        matcher.advance(token)
    assert VOCABULARY.join(matcher.forced()) == 'élan"'.encode()[1:]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_tools_arguments_have_no_repeats_in_any_notation(family):
    tag = function("tag", required=["tags", "names"], tags=unique(AB), names=unique(QUOTE))
    tools = tools_of([tag], family, required=True, parallel=True)
    compiled, chance = Compiled(tools, "a b"), random.Random(0)
    texts = [compiled.write(chance) for _ in range(8)]
    assert [text for text in texts if not compiled.is_valid(text)] == []
    assert compiled.mask.checked_afterwards == ()


def test_calls_and_the_answer_beside_them_have_no_repeats():
    tag = function("tag", required=["tags"], tags=unique(AB))
    compiled = Compiled(tools_of([tag], parallel=True, answer_schema=json.dumps(unique(AB))))
    assert compiled.accepts(written(("tag", {"tags": ["a", "b"]}), ("tag", {"tags": ["a"]})))
    assert not compiled.accepts(written(("tag", {"tags": ["a", "a"]})))
    assert compiled.accepts('["b", "a"]') and not compiled.accepts('["b", "b"]')
    assert compiled.mask.checked_afterwards == ()


def random_case(chance):
    """A schema, its source, and some of its answers."""
    source = " ".join(chance.choices(["a", "b", "ab", '"', "a,", "é]"], k=chance.randint(1, 3)))
    pieces = {source[a:b] for b in range(len(source) + 1) for a in range(b)}
    listed = chance.sample(["a", "ab", "a b", "b", 1, 12, 1.5, 2.0, None], chance.randint(1, 5))
    quoted = sorted(filter(Source(source).contains, pieces))
    items, values = chance.choice(
        [
            ({"enum": listed}, listed),
            (QUOTE, quoted),
            ({"anyOf": [QUOTE, {"enum": listed}]}, [*dict.fromkeys(quoted + listed)]),
        ]
    )
    fewest = chance.choice([0, 1, len(values)])
    most = chance.randint(fewest, len(values))
    schema = unique(items, minItems=fewest, maxItems=chance.choice([most, 99]))
    lists = [chance.sample(values, chance.randint(fewest, most)) for _ in range(4)]
    return chance.choice(
        [
            (schema, source, lists),
            (object_with(a=schema), source, [{"a": each} for each in lists]),
            ({"type": "array", "items": schema, "maxItems": 2}, source, [lists[:2], lists[2:]]),
        ]
    )


def walk(start, chance):
    """A random answer. Each step is taken on a copy, after a detour on another."""
    matcher, tokens = start, []
    while True:
        mask = matcher.allowed()
        allowed = [token for token in range(len(MERGED.pieces)) if allows(mask, token)]
        assert allowed, f"a dead end after {MERGED.join(tokens)}"
        if allowed == [END]:
            return MERGED.join(tokens).decode()
        matcher.copy().advance(chance.choice(allowed))
        matcher = matcher.copy()
        for token in matcher.forced() or [chance.choice(allowed)]:
            matcher.advance(token)
            tokens.append(token)


def can_spell(start, text):
    """Whether some tokens spell the text, each of which the mask allows in its turn."""
    if not text:
        return allows(start.allowed(), END)
    mask = start.allowed()
    for token, piece in reversed([*enumerate(MERGED.pieces)]):
        if piece and text.startswith(piece) and allows(mask, token):
            (matcher := start.copy()).advance(token)
            return can_spell(matcher, text[len(piece) :])
    return False


def test_random_walks_end_in_valid_lists_and_valid_lists_can_be_written():
    chance, libraries = random.Random(0), Libraries(MERGED)
    for _ in range(60):
        schema, source, answers = random_case(chance)
        constraint = JsonSchema(json.dumps(schema))
        start, verify = constraint.compile(libraries, source).start, constraint.verifier(source)
        for text in (walk(start, chance) for _ in range(4)):
            assert isinstance(verify(text), Answer), (schema, source, text)
        for answer in answers:
            assert can_spell(start, dumps(answer).encode()), (schema, source, answer)
