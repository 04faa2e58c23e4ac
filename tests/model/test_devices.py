"""Builds of llama.cpp that have a GPU or BLAS, played by a stand-in device."""

import ctypes
import signal
import sys
from contextlib import closing
from pathlib import Path

import llama_cpp
import numpy as np
import pytest

from shortlist.errors import SetupError
from shortlist.model.backend import native_log
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights
from shortlist.types.response import Kernels, Replay
from tests.support.loading import loaded_model
from tests.support.replaying import differences
from tests.support.tools import run

PACKAGE = Path(llama_cpp.__file__).parent
PROMPT = Span(0, range(3, 67), 1)
GGML = llama_cpp.llama_cpp._lib
LOG_ERROR = 4


class Flaws(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in ("products_of_rows", "attention_from_cells", "sums_in_cell_order")
    )


class Device:
    def __init__(self, library):
        self._library = library
        self.operations = ctypes.c_int.in_dll(library, "operations")
        self.is_busy = ctypes.c_bool.in_dll(library, "is_busy")
        self.flaws = Flaws.in_dll(library, "flaws")

    def plug_in(self, kind, **flaws):
        self.operations.value = 0
        self.flaws.__init__(**dict.fromkeys(dict(Flaws._fields_), 0) | flaws)
        self._library.plug_in(kind == "GPU")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    target = tmp_path_factory.mktemp("device") / "device.so"
    source = Path(__file__).with_name("stand_in_device.c")
    linking = (f"-L{PACKAGE / 'lib'}", "-lggml", "-lggml-base", "-lm")
    flags = ("-O3", "-std=c2x", "-shared", "-fPIC", f"-I{PACKAGE.parent / 'include'}")
    run("cc", *flags, source, "-o", target, *linking)
    return ctypes.CDLL(target)


@pytest.fixture
def device(library):
    yield Device(library)
    library.unplug()


@pytest.mark.parametrize("kind", ["GPU", "BLAS"])
@pytest.mark.parametrize("replay", ["auto", "fast"])
def test_with_no_gpu_layers_no_work_leaves_the_cpu(device, tiny_model, kind, replay):
    device.plug_in(kind)
    with closing(llama_cpp.Llama(str(tiny_model), n_gpu_layers=0, verbose=False)) as unguarded:
        unguarded.eval(PROMPT.tokens)
    assert device.operations.value > 0
    device.operations.value = 0
    with loaded_model(tiny_model, replay=replay) as model:
        model.context.decode([PROMPT])
    assert device.operations.value == 0
    exact = replay == "auto"
    assert model.info.replay == (Replay.EXACT if exact else Replay.BEST_EFFORT)
    assert ("attention" in model.context.kernels.own) == exact


def test_with_layers_offloaded_our_kernels_stand_aside(device, tiny_model):
    device.plug_in("GPU")
    with loaded_model(tiny_model) as on_cpu:
        expected = np.array(on_cpu.context.decode([PROMPT]))
    with loaded_model(tiny_model, gpu_layers=-1, replay="fast") as model:
        device.operations.value = 0
        assert np.array(model.context.decode([PROMPT])) == pytest.approx(expected, abs=0.01)
    assert device.operations.value > 0 and model.weights.gpus == ["Stand-in"]
    assert (model.context.kernels, model.info.replay) == (Kernels(), Replay.BEST_EFFORT)


def test_a_gpu_that_passes_the_probe_is_exact_and_does_replay(device, tiny_model):
    device.plug_in("GPU")
    with loaded_model(tiny_model, gpu_layers=-1) as model:
        assert (model.context.kernels, model.info.replay) == (Kernels(), Replay.EXACT)
        assert not any(differences(model.weights, type(model.context), seed=0))
        device.flaws.sums_in_cell_order = 1
        assert any(differences(model.weights, type(model.context), seed=0))


@pytest.mark.parametrize(
    "flaw",
    [
        *({"products_of_rows": rows} for rows in (1, 3, 17, 128, 256)),
        {"attention_from_cells": 1280},
        {"sums_in_cell_order": 1},
        {"sums_in_cell_order": 256},
    ],
    ids=str,
)
def test_a_gpu_whose_rounding_depends_on_the_traffic_fails_the_probe(device, tiny_model, flaw):
    device.plug_in("GPU", **flaw)
    with loaded_model(tiny_model, gpu_layers=-1) as model:
        assert model.info.replay == Replay.BEST_EFFORT


def test_sparse_attention_is_beyond_the_probe(device, tiny_model, monkeypatch):
    device.plug_in("GPU")
    sparse, metadata = {"llama.attention.indexer.top_k": "2048"}, Weights.metadata
    monkeypatch.setattr(Weights, "metadata", lambda w, key: sparse.get(key) or metadata(w, key))
    with loaded_model(tiny_model, gpu_layers=-1) as model:
        assert model.info.replay == Replay.BEST_EFFORT


def test_the_fingerprint_covers_what_is_offloaded(device, tiny_model):
    device.plug_in("GPU")

    def fingerprint(gpu_layers):
        with loaded_model(tiny_model, gpu_layers=gpu_layers, replay="fast") as model:
            return model.info.fingerprint

    assert len(set(map(fingerprint, (0, 1, 2, 2)))) == 3


def test_gpu_layers_with_no_gpu_run_on_the_cpu_and_say_so(device, tiny_model, caplog):
    device.plug_in("BLAS")
    with loaded_model(tiny_model) as on_cpu:
        assert not caplog.messages
    with loaded_model(tiny_model, gpu_layers=-1) as model:
        assert (model.info.replay, model.info.fingerprint) == (
            Replay.EXACT,
            on_cpu.info.fingerprint,
        )
    assert "--gpu-layers is ignored" in caplog.text and device.operations.value == 0


def test_a_step_without_logits_is_timed_until_the_gpu_has_finished(device, tiny_model):
    device.plug_in("GPU")
    with loaded_model(tiny_model, gpu_layers=-1, replay="fast") as model:
        model.context.decode([Span(0, PROMPT.tokens, 0)])
        assert not device.is_busy.value


@pytest.fixture
def old_driver(device, monkeypatch):
    """CUDA's backend logs an error as it starts, and then offers no device."""
    device.plug_in("BLAS")
    start = llama_cpp.llama_backend_init

    def start_and_complain():
        start()
        GGML.ggml_log_internal(LOG_ERROR, b"the driver is too old\n")

    monkeypatch.setattr(llama_cpp, "llama_backend_init", start_and_complain)
    monkeypatch.setattr(native_log, "backend_errors", [])


def test_a_gpu_that_cannot_start_says_why_if_it_is_wanted(old_driver, tiny_model, caplog):
    with loaded_model(tiny_model, replay="fast"):
        assert not caplog.messages
    with loaded_model(tiny_model, gpu_layers=-1, replay="fast"):
        assert "cannot use a GPU: the driver is too old" in caplog.text


def test_a_gpu_that_cannot_start_is_not_blamed_for_a_bad_file(old_driver, tiny_model, tmp_path):
    (cut := tmp_path / "cut.gguf").write_bytes(tiny_model.read_bytes()[:-1000])
    with pytest.raises(SetupError, match="not within the file bounds"):
        Weights(cut)


def test_a_gpu_error_that_ends_the_process_gives_its_reason(tiny_model):
    as_cuda_fails = f"""
import resource, sys, llama_cpp
from shortlist.model.weights import Weights
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
weights, ggml = Weights(sys.argv[1]), llama_cpp.llama_cpp._lib
ggml.ggml_log_internal({LOG_ERROR}, b"CUDA error: out of memory")
ggml.ggml_abort(b"ggml-cuda.cu", 109, b"CUDA error")
"""
    ended = run(sys.executable, "-c", as_cuda_fails, tiny_model, status=-signal.SIGABRT)
    assert "CUDA error: out of memory; ggml-cuda.cu:109: CUDA error" in ended.stderr


def test_the_programs_own_abort_callback_is_put_back(tiny_model):
    swap = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(("ggml_set_abort_callback", GGML))
    theirs = ctypes.cast(GGML.puts, ctypes.c_void_p).value
    before = swap(theirs)
    Weights(tiny_model).close()
    assert swap(before) == theirs
