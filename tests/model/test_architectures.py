"""Scores against a plain forward pass, also for models that cannot trim a sequence."""

import math
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import llama_cpp
import numpy as np
import pytest

from harness.architectures import SHORT_CONTEXT, Shape
from harness.prompts import filler
from harness.servers import Shortlist, require_all_free
from shortlist.model.context import KernelContext
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import respond
from tests.support.tiny_models import write_tiny_model


def plain_model(path, context=1024):
    """llama-cpp-python's own high-level class, which shares no code with ours."""
    threads = {"n_threads": 1, "n_threads_batch": 1}
    return closing(
        llama_cpp.Llama(str(path), n_ctx=context, logits_all=True, verbose=False, **threads)
    )


def plain_logprobs(plain, prompt, candidate, *, has_read_prompt=False):
    start, answer = plain.tokenize(prompt.encode()), [token.id for token in candidate.tokens]
    plain.n_tokens = len(start) if has_read_prompt else 0
    plain.eval((start + answer)[plain.n_tokens :])
    rows = plain.logits_to_logprobs(plain.scores[len(start) - 1 : len(start) + len(answer) - 1])
    return [float(row[token]) for row, token in zip(rows, answer, strict=True)]


def one_pass_logprobs(path, prompt, candidate):
    """With no engine, but on our kernels: llama.cpp's round quantized products otherwise."""
    with closing(Weights(path, own_kernels=True)) as weights:
        vocabulary, answer = weights.vocabulary, [token.id for token in candidate.tokens]
        with closing(KernelContext(weights, cells=256, sequences=1, threads=1)) as model:
            span = Span(0, vocabulary.tokenize(prompt) + answer[:-1], len(answer))
            rows = llama_cpp.Llama.logits_to_logprobs(np.array(model.decode([span])))
    return [float(row[token]) for row, token in zip(rows, answer, strict=True)], rows


def test_scores_agree_with_a_plain_forward_pass(client, model_path):
    prompt, options = "Paris is the capital of", {"raw": True, "token_logprobs": True, "seed": 3}
    response = respond(client, prompt, regex=r" [A-Z][a-z]{3,8}, a land in \w{3,9}", n=3, **options)
    for candidate in response.candidates:
        expected, rows = one_pass_logprobs(model_path, prompt, candidate)
        scores = candidate.scores
        assert [token.logprob for token in candidate.tokens] == pytest.approx(expected, abs=1e-3)
        assert scores.logprob == pytest.approx(sum(token.logprob for token in candidate.tokens))
        assert scores.perplexity == pytest.approx(math.exp(-scores.logprob / len(expected)))
        uniform = -math.log(rows.shape[1])
        assert scores.self_certainty == pytest.approx(uniform - rows.mean(), abs=1e-3)
        assert scores.logprob < scores.constraint_logprob < 0


@pytest.mark.slow
def test_after_a_long_prompt_scores_are_close_to_llama_cpps_own(client, model_path):
    start, ending = f"The password is zebra lamp. {filler(40, 0)}", " The password is"
    options = {"regex": " zebra lamp[a-z .]{30}", "token_logprobs": True, "seed": 3, "n": 3}
    response = respond(client, start + ending, raw=True, **options)
    assert response.usage.prompt_tokens > 400
    with plain_model(model_path) as plain:
        for place, candidate in enumerate(response.candidates):
            found = [token.logprob for token in candidate.tokens]
            expected = plain_logprobs(plain, start + ending, candidate, has_read_prompt=place > 0)
            assert found == pytest.approx(expected, abs=0.3)
        forgetful = plain_logprobs(plain, filler(40, 0) + ending, candidate)
    assert found != pytest.approx(forgetful, abs=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "replay", "own", "stock"),
    [
        ("mamba", pb.REPLAY_BEST_EFFORT, ["F32"], ["recurrent layers"]),
        ("jamba", pb.REPLAY_BEST_EFFORT, ["attention", "F32"], ["recurrent layers"]),
        ("qwen35", pb.REPLAY_EXACT, ["attention", "F32"], ["recurrent layers"]),
        ("gemma2", pb.REPLAY_EXACT, ["attention", "F32"], []),
        ("gpt-oss", pb.REPLAY_EXACT, ["attention", "experts", "F32"], []),
    ],
)
def test_recurrent_hybrid_and_sliding_window_models(architecture, replay, own, stock, tmp_path):
    layers = 4 if architecture == "qwen35" else 2
    path = write_tiny_model(tmp_path / "tiny.gguf", architecture, Shape(layers=layers))
    shape = ("--context", 1024, "--sequences", 10, "--max-running", 3, "--threads", 1)
    with Shortlist("--model", path, *shape) as server, server.client() as client:

        def ask(prompt):
            options = {"regex": "[a-z]{4}-fixed-[a-z]{6}", "max_tokens": 20, "token_logprobs": True}
            return prompt, respond(client, prompt, raw=True, n=12, seed=1, **options)

        start = filler(4, 0)
        calls = [ask(start + ending) for ending in (" one", " one", " two", " six")]
        usages = [response.usage for _, response in calls]
        whole, shared = usages[0].prompt_tokens, usages[0].prompt_tokens - len("one")
        assert [usage.cached_prompt_tokens for usage in usages] == [0, whole - 1, 0, shared]
        with ThreadPoolExecutor(4) as pool:
            calls += pool.map(ask, [start + " ten", start[:90], filler(5, 1), "x"])
        require_all_free(server)
        kernels = client.server_info().kernels
    assert (kernels.own, kernels.stock) == (own, stock)
    with plain_model(path) as plain:
        for prompt, response in calls:
            assert response.replay == replay
            for candidate in response.candidates[::5]:
                found = [token.logprob for token in candidate.tokens]
                assert found == pytest.approx(plain_logprobs(plain, prompt, candidate), abs=0.02)


def test_longrope_uses_the_factors_of_the_whole_context_for_all_of_a_prompt(tmp_path):
    path, prompt = write_tiny_model(tmp_path / "tiny.gguf", "phi4-mini"), filler(5, 0)
    with Shortlist("--model", path, "--context", 1024) as server, server.client() as client:
        options = {"regex": "[a-z]{8}", "token_logprobs": True, "max_tokens": 8}
        response = respond(client, prompt, raw=True, seed=1, **options)
    assert response.replay == pb.REPLAY_EXACT and 256 < response.usage.prompt_tokens < SHORT_CONTEXT
    found = [token.logprob for token in response.best.tokens]
    with plain_model(path) as plain, plain_model(path, SHORT_CONTEXT) as short:
        assert found == pytest.approx(plain_logprobs(plain, prompt, response.best), abs=0.01)
        assert found != pytest.approx(plain_logprobs(short, prompt, response.best), abs=0.2)
