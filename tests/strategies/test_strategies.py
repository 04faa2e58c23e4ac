"""Options and texts after reasoning, and the seam at which a new strategy goes in."""

import gc
import weakref
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from harness.servers import eventually
from shortlist.runtime.model import ServedModel
from shortlist.strategies import best_of_n, run
from shortlist_client import CallError, Started
from tests.support.scripted import END, logits_for, saying

OPTIONS = {"choices": ["yes", "no"], "reasoning": 8}


def pondering(text):
    """Thinks "0" or "1", and then leans to yes after 0 and to no after 1."""
    if not (b"0" in text or b"1" in text):
        return logits_for({"0": 0.5, "1": 0.5})
    if text.endswith((b"yes", b"no", b"0", b"1")):
        return logits_for({END: 1})
    return logits_for({"yes": 0.8, "no": 0.2} if b"0" in text else {"yes": 0.3, "no": 0.7})


def test_options_are_scored_after_one_reasoning_that_replays(scripted):
    chances = {}
    for seed in range(8):
        response = scripted.ask(pondering, method="exhaustive", seed=seed, **OPTIONS)
        [thought] = {candidate.reasoning for candidate in response.candidates}
        assert [c.seed for c in response.candidates] == [seed, seed] and response.seed == seed
        assert scripted.ask(pondering, seed=seed, **OPTIONS).best.reasoning == thought
        chances[thought] = response.probabilities["yes"]
    assert chances == pytest.approx({"0": 0.8, "1": 0.3})


def test_the_server_draws_a_seed_for_the_reasoning_and_reports_it(scripted):
    started, *_, result = scripted.stream(pondering, method="exhaustive", seed=None, **OPTIONS)
    assert isinstance(started, Started) and started.seeds == [result.best.seed] * 2
    again = scripted.ask(pondering, method="exhaustive", seed=result.best.seed, **OPTIONS)
    assert again.candidates == result.candidates


def test_on_a_real_model_texts_after_reasoning_get_a_samples_scores(client):
    options = {"choices": ["Yes", "No"], "reasoning": 6, "seed": 3}
    sampled = client.generate("Is ice cold?", **options).candidate
    ranked = client.rank("Is ice cold?", ["Yes", "No"], **options).response.candidates
    [same] = [candidate for candidate in ranked if candidate.text == sampled.text]
    assert (same.reasoning, same.scores.logprob) == (sampled.reasoning, sampled.scores.logprob)
    scored = client.generate("Is ice cold?", method="exhaustive", **options)
    assert scored.candidate.reasoning == sampled.reasoning
    assert sum(scored.probabilities.values()) == pytest.approx(1)


def test_a_new_strategy_can_run_several_jobs_in_one_call(scripted, monkeypatch):
    async def twice(request, call):
        draft = await best_of_n.run(request, call)
        return await best_of_n.run(replace(request, prompt=f"{draft.best.text}\x02"), call)

    alone = scripted.ask(saying({"abc": 1}), "Go\x02", raw=True).usage
    strategy = SimpleNamespace(applies=lambda request: request.seed == 99, run=twice)
    monkeypatch.setattr(run, "STRATEGIES", [strategy, *run.STRATEGIES])
    usage = scripted.ask(saying({"abc": 1}), "Go\x02", raw=True, seed=99).usage
    assert usage.completion_tokens == 2 * alone.completion_tokens
    assert usage.prompt_tokens == len("Go\x02abc\x02")


@pytest.mark.parametrize(
    "options",
    [
        {"judges": {"a": "Is it?"}, "checks": "scores.judges.a >= 0.0", "fill": True},
        {"expression": "scores.agreement"},
        {"checks": "scores.nothing > 1"},
    ],
    ids=["judged", "expression", "refused"],
)
def test_a_call_lets_go_of_its_mask_without_the_garbage_collector(scripted, monkeypatch, options):
    prepare, held = ServedModel.prepare, []

    async def watched(*arguments, **named):
        held.append(weakref.ref(prepared := await prepare(*arguments, **named)))
        return prepared

    monkeypatch.setattr(ServedModel, "prepare", watched)
    gc.disable()
    try:
        with suppress(CallError):
            scripted.ask(saying({"abc": 1}), regex="[a-c]+", n=2, **options)
        eventually(lambda: held[0]() is None)
    finally:
        gc.enable()
