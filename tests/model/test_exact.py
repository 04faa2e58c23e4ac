"""Exact replay under traffic: on the real model, in each kind of weights, and in other shapes."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from multiprocessing import get_context

import pytest

from harness.architectures import Shape
from harness.quantized import quantize
from shortlist.model import probe
from shortlist.model.context import Context, KernelContext
from shortlist.model.kernels.hook import Hook
from shortlist.model.kernels.library import variants
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights
from tests.support.replaying import differences
from tests.support.tiny_models import write_tiny_model


@pytest.fixture(scope="module")
def weights(model_path):
    with closing(Weights(model_path, exact=True)) as weights:
        yield weights


@pytest.fixture(scope="module")
def uncovered(model_path, tmp_path_factory):
    path = quantize(model_path, "F16", tmp_path_factory.mktemp("uncovered") / "f16.gguf")
    with closing(Weights(path, exact=True)) as weights:
        yield weights


@pytest.mark.parametrize("seed", range(2))
def test_traffic_cancellation_eviction_and_threads_change_no_bit(weights, seed):
    assert not any(differences(weights, KernelContext, seed, 12))


@pytest.mark.slow
@pytest.mark.parametrize("variant", variants()[1:], ids=lambda variant: variant.name)
def test_it_holds_on_the_kernels_of_lesser_cpus(weights, variant):
    assert not any(differences(weights, partial(KernelContext, variant=variant), seed=3, count=6))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M"])
def test_it_holds_for_other_weights(model_path, tmp_path, kind):
    with closing(Weights(quantize(model_path, kind, tmp_path / "m.gguf"), exact=True)) as other:
        assert probe.replays_exactly(other, threads=2)
        assert not any(differences(other, KernelContext, seed=5, count=6))


@pytest.mark.slow
def test_it_holds_for_weights_that_are_left_to_llama_cpp(uncovered):
    assert probe.replays_exactly(uncovered, threads=2)
    assert not any(differences(uncovered, KernelContext, seed=5, count=6))


@pytest.mark.slow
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
    (fresh := get_context("forkserver")).set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, fresh) as process:
        process.submit(require_exact, quantize(source, kind, tmp_path / "m.gguf")).result()


def require_exact(path):
    with closing(Weights(path, exact=True)) as weights:
        assert probe.replays_exactly(weights, threads=2)
        for seed in range(3):
            assert not any(differences(weights, KernelContext, seed, 12))


@pytest.mark.slow
def test_it_fails_on_the_stock_kernels(weights):
    assert any(any(differences(weights, Context, seed)) for seed in range(3))


def test_the_probe_notices_the_stock_kernels(weights, monkeypatch):
    assert probe.replays_exactly(weights, threads=2)
    monkeypatch.setattr(weights, "packed", None)
    assert not probe.replays_exactly(weights, threads=2)


@pytest.mark.slow
def test_the_probe_notices_a_lone_row_in_a_stock_product(uncovered, monkeypatch):
    monkeypatch.setattr(Hook, "has_stock_matmuls", False)
    assert not probe.replays_exactly(uncovered, threads=2)


def test_a_full_batch_has_room_for_padding_that_is_first_needed_later(tiny_model, monkeypatch):
    monkeypatch.setattr(Hook, "has_stock_matmuls", False)
    with (
        closing(Weights(tiny_model, exact=True)) as weights,
        closing(KernelContext(weights, cells=600, sequences=2, threads=1)) as model,
    ):
        monkeypatch.setattr(Hook, "has_stock_matmuls", True)
        tokens = [3] * model.max_batch_tokens
        assert len(model.decode([Span(0, tokens, 1)])) == 1
        assert model._batch.n_tokens == len(tokens) + 1 == 256
        with pytest.raises(ValueError, match="a batch holds 255 tokens, not 256"):
            model.decode([Span(0, [3], 1), Span(1, tokens, 0)])
        assert model.lengths == {0: 255}
