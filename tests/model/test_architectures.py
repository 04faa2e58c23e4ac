"""Scores against a plain forward pass, also for models that cannot trim a sequence."""

import math
from concurrent.futures import ThreadPoolExecutor

import llama_cpp
import pytest

from benchmarks.datasets import filler
from benchmarks.servers import Shortlist
from benchmarks.soak import require_all_free
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import respond
from tests.support.tiny_models import write_tiny_model


def plain_logprobs(path, prompt, candidate):
    """Through llama-cpp-python's own high-level class, which shares no code with ours."""
    plain = llama_cpp.Llama(str(path), n_ctx=1024, logits_all=True, flash_attn=True, verbose=False)
    start, answer = plain.tokenize(prompt.encode()), [token.id for token in candidate.tokens]
    plain.eval(start + answer)
    rows = plain.logits_to_logprobs(plain.scores[len(start) - 1 : len(start) + len(answer) - 1])
    plain.close()
    return [float(row[token]) for row, token in zip(rows, answer, strict=True)], rows


def test_scores_agree_with_a_plain_forward_pass(client, model_path):
    prompt, options = "Paris is the capital of", {"raw": True, "token_logprobs": True, "seed": 3}
    response = respond(client, prompt, regex=r" [A-Z][a-z]{3,8}, a land in \w{3,9}", n=3, **options)
    for candidate in response.candidates:
        expected, rows = plain_logprobs(model_path, prompt, candidate)
        scores = candidate.scores
        assert [token.logprob for token in candidate.tokens] == pytest.approx(expected, abs=1e-3)
        assert scores.logprob == pytest.approx(sum(token.logprob for token in candidate.tokens))
        assert scores.perplexity == pytest.approx(math.exp(-scores.logprob / len(expected)))
        uniform = -math.log(rows.shape[1])
        assert scores.self_certainty == pytest.approx(uniform - rows.mean(), abs=1e-3)
        assert scores.logprob < scores.constraint_logprob < 0


@pytest.mark.parametrize("architecture", ["mamba", "jamba", "gemma2"])
def test_recurrent_hybrid_and_sliding_window_models(architecture, tmp_path):
    path = write_tiny_model(tmp_path / "tiny.gguf", architecture)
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
    for prompt, response in calls:
        assert response.replay == pb.REPLAY_BEST_EFFORT
        for candidate in response.candidates[::5]:
            expected, _ = plain_logprobs(path, prompt, candidate)
            assert [token.logprob for token in candidate.tokens] == pytest.approx(
                expected, abs=0.02
            )
