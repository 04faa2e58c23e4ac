"""Our kernels inside llama.cpp: what they cover, their accuracy, and their memory."""

import random
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from harness.architectures import Shape
from harness.divergence import logprobs, mean_kl
from harness.quantized import quantize
from shortlist.model import loading
from shortlist.model.context import KernelContext
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights
from tests.support.loading import needs_our_products
from tests.support.tiny_models import TOKENS, write_tiny_model

EVERY_FORMAT = (
    "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K_S Q4_K_S Q5_K_S Q6_K IQ4_NL IQ4_XS MXFP4_MOE F16 BF16"
)


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """Its rows are long enough for the K formats, and its embedding is tied to its output."""
    path = tmp_path_factory.mktemp("wide") / "wide.gguf"
    return write_tiny_model(path, "llama", Shape(256, 4, 2, 64))


def random_prompt(length):
    return random.Random(length).choices(range(len(TOKENS)), k=length)


@needs_our_products
@pytest.mark.parametrize(
    ("kind", "own", "stock"),
    [
        ("Q8_0", ["Q8_0"], []),
        ("Q4_0", ["Q4_0", "Q6_K"], []),
        ("Q4_K_M", ["Q4_K", "Q6_K"], []),
        ("Q5_K_M", ["Q5_K", "Q6_K"], []),
        ("Q4_1", ["Q4_1", "Q6_K"], []),
        ("Q2_K", ["Q2_K", "Q3_K", "Q6_K"], []),
        ("IQ4_XS", ["IQ4_XS", "Q6_K"], []),
        ("BF16", ["BF16"], []),
        ("IQ3_S", ["Q6_K"], ["IQ3_S"]),
    ],
)
def test_the_popular_files_run_wholly_on_them(wide_model, tmp_path, kind, own, stock):
    with (
        closing(
            Weights(quantize(wide_model, kind, tmp_path / "m.gguf"), own_kernels=True)
        ) as weights,
        closing(KernelContext(weights, cells=16, sequences=1, threads=1)) as model,
    ):
        assert model.kernels.own == ("attention", *own) and model.kernels.stock == tuple(stock)


@pytest.mark.parametrize("kind", ["Q4_1", "Q2_K", "Q3_K_S", "IQ4_XS", "MXFP4_MOE", "F16", "BF16"])
def test_a_tied_embedding_is_read_from_its_packed_copy_as_from_the_file(wide_model, tmp_path, kind):
    path, span = quantize(wide_model, kind, tmp_path / "m.gguf", pure=True), Span(0, [40, 200], 2)

    class FirstGraph(KernelContext):
        """Only its first graph looks tokens up before the embedding is packed."""

        def decode(self, _):
            logits.append(super().decode([span])[-1].tobytes())

    with closing(Weights(path, own_kernels=True)) as weights:
        logits = []
        for _ in range(2):
            FirstGraph(weights, cells=16, sequences=1, threads=2).close()
    assert logits[0] == logits[1]


@pytest.mark.slow
@pytest.mark.parametrize("kind", EVERY_FORMAT.split())
def test_they_are_about_as_near_to_f32_as_the_stock_kernels(wide_model, tmp_path, kind):
    path = quantize(wide_model, kind, tmp_path / "m.gguf", pure=True)
    prompts = [random_prompt(128), random_prompt(1024)]
    truth = logprobs(quantize(path, "ALL_F32", tmp_path / "f32.gguf"), prompts, ours=False)
    stock, own = (logprobs(path, prompts, ours=ours) for ours in (False, True))
    for part in (slice(0, 1), slice(1, 2)):
        assert 0 < mean_kl(truth[part], own[part]) <= 1.25 * mean_kl(truth[part], stock[part])


@pytest.mark.parametrize(
    ("architecture", "shape"),
    [
        ("llama", Shape(64, 6, 2, 128)),
        ("gemma2", Shape(64, 4, 2, 256)),
        ("gpt-oss", Shape(64, 16, 2, 64)),
        ("deepseek2", Shape(256, 4, 1, 64)),
        ("refact", Shape(96, 6, 1, 16)),
        ("phi3", Shape(160, 2, 2, 80)),
    ],
)
def test_attention_agrees_with_llama_cpp_on_a_long_prompt(architecture, shape, tmp_path):
    path, prompts = write_tiny_model(tmp_path / "m.gguf", architecture, shape), [random_prompt(640)]
    stock, own = (logprobs(path, prompts, ours=ours) for ours in (False, True))
    assert abs(mean_kl(stock, own)) < 1e-5


@pytest.mark.slow
@needs_our_products
@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
def test_the_file_and_the_unused_cache_are_not_kept_in_memory(model_path, tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(model_path.read_bytes())
    before, size = psutil.Process().memory_info().rss, path.stat().st_size
    with (
        closing(Weights(path, own_kernels=True)) as weights,
        closing(KernelContext(weights, cells=32768, sequences=1, threads=2)) as model,
    ):
        for start in range(0, len(weights.vocabulary.pieces), 8192):
            model.decode([Span(0, range(start, start + 8192, 256), 1)])
        (mapped,) = (part for part in psutil.Process().memory_maps() if Path(part.path) == path)
        assert mapped.rss < size / 10
        assert psutil.Process().memory_info().rss - before < 1.5 * size


@pytest.mark.parametrize("what", ["variants", "source_digest"])
def test_the_fingerprint_covers_them(monkeypatch, what):
    before = loading._fingerprint([], [])
    other = {"variants": [type("Variant", (), {"name": "other"})], "source_digest": "other"}
    monkeypatch.setattr(loading, what, lambda: other[what])
    assert loading._fingerprint([], []) != before
