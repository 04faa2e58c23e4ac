"""Reasoning before each kind of answer, and the room that it leaves."""

import pytest

from shortlist.engine.task import Given
from shortlist.types.response import Finish
from tests.support.calls import ARCHITECTURES, thinking
from tests.support.scripted import END, VOCABULARY, ScriptedModel, babbling, endless
from tests.support.traffic import Call, run_idle

PROMPT = VOCABULARY.tokenize("go")
ANSWERS = [VOCABULARY.tokenize(text) for text in ("ab", "abca", "c")]
SCORED = {"options": ANSWERS, "texts": [Given(tokens, [END]) for tokens in ANSWERS]}


def run(call, script=endless, draft=False, **shape):
    return run_idle(ScriptedModel(script, **shape), VOCABULARY, call, draft=draft)


@pytest.mark.parametrize("shape", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.parametrize("kind", SCORED)
def test_scored_candidates_share_the_reasoning_that_a_sample_with_their_seed_has(kind, shape):
    script, think, reasonings = babbling("abd", ending=0.01), thinking(9), set()
    for seed in range(4):
        sampled = Call(PROMPT, None, [seed], thinking=think, max_length=40)
        reasoning = run(sampled, script).branches[0].reasoning
        scored = run(sampled.but(**{kind: SCORED[kind]}), script, draft=True, **shape)
        prompt = VOCABULARY.tokenize(f"go{reasoning}cba\n")
        plain = run(Call(prompt, 9, [], **{kind: SCORED[kind]}), script)
        assert [(b.reasoning, b.text, b.scores) for _, b in sorted(scored.branches.items())] == [
            (reasoning, b.text, b.scores) for _, b in sorted(plain.branches.items())
        ]
        assert scored.usage.reasoning_tokens == len(reasoning)
        assert scored.usage.completion_tokens == len(reasoning) + plain.usage.completion_tokens
        reasonings.add(reasoning)
    assert len(reasonings) == 4


@pytest.mark.parametrize("kind", SCORED)
def test_reasoning_leaves_room_for_the_longest_scored_candidate(kind):
    call = Call(PROMPT, None, [1], thinking=thinking(1000), max_length=30, **{kind: SCORED[kind]})
    branches = run(call, cells=30).branches
    assert [branches[index].text for index in range(3)] == ["ab", "abca", "c"]
    assert {(b.finish, b.reasoning_tokens) for b in branches.values()} == {(Finish.STOP, 19)}


@pytest.mark.parametrize(
    ("max_tokens", "think", "lengths"),
    [
        (None, 0, (0, 28)),
        (1000, 0, (0, 28)),
        (None, 10, (10, 14)),
        (5, 10, (10, 5)),
        (9, 99, (23, 1)),
    ],
)
def test_an_answer_has_its_cap_or_what_the_context_leaves(max_tokens, think, lengths):
    call = Call(PROMPT, max_tokens, [1], thinking=thinking(think) if think else None, max_length=30)
    branch = run(call, cells=30).branches[0]
    assert (branch.reasoning_tokens, len(branch.tokens)) == lengths
    assert branch.finish is Finish.LENGTH and not branch.is_loop
