"""What a start decides: whether to replay exactly, whether to page, and what it need not redo."""

import os

import numpy as np
import psutil
import pytest

from harness.architectures import Shape
from harness.quantized import quantize
from shortlist.model import loading, probe
from shortlist.model.context import KernelContext
from shortlist.model.files import store
from shortlist.model.protocol import Span
from shortlist.types.response import Replay
from tests.support.loading import loaded_model, needs_our_products
from tests.support.replaying import differences
from tests.support.tiny_models import write_tiny_model

pytestmark = needs_our_products


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHORTLIST_CACHE_DIR", str(folder := tmp_path / "cache"))
    return folder


@pytest.fixture
def model_in(tmp_path):
    shape = Shape(256, 4, 2, 64, expansion=1)
    source = write_tiny_model(tmp_path / "source.gguf", "qwen3moe", shape)
    return lambda kind: quantize(source, kind, tmp_path / f"{kind}.gguf")


def logits_of(model):
    return np.array(model.context.decode([Span(0, range(3, 103), 100)]))


def test_a_format_that_exactness_would_slow_runs_the_fast_way_unless_told(model_in, caplog):
    path = model_in("IQ3_S")
    with loaded_model(path) as default, loaded_model(path, replay="exact") as insisting:
        assert (default.info.replay, insisting.info.replay) == (Replay.BEST_EFFORT, Replay.EXACT)
        assert default.info.fingerprint != insisting.info.fingerprint
        assert default.context.hook.varies and not insisting.context.hook.varies
        assert default.context.kernels.own == ("attention", "F32", "Q6_K")
        assert default.context.kernels.stock == ("experts", "IQ3_S")
        assert np.median(abs(logits_of(default) - logits_of(insisting))) < 0.02
    (warning,) = caplog.messages
    assert "slow for the IQ3_S weights" in warning and "--replay exact insists" in warning


@pytest.mark.parametrize("kind", ["Q4_K_M", "TQ2_0"])
def test_where_exactness_costs_nothing_the_default_is_exact(model_in, kind, caplog):
    path = model_in(kind)
    with loaded_model(path) as default, loaded_model(path, replay="exact") as insisting:
        assert (
            default.info.replay == Replay.EXACT
            and default.info.fingerprint == insisting.info.fingerprint
        )
    assert not caplog.messages


def test_a_slow_format_with_a_tiny_share_of_the_work_stays_exact(model_in, monkeypatch):
    shares = {"IQ3_S": 0.002, "IQ2_S": 0.002, "TQ1_0": 0.9}
    monkeypatch.setattr("shortlist.model.kernels.hook.Hook.stock_shares", lambda _: shares)
    with loaded_model(model_in("Q8_0")) as model:
        assert model.info.replay == Replay.EXACT
        shares["IQ1_S"] = 0.002
        assert "IQ1_S, IQ2_S, IQ3_S w" in probe.why_not_exact(model.weights, 1, insists=False)


def test_a_model_that_cannot_be_exact_keeps_the_fast_matmuls_even_if_told(tmp_path, caplog):
    source = write_tiny_model(tmp_path / "source.gguf", "jamba", Shape(256, 4, 2, 64))
    with loaded_model(quantize(source, "IQ3_S", tmp_path / "m.gguf"), replay="exact") as model:
        assert model.info.replay == Replay.BEST_EFFORT and model.context.hook.varies
    assert "recurrent layers" in caplog.text


@pytest.mark.parametrize(
    ("replay", "claim"),
    [("auto", Replay.BEST_EFFORT), ("exact", Replay.EXACT), ("fast", Replay.BEST_EFFORT)],
)
def test_a_file_that_is_larger_than_memory_is_paged(model_in, replay, claim, caplog):
    path = model_in("Q4_K_M")
    with (
        loaded_model(path, replay=replay, memory=path.stat().st_size) as paged,
        loaded_model(path, replay=replay) as resident,
    ):
        assert paged.info.replay == claim and "Q4_K" not in paged.context.kernels.own
        assert paged.info.fingerprint != resident.info.fingerprint
        assert np.median(abs(logits_of(paged) - logits_of(resident))) < 0.05
        assert claim != Replay.EXACT or not any(differences(paged.weights, KernelContext, seed=0))
    assert caplog.text.count("paged from disk") == 1


@pytest.mark.slow
@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
@pytest.mark.parametrize("replay", ["auto", "fast"])
def test_paged_weights_are_not_copied(model_path, tmp_path, replay):
    def copied():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    path = quantize(model_path, "Q4_0", tmp_path / "m.gguf", pure=True)  # llama.cpp repacks it.
    growth = []
    for memory in (1, 1, 1 << 40):  # The first start also loads what any start needs.
        before = copied()
        with loaded_model(path, replay=replay, memory=memory, context=16):
            growth.append(copied() - before)
    assert growth[1] < growth[2] - path.stat().st_size / 2


def test_a_second_start_neither_hashes_nor_probes(tiny_model, monkeypatch):
    with loaded_model(tiny_model) as first:
        pass
    monkeypatch.setattr(store, "file_hash", pytest.fail)
    monkeypatch.setattr(loading, "why_not_exact", lambda *_, **__: pytest.fail("it probed"))
    with loaded_model(tiny_model) as second:
        assert (second.info.fingerprint, second.info.replay) == (
            first.info.fingerprint,
            Replay.EXACT,
        )


def test_new_kernels_are_probed_again(tiny_model, monkeypatch):
    with loaded_model(tiny_model):
        monkeypatch.setattr(loading, "source_digest", lambda: "other")
        monkeypatch.setattr(loading, "why_not_exact", lambda *_, **__: "it fails now")
    with loaded_model(tiny_model) as model:
        assert model.info.replay == Replay.BEST_EFFORT


def test_a_file_is_hashed_again_after_a_write_that_keeps_its_size_and_date(tmp_path):
    (path := tmp_path / "m.gguf").write_bytes(b"one")
    first, stat = store.known_hash(path), path.stat()
    while path.stat().st_ctime_ns == stat.st_ctime_ns:  # The file system's clock is coarse.
        path.write_bytes(b"two")
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert first != store.known_hash(path) == store.file_hash(path)


@pytest.mark.parametrize("note", [b"", b"\xff{", b"[]", b'{"version": 2, "answer": "wrong"}'])
def test_a_damaged_or_later_note_is_ignored(cache, note):
    assert store.remembered("question", lambda: "right") == "right"
    (path,) = cache.glob("facts/*")
    path.write_bytes(note)
    assert store.remembered("question", lambda: "right") == "right"
    assert store.remembered("question", pytest.fail) == "right"


def test_a_user_with_no_home_can_start(monkeypatch):
    for name in ("SHORTLIST_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert store.remembered("question", lambda: "right") == "right"


def test_a_cache_that_cannot_be_written_does_not_stop_a_start(tiny_model, cache):
    cache.write_text("A file is in the folder's place.")
    with loaded_model(tiny_model) as model:
        assert model.info.replay == Replay.EXACT
