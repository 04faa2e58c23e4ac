"""Values at the edge of what native code takes, against a server in a process of its own."""

import math

import pytest

from harness.servers import Shortlist
from shortlist_client import CallError
from tests.support.scripted import respond
from tests.support.tiny_models import write_tiny_model
from tests.support.tools import ENVIRONMENT

RUN = "a" * 300_000


def serving(model, *options):
    return Shortlist("--model", model, "--threads", 1, *options, env=ENVIRONMENT)


@pytest.fixture(scope="module")
def regex_client(tmp_path_factory):
    """Its model's pre-tokenizer is one that llama.cpp gives to std::regex."""
    path = tmp_path_factory.mktemp("regex") / "tiny.gguf"
    write_tiny_model(path, "llama", pre_tokenizer="gpt-4o", template="{{ messages[0].content }}")
    with serving(path) as server, server.client(retries=0) as client:
        yield client
        assert not server.events("fault")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("field", "prompt", "options"),
    [
        ("text", RUN, {"raw": True}),
        ("chat", RUN, {}),
        ("chat", f"</s>{RUN}", {}),
        ("constraint.choices.options", "Hi", {"choices": [RUN, "no"], "method": "exhaustive"}),
    ],
    ids=["text", "chat", "chat with a control token", "options"],
)
def test_a_run_that_would_overflow_the_stack_is_refused(regex_client, field, prompt, options):
    with pytest.raises(CallError, match="has a run of 300000 letters") as caught:
        regex_client.generate(prompt, **options)
    assert caught.value.field == field


@pytest.mark.parametrize(
    "sampling",
    [
        {"temperature": 1e-45, "top_k": 2**31 - 1, "top_p": 1e-45, "min_p": 1},
        {"temperature": 1e-45, "repeat_penalty": 100, "frequency_penalty": -100},
        {"temperature": 100, "repeat_penalty": 0.011, "presence_penalty": 100, "min_p": 1e-45},
    ],
)
def test_the_most_extreme_sampling_gives_finite_scores(regex_client, sampling):
    response = respond(regex_client, "\0", n=4, max_tokens=8, **sampling)
    assert all(math.isfinite(candidate.scores.logprob) for candidate in response.candidates)


@pytest.mark.slow
@pytest.mark.parametrize(("context", "replay"), [(16, "exact"), (64, "fast")])
def test_the_smallest_contexts_serve_a_small_call(tiny_model, context, replay):
    with (
        serving(tiny_model, "--context", context, "--replay", replay) as server,
        server.client(retries=0) as client,
    ):
        assert len(respond(client, "Hi", n=8, seed=1).candidates) == 8
        with pytest.raises(CallError, match=f"the context holds {context}"):
            client.generate("Hi" * context)
