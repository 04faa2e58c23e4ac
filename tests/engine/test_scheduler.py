import random

import numpy as np
import pytest

from shortlist.engine.job import Job
from shortlist.engine.prefix_cache import PrefixCache
from shortlist.engine.scheduler import Scheduler
from shortlist.engine.task import Done, Task, Thinking
from shortlist.model.protocol import State
from shortlist.types.constraint import Regex
from shortlist.types.request import Mirostat, Sampling
from tests.support.matching import MASKS
from tests.support.scripted import VOCABULARY, ScriptedModel, babbling, endless
from tests.support.traffic import run_alone, run_traffic

SAMPLINGS = [Sampling(1.0), Sampling(1.0, repeat_penalty=2), Sampling(1.0, mirostat=Mirostat(1))]


def random_task(chance):
    pattern = chance.choice([None, "[abc]{1,3}-fixed-[abc]+", "start:(a|bb)*c"])
    return Task(
        prompt=VOCABULARY.tokenize(
            chance.choice("xy") * chance.randrange(40) + chance.choice("pq")
        ),
        max_tokens=chance.randint(1, 20),
        seeds=[chance.getrandbits(32) for _ in range(chance.randint(1, 12))],
        sampling=chance.choice(SAMPLINGS),
        matcher=pattern and MASKS.compile(Regex(pattern), "").start,
        stop=chance.choice([[], ["cc"]]),
        thinking=chance.choice([None, Thinking(4, "cb", VOCABULARY.spell("cb"), [10])]),
    )


@pytest.mark.parametrize("seed", range(40))
def test_no_shortage_or_traffic_changes_a_candidate(seed):
    chance = random.Random(seed)
    tasks = [random_task(chance) for _ in range(8)]
    cramped = ScriptedModel(
        babbling(),
        cells=chance.choice([68, 100, 200]),
        sequences=chance.choice([8, 9, 20]),
        can_trim=chance.random() < 0.5,
    )
    results = run_traffic(cramped, VOCABULARY, tasks, seed, cache_bytes=chance.choice([0, 400]))
    assert not cramped.held
    for place, drafts in results.items():
        assert drafts == run_alone(ScriptedModel(babbling()), VOCABULARY, tasks[place])


class Bench:
    def __init__(self, express_cells=0, **shape):
        self.model = ScriptedModel(endless, **shape)
        self.scheduler = Scheduler(
            self.model, max_running=4, cache_bytes=1 << 16, express_cells=express_cells
        )
        self.finished = {}

    def add(self, name, prompt="go", max_tokens=10, n=1, **more):
        def listen(reports):
            if isinstance(reports[-1], Done | Exception):
                self.finished[name] = reports[-1]

        task = Task(VOCABULARY.tokenize(prompt), max_tokens, range(n), **more)
        self.scheduler.waiting.append(job := Job(task, listen, VOCABULARY))
        return job

    def run(self, steps=10_000):
        for _ in range(steps):
            if not self.scheduler.step():
                break


@pytest.mark.parametrize("steps", [0, 2, 12], ids=["queued", "in the prompt", "decoding"])
def test_a_cancelled_job_is_free_within_one_step(steps):
    bench = Bench()
    job = bench.add("it", "p" * 200, 100, n=8)
    bench.run(steps)
    assert bool(bench.model.held) == bool(steps)
    job.cancelled = True
    bench.run(1)
    assert not bench.model.held and not bench.scheduler.waiting and bench.model.steps == steps


def test_a_long_prompt_is_read_between_the_steps_of_others():
    bench = Bench()
    bench.add("long", "p" * 1000, 1)
    bench.add("short")
    bench.run()
    assert list(bench.finished) == ["short", "long"]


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


def test_a_job_with_slow_masks_advances_fewer_branches_a_step():
    bench = Bench()
    job = bench.add("slow", max_tokens=30, n=8)
    bench.run(15)
    job.seconds_a_turn, before = 1.0, sum(len(branch.tokens) for branch in job.branches)
    bench.run(1)
    assert len(job.branches) == 8 and sum(len(b.tokens) for b in job.branches) == before + 1


def test_a_fault_in_one_job_touches_no_other():
    class Faulty:
        def plan(self, contenders):
            raise ZeroDivisionError

    bench = Bench()
    bench.add("faulty", pruner=Faulty())
    bench.add("sound")
    bench.run()
    assert isinstance(bench.finished["faulty"], ZeroDivisionError)
    assert bench.finished["sound"].usage.completion_tokens == 10 and not bench.model.held


def test_forced_tokens_ride_with_the_token_before_them():
    bench = Bench()
    bench.add("it", max_tokens=50, matcher=MASKS.compile(Regex("[ab]-{20}[ab]"), "").start)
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
        assert 0 < bench.scheduler.prompts.cache.bytes_used <= 1 << 16


def test_the_prefix_cache_makes_room_before_it_saves():
    cache, held = PrefixCache(100, can_trim=True), []

    def save():
        held.append(cache.bytes_used)
        return State(np.zeros(40, np.uint8), 8)

    for tokens in ([1] * 8, [1] * 7 + [2], [3] * 8, [4] * 8):
        cache.insert("", tokens, 40, save)
    cache.insert("", [4] * 9, 101, save)
    assert held == [0, 0, 40, 40] and cache.match("", [4] * 9).length == 8


@pytest.mark.parametrize(("tenant", "cached"), [("", 300), ("another", 0)])
def test_running_jobs_of_one_tenant_hold_their_common_start_once(tenant, cached):
    bench = Bench()
    bench.add("first", "s" * 300 + "1", 50)
    bench.run(12)
    bench.add("second", "s" * 300 + "2", 50, tenant=tenant)
    bench.run(12)
    assert bench.model.has_room(bench.model.cells - 400) == bool(cached)
    bench.run()
    assert bench.finished["second"].usage.cached_prompt_tokens == cached
