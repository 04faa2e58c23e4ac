"""A failed save, restore or allocation ends at most the job that met it."""

import random

import grpc
import pytest

from shortlist_client import CallError
from tests.support.bench import Bench
from tests.support.calls import ARCHITECTURES, cramped_model, random_call
from tests.support.scripted import (
    VOCABULARY,
    ScriptedModel,
    babbling,
    endless,
    scripted_server,
)
from tests.support.traffic import run_alone, run_traffic


def fail_at_random(model, method, chance, failures):
    sound = getattr(model, method)

    def failing(*arguments):
        result = sound(*arguments)  # A restore may have filled its sequence by then.
        if chance.random() < 0.5:
            failures.append(method)
            raise chance.choice([MemoryError, RuntimeError])
        return result

    setattr(model, method, failing)


def limit_logits(model, most):
    decode = model.decode

    def limited(spans):
        if sum(span.outputs for span in spans) > most:
            raise MemoryError
        return decode(spans)

    model.decode = limited


def test_a_prefix_cache_that_fails_changes_no_candidate():
    failures = []
    for seed in range(12):
        chance = random.Random(seed)
        calls, model = [random_call(chance) for _ in range(8)], cramped_model(babbling(), chance)
        model.state_bytes = lambda sequence, model=model: 4 * len(model.held[sequence])
        for method in ("save", "restore"):
            fail_at_random(model, method, chance, failures)
        outcomes = run_traffic(model, VOCABULARY, calls, seed, cache_bytes=4000)
        assert not model.held
        for place, outcome in outcomes.items():
            alone = run_alone(ScriptedModel(babbling()), VOCABULARY, calls[place])
            assert outcome.branches == alone
    assert set(failures) == {"save", "restore"}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_step_that_finds_no_memory_ends_its_widest_job(architecture):
    bench = Bench(**ARCHITECTURES[architecture])
    limit_logits(bench.model, 6)
    bench.add("narrow", max_tokens=30)
    bench.add("wide", max_tokens=30, n=16)
    bench.run()
    bench.add("later")
    bench.run()
    failed = {name for name, end in bench.finished.items() if isinstance(end, MemoryError)}
    assert failed == ({"wide"} if bench.model.can_roll_back else {"wide", "narrow"})
    assert len(bench.finished) == 3 and not bench.model.held


def test_a_call_that_finds_no_memory_is_told_so_and_the_server_lives_on():
    with scripted_server() as scripted:
        limit_logits(scripted.model, 6)
        with pytest.raises(CallError, match="out of memory") as failure:
            scripted.ask(endless, n=16, max_tokens=30)
        assert failure.value.code is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert failure.value.reason == "OUT_OF_MEMORY"
        assert scripted.ask(endless, regex="[ab]").best.valid
