"""A flat option of the wrong type is refused by name, wherever it comes from."""

import json
from urllib.error import HTTPError

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.servers import fetch
from shortlist_client import CallError, Options, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.flat_options import AS_OPENAI_WRITES, GOOD, needed_by

LONE = "\ud83d"
WRONG_FOR = {
    bool: [0, 1, "", "true", [], {}],
    int: [True, False, 1.5, "", "one", b"1", [], {}],
    float: [True, False, np.True_, "", "one", b"1", [], {}],
    str: [True, 1.5, b"a", [], {"no": 1}],
    list: [True, 1, {"no": 1}, [None]],
    dict: [1.5, "", [], {LONE: 1}, {1: 1}],
}


def build(name, value):
    return build_request(**{"prompt": "Go", **needed_by(name), name: value})


def spoiled(value):
    """Each copy of `value` in which one part, or the whole, is of a wrong type."""
    yield from (*WRONG_FOR[type(value)], LONE, f"a{LONE}")
    if isinstance(value, list):
        yield from ([wrong] for wrong in spoiled(value[0]))
    elif isinstance(value, dict):
        for key, part in value.items():
            yield {f"{key}{LONE}": part}
            not_json = [LONE, [LONE], object()]  # An example's output may be of any JSON type.
            wrongs = not_json if key == "output" else spoiled(part)
            yield from (value | {key: wrong} for wrong in wrongs)


def test_every_option_has_an_example():
    assert GOOD.keys() - {"prompt"} == Options.__annotations__.keys()


@pytest.mark.parametrize("name", GOOD)
def test_a_wrong_type_at_any_depth_is_refused_by_name(name):
    build(name, GOOD[name])
    for wrong in spoiled(GOOD[name]):
        if name == "template_arguments" and isinstance(wrong, dict):
            continue  # It takes any object, as well as the text of one.
        with pytest.raises(CallError) as refusal:
            pytest.fail(f"{wrong!r} became {build(name, wrong)}")
        field = refusal.value.field
        assert name in field or (name, field) == ("prompt", "chat.messages"), wrong
        assert refusal.value.message.encode().startswith(f"{field}: ".encode())


def test_messages_may_be_as_openai_writes_them():
    messages = build_request(AS_OPENAI_WRITES).chat.messages
    assert [(message.role, message.content) for message in messages] == [
        ("system", "Be brief"),
        ("user", "a\nb"),
        ("assistant", "No"),
        ("assistant", "Yes"),
        ("assistant", "So"),
    ]
    assert [message.reasoning for message in messages] == ["", "", "", "", "Hm"]
    picture = {"type": "image_url", "image_url": {"url": "cat.png"}}
    with pytest.raises(CallError, match=r"\[0\].content has a part of type image_url; only text"):
        build_request([{"role": "user", "content": [picture]}])


KEYS = ["tau", "max_tokens", "role", "text", "choices", "input", "output", "weights", "name"]
WORDS = st.sampled_from(["", "1", LONE, "\udc00é", *KEYS])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.sampled_from([*GOOD, "schema", LONE]), ANY_JSON)
def test_any_json_gives_a_request_or_a_refusal_that_can_be_written(name, value):
    try:
        request = build(name, value)
    except CallError as error:
        assert error.field.encode() and len(error.message.encode()) < 1000
    else:
        assert "\\ud" not in request.constraint.json_schema and request.SerializeToString()


@pytest.mark.parametrize(
    ("name", "spelling", "plain"),
    [
        ("n", "4", 4),
        ("n", 4.0, 4),
        ("seed", np.uint32(4), 4),
        ("temperature", "0.5", 0.5),
        ("temperature", np.float32(0.5), 0.5),
        ("stop", ("a", "b"), ["a", "b"]),
        ("method", pb.SELECTION_METHOD_VOTE, "vote"),
        ("reasoning", {"maxTokens": 3}, 3),
        ("reasoning", {}, True),
        ("mirostat", {"tau": 4, "eta": None}, {"tau": 4}),
        ("slots", {"a": {"choices": {"options": ["a"]}}}, {"a": {"choices": ["a"]}}),
        ("schema", {"const": "🦉"}, '{"const": "\\ud83e\\udd89"}'),
    ],
)
def test_the_other_spellings_of_the_json_mapping_are_kept(name, spelling, plain):
    assert build(name, spelling) == build(name, plain)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"reasoning": LONE}, "reasoning"),
        ({"reasoning": ""}, "reasoning"),
        ({"temperature": True}, "temperature"),
        ({"mirostat": {LONE: 1}}, "mirostat"),
        ({"schema": {"const": LONE}}, "schema"),
        ({"template": "{a}", "slots": {LONE: "text"}}, "slots"),
        ({"messages": [{"role": "user", "content": LONE}]}, "messages[0].content"),
    ],
)
def test_over_http_it_is_a_400_with_the_field(scripted, options, field):
    body = {"messages": GOOD["prompt"], "max_tokens": 1} | options
    with pytest.raises(HTTPError) as refusal:
        fetch(f"http://{scripted.addresses['http']}/v1/chat/completions", body)
    with refusal.value as response:
        error = json.load(response)["error"]
    assert (response.code, error["param"]) == (400, field) and error["message"].encode()
