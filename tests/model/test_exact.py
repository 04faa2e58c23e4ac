"""Exact replay under traffic: on the real model, in each kind of weights, and in other shapes."""

from contextlib import closing
from functools import partial

import pytest

from harness.architectures import Shape
from harness.quantized import quantize
from shortlist.model.context import Context, KernelContext
from shortlist.model.kernels.library import variants
from shortlist.model.probe import why_not_exact
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights
from tests.support.replaying import differences
from tests.support.tiny_models import write_tiny_model


@pytest.fixture(scope="module")
def weights(model_path):
    with closing(Weights(model_path, own_kernels=True)) as weights:
        yield weights


@pytest.mark.parametrize("seed", range(2))
def test_traffic_cancellation_eviction_and_threads_change_no_bit(weights, seed):
    assert not any(differences(weights, KernelContext, seed, 12))


@pytest.mark.slow
@pytest.mark.parametrize("variant", variants()[1:], ids=lambda variant: variant.name)
def test_it_holds_on_the_kernels_of_lesser_cpus(weights, variant):
    assert not any(differences(weights, partial(KernelContext, variant=variant), seed=3, count=6))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M", "F16"])
def test_it_holds_for_other_weights(model_path, tmp_path, kind):
    with closing(
        Weights(quantize(model_path, kind, tmp_path / "m.gguf"), own_kernels=True)
    ) as other:
        assert not why_not_exact(other, threads=2, insists=False)
        assert not any(differences(other, KernelContext, seed=5, count=6))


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
        ("deepseek2", Shape(256, 4, 1, 64), "IQ3_S"),
        ("qwen3moe", Shape(256, 4, 2, 64, expansion=1, experts=16, chosen_experts=4), "IQ4_XS"),
        ("qwen35moe", Shape(256, 2, 1, 256, layers=4, expansion=1), "IQ3_S"),
        *(("llama", Shape(256, 2, 1, 128), kind) for kind in ("Q2_K", "IQ4_NL", "Q5_1", "BF16")),
    ],
)
def test_it_holds_for_other_families_and_formats(architecture, shape, kind, tmp_path):
    source = write_tiny_model(tmp_path / "tiny.gguf", architecture, shape)
    with closing(Weights(quantize(source, kind, tmp_path / "m.gguf"), own_kernels=True)) as weights:
        assert not why_not_exact(weights, threads=2, insists=True)
        for seed in range(3):
            assert not any(differences(weights, KernelContext, seed, 12))


@pytest.mark.slow
def test_it_fails_on_the_stock_kernels(weights):
    assert any(any(differences(weights, Context, seed)) for seed in range(3))


def test_the_probe_notices_the_stock_kernels(weights, monkeypatch):
    assert not why_not_exact(weights, threads=2, insists=True)
    monkeypatch.setattr(weights, "uses_own_kernels", False)
    assert "depends on the batch" in why_not_exact(weights, threads=2, insists=True)


def test_the_probe_notices_a_matmul_that_depends_on_the_batch(model_path, monkeypatch):
    monkeypatch.setattr("shortlist.model.probe.KernelContext", partial(KernelContext, exact=False))
    with closing(Weights(model_path, own_kernels=True, is_paged=True)) as paged:
        assert "do not cover" in why_not_exact(paged, threads=2, insists=True)


def test_a_batch_beyond_the_limit_is_refused_and_changes_nothing(tiny_model):
    with (
        closing(Weights(tiny_model, own_kernels=True)) as weights,
        closing(KernelContext(weights, cells=600, sequences=2, threads=1)) as model,
    ):
        tokens = [3] * model.max_batch_tokens
        assert len(model.decode([Span(0, tokens, 1)])) == 1
        with pytest.raises(ValueError, match="a batch holds 256 tokens, not 257"):
            model.decode([Span(0, [3], 1), Span(1, tokens, 0)])
        assert model.lengths == {0: 256}
