"""Families of models in miniature: llama.cpp's logits, and the replay that each claims."""

import random
from contextlib import closing
from dataclasses import dataclass
from functools import cache

import llama_cpp
import numpy as np
import pytest

from harness.architectures import SHORT_CONTEXT, WINDOW, Shape
from harness.quantized import quantize
from shortlist.engine.sampler import SamplerSettings
from shortlist.model.context import KernelContext
from shortlist.model.protocol import Span, StepCost
from shortlist.model.weights import Weights
from shortlist.types.response import Replay
from tests.support.loading import loaded_model, needs_our_products
from tests.support.replaying import replays
from tests.support.tiny_models import TOKENS, write_tiny_model
from tests.support.traffic import Call, run_idle, run_traffic

PROMPT = random.Random(0).choices(range(len(TOKENS)), k=SHORT_CONTEXT + 64)
ROUNDING = 0.02  # Of the cache, to F16. The logits' standard deviation is 1.2.
K_FORMATS = ("Q4_K", "Q6_K")
WITH_EXPERTS = ("experts", "F32", *K_FORMATS)


@dataclass(frozen=True)
class Family:
    shape: Shape
    file_type: str
    own: tuple[str, ...]
    stock: tuple[str, ...]
    mistake: dict
    """A setting that is a little wrong, which the comparison has to notice."""


FAMILIES = {
    "qwen3": Family(Shape(256, 4, 2, 128), "Q4_K_M", K_FORMATS, (), {"qwen3.rope.freq_base": 9e5}),
    "qwen35": Family(
        Shape(256, 2, 1, 256, layers=4, expansion=1),
        *("Q4_K_M", K_FORMATS, ("recurrent layers",)),
        {"qwen35.rope.freq_base": 1e6},
    ),
    "qwen3moe": Family(
        Shape(256, 4, 2, 128, expansion=1, experts=8, chosen_experts=3),
        *("Q4_K_M", ("experts", "F32", "Q4_K", "Q5_K", "Q6_K", "Q8_0"), ()),
        {"qwen3moe.expert_used_count": 2},
    ),
    "qwen35moe": Family(
        Shape(256, 2, 1, 256, layers=4, expansion=1),
        *("Q4_K_M", WITH_EXPERTS, ("recurrent layers",)),
        {"qwen35moe.expert_used_count": 3},
    ),
    "gemma3": Family(
        Shape(256, 2, 1, 256, layers=6, expansion=1),
        *("Q4_K_M", K_FORMATS, ()),
        {"gemma3.attention.sliding_window": WINDOW + 1},
    ),
    "gpt-oss": Family(
        Shape(256, 8, 1, 64, expansion=1),
        *("MXFP4_MOE", ("experts", "F32", "MXFP4", "Q8_0"), ()),
        {"gpt-oss.attention.sliding_window": WINDOW + 1},
    ),
    "phi4-mini": Family(
        Shape(384, 3, 1, 128, expansion=1),
        *("Q8_0", ("Q8_0",), ()),
        {"phi3.rope.scaling.original_context_length": 2 * SHORT_CONTEXT},
    ),
    "lfm2": Family(
        Shape(256, 4, 1, 64, layers=3),
        *("Q4_K_M", K_FORMATS, ("recurrent layers",)),
        {"lfm2.rope.freq_base": 1e5},
    ),
    "lfm2moe": Family(
        Shape(256, 4, 1, 64, layers=3, expansion=1),
        *("Q4_K_M", WITH_EXPERTS, ("recurrent layers",)),
        {"lfm2moe.expert_gating_func": 1},
    ),
}


class Guessing(KernelContext):
    """A tiny model's steps are too quick for guesses to pay."""

    step_cost = StepCost(seconds_per_pass=10, seconds_per_token=0.3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    @cache
    def write(name):
        """The quantized model, and those same weights in F32."""
        folder, family = tmp_path_factory.mktemp(name), FAMILIES[name]
        source = write_tiny_model(folder / "source.gguf", name, family.shape)
        quantized = quantize(source, family.file_type, folder / "quantized.gguf")
        return quantized, quantize(quantized, "ALL_F32", folder / "expanded.gguf")

    return write


def plain_logits(path, prompt=PROMPT, context=1024, **options):
    """Through llama-cpp-python's own high-level class, which shares no code with ours."""
    options |= {"n_ctx": context, "n_threads_batch": 1, "logits_all": True, "verbose": False}
    with closing(llama_cpp.Llama(str(path), **options)) as plain:
        plain.eval(prompt)
        return plain.scores[: len(prompt)].copy()


def our_logits(path, prompt=PROMPT, **spec):
    """In large batches, and then row by row."""
    start, end = prompt[:-8], prompt[-8:]
    batches = [*(start[at : at + 200] for at in range(0, len(start), 200)), *zip(end)]
    with loaded_model(path, **spec) as model:
        decode = model.context.decode
        return np.concatenate([np.array(decode([Span(0, rows, len(rows))])) for rows in batches])


def distance(some, others):
    """The worst logit, in all but the 1% of rows where rounding may have chosen another expert."""
    return np.quantile(abs(some - others).max(axis=1), 0.99)


@pytest.mark.parametrize("name", FAMILIES)
def test_logits_are_llama_cpps_own_within_rounding(files, name):
    quantized, expanded = files(name)
    expected, found = plain_logits(expanded), our_logits(expanded)
    assert distance(found, expected) < ROUNDING
    mistaken = plain_logits(expanded, kv_overrides=FAMILIES[name].mistake)
    assert distance(found, mistaken) > 5 * ROUNDING
    errors = (abs(read(quantized) - expected) for read in (our_logits, plain_logits))
    ours, stock = map(np.median, errors)
    assert ours < 1.25 * stock


def test_longrope_has_its_short_factors_in_a_short_context(files):
    _, path = files("phi4-mini")
    found = our_logits(path, prompt := PROMPT[:400], context=400, express_cells=50)
    assert distance(found, plain_logits(path, prompt, SHORT_CONTEXT)) < ROUNDING
    assert distance(found, plain_logits(path, prompt, 2 * SHORT_CONTEXT)) > 5 * ROUNDING


@needs_our_products
@pytest.mark.parametrize("name", FAMILIES)
def test_each_claims_exact_replay_and_keeps_it_under_load(files, name):
    (path, _), family = files(name), FAMILIES[name]
    with loaded_model(path) as model:
        kernels, may_guess = model.context.kernels, model.context.can_roll_back
        assert (kernels.own, kernels.stock) == (("attention", *family.own), family.stock)
        assert model.info.replay == Replay.EXACT
        usages, verdicts = zip(*replays(model.weights, Guessing, 1, 16), strict=True)
    assert all(verdicts)
    assert any(usage.cached_prompt_tokens for usage in usages)
    assert any(usage.guessed_tokens > usage.accepted_tokens for usage in usages) == may_guess


@needs_our_products
@pytest.mark.parametrize("name", ["qwen35", "gemma3"])
def test_a_model_that_forgets_shares_a_prefix_and_is_preempted_with_no_change(files, name):
    start, loads = list(range(40, 100)), []
    calls = [
        Call([*start, 7 + n, 8], 30, [n, n + 9], sampling=SamplerSettings(1)) for n in range(3)
    ]
    with (
        closing(Weights(files(name)[0], own_kernels=True)) as weights,
        closing(KernelContext(weights, cells=110, sequences=12, threads=1)) as model,
    ):

        def watch(scheduler):
            loads.append((len(scheduler.running), scheduler.preemptions))

        outcomes = run_traffic(model, weights.vocabulary, calls, cache_bytes=1 << 26, watch=watch)
        assert (3, 0) in loads[5:] and loads[-1][1] > 0
        assert list(outcomes.values()) == [run_idle(model, weights.vocabulary, c) for c in calls]


def test_other_recurrent_layers_are_not_trusted_to_the_probe(files, monkeypatch):
    monkeypatch.setattr(Weights, "architecture", "granitehybrid")
    with loaded_model(files("lfm2")[0]) as model:
        assert model.info.replay == Replay.BEST_EFFORT
