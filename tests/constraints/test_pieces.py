"""The schema for a piece of a document lets it have nothing, and holds what it has to the rules."""

import json
import random
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from shortlist.constraints.schema.pieces import plan_pieces
from tests.support.matching import Compiled, dumps
from tests.support.reading import QUOTE, holding, listing


class Party(BaseModel):
    name: str = Field(max_length=3)
    role: Literal["buyer", "seller"]


class Deal(BaseModel):
    kind: Literal["deal"]
    agent: Party = Field(description="Who made it")
    parties: list[Party] = Field(min_length=2, description="Who signed it")
    parent: "Deal | None" = None


def for_pieces(schema, source=""):
    return Compiled(plan_pieces(dumps(schema)).schema, source)


def deal(name=None, role=None, parties=(), **more):
    agent = {"name": name, "role": role}
    return dumps({"kind": "deal", "agent": agent, "parties": [*parties], "parent": None} | more)


def test_one_type_is_loose_as_a_field_and_strict_as_an_item():
    piece = for_pieces(Deal.model_json_schema())
    assert piece.accepts(deal()) and piece.accepts(deal(role="buyer"))
    assert piece.accepts(deal(parties=[{"name": "Ann", "role": "buyer"}] * 2))
    assert piece.accepts(deal(parent=json.loads(deal("Bo"))))
    assert not piece.accepts(deal(parties=[{"name": "Ann", "role": None}]))
    assert not piece.accepts(deal("Anna")) and not piece.accepts(deal(kind=None))


def test_the_model_is_told_the_descriptions_and_that_a_value_may_be_missing():
    description = for_pieces(Deal.model_json_schema()).mask.outline.description
    assert "- agent (object): Who made it\n" in description
    assert "- parties (list of object): Who signed it\n" in description
    assert description.count("name (string of at most 3 characters, if stated)") == 1
    assert description.count("name (string of at most 3 characters)") == 1


SMALL = {"type": "integer", "maximum": 5, "not": {"enum": [3]}}
DRAFT = "http://json-schema.org/draft-0{}/schema#".format


def pointing(reference, **more):
    return holding(one={"$ref": reference}, many=listing({"$ref": reference})) | more


@pytest.mark.parametrize(
    "schema",
    [
        pointing("#/$defs/a%20b", **{"$defs": {"a b": SMALL}}),
        pointing("#small", **{"$defs": {"a": {"$anchor": "small", **SMALL}}}),
        pointing("urn:x#/$defs/a", **{"$id": "urn:x", "$defs": {"a": SMALL}}),
        pointing("urn:y", **{"$defs": {"a": {"$id": "urn:y", "$ref": "#/b", "b": SMALL}}}),
        pointing("#/definitions/a", **{"$schema": DRAFT(4), "definitions": {"a": SMALL}}),
        {"$schema": DRAFT(7), "$ref": "#/a", "a": pointing("#/b"), "b": SMALL},
        holding(one=SMALL, many=listing({"$ref": "#/properties/one"})),
        holding(one=SMALL, many={"allOf": [listing(SMALL)], "nullable": True}),
        {"allOf": [holding(one=SMALL), holding(many=listing(SMALL))]},
        {"name": "an envelope", "schema": holding(one=SMALL, many=listing(SMALL))},
    ],
)
def test_every_rule_of_a_value_holds_however_the_schema_reaches_it(schema):
    piece = for_pieces(schema)
    for one, many in [(None, []), (4, [5, 5])]:
        assert piece.accepts(dumps({"one": one, "many": many}))
    for one, many in [(6, []), (3, []), (4, [6]), (4, [3]), (4, [None])]:
        assert not piece.is_valid(dumps({"one": one, "many": many}))


def test_repeats_are_masked_where_they_can_be_and_otherwise_allowed():
    assert not for_pieces(listing(QUOTE), "a").accepts('["a", "a"]')
    assert for_pieces(listing({"type": "string"}, uniqueItems=True)).accepts('["a", "a"]')


@pytest.mark.parametrize(
    "schema",
    [
        Deal.model_json_schema(),
        {"type": "object", "patternProperties": {"^[ab]$": SMALL}, "additionalProperties": False},
        {"type": "object", "propertyNames": {"enum": ["a"]}, "additionalProperties": SMALL},
        holding(a={"type": ["integer", "array"], "items": {"type": "boolean"}, "maxItems": 2}),
        holding(a={"enum": [[1], {"b": 2}]}, b=listing(False)),
        {"$schema": DRAFT(4), "type": "object", "required": ["a"], "additionalProperties": SMALL},
        {"$schema": DRAFT(4), **holding(a=SMALL), "required": ["a", "b"]},
    ],
)
def test_a_piece_may_give_any_whole_answer(schema):
    whole, piece, chance = Compiled(schema), for_pieces(schema), random.Random(0)
    texts = [text for _ in range(8) if whole.is_valid(text := whole.write(chance))]
    assert texts and all(map(piece.is_valid, texts))
