import random
from itertools import combinations

import pytest

from shortlist.request import Selection
from shortlist.scoring.pool import dice, trigrams
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.calls import cramped_model, random_call
from tests.support.scripted import MARK, VOCABULARY, ScriptedModel, babbling, saying
from tests.support.traffic import Call, run_idle, run_traffic

LINES = {f"{word} coffee": 1 for word in ("Fresh", "Bold", "Smooth", "Rich", "Warm", "Dark", "New")}


def finished(response):
    return [c for c in response.candidates if c.finish_reason != pb.FINISH_REASON_PRUNED]


def ranked(response):
    return [response.candidates[index].text for index in response.ranking]


def test_it_stops_at_the_first_candidates_that_make_up_the_top(scripted):
    script, saved = babbling("abcdefgh", ending=0.4), 0
    for seed in range(40):
        chance = random.Random(seed)
        top = chance.randint(1, 5)
        options = {"seed": seed, "n": 20, "top": top, "max_tokens": 8, "method": "logprob"}
        options |= {"distinct": seed % 2 == 0, "checks": "!text.contains('a')"}
        whole, filled = (scripted.ask(script, fill=fill, **options) for fill in (False, True))
        counted, needed = set(), 0
        for candidate in whole.candidates:
            if len(counted) < top:
                needed += 1
                key = candidate.text if options["distinct"] else candidate.index
                counted |= {key} if candidate.valid else set()
        assert len(filled.ranking) == len(whole.ranking) == len(counted), seed
        assert [c.index for c in finished(filled)][:needed] == list(range(needed)), seed
        tries = [c.text for c in whole.candidates[:needed]]
        for own in finished(filled):
            assert (own.text, own.seed) == ((c := whole.candidates[own.index]).text, c.seed), seed
        # Every row is a start of one of those tries, or of one that ran beside the last of them.
        rows = len({text[:end] for text in tries for end in range(1, len(text) + 1)})
        assert filled.usage.evaluated_tokens <= rows + 8 * (top - 1), seed
        saved += filled.usage.evaluated_tokens < whole.usage.evaluated_tokens
    assert saved > 25


def test_one_that_passes_at_once_costs_only_its_own_rows(scripted):
    alone = scripted.ask(saying(LINES))
    filled = scripted.ask(saying(LINES), n=20, fill=True)
    assert filled.best.text == alone.best.text and len(filled.ranking) == 1
    assert filled.usage.evaluated_tokens == alone.usage.evaluated_tokens
    assert not filled.best.scores.HasField("agreement")
    reasons = {c.invalid_reason for c in filled.candidates if c.text != alone.best.text}
    assert reasons == {"pruned: enough others were valid"}


def test_once_tries_have_failed_the_next_run_early_in_spare_rows():
    call = Call(
        VOCABULARY.tokenize(MARK),
        8,
        range(12),
        Selection("logprob", 2, fill=True, max_similarity=0),
    )
    script = saying({f"{letter} brews": 1 for letter in "abcdefghijklmnop"})
    models = {draft: ScriptedModel(script) for draft in (False, True)}
    plain, guessed = (run_idle(models[draft], VOCABULARY, call, draft=draft) for draft in models)
    assert plain == guessed and plain.usage.evaluated_tokens == guessed.usage.evaluated_tokens
    assert models[True].steps < models[False].steps / 2


def test_an_answer_that_ends_early_out_of_turn_does_not_stop_the_first(scripted):
    script = saying({"Fresh": 1, "Fresh coffee": 4})
    response = scripted.ask(script, n=20, fill=True)
    assert response.candidates[0].valid and response.candidates[0].text == "Fresh coffee"
    assert "Fresh" in [candidate.text for candidate in finished(response)]


def test_n_is_the_ceiling_and_a_short_ranking_says_why(scripted):
    options = {"n": 20, "top": 5, "distinct": True, "checks": "size(text) == 11"}
    response = scripted.ask(saying(LINES), fill=True, **options)
    assert sorted(ranked(response)) == [f"{w} coffee" for w in ("Bold", "Dark", "Rich", "Warm")]
    assert len(finished(response)) == 20
    valid = sum(candidate.valid for candidate in response.candidates)
    assert response.warnings == [
        f"only 4 of the top 5 are ranked: {valid} of 20 are valid, "
        f"and {valid - 4} of those repeat another; raise `n`"
    ]
    assert "`fill`" in scripted.ask(saying(LINES), **options).warnings[0]
    assert not scripted.ask(saying(LINES), **options | {"top": 4}).warnings


@pytest.mark.parametrize(
    ("bad", "options"),
    [("go go go go go", {}), ("Our favourite", {"regex": "[A-Za-z ]{1,10}"})],
    ids=["a loop", "a chopped word"],
)
def test_what_would_rank_last_does_not_count(scripted, bad, options):
    response = scripted.ask(saying({bad: 9, "Tea": 1}), n=64, fill=True, **options)
    assert bad.startswith(response.candidates[0].text) and response.best.text == "Tea"


def test_near_twins_do_not_count_and_all_that_counted_are_ranked(scripted):
    """The likeliest is like both of the others, which are not like each other."""
    texts = {"fresh roast": 2, "fresh roast, warm smiles": 3, "warm smiles": 2, "Fresh roast!": 2}
    crowded = 0
    for seed in range(30):
        options = {"n": 40, "top": 2, "max_similarity": 0.5, "seed": seed, "method": "logprob"}
        response = scripted.ask(saying(texts), fill=True, **options)
        assert all(dice(*map(trigrams, two)) <= 0.5 for two in combinations(ranked(response), 2))
        if len(finished(response)) < 40:
            assert len(response.ranking) == 2, seed
            crowded += "fresh roast, warm smiles" in [c.text for c in finished(response)]
    assert crowded


@pytest.mark.parametrize("seed", range(30))
def test_it_replays_in_any_traffic_and_with_guesses(seed):
    chance, script = random.Random(seed), babbling()
    calls = [
        random_call(chance).but(
            Selection("logprob", chance.randint(1, 3), fill=True, distinct=seed % 2 == 0)
        )
        for _ in range(4)
    ]
    outcomes = run_traffic(cramped_model(script, chance), VOCABULARY, calls, seed)
    for place, outcome in outcomes.items():
        assert outcome == run_idle(ScriptedModel(script), VOCABULARY, calls[place])
