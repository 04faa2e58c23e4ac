"""What OpenAI, vLLM and llama-server accept, and what the operator may add."""

import http.client
import json

import openai
import pytest

from shortlist.api.http.body import Defaults, read_completion
from shortlist.errors import SetupError
from tests.support.scripted import endless, saying, scripted_server
from tests.support.strict import connect, strictly
from tests.support.tools import shortlist_process

CHAT = "chat/completions"
HELLO = [{"role": "user", "content": "Go"}]
ONE = {"enum": [1]}


def content(reply):
    return reply.choices[0].message.content


@pytest.mark.parametrize(
    "body",
    [
        {"response_format": {"type": "json_object", "schema": ONE}},
        {"response_format": {"type": "json_schema", "schema": ONE}},
        *({name: ONE} for name in ("json_schema", "guided_json")),
        *({name: 'root ::= "1"'} for name in ("grammar", "guided_grammar")),
        {"guided_regex": "1"},
        {"guided_choice": ["1"]},
        {"structured_outputs": {"json": json.dumps(ONE), "disable_fallback": False}},
    ],
)
def test_each_way_to_give_a_format_is_enforced(post, body):
    assert content(post(CHAT, saying({"{}": 9, "1": 1}), **body)) == "1"


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"top_k": -1, "min_tokens": 0, "cache_prompt": True, "mirostat": 0, "grammar": ""}, {}),
        ({"repetition_penalty": 3}, {"repeat_penalty": 3}),
        ({"mirostat": 2, "mirostat_tau": 0.5}, {"mirostat": {"tau": 0.5}}),
        ({"reasoning_effort": "minimal"}, {"reasoning": 64}),
        ({"chat_template_kwargs": {"enable_thinking": True}}, {"reasoning": True}),
        ({"reasoning": {"effort": None, "summary": None}}, {}),
        ({"messages": [HELLO[0] | {"name": "Ann"}]}, {}),
    ],
)
def test_their_fields_mean_ours(post, theirs, ours):
    one, other = (post(CHAT, endless, max_tokens=12, **body) for body in (theirs, ours))
    assert one.choices == other.choices


@pytest.mark.parametrize("seed", [-1, -2, 2**63 - 1, 2**64 - 1])
def test_the_seed_that_is_reported_replays(post, seed):
    first, second = (post(CHAT, endless, max_tokens=40, seed=seed) for _ in range(2))
    assert (content(first) == content(second)) == (seed != -1)
    assert content(post(CHAT, max_tokens=40, seed=first.shortlist["seed"])) == content(first)


def test_max_tokens_of_minus_one_fills_the_context():
    with scripted_server(cells=600) as scripted:
        reply = strictly(scripted.addresses["http"], CHAT, messages=HELLO, max_tokens=-1)
    assert reply.usage.total_tokens == 600


@pytest.mark.parametrize(("total", "reasoning"), [(1, 0), (10, 7), (400, 256)])
def test_max_completion_tokens_counts_the_reasoning(post, total, reasoning):
    usage = post(CHAT, endless, reasoning=True, max_completion_tokens=total).usage
    assert usage.completion_tokens == total
    assert usage.completion_tokens_details.reasoning_tokens == reasoning


def test_the_answer_gets_what_the_reasoning_leaves(post):
    script = lambda text: endless(text) if text else saying({"": 1})(text)  # noqa: E731
    assert len(content(post(CHAT, script, reasoning=True, max_completion_tokens=10))) == 10


def test_with_include_usage_the_other_chunks_have_null(post):
    *chunks, last = post(CHAT, max_tokens=2, stream=True, stream_options={"include_usage": True})
    assert all("usage" in chunk.model_fields_set and not chunk.usage for chunk in chunks)
    assert last.usage.completion_tokens == 2


@pytest.mark.parametrize(
    "body",
    [
        {"messages": [{"role": "user", "content": "a" * size}], **more}
        for size, more in [
            (5000, {}),
            (10**5, {}),
            (5000, {"max_tokens": 99}),
            (4090, {"reasoning": 99}),
            (4000, {"tools": [{"name": "f"}]}),
        ]
    ],
)
def test_what_does_not_fit_the_context_has_openais_code(api, body):
    with pytest.raises(openai.BadRequestError) as refusal:
        api.post(f"/{CHAT}", cast_to=object, body=body)
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("route", "field"),
    [(CHAT, "max_tokens"), (CHAT, "max_completion_tokens"), ("responses", "max_output_tokens")],
)
@pytest.mark.parametrize("effort", ["none", "max"])
def test_a_cap_larger_than_the_context_is_answered(post, route, field, effort):
    reply = post(route, saying({"Yes": 1}), reasoning_effort=effort, regex="Yes", **{field: 32000})
    assert (reply.choices[0].message.content if route == CHAT else reply.output_text) == "Yes"


@pytest.mark.parametrize(("reasoning", "temperature"), [(False, None), (True, 0.3)])
def test_exhaustive_keeps_the_sampling_options_only_for_reasoning(reasoning, temperature):
    body = {"messages": HELLO, "choices": ["a"], "method": "exhaustive", "reasoning": reasoning}
    for own, defaults in (({"temperature": 0.3}, Defaults()), ({}, Defaults(4, 0.3))):
        data = json.dumps(body | own).encode()
        [request] = read_completion(data, "identity", f"/v1/{CHAT}", defaults).requests
        assert (request.sampling and request.sampling.temperature) == temperature
        assert request.samples == 1


def test_a_cap_of_minus_one_is_no_cap_whatever_the_operators_default():
    def read(defaults, **cap):
        data = json.dumps({"messages": HELLO, **cap}).encode()
        return read_completion(data, "identity", f"/v1/{CHAT}", defaults).requests[0].max_tokens

    for defaults, expected in ((Defaults(), None), (Defaults(max_tokens=7), 7)):
        assert read(defaults, max_tokens=-1) is None and read(defaults) == expected
        assert read(defaults, n_predict=-1, max_tokens=9) == 9


def test_each_of_several_prompts_has_its_n_choices(post, api, scripted):
    body, prompts = {"n": 2, "max_tokens": 5, "seed": 3, "temperature": 1}, ["a", "bb"]
    alone = [post("completions", prompt=prompt, **body) for prompt in prompts]
    before = scripted.metric("completion_tokens_total")
    both = post("completions", prompt=prompts, **body)
    assert [c.text for c in both.choices] == [c.text for each in alone for c in each.choices]
    assert [c.index for c in both.choices] == [0, 1, 2, 3] and len(both.shortlist["prompts"]) == 2
    assert both.usage.prompt_tokens == 3 and both.usage.completion_tokens == 20
    chunks = list(api.completions.create(model="any", prompt=prompts, stream=True, **body))
    assert scripted.metric("completion_tokens_total") - before >= 20
    texts = [
        "".join(c.choices[0].text for c in chunks if c.choices[0].index == n) for n in range(4)
    ]
    assert sorted(texts) == sorted(c.text for c in both.choices)


@pytest.fixture(scope="module")
def operated():
    defaults = {"default_best_of": 8, "default_temperature": 1.5, "default_max_tokens": 10**6}
    network = {"cors_origin": ["HTTPS://app.example:443/"], **defaults}
    with scripted_server(network=network) as scripted:
        scripted.model.script = saying({"a": 1, "b": 2})
        yield scripted.addresses["http"]


def test_the_operators_defaults_apply_and_are_reported(operated):
    plain = {"messages": HELLO, "temperature": None, "checks": "text == 'a'"}
    reply = strictly(operated, CHAT, **plain)
    assert reply.shortlist["defaults"] == {"best_of": 8, "temperature": 1.5, "max_tokens": 10**6}
    assert [c.message.content for c in reply.choices] == ["a"]
    assert len(reply.shortlist["candidates"]) == 8
    chunks = strictly(operated, CHAT, **plain, stream=True)
    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == "a"
    assert chunks[-1].shortlist["defaults"] == reply.shortlist["defaults"]
    assert strictly(operated, "responses", input="Go", checks="text == 'a'").output_text == "a"
    assert len(strictly(operated, "responses", input="Go", n=2).shortlist["candidates"]) == 2
    again = strictly(operated, CHAT, **plain, best_of=1, seed=reply.choices[0].shortlist["seed"])
    assert content(again) == "a" and len(again.shortlist["candidates"]) == 1
    (refused,) = strictly(operated, CHAT, **plain | {"checks": "false"}).choices
    assert refused.message.refusal


@pytest.mark.parametrize(
    "own",
    [
        {"n": 9},
        {"temperature": 0},
        {"n": 2, "fill": True},
        {"method": "exhaustive", "choices": ["a", "b"], "temperature": None},
    ],
)
def test_the_default_pool_gives_way_to_a_request_that_has_its_own(operated, own):
    with connect(operated) as api:
        reply = api.chat.completions.create(model="any", messages=HELLO, extra_body=own)
    assert "best_of" not in reply.shortlist["defaults"]


def send(address, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(address, timeout=30)
    try:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, path, body and json.dumps(body), named)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
    finally:
        connection.close()


def test_only_listed_origins_may_call_from_a_browser(operated, scripted):
    ours, asked = "https://app.example", {"access_control_request_headers": "authorization"}
    status, headers, _ = send(operated, "OPTIONS", f"/v1/{CHAT}", origin=ours, **asked)
    assert (status, headers["access-control-allow-headers"]) == (204, "authorization")
    for body in ({"messages": HELLO, "stream": True}, {"messages": []}):
        headers = send(operated, "POST", f"/v1/{CHAT}", body, origin=ours)[1]
        assert headers["access-control-allow-origin"] == ours
    for address, origin in ((operated, f"{ours}.org"), (scripted.addresses["http"], ours)):
        status, headers, text = send(address, "OPTIONS", f"/v1/{CHAT}", origin=origin, **asked)
        assert status == 403 and "--cors-origin" in text
        assert "access-control-allow-origin" not in headers


def test_health_needs_no_token_and_fails_once_the_server_drains():
    with scripted_server(tokens=["secret"], network={"grace": 30}) as scripted:
        address = scripted.addresses["http"]
        assert send(address, "GET", "/health")[::2] == (200, '{"status": "ok"}')
        scripted.server._admission.close()
        assert send(address, "GET", "/health")[0] == 503


def test_options_that_could_have_no_effect_are_refused():
    assert "--http" in shortlist_process("serve", "--default-best-of", 8, status=1).stderr
    with (
        pytest.raises(SetupError, match="a scheme and a host"),
        scripted_server(network={"cors_origin": ["app.example"]}),
    ):
        pass
