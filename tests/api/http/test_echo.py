"""`echo`, prompts of token ids, and the tokens that `logprobs` lists."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from harness.servers import fetch
from tests.support.scripted import END, PIECES, VOCABULARY, logits_for, scripted_server

TURN = len(PIECES)
A, B = b"ab"
GRADING = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
"""As lm-evaluation-harness asks for a text's likelihood."""


def alternating(text):
    """Three times as likely to change its letter as to repeat it, and ends after two b's.

    After an exclamation mark, it writes a control token.
    """
    changes = {"b": 0.75, "a": 0.25} if text.endswith(b"a") else {"a": 0.75, "b": 0.25}
    logits = logits_for({END: 1} if text.endswith(b"bb") else changes)
    return np.append(logits, np.float32(0 if text.endswith(b"!") else -30))


@pytest.fixture(scope="module")
def scripted():
    controls = {"<|turn|>": TURN, "<|end|>": END}
    vocabulary = replace(VOCABULARY, pieces=[*PIECES, b""], controls=controls)
    with scripted_server(vocabulary=vocabulary, script=alternating) as scripted:
        yield scripted


def complete(address, **body):
    """The choices. Those of a stream are joined."""
    text = fetch(f"http://{address}/v1/completions", GRADING | body)
    if not body.get("stream"):
        return json.loads(text)["choices"]
    joined = {}
    for frame in text.split("\n\n")[:-2]:
        (choice,) = json.loads(frame.removeprefix("data: "))["choices"]
        so_far = joined.get(choice["index"], {"text": ""})["text"]
        joined[choice["index"]] = choice | {"text": so_far + choice["text"]}
    return list(joined.values())


@pytest.fixture
def ask(scripted):
    return lambda **body: complete(scripted.addresses["http"], **body)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("max_tokens", [0, 1])
@pytest.mark.parametrize("prompt", ["aab", [A, A, B]])
def test_the_prompts_tokens_come_first_with_their_logprobs(ask, prompt, max_tokens, stream):
    (choice,) = ask(prompt=prompt, max_tokens=max_tokens, stream=stream)
    listed, text = choice["logprobs"], "aaba"[: 3 + max_tokens]
    assert (choice["text"], choice["finish_reason"]) == (text, "length")
    assert (listed["tokens"], listed["text_offset"]) == ([*text], [*range(len(text))])
    first, *rest = listed["token_logprobs"]
    assert first is listed["top_logprobs"][0] is None
    assert [*map(math.exp, rest)] == pytest.approx([0.25, 0.75, 0.75][: len(rest)], abs=1e-4)
    assert [[*top] for top in listed["top_logprobs"][1:3]] == [["b", "a"], ["b"]]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("max_tokens", [0, 1])
def test_each_of_several_prompts_has_its_own(ask, max_tokens, stream):
    prompts, body = [[A], [B, A, A], [A, B]], {"max_tokens": max_tokens, "n": 2}
    choices = ask(prompt=prompts, stream=stream, **body)
    alone = [choice["logprobs"] for prompt in prompts for choice in ask(prompt=prompt, **body)]
    assert [(c["index"], c["logprobs"]) for c in choices] == [*enumerate(alone)]


def test_an_end_token_is_listed_by_name_in_the_prompt_and_as_the_answer(ask):
    """The harness cuts off the last token, whatever it is."""
    (choice,) = ask(prompt=[END, B, B, END, TURN, B, B])
    assert choice["logprobs"]["tokens"] == [
        "<|end|>",
        *"bb",
        "<|end|>",
        "<|turn|>",
        *"bb",
        "<|end|>",
    ]
    assert choice["logprobs"]["token_logprobs"][3] == pytest.approx(0, abs=1e-4)
    assert (choice["text"], choice["finish_reason"]) == ("<|end|>bb<|end|><|turn|>bb", "stop")


def test_a_control_token_in_an_answer_has_its_name(scripted, ask, post):
    (choice,) = ask(prompt="!", echo=False)
    assert (choice["text"], choice["logprobs"]["tokens"]) == ("", ["<|turn|>"])
    assert [*choice["logprobs"]["top_logprobs"][0]] == ["<|turn|>"]
    messages = [{"role": "user", "content": "Go"}, {"role": "assistant", "content": "\x02!"}]
    body = {"continue_final_message": True, "temperature": 0, "max_tokens": 1, "top_logprobs": 1}
    (in_chat,) = post("chat/completions", messages=messages, **body).choices[0].logprobs.content
    (in_response,) = post("responses", input=messages, **body).output[0].content[0].logprobs
    assert {each.token for e in (in_chat, in_response) for each in (e, *e.top_logprobs)} == {
        "<|turn|>"
    }


@pytest.mark.parametrize("stream", [False, True])
def test_echo_alone_repeats_the_text_and_ids_alone_are_continued(ask, stream):
    body = {"logprobs": None, "max_tokens": 2, "stream": stream}
    for prompt in ("éa", [*"éa".encode()]):
        (echoed,), (plain,) = ask(prompt=prompt, **body), ask(prompt=prompt, echo=False, **body)
        assert (echoed["text"], echoed["logprobs"], plain["text"]) == ("éaba", None, "ba")


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("prompt", {"prompt": [TURN + 1]}),
        ("prompt[1]", {"prompt": [[A], [-1]]}),
        ("prompt", {"prompt": [A, "b"]}),
        ("prompt", {"prompt": [A] * 5000}),
        ("prompt", {"prompt": [A], "checks": "source.contains(text)"}),
        ("max_tokens", {"prompt": "a", "max_tokens": 0, "regex": "a"}),
        ("max_tokens", {"prompt": "a", "max_tokens": 0, "checks": "false"}),
        ("time_budget", {"prompt": "ab" * 1000, "time_budget": 1e-9}),
    ],
)
def test_what_cannot_be_scored_is_refused(refusal, field, body):
    assert refusal("completions", **GRADING | body)["param"] == field


def test_on_a_real_model_the_logprobs_are_those_of_rank(server, client):
    context = "<|im_start|>user\nName the capital of France.<|im_end|>\n<|im_start|>"
    answer = "assistant\nThe capital of France is Zürich 🦉."
    options = {"raw": True, "token_logprobs": True, "top_logprobs": 1}
    (ranked,) = client.rank(context, [answer], **options).response.candidates
    *tokens, _ = ranked.tokens
    ids = [1, 4093, 198, 5820, 260, 3575, 282, 4649, 30, 2, 198, 1, *(t.id for t in tokens)]
    for prompt in (context + answer, ids):
        (choice,) = complete(server.address("http"), prompt=prompt)
        listed, own = choice["logprobs"], slice(len(ids) - len(tokens), -1)
        assert choice["text"].startswith(context + answer) and len(listed["tokens"]) == len(ids) + 1
        assert listed["token_logprobs"][own] == pytest.approx([t.logprob for t in tokens], abs=1e-4)
        likeliest = [max(top.values()) for top in listed["top_logprobs"][own]]
        assert likeliest == pytest.approx([t.likeliest[0].logprob for t in tokens], abs=1e-4)
        assert choice["text"][listed["text_offset"][-2] :].startswith(".")
