"""A pruned call evaluates no more rows than the same call unpruned."""

import random
from statistics import fmean

import pytest

from shortlist.engine.sampler import SamplerSettings
from shortlist.request import Selection
from tests.support.calls import ARCHITECTURES, matcher_for, random_pruning, thinking
from tests.support.scripted import VOCABULARY, ScriptedModel, babbling
from tests.support.traffic import Call, run_idle, run_traffic

SEEDS = range(150)


def prunable_call(chance, n, reasoning):
    selection = random_pruning(chance)
    is_vote = selection.method == "vote"
    pattern = "a|b-fixed|c[ab]+" if is_vote else chance.choice(["[abc]+", "[abc]{1,3}-fixed-[ab]+"])
    return Call(
        VOCABULARY.tokenize("go"),
        chance.randint(12, 20),
        [chance.getrandbits(32) for _ in range(n)],
        selection,
        sampling=SamplerSettings(0.5 if is_vote else 2.0),
        matcher=matcher_for(pattern),
        thinking=thinking(reasoning) if reasoning else None,
    )


def rows(outcome):
    return outcome.usage.evaluated_tokens


@pytest.mark.slow
@pytest.mark.parametrize("draft", [False, True])
def test_at_any_number_of_sequences_with_or_without_reasoning(draft):
    pruning = saving = 0
    for seed in SEEDS:
        chance, script = random.Random(seed), babbling(ending=0.4)
        call = prunable_call(chance, chance.randint(6, 24), chance.choice([0, 6]))
        model = ScriptedModel(script, sequences=chance.choice([2, 3, 4, 6, 10, 32]))
        pruned = run_idle(model, VOCABULARY, call, draft=draft)
        rejected = pruned.usage.guessed_tokens - pruned.usage.accepted_tokens
        assert model.rows == pruned.usage.prompt_tokens + rows(pruned) + rejected
        whole = run_idle(model, VOCABULARY, call.but(), draft=draft)
        assert rows(pruned) <= rows(whole), seed
        assert rows(whole) == rows(run_idle(ScriptedModel(script), VOCABULARY, call.but())), seed
        pruning += pruned.was_pruned
        saving += rows(pruned) < rows(whole)
    assert pruning > 0.8 * len(SEEDS) and saving > 0.6 * len(SEEDS)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", list(ARCHITECTURES)[1:])
def test_where_the_model_cannot_trim_it_holds_with_enough_sequences_and_else_on_the_whole(
    architecture,
):
    short_of_sequences = []
    for seed in SEEDS:
        chance = random.Random(seed)
        call = prunable_call(chance, chance.randint(6, 24), chance.choice([0, 6]))
        sequences = chance.choice([2, 3, 4, 6, 10, call.task.n + 1, call.task.n + 1])
        model = ScriptedModel(
            babbling(ending=0.4), sequences=sequences, **ARCHITECTURES[architecture]
        )
        pruned, whole = (rows(run_idle(model, VOCABULARY, each)) for each in (call, call.but()))
        if sequences > call.task.n or not whole:
            assert pruned <= whole, seed
        else:
            short_of_sequences.append(pruned / whole)
    assert max(short_of_sequences) < 1.25 and fmean(short_of_sequences) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("sequences", [32, 96])
@pytest.mark.parametrize(("callers", "n"), [(10, 20), (1, 128)])
def test_in_a_crowd_after_long_reasoning(callers, n, sequences):
    chance, pruning = random.Random(0), Selection("logprob", top=1, prune=True)
    calls = [prunable_call(chance, n, 60).but(pruning) for _ in range(callers)]

    def run(calls):
        model = ScriptedModel(babbling("abd", ending=0.001), cells=9216, sequences=sequences)
        model.max_batch_tokens = 256
        outcomes = run_traffic(model, VOCABULARY, calls, 1, cancelling=0, max_running=16)
        return list(outcomes.values())

    for pruned, whole in zip(run(calls), run([call.but() for call in calls]), strict=True):
        assert 30 * n < rows(pruned) <= rows(whole)
