"""The TypeScript client's flat options and schemas, as installed from its tarball."""

import json
from collections import defaultdict

import pytest
from google.protobuf.json_format import MessageToDict
from pydantic.alias_generators import to_camel

from shortlist_client import Options, build_request
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.flat_options import AS_OPENAI_WRITES, GOOD, needed_by
from tests.clients.peers import playing
from tests.support.calling import CLOCK, OSLO, ROME, WEATHER, written
from tests.support.scripted import saying

pytestmark = pytest.mark.slow

JSON_TEXTS = ("jsonSchema", "answerSchema", "parameters", "arguments")
CALL = {"id": "1", "type": "function", "function": {"name": "clock", "arguments": {"a": 1}}}
CHAT = [
    {"role": "user", "content": "Go", "name": "ann"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "Noon", "tool_call_id": "1"},
]
TWO = {"tools": [{"type": "function", "function": WEATHER | {"strict": True}}, CLOCK]}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [CLOCK]}}
SHORTHANDS = [
    {"prompt": CHAT, "system": "Be brief"},
    {"prompt": AS_OPENAI_WRITES},
    {"schema": {"const": "é"}},
    {"schema": '{"const": 1}', "describe": False},
    {"stop": "a", "checks": "true", "n": "4", "seed": None, "describe": False},
    *({"reasoning": each} for each in (True, False, 9)),
    *({"method": each} for each in ("self-certainty", "TARGET_SURPRISE", "relevance", 3)),
    {"escalate": "a"},
    {"choices": {"a": "the first", "options": None}},
    {"template": "{a}{b}", "slots": {"a": {"choices": {"c": "d"}}, "b": "verbatim"}},
    {"template": "{a}", "slots": {"a": {"choices": {"options": ["c"]}}}},
    {"examples": [["a", "b"], {"input": "c", "output": ["é"]}]},
    {"raw": True, "continue_final_message": False},
    {"tools": [{"name": "a", "input_schema": {"type": "object"}}], "parallel_tool_calls": True},
    *(
        TWO | {"tool_choice": each, "parallel_tool_calls": True, "schema": {"const": 1}}
        for each in ("auto", "required", "none", "clock", {"function": CLOCK}, ALLOWED)
    ),
]
OVER_A_TASK = [
    {},
    {"system": "Mine", "regex": "a", "reasoning": False, "token_logprobs": False},
    {"choices": ["c"], "examples": [["c", "c"]], "ranker": {"version": 1}, "stop": "c"},
    {"describe": True, "mirostat": {"tau": 2}, "judges": {"c": "d"}},
]
CHOICES = {"case": "choices", "value": {"option": ["a"]}}
REFUSED = [
    ("Go", {"max_token": 2}, "max_token"),
    ("Go", {"maxTokens": 2, "max_tokens": 3}, "max_tokens"),
    ("Go", {"timeout": 5}, "timeout"),
    ("Go", {"timeoutMs": "5"}, "timeoutMs"),
    ("Go", {"task": "task.json"}, "task"),
    ("Go", {"signal": {}}, "signal"),
    ("Go", {"scorer": 1}, "scorer"),
    ("Go", {"key": "word"}, "key"),
    ("Go", {"seed": -1}, "seed"),
    ("Go", {"n": 1.5}, "n"),
    ("Go", {"method": "best"}, "selection.method"),
    ("Go", {"regex": "a", "choices": ["a"]}, "constraint"),
    ("Go", {"slots": {}}, "slots"),
    ("Go", {"describe": True}, "describe"),
    ("Go", {"raw": True, "system": "a"}, "system"),
    ("Go", {"raw": True, "continueFinalMessage": True}, "continue_final_message"),
    ("Go", {"toolChoice": "required"}, "tool_choice"),
    ("Go", {"toolChoice": "other"} | TWO, "tool_choice"),
    ("Go", {"tools": [CLOCK | {"params": {}}]}, "tools[0].params"),
    ("Go", {"escalate": {"model": "a", "under": 0.5}}, "escalate.under"),
    ("Go", {"mirostat": {"tao": 1}}, "sampling.mirostat.tao"),
    ("Go", {"template": "{a}", "slots": {"a": "string"}}, 'constraint.template.slots["a"].string'),
    ("Go", {"examples": [{"input": "a"}]}, "examples[0]"),
    ("Go", "yes|no", "options"),
    (7, {}, "prompt"),
    ([{"role": "user", "text": "Go"}], {}, "chat.messages[0].text"),
    ([{"role": "user", "content": [{"type": "image_url"}]}], {}, "chat.messages[0].content"),
    ({"prompt": "Go", "regexp": "a"}, {}, "regexp"),
    ({"prompt": "Go", "text": "Go"}, {}, "text"),
    ({"prompt": {"case": "txt", "value": "Go"}}, {}, "prompt.case"),
    ({"prompt": {"case": "text", "value": "Go", "n": 2}}, {}, "prompt.n"),
    ({"prompt": {"case": "text", "value": "Go"}}, {"system": "a"}, "prompt"),
    ({"prompt": "Go", "sampling": {"temp": 1}}, {}, "sampling.temp"),
    ({"prompt": "Go", "constraint": {"kind": CHOICES}}, {}, "constraint.choices.option"),
]


@pytest.fixture
def language():
    return "typescript"


@pytest.fixture
def player():
    with playing(defaultdict(lambda: [pb.GenerateResponse(best={"text": "1"})])) as player:
        yield player


def send(drive, player, calls, **more):
    cases = [{"mode": "unary", "flat": list(call), **more} for call in calls]
    return drive({"address": player.address, "cases": cases})[0]


def comparable(request):
    """The two languages put different spaces in JSON."""

    def parsed(fields):
        return {key: json.loads(each) if key in JSON_TEXTS else each for key, each in fields}

    return json.loads(json.dumps(MessageToDict(request)), object_pairs_hook=parsed)


def spellings(options):
    """Beside the prompt and inside a request, in camelCase and in snake_case."""
    flat = {name: value for name, value in options.items() if name != "prompt"}
    prompt = options.get("prompt", "Go")
    for each in (flat, {to_camel(name): value for name, value in flat.items()}):
        yield from ((prompt, each), ({"prompt": prompt, **each}, {}))


def assert_built_as_in_python(drive, player, calls, **task):
    sent = [(options, call) for options in calls for call in spellings(options)]
    outcomes = send(drive, player, [call for _, call in sent], **task)
    assert [outcome for outcome in outcomes if "code" in outcome] == []
    for (options, call), request in zip(sent, player.requests, strict=True):
        expected = build_request(**{"prompt": "Go"} | options | task)
        assert comparable(request) == comparable(expected), call


def test_every_flat_option_builds_the_request_that_it_does_in_python(drive, player):
    each_option = [needed_by(name) | {name: GOOD[name]} for name in Options.__annotations__]
    assert_built_as_in_python(drive, player, each_option + SHORTHANDS)


def test_flat_options_override_a_task_as_in_python(drive, player, tmp_path):
    theirs = {name: GOOD[name] for name in ("system", "stop", "examples", "ranker", "judges")}
    theirs |= {name: GOOD[name] for name in ("mirostat", "reasoning", "token_logprobs")}
    request = MessageToDict(build_request([], choices={"a": "b"}, **theirs))
    (task := tmp_path / "task.json").write_text(json.dumps({"version": 1, "request": request}))
    assert_built_as_in_python(drive, player, OVER_A_TASK, task=task)


def test_flat_options_override_a_request_in_the_generated_shape(drive, player):
    request = {
        "prompt": {"case": "text", "value": "Go"},
        "n": 2,
        "sampling": {"top_k": 3, "topP": 0.5},
        "constraint": {"kind": {"case": "regex", "value": "a"}},
    }
    send(drive, player, [(request | {"topK": 4}, {"n": 5, "regex": "b"})])
    assert player.requests == [build_request("Go", raw=True, n=5, top_k=4, top_p=0.5, regex="b")]


def test_an_unknown_key_or_a_wrong_type_is_refused_by_name_before_any_call(drive, player):
    outcomes = send(drive, player, [call for *call, _ in REFUSED])
    assert [outcome.get("field") for outcome in outcomes] == [field for *_, field in REFUSED]
    names = list(Options.__annotations__)
    wrong = [("Go", needed_by(name) | {name: [[7]]}) for name in names]
    for name, outcome in zip(names, by_name := send(drive, player, wrong), strict=True):
        assert name in outcome["field"]
    for outcome in outcomes + by_name:
        assert outcome["code"] == "INVALID_ARGUMENT"
        assert outcome["message"].startswith(f"{outcome['field']}: ")
    assert player.requests == []


def test_zod_schemas_type_mask_and_validate(drive, scripted):
    """The assertions are in zod.ts. Those on types are in types.ts, and hold when it compiles."""
    trips = {'{"city": "Oslo", "nights": 1}': 4, '{"city": "Rome", "nights": 2}': 2}
    trips['{"more": 1, "city": "Oslo", "nights": 1}'] = 20
    trips['{"city": "Bern", "nights": 1}'] = 20
    trips['{"at": "2027-01-05T09:30:00"}'] = 1
    scripted.model.script = saying(trips | {written(OSLO): 4, written(ROME): 2})
    assert drive(scripted.addresses["grpc"], program="zod") == "done"


def test_keys_are_compared_by_value_and_awaited_in_turn(drive, scripted):
    """The assertions are in keys.ts."""
    scripted.model.script = saying({"2": 5, "3": 4, "4": 3, "1": 2, "5": 1})
    assert drive(scripted.addresses["grpc"], program="keys") == "done"
