"""Exact replay under traffic: on the real model, in each kind of weights, and in other shapes."""

import random
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context

import pytest

from harness.prompts import filler
from harness.quantized import quantize
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import Regex
from shortlist.model import probe
from shortlist.model.context import Context
from shortlist.model.kernel_context import KernelContext
from shortlist.model.kernels.hook import Hook
from shortlist.model.kernels.library import variants
from shortlist.model.weights import Weights
from shortlist.types.request import Sampling
from tests.support.tiny_models import Shape, write_tiny_model
from tests.support.traffic import Call, run_alone, run_traffic

CACHE_BYTES = 9 << 20  # Two of the three long prompts.


@pytest.fixture(scope="module")
def weights(model_path):
    with closing(Weights(model_path, exact=True)) as weights:
        yield weights


@pytest.fixture(scope="module")
def uncovered(model_path, tmp_path_factory):
    path = quantize(model_path, "F16", tmp_path_factory.mktemp("uncovered") / "f16.gguf")
    with closing(Weights(path, exact=True)) as weights:
        yield weights


def random_calls(vocabulary, seed, count):
    chance = random.Random(seed)

    def prompt():
        start = filler(17, chance.randrange(3))
        return vocabulary.tokenize(start)[: chance.choice([10, 60, 170])] + vocabulary.tokenize(
            f" Story {chance.randrange(3)}:"
        )

    libraries = Libraries(vocabulary)
    forcing = Regex("[a-z]{1,4}, or so they always say: [a-z ]+").compile(libraries, "").start
    return [
        Call(
            prompt(),
            max_tokens=chance.randint(4, 14),
            seeds=[chance.getrandbits(32) for _ in range(chance.randint(1, 7))],
            sampling=Sampling(chance.choice([0.4, 1.0])),
            matcher=forcing if place % 2 else None,
        )
        for place in range(count)
    ]


def differences(weights, context_class, seed, count=8):
    """Compares each call's last candidate, amid traffic and guesses, with the same seed alone."""
    vocabulary = weights.vocabulary
    calls = random_calls(vocabulary, seed, count)
    with closing(context_class(weights, cells=700, sequences=14, threads=2)) as busy:
        outcomes = run_traffic(busy, vocabulary, calls, seed, cache_bytes=CACHE_BYTES)
    assert len(outcomes) >= count // 2
    with closing(context_class(weights, cells=700, sequences=8, threads=1)) as idle:
        for place, outcome in outcomes.items():
            seeds = calls[place].task.seeds
            alone = run_alone(idle, vocabulary, calls[place].but(seeds=seeds[-1:]))
            yield outcome.branches[len(seeds) - 1] != alone[0]


@pytest.mark.parametrize("seed", range(2))
def test_traffic_cancellation_eviction_and_threads_change_no_bit(weights, seed):
    assert not any(differences(weights, KernelContext, seed, 12))


@pytest.mark.parametrize("variant", variants()[1:], ids=lambda variant: variant.name)
def test_it_holds_on_the_kernels_of_lesser_cpus(weights, variant):
    assert not any(differences(weights, partial(KernelContext, variant=variant), seed=3, count=6))


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M"])
def test_it_holds_for_other_weights(model_path, tmp_path, kind):
    with closing(Weights(quantize(model_path, kind, tmp_path / "m.gguf"), exact=True)) as other:
        assert probe.replays_exactly(other, threads=2)
        assert not any(differences(other, KernelContext, seed=5, count=6))


def test_it_holds_for_weights_that_are_left_to_llama_cpp(uncovered):
    assert probe.replays_exactly(uncovered, threads=2)
    assert not any(differences(uncovered, KernelContext, seed=5, count=6))


@pytest.mark.parametrize(
    ("architecture", "shape", "kind"),
    [
        ("gemma2", Shape(256, 4, 2, 256), "Q4_K_M"),
        ("gpt-oss", Shape(256, 16, 2, 64), "MXFP4_MOE"),
        ("gpt-oss", Shape(256, 16, 2, 64), "Q4_K_M"),
        ("phi3", Shape(192, 2, 2, 96), "Q8_0"),
        ("deepseek2", Shape(256, 4, 1, 64), "Q4_K_M"),
        ("refact", Shape(256, 8, 1, 32), "Q5_K_M"),
        *(("llama", Shape(256, 2, 1, 128), kind) for kind in ("Q3_K_M", "IQ4_NL", "Q5_1", "BF16")),
    ],
)
def test_it_holds_for_other_families_and_formats(architecture, shape, kind, tmp_path, monkeypatch):
    """In a new process, as a server is: llama.cpp reads its variables only once."""
    source = write_tiny_model(tmp_path / "tiny.gguf", architecture, shape)
    monkeypatch.delenv("GGML_CPU_TILED_MM", raising=False)
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        process.submit(require_exact, quantize(source, kind, tmp_path / "m.gguf")).result()


def require_exact(path):
    with closing(Weights(path, exact=True)) as weights:
        assert probe.replays_exactly(weights, threads=2)
        for seed in range(3):
            assert not any(differences(weights, KernelContext, seed, 12))


def test_it_fails_on_the_stock_kernels(weights):
    assert any(any(differences(weights, Context, seed)) for seed in range(3))


def test_the_probe_notices_the_stock_kernels(weights, monkeypatch):
    assert probe.replays_exactly(weights, threads=2)
    monkeypatch.setattr(probe, "KernelContext", Context)
    assert not probe.replays_exactly(weights, threads=2)


def test_the_probe_notices_a_lone_row_in_a_stock_product(uncovered, monkeypatch):
    monkeypatch.setattr(Hook, "leaves_products", False)
    assert not probe.replays_exactly(uncovered, threads=2)
