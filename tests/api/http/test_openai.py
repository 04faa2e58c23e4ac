"""Through the official `openai` package."""

import json
import math

import openai
import pytest
from pydantic import BaseModel

from harness.servers import eventually
from shortlist import limits
from tests.support.scripted import endless, saying
from tests.support.strict import connect

HELLO = [{"role": "user", "content": "Invent a boat name"}]


@pytest.fixture(scope="module")
def real(server):
    with connect(server.address("http")) as real:
        yield real


@pytest.fixture
def chat(scripted):
    def chat(script=endless, **body):
        scripted.model.script = script
        defaults = {"model": "any", "messages": HELLO, "seed": 1, "temperature": 1}
        return api.chat.completions.create(**defaults | body)

    with connect(scripted.addresses["http"]) as api:
        yield chat


def test_best_of_with_fill_samples_only_until_n_are_valid(chat):
    ours = {"best_of": 30, "fill": True, "distinct": True, "judges": {"ok": "Is it?"}}
    reply = chat(n=3, max_tokens=12, extra_body=ours | {"time_budget": 60})
    assert len({choice.message.content for choice in reply.choices}) == 3
    assert all(0 < choice.shortlist["scores"]["judges"]["ok"] < 1 for choice in reply.choices)
    assert sum(candidate["valid"] for candidate in reply.shortlist["candidates"]) < 6
    assert reply.shortlist["partial"] is False
    with pytest.raises(openai.BadRequestError, match="scorer"):
        chat(extra_body={"scorer": "len"})


def test_n_choices_are_those_of_grpc_best_first(real, client):
    reply = real.chat.completions.create(model="gpt-x", messages=HELLO, n=4, seed=7, max_tokens=6)
    response = client.generate(HELLO, n=4, seed=7, max_tokens=6).response
    ranked = [response.candidates[index] for index in response.ranking]
    assert [(c.index, c.message.content, c.shortlist["seed"]) for c in reply.choices] == [
        (place, candidate.text, candidate.seed) for place, candidate in enumerate(ranked)
    ]
    assert reply.shortlist["ranking"] == list(response.ranking)
    assert reply.system_fingerprint == response.fingerprint
    assert (
        reply.usage.total_tokens == response.usage.prompt_tokens + response.usage.completion_tokens
    )


def test_pydantic_parsing_streamed_and_not(real):
    class Verdict(BaseModel):
        cold: bool

    body = {"model": "any", "messages": HELLO, "response_format": Verdict, "n": 2, "seed": 1}
    parsed = real.chat.completions.parse(**body)
    with real.chat.completions.stream(**body) as stream:
        streamed = stream.get_final_completion()
    assert all(isinstance(c.message.parsed, Verdict) for c in parsed.choices + streamed.choices)


def test_completions_with_logprobs_and_a_stop(real):
    body = {"model": "any", "prompt": "1, 2, 3,", "temperature": 0, "stop": "6", "max_tokens": 12}
    (choice,) = real.completions.create(logprobs=3, **body).choices
    assert (choice.text, choice.finish_reason) == (" 4, 5, ", "stop")
    assert choice.logprobs.tokens[:2] == [" ", "4"] and choice.logprobs.text_offset[:3] == [0, 1, 2]
    assert max(choice.logprobs.top_logprobs[1].values()) == choice.logprobs.token_logprobs[1]
    chunks = real.completions.create(stream=True, **body)
    assert "".join(chunk.choices[0].text for chunk in chunks) == choice.text


def test_models(real, client):
    assert [model.id for model in real.models.list()] == [client.server_info().model]
    assert real.models.retrieve("any/name").id == client.server_info().model


def test_a_stream_joins_to_the_same_choices_and_ends_with_usage(chat):
    script = saying({"🦉né": 1, "long enough to cut": 1})
    body = {"n": 6, "max_completion_tokens": 9}
    *chunks, last = chat(script, stream=True, stream_options={"include_usage": True}, **body)
    whole = chat(script, **body)
    assert last.usage.completion_tokens == whole.usage.completion_tokens and not last.choices
    assert chunks[-1].shortlist["ranking"] == whole.shortlist["ranking"]
    for choice in whole.choices:
        own = [c.choices[0] for c in chunks if c.choices[0].index == choice.shortlist["index"]]
        assert "".join(part.delta.content for part in own) == choice.message.content
        assert [part.finish_reason for part in own if part.finish_reason] == [choice.finish_reason]
    assert {choice.finish_reason for choice in whole.choices} == {"stop", "length"}


def test_best_of_returns_only_valid_choices_and_n_returns_all(chat):
    script, rule = saying({"a": 1, "b": 3}), {"checks": ["text == 'a'"]}
    best = chat(script, n=2, extra_body={"best_of": 16, **rule})
    assert [choice.message.content for choice in best.choices] == ["a", "a"]
    validity = [choice.shortlist["valid"] for choice in chat(script, n=16, extra_body=rule).choices]
    assert len(validity) == 16 and validity == sorted(validity, reverse=True) and not validity[-1]
    hopeless = chat(script, extra_body={"best_of": 2, "checks": "false"})
    assert not hopeless.choices and "false" in hopeless.shortlist["candidates"][0]["invalid_reason"]


def test_chat_logprobs_content_parts_and_harmless_parameters(chat):
    messages = [{"role": "developer", "content": [{"type": "text", "text": "Hi"}]}, *HELLO]
    harmless = {"user": "u", "tools": [], "logit_bias": {}, "stop": None}
    script = saying({"a": 0.75, "b": 0.25})
    reply = chat(
        script, messages=messages, temperature=0, logprobs=True, top_logprobs=2, **harmless
    )
    (token,) = reply.choices[0].logprobs.content
    assert (token.bytes, [other.token for other in token.top_logprobs]) == ([97], ["a", "b"])
    assert token.logprob == pytest.approx(math.log(0.75), abs=1e-5)


@pytest.mark.parametrize("as_in_vllm", [{}, {"add_generation_prompt": False}])
def test_a_final_message_is_continued(chat, as_in_vllm):
    messages = [*HELLO, {"role": "assistant", "content": "Sea"}]
    body = {"continue_final_message": True, **as_in_vllm}
    reply = chat(saying({"gull": 9, "Seal": 1}), messages=messages, extra_body=body)
    assert reply.choices[0].message.content == "l"


def test_json_object(chat):
    reply = chat(saying({"no": 9, "{}": 1}), response_format={"type": "json_object"})
    assert json.loads(reply.choices[0].message.content) == {}


@pytest.mark.parametrize(
    ("param", "body"),
    [
        ("best_of", {"best_of": 2, "n": 3}),
        ("logit_bias", {"logit_bias": {"1": 5}}),
        ("tools[0].name", {"tools": [{"type": "function"}]}),
        ("functions", {"functions": [{"name": "f"}]}),
        ("chat_template_kwargs", {"chat_template_kwargs": {"x": "Be brief."}}),
        ("guided_regex", {"guided_regex": "a", "regex": "b"}),
        ("max_tokens", {"max_tokens": -2}),
        ("add_generation_prompt", {"add_generation_prompt": False}),
        ("temprature", {"temprature": 0}),
        ("n", {"n": limits.MAX_N + 1}),
        ("n", {"n": "many"}),
        ("seed", {"seed": 2**64}),
        ("stream", {"stream": "yes"}),
        ("top_p", {"top_p": 2, "stream": True}),
        (
            "messages[0].content",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        ),
        ("messages[0].role", {"messages": [{"role": "function", "content": "x"}]}),
        ("response_format", {"response_format": {"type": "yaml"}}),
        ("request", {"source": "a" * limits.MAX_REQUEST_BYTES}),
    ],
)
def test_what_cannot_be_honoured_is_refused(chat, param, body):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(extra_body=body)
    assert (refusal.value.param, refusal.value.type) == (param, "invalid_request_error")


@pytest.mark.parametrize(
    "body", [b"", b"[]", b"\xff", b"[" * 99_999, b'{"prompt": "\\ud800"}'], ids=range(5)
)
def test_a_body_that_is_not_a_request_is_refused(scripted, body):
    with connect(scripted.addresses["http"]) as api, pytest.raises(openai.BadRequestError):
        api.post("/completions", cast_to=object, content=body)


def test_hanging_up_cancels_the_request(chat, scripted):
    scripted.model.hold()
    chat(stream=True, max_tokens=3000).close()
    with pytest.raises(openai.APITimeoutError):
        chat(max_tokens=500, timeout=0.3)
    eventually(lambda: scripted.metric("admitted") == 0)


def test_the_real_model_answers_under_a_cap_larger_than_its_context(real):
    messages = [{"role": "user", "content": "Is ice cold?"}]
    (choice,) = real.chat.completions.create(
        model="any", messages=messages, max_tokens=32000, temperature=0, stop="."
    ).choices
    assert choice.finish_reason == "stop" and "cold" in choice.message.content.lower()
