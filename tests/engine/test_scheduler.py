import random

import pytest

from shortlist.engine import job as jobs
from shortlist.engine.job import Cancel
from shortlist.engine.task import Order
from tests.support.bench import Bench
from tests.support.calls import (
    ARCHITECTURES,
    cramped_model,
    matcher_for,
    random_call,
    random_pruning,
)
from tests.support.scripted import VOCABULARY, ScriptedModel, babbling
from tests.support.traffic import run_alone, run_idle, run_traffic


@pytest.mark.parametrize("seed", range(40))
def test_no_shortage_or_traffic_changes_a_candidate(seed):
    chance = random.Random(seed)
    calls, model = [random_call(chance) for _ in range(8)], cramped_model(babbling(), chance)
    outcomes = run_traffic(model, VOCABULARY, calls, seed, cache_bytes=chance.choice([0, 400]))
    assert not model.held
    for place, outcome in outcomes.items():
        assert outcome.branches == run_alone(ScriptedModel(babbling()), VOCABULARY, calls[place])


@pytest.mark.parametrize("seed", range(40))
def test_no_shortage_or_traffic_changes_what_is_pruned_or_wastes_rows_without_bound(seed):
    chance = random.Random(seed)
    calls = [random_call(chance).but(random_pruning(chance)) for _ in range(8)]
    outcomes = run_traffic(cramped_model(babbling(), chance), VOCABULARY, calls, seed)
    for place, outcome in outcomes.items():
        assert outcome == run_idle(ScriptedModel(babbling()), VOCABULARY, calls[place])
        unshared = run_idle(ScriptedModel(babbling()), VOCABULARY, calls[place].but()).usage
        closers = 4 * calls[place].task.n
        assert outcome.usage.evaluated_tokens <= 2 * (unshared.completion_tokens + closers)


@pytest.mark.parametrize("steps", [0, 2, 12], ids=["queued", "in the prompt", "decoding"])
def test_a_cancelled_job_is_free_within_one_step(steps):
    bench = Bench()
    job = bench.add("it", "p" * 200, 100, n=8)
    bench.run(steps)
    assert bool(bench.model.held) == bool(steps)
    bench.scheduler.receive(Cancel(job))
    bench.run(1)
    assert not bench.model.held and not bench.scheduler.waiting and bench.model.steps == steps


@pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_a_short_call_behind_a_cold_long_one_takes_a_small_part_of_its_time(shape):
    bench = Bench(max_batch_tokens=256, **shape)
    bench.add("long", "p" * 2000, 8)
    bench.run(1)  # It arrived just as this step began.
    bench.add("short", "q" * 170, 8)
    bench.run()
    assert bench.seconds["short"] < 0.3 * bench.seconds["long"]


def test_a_stream_gets_a_token_in_every_step_and_steps_stay_short_beside_long_prompts():
    bench = Bench(max_batch_tokens=256)
    stream = bench.add("stream", max_tokens=100)
    bench.run(2)
    bench.add("long", "p" * 2000)
    bench.add("longer", "q" * 3000)
    for _ in range(90):
        written, rows = len(stream.branches[0].tokens), bench.model.rows
        bench.run(1)
        assert len(stream.branches[0].tokens) == written + 1
        assert 16 < bench.model.rows - rows <= 33


def test_a_flow_of_short_prompts_does_not_starve_a_long_one():
    bench = Bench()
    bench.add("long", "p" * 800, 1)
    for number in range(60):
        bench.add(number, f"{number}" * 30, 1)
        bench.run(1)
    assert "long" in bench.finished and len(bench.finished) < 60


@pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_a_job_waits_only_for_the_prefix_that_another_is_reading(shape):
    bench = Bench(**shape)
    bench.add("long", "s" * 200 + "p" * 1000, 1)
    bench.add("sharing", "s" * 200 + "q", 1)
    bench.add("stranger", "s" * 200 + "q", 1, cache_key="another")
    bench.run()
    assert list(bench.finished)[-1] == "long"
    assert bench.finished["sharing"].usage.cached_prompt_tokens == 200
    assert bench.model.rows == 1200 + 1 + 201


@pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
def test_a_prefix_that_a_job_waits_for_is_not_read_behind_another_long_prompt(shape):
    bench = Bench(**shape)
    bench.add("unrelated", "u" * 1000, 1)
    bench.add("longer", "s" * 40 + "p" * 1500, 1)
    bench.add("short", "s" * 40 + "q", 1)
    bench.run(6)
    assert list(bench.finished) == ["short"]


def test_a_job_reads_the_prefix_itself_if_the_one_that_it_waits_for_is_cancelled():
    bench = Bench()
    first = bench.add("first", "s" * 500)
    bench.add("second", "s" * 500)
    bench.run(3)
    bench.scheduler.receive(Cancel(first))
    bench.run()
    assert list(bench.finished) == ["second"]


def test_a_newcomer_gets_its_share_of_the_sequences():
    bench = Bench(max_batch_tokens=256)
    bench.add("wide", max_tokens=60, n=128)
    bench.run(15)
    bench.add("newcomer", max_tokens=20, n=8)
    bench.run(21)
    assert list(bench.finished) == ["newcomer"]


def test_a_wide_request_does_not_starve_a_small_one():
    bench = Bench()
    bench.add("wide", max_tokens=40, n=128)
    bench.run(10)
    bench.add("small")
    bench.run(11)
    assert list(bench.finished) == ["small"]


def test_small_requests_and_those_that_need_the_whole_context_all_get_on():
    bench = Bench(cells=112, express_cells=12)
    bench.add("first")
    bench.add("large", max_tokens=98)
    bench.add("next large", max_tokens=98)
    for number in range(220):
        bench.add(number)
        bench.run(1)
    order = list(bench.finished)
    assert 5 < order.index("large") < order.index("next large") - 5


def test_a_job_with_slow_masks_advances_fewer_branches_a_step(monkeypatch):
    bench = Bench()
    job = bench.add("slow", max_tokens=30, n=8)
    bench.run(15)
    monkeypatch.setattr(jobs, "_SECONDS_PER_STEP", 1e-9)
    before = sum(len(branch.tokens) for branch in job.branches)
    bench.run(1)
    assert len(job.branches) == 8 and sum(len(b.tokens) for b in job.branches) == before + 1


@pytest.mark.parametrize(
    ("orders", "error"), [(lambda: 1 / 0, ZeroDivisionError), (lambda: [Order.HOLD], RuntimeError)]
)
def test_a_fault_in_one_job_touches_no_other(orders, error):
    class Faulty:
        prunes = True

        def on_round(self, live):
            return orders()

    bench = Bench()
    bench.add("faulty", rule=Faulty())
    bench.add("sound")
    bench.run()
    assert isinstance(bench.finished["faulty"], error)
    assert bench.finished["sound"].usage.completion_tokens == 10 and not bench.model.held


def test_forced_tokens_ride_with_the_token_before_them():
    bench = Bench()
    bench.add("it", max_tokens=50, matcher=matcher_for("[ab]-{20}[ab]"))
    bench.run()
    assert bench.finished["it"].usage.completion_tokens == 22 and bench.model.steps == 2


def test_several_long_system_prompts_stay_cached_in_turn_within_the_budget():
    bench = Bench()
    for turn in range(9):
        bench.add(turn, "xyz"[turn % 3] * 500 + str(turn))
        bench.run()
    assert [done.usage.cached_prompt_tokens for done in bench.finished.values()] == [0] * 3 + [
        500
    ] * 6
    for turn in range(40):
        bench.add(turn, f"{turn}" + "w" * 500, 1)
        bench.run()
        assert 0 < bench.scheduler.kv.saved_bytes <= 1 << 16


@pytest.mark.parametrize(("tenant", "cached"), [("", 300), ("another", 0)])
def test_running_jobs_of_one_tenant_hold_their_common_start_once(tenant, cached):
    bench = Bench()
    bench.add("first", "s" * 300 + "1", 50)
    bench.run(12)
    bench.add("second", "s" * 300 + "2", 50, cache_key=tenant)
    bench.run(12)
    assert bench.model.has_room(bench.model.cells - 400) == bool(cached)
    bench.run()
    assert bench.finished["second"].usage.cached_prompt_tokens == cached
