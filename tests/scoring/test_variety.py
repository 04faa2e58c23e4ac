"""Near-twins and loops."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.scoring.pool import dice, trigrams
from shortlist.scoring.repetition import DEGENERATE, repetition
from tests.support.scripted import saying

LOOP = "Coffee, coffee, coffee, coffee"
SENTENCE = "We roast our beans every morning in small batches. "
LOOPS = [
    LOOP,
    "Buy now! Buy now! Buy now!",
    "Wake up to great coffee. Wake up to great coffee.",
    f"Our story began in a garage, long before anyone had heard of us. {SENTENCE * 3}",
    "1. Coffee is life\n2. Coffee is life\n3. Coffee is life",
    "Coffeeeeeeeeeeeeeeeeeeeeeee",
    "hahahahahahahahahaha",
    "Sale" + "!" * 30,
    "Coffee " + "☕" * 12,
    "咖啡咖啡咖啡咖啡咖啡",
    "кофе, кофе, кофе, кофе",
]
SOUND = [
    *("", "...", "Bora Bora", "New York, New York", "Mississippi", "1000000000000000000"),
    "Sooooooooo good",
    "Good coffee, good mood, good day",
    "3 apples + 4 apples = 7 apples",
    "1 + 1 + 1 + 1 + 1",
    "0, 0, 0, 0, 0, 0, 0, 0, 0, 0",
    "Big sale on all beans 🎉🎉🎉",
    "| a | b |\n|------------|------------|\n| 1 | 2 |",
    " ".join(f"The capital city of {a} is {b}." for a, b in zip("ABCDE", "VWXYZ", strict=True)),
]


def ranked(response):
    return [response.candidates[index].text for index in response.ranking]


@pytest.mark.parametrize("text", [*LOOPS, *SOUND])
def test_loops_are_told_from_sound_repeats(text):
    assert (repetition(text) >= DEGENERATE) is (text in LOOPS)


@given(st.text(), st.text())
def test_both_measures_stay_in_range_on_any_text(a, b):
    assert 0 <= repetition(a) < 1 and 0 <= repetition(f"{a} " * 5) < 1
    assert 0 <= dice(trigrams(a), trigrams(b)) <= dice(trigrams(a), trigrams(a)) == 1


@pytest.mark.parametrize("more", [{}, {"regex": ".+"}, {"prune": True}], ids=str)
def test_with_no_method_named_a_loop_ranks_last(scripted, more):
    script, options = saying({LOOP: 8, "Fresh beans": 2}), {"n": 20, "distinct": True, "top": 2}
    response = scripted.ask(script, **options | more)
    assert ranked(response) == ["Fresh beans", LOOP]
    assert {c.text: c.scores.repetition for c in response.candidates} == {
        LOOP: 0.75,
        "Fresh beans": 0,
    }
    assert ranked(scripted.ask(script, method=response.method, **options | more))[0] == LOOP


def test_a_choice_is_the_callers_own_and_never_loses_for_its_words(scripted):
    script = saying({"very very very bad": 9, "good": 1})
    response = scripted.ask(script, n=40, choices=["very very very bad", "good"], distinct=True)
    assert ranked(response) == ["very very very bad", "good"]


def test_pruning_does_not_settle_for_a_loop(scripted):
    script = saying({"go go go go": 8, "Fresh beans for all": 2})
    assert scripted.ask(script, n=20, prune=True).best.text == "Fresh beans for all"


def test_a_loop_ranks_after_one_that_was_cut_off_and_a_check_can_read_it(scripted):
    script = saying({"go go go go": 1, "Fresh beans for all": 1})
    assert scripted.ask(script, n=8, max_tokens=15).best.text == "Fresh beans for"
    checked = scripted.ask(script, n=8, checks="scores.repetition < 0.3")
    assert {c.text for c in checked.candidates if not c.valid} == {"go go go go"}


def test_in_json_only_a_string_of_the_models_own_can_loop(scripted):
    def measured(value, prompt="Go"):
        response = scripted.ask(saying({json.dumps(value): 1}), prompt, schema={}, describe=False)
        assert json.loads(response.best.text) == value
        return response.best.scores.repetition

    assert measured([{"seen": "never", "count": 0}] * 6) == 0
    assert measured({"title": SENTENCE, "song": "Gimme Gimme Gimme"}) == pytest.approx(2 / 3)
    assert measured({"song": "Gimme Gimme Gimme"}, "Play Gimme Gimme Gimme") == 0


@pytest.mark.parametrize("spell", [str, lambda text: json.dumps({"a long key for a line": text})])
def test_of_near_twins_only_the_best_is_ranked(scripted, spell):
    lines = {"Fresh coffee every day": 5, "fresh coffee, every day!": 2, "Tea": 2, "Juice": 1}
    lines["Fresh coffee every week"] = 3
    script = saying({spell(text): weight for text, weight in lines.items()})
    options = {"n": 64, "method": "logprob", "schema": None if spell is str else {}}
    response = scripted.ask(script, max_similarity=0.6, **options)
    assert ranked(response) == list(map(spell, ["Fresh coffee every day", "Tea", "Juice"]))
    assert all(candidate.valid for candidate in response.candidates)
    assert len(scripted.ask(script, max_similarity=0.9, **options).ranking) == 4
    assert len(scripted.ask(script, max_similarity=1, **options).ranking) == 64


@pytest.mark.parametrize("seed", range(10))
def test_each_that_is_left_out_is_like_a_better_one_that_is_ranked(scripted, seed):
    chance, words = random.Random(seed), ["fresh", "bold", "coffee", "today", "beans", "roast"]
    texts = [" ".join(chance.sample(words, 3)) for _ in range(12)]
    limit = chance.uniform(0.3, 0.8)
    scripted.model.script = saying({text: chance.random() for text in texts})
    response = scripted.client.rank("Go", texts, max_similarity=limit).response
    kept = [response.candidates[index] for index in response.ranking]
    for own in response.candidates:
        twins = [k for k in kept if k != own and dice(trigrams(k.text), trigrams(own.text)) > limit]
        assert not twins if own in kept else twins[0].scores.score >= own.scores.score
