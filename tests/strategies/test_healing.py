"""Prompts that end inside a token, and turns that are continued."""

import math
import random

import pytest

from shortlist.engine.healing import Healer
from shortlist_client import CallError
from tests.support.calls import cramped_model, random_call
from tests.support.scripted import (
    END,
    MARK,
    PIECES,
    VOCABULARY,
    ScriptedModel,
    babbling,
    logits_for,
    table,
)
from tests.support.traffic import run_alone, run_idle, run_traffic

# The prompt ends in "c", and "car" is a token.
PROMPT = {"prompt": f"{MARK}c", "raw": True, "token_logprobs": True}
SCRIPT = table({"": {"car": 0.3, "c": 0.1, "x": 0.6}, "c": {"u": 0.5, "a": 0.5}, "ca": {"r": 1}})


def probabilities(response):
    return {c.text: pytest.approx(math.exp(c.scores.logprob)) for c in response.candidates}


def test_each_answer_has_its_probability_given_the_prompts_text(scripted):
    response = scripted.ask(SCRIPT, n=64, **PROMPT)
    spelled = {b"|".join(t.piece for t in c.tokens): c.scores.logprob for c in response.candidates}
    assert {key: math.exp(logprob) for key, logprob in spelled.items()} == pytest.approx(
        {b"ar|": 0.75, b"u|": 0.125, b"a|r|": 0.125}
    )
    assert response.usage.prompt_tokens == 2
    assert scripted.client.render_prompt(f"{MARK}c", raw=True).tokens == 2


def test_the_prompts_own_token_is_not_one_of_max_tokens(scripted):
    response = scripted.ask(SCRIPT, n=64, max_tokens=1, top_logprobs=1, **PROMPT)
    assert {c.text for c in response.candidates} == {"ar", "u", "a"}
    assert {c.tokens[0].likeliest[0].piece for c in response.candidates} <= {b"ar", b"a", b"u"}
    assert response.usage.completion_tokens == 64


def test_a_constraint_binds_what_follows_the_prompts_text(scripted):
    assert probabilities(scripted.ask(SCRIPT, n=16, regex="u|x", **PROMPT)) == {"u": 0.125}
    best = scripted.ask(SCRIPT, temperature=0, regex="ar|u", **PROMPT).best
    assert [token.piece for token in best.tokens] == [b"ar"]


def test_given_texts_are_healed_as_sampled_ones_are(scripted):
    listed = scripted.ask(
        SCRIPT, choices=["ar", "u"], method="exhaustive", temperature=None, **PROMPT
    )
    assert probabilities(listed) == {"ar": 0.75, "u": 0.125}
    for options in ({}, {"regex": "(ar|u)!?"}, {"max_tokens": 1}):
        pool = scripted.ask(SCRIPT, n=32, **options, **PROMPT).candidates
        usual = {c.text: c for c in pool if c.tokens[0].piece != b"a"}
        request = {"raw": True, "token_logprobs": True, **options}
        ranked = scripted.client.rank(PROMPT["prompt"], list(usual), **request).response
        assert len(usual) == 2
        for own, sampled in zip(ranked.candidates, usual.values(), strict=True):
            assert (own.tokens, own.finish_reason) == (sampled.tokens, sampled.finish_reason)
            assert own.scores.constraint_logprob == sampled.scores.constraint_logprob


def test_a_healed_call_replays_in_any_traffic_and_with_any_guesses():
    babble, healing = babbling(), Healer(VOCABULARY).of(ord("c"))

    def script(text):
        return logits_for({"c": 0.5, "car": 0.5}) if text.endswith(b"!") else babble(text)

    firsts = set()
    for seed in range(12):
        chance = random.Random(seed)
        calls = [random_call(chance) for _ in range(4)]
        calls = [
            c.but(prompt=[*c.task.prompt.tokens, 33], healing=healing, thinking=None) for c in calls
        ]
        model = cramped_model(script, chance)
        outcomes = run_traffic(model, VOCABULARY, calls, seed, cache_bytes=1 << 20)
        for place, outcome in outcomes.items():
            assert outcome.branches == run_alone(ScriptedModel(script), VOCABULARY, calls[place])
            firsts |= {branch.tokens[0].id for branch in outcome.branches.values()}
    assert {PIECES.index(b"car"), ord("a"), END} <= firsts


def test_where_the_prompt_stands_a_guess_saves_the_step():
    script = table({"": {"c": 1}})
    call = random_call(random.Random(0)).but(
        prompt=[ord(MARK)], healing=Healer(VOCABULARY).of(ord("c")), matcher=None, thinking=None
    )
    for draft, steps in ((False, 2), (True, 1)):
        run_idle(model := ScriptedModel(script), VOCABULARY, call, draft=draft)
        assert model.steps == steps


@pytest.mark.parametrize(
    ("ending", "rest"), [("Par", "is"), ("", "Paris"), ("the city of P", "aris")]
)
def test_a_real_model_finishes_the_word(client, ending, rest):
    prompt = f"The capital of Italy is Rome. The capital of France is {ending}"
    options = {"raw": True, "temperature": 0}
    assert client.generate(prompt, max_tokens=3, **options).text.startswith(rest)
    assert client.generate(prompt, regex=r"[A-Za-z]+\.", **options).text == f"{rest}."


def test_an_assistants_last_turn_can_be_continued(client):
    messages = [
        {"role": "user", "content": "What is the capital of France?"},
        {"role": "assistant", "content": "The capital of France is "},
    ]
    options = {"continue_final_message": True}
    assert client.render_prompt(messages, **options).text.endswith(
        "assistant\nThe capital of France is "
    )
    assert client.generate(messages, temperature=0, **options).text.startswith("Paris")
    cities = client.generate(messages, choices=["Rome", "Paris"], method="exhaustive", **options)
    assert cities.probabilities["Paris"] > 0.9
    assert client.render_prompt(messages).text.endswith("<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize(
    ("roles", "options", "problem"),
    [
        (["assistant", "user"], {}, "needs the assistant's message last, and that is the user's"),
        (["assistant"], {}, "needs a message before"),
        (["user", "assistant"], {"reasoning": True}, "cannot go with reasoning"),
    ],
)
def test_a_turn_that_cannot_be_continued_says_why(scripted, roles, options, problem):
    messages = [{"role": role, "content": "x"} for role in roles]
    with pytest.raises(CallError, match=f"chat.continue_final_message: {problem}"):
        scripted.client.generate(messages, continue_final_message=True, **options)
    with pytest.raises(CallError, match="a raw prompt is always continued"):
        scripted.client.generate("x", raw=True, continue_final_message=True)
