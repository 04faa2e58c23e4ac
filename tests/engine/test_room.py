"""Jobs are charged for what they hold now, and give way when room runs out."""

import random
from contextlib import closing

import pytest

from shortlist.engine.job import Cancel, Expire, Verified
from shortlist.engine.sampler import SamplerSettings
from shortlist.engine.task import Given
from shortlist.model.context import KernelContext
from shortlist.model.weights import Weights
from shortlist.request import Selection
from shortlist.types.response import Candidate, Finish
from tests.support.bench import Bench
from tests.support.calls import ARCHITECTURES, random_call, random_pruning
from tests.support.scripted import END, VOCABULARY, ScriptedModel, babbling
from tests.support.traffic import UNPRUNED, Call, run_idle, run_traffic

EVERY_ARCHITECTURE = pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
CONTEXT = 90


def crowding_call(chance):
    """A call of any kind, which may fill the context by itself."""
    call = random_call(chance).but(
        max_length=CONTEXT,
        max_tokens=chance.choice([None, 30, 1000]),
        priority=(call := chance.randrange(3),),
        call=call,
        cache_key=chance.choice(["", "", "another"]),
    )
    spellings = [chance.choices(b"abc", k=chance.randint(1, 25)) for _ in range(5)]
    kind = chance.choice(["options", "texts", "judges", "pruned", "pruned", "sampled", "sampled"])
    if kind == "options":
        return call.but(options=spellings, matcher=None)
    if kind == "texts":
        return call.but(texts=[Given(tokens, [END]) for tokens in spellings])
    if kind == "judges":
        endings = [Given(tokens, ending) for tokens in spellings for ending in ([97], [98, 99])]
        return call.but(continuations=endings, thinking=None)
    selection = random_pruning(chance) if kind == "pruned" else UNPRUNED
    return call.but(selection, seeds=call.task.seeds[:5])


@EVERY_ARCHITECTURE
def test_preemption_changes_no_output(shape):
    script, preempted_runs, preempted_forks = babbling(ending=0.03), 0, set()
    for seed in range(12):
        chance, schedulers = random.Random(seed), set()
        calls, express = [crowding_call(chance) for _ in range(7)], chance.choice([0, 12])
        model = ScriptedModel(
            script, cells=CONTEXT + express, sequences=chance.choice([8, 20]), **shape
        )

        def watch(scheduler, model=model, schedulers=schedulers):
            schedulers.add(scheduler)
            scheduler.kv.check_integrity()
            free = scheduler.kv.free_cells
            assert model.has_room(free) and not model.has_room(free + 1)
            preempted_forks.update(
                job for job in scheduler.waiting if len(job.branches) > 1 and not job.is_over
            )

        settings = {"cache_bytes": chance.choice([0, 400, 4000]), "express_cells": express}
        outcomes = run_traffic(
            model, VOCABULARY, calls, seed, cancelling=0.003, watch=watch, **settings
        )
        assert not model.held
        for place, outcome in outcomes.items():
            assert outcome == run_idle(ScriptedModel(script), VOCABULARY, calls[place]), seed
        preempted_runs += schedulers.pop().preemptions > 0
    assert preempted_runs >= 10 and len(preempted_forks) >= 10


def test_preemption_changes_no_output_of_a_real_model(model_path):
    with (
        closing(Weights(model_path, own_kernels=True)) as weights,
        closing(KernelContext(weights, cells=48, sequences=8, threads=1)) as model,
    ):
        vocabulary, counts = weights.vocabulary, []
        calls = [
            Call(
                vocabulary.tokenize(f"Once upon a time, a {hero}"),
                24,
                seeds,
                sampling=SamplerSettings(1),
            )
            for hero, seeds in (("king", [1]), ("fox", [2, 3]), ("girl", [4]))
        ]
        outcomes = run_traffic(
            model,
            vocabulary,
            calls,
            cache_bytes=1 << 24,
            watch=lambda s: counts.append(s.preemptions),
        )
        assert counts[-1] >= 2
        assert list(outcomes.values()) == [run_idle(model, vocabulary, call) for call in calls]


def test_calls_with_no_limit_run_side_by_side_and_end_oldest_first():
    bench = Bench(cells=400)
    for name in range(4):
        bench.add(name, f"{name}" * 10, None, max_length=400)
    bench.run(5)
    assert len(bench.scheduler.running) == 4
    bench.run()
    assert list(bench.finished) == [0, 1, 2, 3]
    for done in bench.finished.values():
        assert (done.usage.completion_tokens, done.usage.cached_prompt_tokens) == (390, 0)
    assert bench.finished[0].usage.evaluated_tokens == 389
    # Each gives way at most once per older job.
    assert 3 <= bench.scheduler.preemptions <= 6 and bench.model.rows < 1.6 * 4 * 400


@EVERY_ARCHITECTURE
@pytest.mark.parametrize("arrival", ["together", "one by one", "after an earlier call"])
def test_eight_calls_that_share_a_long_prefix_run_all_at_once(shape, arrival):
    bench = Bench(cells=8192, max_running=8, max_batch_tokens=256, **shape)
    if arrival == "after an earlier call":
        bench.add("earlier", "s" * 3500 + "e" * 20, 1, prefixes=[3500])
        bench.run()
    for name in range(8):
        bench.add(name, "s" * 3500 + f"{name}" * 20, None, max_length=8192, prefixes=[3500])
        bench.run(0 if arrival == "together" else 3 if name else 30)
    bench.run(40)
    assert [job.is_prefilling for job in bench.scheduler.running] == [False] * 8
    assert bench.model.has_room(8192 - 3500 - 8 * 110) and not bench.scheduler.preemptions
    bench.scheduler.kv.check_integrity()


def test_a_shared_prefix_stays_charged_after_the_job_that_read_it_has_left():
    bench = Bench(cells=400)
    first = bench.add("first", "s" * 250 + "1", 100)
    bench.add("second", "s" * 250 + "2", 100)
    bench.add("stranger", "s" * 250 + "2", 100, cache_key="another")
    bench.run(12)
    bench.scheduler.receive(Cancel(first))
    bench.run(2)
    assert len(bench.scheduler.running) == 1
    bench.run()
    assert [done.usage.cached_prompt_tokens for done in bench.finished.values()] == [250, 0]


def test_a_small_call_starts_at_once_in_a_full_cache_and_preempts_nobody():
    bench = Bench(cells=450, express_cells=50)
    bench.add("large", "l" * 300, None, max_length=400)
    bench.add("next large", "n" * 300, 50)
    bench.run(90)
    bench.add("small", max_tokens=15)
    bench.run(16)
    assert list(bench.finished) == ["small"] and not bench.scheduler.preemptions


@EVERY_ARCHITECTURE
@pytest.mark.parametrize(
    "shortage",
    [{"max_running": 1}, {"max_running": 1, "sequences": 3}, {"cells": 100}],
    ids=["places", "sequences", "cells"],
)
def test_a_judge_runs_before_later_calls_and_before_the_job_that_awaits_it(shortage, shape):
    bench, fill = Bench(**shortage, **shape), Selection("logprob", top=1, fill=True)
    job = bench.add("sampling", "s" * 60, 8, n=6, selection=fill, priority=(0, 1), call=0)
    bench.add("later", "l" * 60, priority=(1, 1))
    bench.run()
    assert not bench.finished
    for verdicts in range(6):
        if "sampling" in bench.finished:
            break
        bench.add(verdicts, "j" * 60, 1, priority=(0, 0), call=0)
        bench.run(8)
        assert verdicts in bench.finished
        invalid = Candidate(verdicts, "", "", None, Finish.LENGTH, "", 0, None, ())
        bench.scheduler.receive(Verified(job, invalid, None))
        bench.run()
    assert bench.finished["sampling"].usage.completion_tokens == 6 * 8
    assert bool(bench.scheduler.preemptions) == (shortage != {"max_running": 1})
    assert "later" in bench.finished and not bench.model.held


def test_a_preempted_job_that_expires_reports_what_it_wrote():
    bench = Bench(max_running=1)
    job = bench.add("late", max_tokens=100, priority=(1,))
    bench.run(7)
    bench.add("urgent", max_tokens=100, priority=(0,))
    bench.run(2)
    bench.scheduler.receive(Expire(job))
    bench.run(1)
    assert bench.finished["late"].usage.completion_tokens == 7


def test_a_task_that_could_never_fit_fails_alone():
    bench = Bench(cells=50)
    bench.add("too long", max_tokens=49)
    bench.add("sound", max_tokens=48)
    bench.run()
    assert "51 tokens exceeds 50" in str(bench.finished["too long"])
    assert bench.finished["sound"].usage.completion_tokens == 48
