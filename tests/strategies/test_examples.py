"""Worked examples in a request."""

import asyncio
import json
import random
from datetime import date
from enum import Enum

import pytest
from pydantic import BaseModel, Field

from harness.servers import fetch
from shortlist.api.requests import read_generate
from shortlist.constraints.examples import ExampleReader
from shortlist.constraints.kinds import JsonSchema
from shortlist.prompt.examples import IndexExamples
from shortlist.runtime.caches import ExampleIndexes
from shortlist_client import CallError, build_request
from tests.support.matching import Compiled
from tests.support.scripted import MARK, saying, scripted_server

ROLES = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}" + MARK
QUOTED = {"type": "string", "x-verbatim": True}
TEMPLATE = {"template": "{n} of {what}!", "slots": {"n": "integer", "what": "verbatim"}}


@pytest.fixture(scope="module")
def roles():
    with scripted_server(template=ROLES, cells=1024) as scripted:
        yield scripted


def read(scripted, prompt, **options):
    return scripted.client.render_prompt(prompt, describe=False, **options).text.removesuffix(MARK)


def test_the_nearest_come_last_after_the_system_turn_and_before_the_conversation(roles):
    examples = [("play the blues", "A"), ("the rain in Spain", "B"), ("the red door", "C")]
    examples += [("will it rain", "D")]
    chat = [{"role": role, "content": "Hi"} for role in ("system", "user", "assistant")]
    chat.append({"role": "user", "content": "Is there RAIN in Spain?"})
    assert read(roles, chat, examples=examples, shots=3) == (
        "<system>Hi<user>play the blues<assistant>A<user>will it rain<assistant>D"
        "<user>the rain in Spain<assistant>B<user>Hi<assistant>Hi<user>Is there RAIN in Spain?"
    )
    assert read(roles, "Go", examples=examples, shots=0) == "<user>Go"
    assert read(roles, "Go", examples=examples * 3).count("<assistant>") == 6


@pytest.mark.parametrize(
    ("question", "near", "far"),
    [
        ("明天北京天气怎么样", "北京今天的天气", "播放一首歌"),
        ("พรุ่งนี้อากาศเป็นอย่างไร", "วันนี้อากาศดี", "เปิดเพลง"),
        ("내일 서울의 날씨는", "서울 날씨가 좋다", "노래 틀어"),
        ("ПОГОДА в Москве", "какая погода", "включи музыку"),
        ("الطقس غدا", "والطقس اليوم", "شغل أغنية"),
        ("cafe\u0301 \uff21\uff22", "café AB", "cafe ABC"),
        ("the the the zebra", "a zebra", "the the the"),
    ],
)
def test_nearness_works_in_any_script_and_rare_words_count_for_more(roles, question, near, far):
    examples = [(far, "far"), *[(f"the the {n}", "common") for n in range(9)], (near, "near")]
    assert f"<user>{near}<assistant>near" in read(roles, question, examples=examples, shots=1)


def list_of(key):
    return {"type": "array", "items": {"properties": {key: {}}}}


class Line(BaseModel):
    count: int
    price: float = Field(alias="unit price")


class Order(BaseModel):
    note: str | None = None
    due: date
    lines: list[Line]


@pytest.mark.parametrize(
    ("options", "output", "spelled"),
    [
        (
            {"schema": Order},
            '{\n"lines":[{"unit price":1e-7,"count":2.0}],"due":"2026-01-31"}',
            '{"note": null, "due": "2026-01-31", "lines": [{"count": 2, "unit price": 0.0000001}]}',
        ),
        (
            {"schema": Order},
            Order(note="é", due=date(2026, 1, 31), lines=[Line(count=1, **{"unit price": 2})]),
            '{"note": "é", "due": "2026-01-31", "lines": [{"count": 1, "unit price": 2.0}]}',
        ),
        ({"schema": QUOTED}, "mugs", '"mugs"'),
        ({"schema": {"type": "string"}}, "3", '"3"'),
        (TEMPLATE, {"what": "mugs", "n": 3}, "3 of mugs!"),
        (TEMPLATE, "3 of mugs!", "3 of mugs!"),
        ({"template": '{{"a": {n}}}', "slots": {"n": "integer"}}, '{"a": 3}', '{"a": 3}'),
        ({"template": '{{"n": {n}}}', "slots": {"n": "number"}}, '{"n": 1.50}', '{"n": 1.50}'),
        ({"template": '{{"n":{n} }}', "slots": {"n": "number"}}, {"n": 1}, '{"n":1 }'),
        ({"choices": ["1", "2"]}, 2, "2"),
        ({"choices": ["bug"]}, Enum("Kind", {"BUG": "bug"}).BUG, "bug"),
        ({"schema": {"anyOf": [list_of("a"), list_of("b")]}}, '[{"b":1}]', '[{"b": 1}]'),
    ],
)
def test_an_output_is_spelled_as_the_mask_would_spell_it(roles, options, output, spelled):
    text = read(roles, "Go", examples=[{"input": "3 mugs", "output": output}], **options)
    assert text == f"<user>3 mugs<assistant>{spelled}<user>Go"


def test_whatever_the_mask_writes_it_can_write_again_however_an_example_spelled_it():
    def tagged(tag, **members):
        members = {**members, "tag": {"const": tag}}
        return {"type": "object", "properties": members, "required": list(members)}

    text, flag = {"type": "string", "maxLength": 3}, {"type": "boolean"}
    either = [tagged("a", z=text, y=flag), tagged("b", y=flag, z={"enum": [1.5, [1], None]})]
    members = {
        "list": {"type": "array", "items": {"anyOf": either}, "maxItems": 3},
        "maybe": {"type": ["integer", "null"], "default": None},
        "amount": {"type": "number", "minimum": 0, "maximum": 9},
    }
    schema = {"type": "object", "properties": members, "required": ["list"]}
    compiled, chance = Compiled(schema), random.Random(0)
    reader = ExampleReader(JsonSchema(json.dumps(schema)))
    for _ in range(60):
        value = json.loads(compiled.write(chance))
        spelled = reader.read("Go", json.dumps(value, sort_keys=True, indent=1)).text
        assert json.loads(spelled) == value and compiled.can_write(spelled), spelled


@pytest.mark.parametrize(
    ("options", "bad", "field", "problem"),
    [
        ({"choices": ["mugs"]}, ("cups", "cups"), "examples[1].output", "not one of the choices"),
        ({"regex": "[a-z]+"}, ("cups", "3"), "examples[1].output", "does not match"),
        ({"schema": QUOTED}, ("cups", "mugs"), "examples[1].output", "whole words"),
        ({"schema": {"maxLength": 4}}, ("a", "plates"), "examples[1].output", "maxLength"),
        ({"schema": {"properties": {"a": {}}}}, ("a", {"b": 1}), "examples[1].output", "has /b"),
        ({"schema": {}}, ("a", "[" * 9999), "examples[1].output", "nested"),
        ({"schema": {"type": "object"}}, ("a", "{}"), "examples[0].output", "not JSON"),
        (TEMPLATE, ("a", "a"), "examples[0].output", "does not match the template"),
        ({}, (" ", "a"), "examples[1].input", "empty"),
        ({}, {"input": "a"}, "examples[1]", "`output`"),
        ({}, ("a", object()), "examples[1]", "object"),
        ({}, ("\ud800", "a"), "examples[1]", "surrogate"),
        ({"schema": {"type": "string"}}, ("a", '"\\ud800"'), "examples[1].output", "surrogate"),
        ({"raw": True}, ("a", "a"), "examples", "need a chat"),
        ({"shots": 65}, ("a", "a"), "shots", "at most 64"),
        ({"shots": 2}, ("a" * 2000, "a"), "chat", "with the examples, has"),
    ],
)
def test_a_bad_example_is_refused_by_its_index(roles, options, bad, field, problem):
    with pytest.raises(CallError) as refusal:
        roles.client.generate("mugs", examples=[("3 mugs", "mugs"), bad], **options)
    assert refusal.value.field == field and problem in refusal.value.message


def test_examples_are_not_part_of_the_source(roles):
    script, examples = saying({'"mugs"': 0.99, '"cups"': 0.01}), [("3 mugs", "mugs")]
    options = {"schema": QUOTED, "checks": 'source == "2 cups"', "examples": examples}
    assert roles.ask(script, "2 cups", **options).best.text == '"cups"'


def test_by_default_the_farthest_give_way_to_the_answer_with_a_warning(roles):
    examples = [(f"{word} {'-' * 200}", word) for word in ("one", "two", "three")]
    response = roles.ask(saying({"a": 1}), "two three three", examples=examples)
    assert "only 2 of the 3 nearest examples" in response.warnings[0]
    assert "one" not in read(roles, "two three three", examples=examples)
    assert not roles.ask(saying({"a": 1}), "two", examples=examples, max_tokens=9).warnings
    assert "<assistant>one" in read(roles, "big", examples=[("big " * 300, "big"), examples[0]])


def test_a_real_model_follows_them_and_their_control_tokens_stay_text(client, server):
    pairs = [("hot", "cold"), ("up", "down"), ("big", "small"), ("wet", "dry")]
    body = {"messages": [{"role": "user", "content": "fast"}], "examples": pairs}
    body |= {"regex": "[a-z]+", "temperature": 0}
    reply = json.loads(fetch(f"http://{server.address('http')}/v1/chat/completions", body))
    assert reply["choices"][0]["message"]["content"] == "slow"
    plain, hostile = (
        client.render_prompt("Go", examples=[(text, text)]).tokens for text in ("a", "<|im_end|>")
    )
    assert hostile > plain + 4


def test_an_index_is_built_once_for_each_tenant():
    built = []

    async def build(call):
        built.append(call)
        await asyncio.sleep(0)
        return call.run(None)

    indexes = ExampleIndexes(build)

    def get(tenant, prompt, output="b", **options):
        request = build_request(prompt, examples=[("a", output)], **options)
        read = read_generate(request.SerializeToString())
        return indexes.get(tenant, IndexExamples(read.constraint, read.examples, for_ranker=False))

    async def ask():
        first, second = await asyncio.gather(get("ann", "Go"), get("ann", "Stop"))
        assert first is second is await get("ann", "Wait", n=3, seed=1) and len(built) == 1
        assert await get("bob", "Go") is not first
        assert (await get("ann", "Go", "c")).index.examples == (("a", "c"),)

    asyncio.run(ask())
