"""Exact replay on the real model, in each kind of weights, and with each rule switched off."""

import ctypes
import random
from contextlib import closing

import llama_cpp
import pytest

from benchmarks.datasets import filler
from shortlist.engine.task import Task
from shortlist.model import probe
from shortlist.model.context import Context
from shortlist.model.exact import ExactContext
from shortlist.model.weights import Weights
from shortlist.types.request import Sampling
from tests.support.traffic import run_alone, run_traffic

THREADS = 2
CACHE_BYTES = 9 << 20  # Two of the three long prompts.


@pytest.fixture(scope="module")
def weights(model_path):
    with closing(Weights(model_path, exact=True)) as weights:
        yield weights


def quantized(source, folder, kind):
    params = llama_cpp.llama_model_quantize_default_params()
    params.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    params.allow_requantize = True
    target = folder / f"{kind}.gguf"
    assert llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(params)) == 0
    return target


def random_tasks(vocabulary, seed, count):
    chance = random.Random(seed)

    def prompt():
        start = filler(chance.choice([1, 6, 17]), chance.randrange(3))
        return vocabulary.tokenize(f"{start} Story {chance.randrange(3)}:")

    return [
        Task(
            prompt(),
            max_tokens=chance.randint(4, 14),
            seeds=[chance.getrandbits(32) for _ in range(chance.randint(1, 7))],
            sampling=Sampling(1.0),
        )
        for _ in range(count)
    ]


def differences(weights, context_class, seed, count=8):
    """Compares each request's last candidate amid traffic with the same seed alone."""
    vocabulary = weights.vocabulary
    tasks = random_tasks(vocabulary, seed, count)
    with closing(context_class(weights, cells=700, sequences=14, threads=THREADS)) as busy:
        results = run_traffic(busy, vocabulary, tasks, seed, cache_bytes=CACHE_BYTES)
    assert len(results) >= count // 2
    with closing(context_class(weights, cells=256, sequences=8, threads=THREADS)) as idle:
        for place, drafts in results.items():
            task = tasks[place]
            last = Task(task.prompt, task.max_tokens, task.seeds[-1:], sampling=task.sampling)
            yield drafts[len(task.seeds) - 1] != run_alone(idle, vocabulary, last)[0]


@pytest.mark.parametrize("seed", range(2))
def test_traffic_cancellation_eviction_and_compaction_change_no_bit(weights, seed):
    compactions = []

    class Watched(ExactContext):
        def _compact(self):
            compactions.append(self)
            super()._compact()

    assert not any(differences(weights, Watched, seed, 12))
    assert compactions


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M", "F16"])
def test_it_holds_for_other_weights(model_path, weights, tmp_path, kind):
    with closing(Weights(quantized(model_path, tmp_path, kind), exact=True)) as other:
        assert probe.replays_exactly(other, threads=THREADS)
        assert not any(differences(other, ExactContext, seed=5, count=6))


class LargeBatches(ExactContext):
    max_rows = 200


class LoneRows(ExactContext):
    def _is_lone(self, rows, outputs):
        return False


class ReusedCells(ExactContext):
    def _bury(self, sequence):
        pass


@pytest.mark.parametrize("broken", [LargeBatches, ReusedCells, Context])
def test_it_fails_with_a_rule_switched_off(weights, broken):
    assert any(any(differences(weights, broken, seed)) for seed in range(3))


@pytest.mark.parametrize("broken", [LargeBatches, LoneRows])
def test_the_probe_notices_a_rule_switched_off(weights, broken, monkeypatch):
    assert probe.replays_exactly(weights, threads=THREADS)
    monkeypatch.setattr(probe, "ExactContext", broken)
    assert not probe.replays_exactly(weights, threads=THREADS)
