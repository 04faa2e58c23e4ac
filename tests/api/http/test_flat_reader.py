"""HTTP reads the flat options as the Python client and the proto's reader do together."""

import json
import random

import pytest

from shortlist.api.http.body import CHAT, COMPLETIONS, Defaults, read_completion
from shortlist.api.http.options import OPTIONS
from shortlist.api.requests import read_generate
from shortlist.errors import InvalidRequest
from shortlist_client import CallError, Options, build_request
from tests.support.scripted import saying

SCHEMA = {"type": "object", "properties": {"é": {"type": "number", "maximum": float("inf")}}}
CHATS = [
    [{"role": "user", "content": "Go"}],
    [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "I"}],
    [
        {"role": "user", "content": "Go", "name": "ann"},
        {"role": "assistant", "tool_calls": [{"id": "1", "name": "f", "arguments": {"a": 1}}]},
        {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "🦉"}]},
    ],
]
SLOTS = [
    {"a": "integer", "b": "verbatim"},
    {"b": {"regex": "b+"}, "a": {"number": {}}},
    {"a": {"choices": ["x", "y"]}, "b": {"text": {"stop": ["."]}}},
    {"a": {"choices": {"y": "why", "x": None}}, "b": "text"},
    {"a": {"choices": {"options": ["x"], "descriptions": {"x": "ex"}}}, "b": "text"},
]
TOOLS = [{"name": "f", "description": "d", "parameters": SCHEMA}, {"name": "g"}]
FORMATS = [
    {},
    *({"schema": schema} for schema in (SCHEMA, '{"type": "null"}', {"const": float("nan")})),
    *({"choices": choices} for choices in (["b", "a"], {"b": "bee", "c": None, "a": "ay"})),
    *({kind: "a"} for kind in ("regex", "lark", "gbnf", "kbnf")),
    *({"template": "{a}-{b}", "slots": slots} for slots in SLOTS),
    *(
        {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": is_parallel, **answer}
        for choice in ("auto", "required", "none", "g")
        for is_parallel, answer in ((True, {}), (False, {"schema": SCHEMA}))
    ),
]
READER = {"version": 1, "tagger": {"fields": ["/a"], "weights": "AAE="}}
READING = {"version": 1, "reader": READER}
VALUES = {
    "system": ["Be brief", ""],
    **{name: [True, False] for name in ("continue_final_message", "describe", "partials")},
    **{name: [True, False] for name in ("prune", "distinct", "fill", "token_logprobs")},
    **{name: [1, 3, 4.0] for name in ("n", "max_tokens", "seed", "top", "shots", "top_k")},
    **{name: [0.5, 1, "0.25"] for name in ("temperature", "top_p", "min_p", "max_similarity")},
    **{name: [0.5, 2] for name in ("repeat_penalty", "presence_penalty", "frequency_penalty")},
    **{name: [5, 0.5] for name in ("target_surprise", "time_budget")},
    "date": ["2031-01-25", ""],
    "template_arguments": [{"a": ["é", None]}, '{"b": 1}'],
    "top_logprobs": [0, 2],
    "mirostat": [{}, {"tau": 4, "eta": None}],
    "stop": ["z", ["y", "z"]],
    "source": ["", "a b"],
    "checks": ["true", ["true", "text in source"], []],
    "reasoning": [True, False, 7],
    "method": ["vote", "LOGPROB", "self-certainty", "target_surprise", "expression", "judges"],
    "answer_path": ["/a", "a"],
    "expression": ["logprob"],
    "judges": [{"b": "Good?", "a": "True?"}, {}],
    **{name: ["m"] for name in ("model", "judge_model", "reranker", "encoder")},
    "escalate": ["m", {"model": "m", "below": 0.5}, {"below": 1}],
    "examples": [[{"input": "a", "output": "b"}, ["c", {"é": [1, None]}]], []],
    "ranker": [
        {"version": 1, "model": "m", "n": 3, "weights": {"logprob": 1, "bias": 0.5}},
        READING,
    ],
    "sample_below": [0, 0.5],
}
NEEDED_BY = {
    "sample_below": {"ranker": READING},
    "judge_model": {"judges": {"a": "True?"}},
    "top_logprobs": {"token_logprobs": True},
    "shots": {"examples": [["a", "b"]]},
    "expression": {"method": "expression"},
    "target_surprise": {"method": "target_surprise"},
    "answer_path": {"method": "vote"},
}
OF_THE_CLIENT = {*Options.__annotations__, "schema"}


def over_http(prompt, options):
    url, field = (COMPLETIONS, "prompt") if isinstance(prompt, str) else (CHAT, "messages")
    data = json.dumps({field: prompt, **options}).encode()
    (request,) = read_completion(data, "identity", url, Defaults()).requests
    return request


def over_grpc(prompt, options):
    return read_generate(build_request(prompt, **options).SerializeToString())


def outcome(read, prompt, options):
    try:
        return read(prompt, options)
    except (InvalidRequest, CallError):
        return None


def test_both_front_ends_read_the_same_request_or_both_refuse():
    rng, accepted = random.Random(0), set()
    for _ in range(2000):
        prompt, options = rng.choice([*CHATS, "Go"]), {**rng.choice(FORMATS)}
        for name in rng.sample(list(VALUES), 3):
            options |= {name: rng.choice(VALUES[name]), **NEEDED_BY.get(name, {})}
        if isinstance(prompt, str):
            options["raw"] = rng.random() < 0.5
        if "mirostat" in options:  # HTTP drops these beside it, where gRPC refuses them.
            options = {k: v for k, v in options.items() if k not in ("top_k", "top_p", "min_p")}
        if options.get("token_logprobs") is False:  # Over HTTP, `top_logprobs` implies it.
            options.pop("top_logprobs", None)
        request = outcome(over_http, prompt, options)
        assert request == outcome(over_grpc, prompt, options), (prompt, options)
        accepted |= {*options} if request else set()
    assert accepted == OF_THE_CLIENT


def test_the_options_are_the_clients_and_none_of_the_servers_own_fields():
    of_prompts_and_tools = {"system", "raw", "tools", "tool_choice", "parallel_tool_calls"}
    assert {*OPTIONS} == OF_THE_CLIENT - of_prompts_and_tools


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 1.5}, "n: is 1.5, not an integer"),
        ({"top": True}, "top: is true, not an integer"),
        ({"seed": -5.0}, "seed: is -5; it must be at least 0"),
        ({"seed": 2**64}, "seed: is 18446744073709551616, which does not fit in 32 bits"),
        ({"top_p": "most"}, 'top_p: is "most", not a number'),
        ({"top_p": 10**400}, "top_p: is 1000"),
        ({"top_p": float("nan")}, "top_p: is nan; it must be above 0"),
        ({"prune": 1}, "prune: is 1, not true or false"),
        ({"checks": {"a": 1}}, "checks: is an object, not an array"),
        ({"checks": ["true", None]}, "checks[1]: is null, not a string"),
        ({"checks": [None] * 33}, "checks: has 33 items; the limit is 32"),
        ({"judges": {"a": []}}, "judges['a']: is an array, not a string"),
        ({"method": "best"}, "method: is 'best'; it must be one of perplexity, logprob"),
        ({"mirostat": {"tao": 1}}, "mirostat: has no field 'tao'; there are tau, eta"),
        ({"ranker": {"weights": {"a": None}}}, "ranker.weights['a']: is null, not a number"),
        ({"choices": "ab"}, 'choices: is "ab", not an array'),
        ({"template": "{a}", "slots": {"a": "date"}}, "slots['a']: must be one of integer, number"),
        ({"examples": [{"input": "a"}]}, "examples[0]: must have an `input`"),
        ({"examples": [["a", ["\ud800"]]]}, "examples[0]: cannot be written as text"),
        ({"continue_final_message": True}, "continue_final_message: needs the assistant's"),
        ({"system": 1}, "system: is 1, not a string"),
    ],
)
def test_a_wrong_value_is_refused_under_its_own_name(refusal, options, message):
    assert refusal("chat/completions", **options)["message"].startswith(message)


def test_a_reply_has_the_probability_of_each_choice(post):
    reply = post("chat/completions", saying({"a": 1}), choices=["a", "b"], n=2)
    assert reply.shortlist["probabilities"] == {"a": 1, "b": 0}


def test_the_sdk_passes_over_partials_and_a_caller_can_read_them(api, scripted):
    scripted.model.script = saying({'{"a": [1, 2]}': 1})
    extra = {"schema": {"type": "object"}, "partials": True, "best_of": 2}
    with api.chat.completions.stream(model="any", messages=CHATS[0], extra_body=extra) as stream:
        chunks = [event.chunk for event in stream if event.type == "chunk"]
        assert stream.get_final_completion().choices[0].message.content == '{"a": [1, 2]}'
    with api.responses.stream(model="any", input="Go", extra_body=extra) as stream:
        events = [event for event in stream if event.type == "response.shortlist"]
        assert stream.get_final_response().output_text == '{"a": [1, 2]}'
    for carriers in ([chunk for chunk in chunks if not chunk.choices], events):
        partials = [each.shortlist["partial"] for each in carriers]
        assert partials[-1]["value"] == {"a": [1, 2]}
        assert all('{"a": [1, 2]}'.startswith(each["text"]) for each in partials)
