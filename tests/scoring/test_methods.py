import math

import pytest

from shortlist.scoring.agreement import chrf
from shortlist.scoring.pool import canonical
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import END, logits_for, respond, saying, table

OBJECT = {"type": "object"}


def texts_of(response):
    return [response.candidates[index].text for index in response.ranking]


def test_answers_are_equal_by_value_but_true_is_not_one():
    assert canonical({"a": 1, "b": 2}) == canonical({"b": 2.0, "a": 1})
    assert len({canonical(v) for v in (True, 1, "1", [1], [True], [], {}, None, False, 0)}) == 10


def test_a_vote_joins_spellings_of_one_answer(scripted):
    script = saying(
        {'{"a": 1, "b": 2}': 0.3, '{"b": 2.0, "a": 1}': 0.3, '{"a": true, "b": 2}': 0.4}
    )
    response = scripted.ask(script, schema=OBJECT, n=100, method="vote")
    share = sum("true" not in candidate.text for candidate in response.candidates) / 100
    assert "true" not in response.best.text
    assert response.best.scores.score == response.best.scores.agreement == share > 0.5


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ('{"why": "%s", "n": %d}', {"schema": OBJECT, "answer_path": "/n"}),
        (
            "%s=%d",
            {"template": "{w}={n}", "slots": {"w": "text", "n": "integer"}, "answer_path": "n"},
        ),
    ],
)
def test_a_vote_on_one_part(scripted, form, options):
    script = saying({form % ("z", 1): 0.35, **{form % (why, 2): 0.13 for why in "abcde"}})
    response = scripted.ask(script, n=60, method="vote", distinct=True, **options)
    assert ["2" in text for text in texts_of(response)] == [True, False]
    assert response.best.scores.score > 0.5 > response.best.scores.agreement


def test_a_candidate_with_nothing_at_the_path_casts_no_vote(scripted):
    script = saying({"{}": 0.8, '{"n": 1}': 0.2})
    response = scripted.ask(script, schema=OBJECT, n=20, method="vote", answer_path="/n")
    assert response.best.text == '{"n": 1}'


def test_null_is_a_value_like_any_other_in_a_consensus(scripted):
    script = saying({'{"a": null, "b": 1}': 0.875, '{"a": "invented", "b": 1}': 0.125})
    pools = (
        scripted.ask(script, schema=OBJECT, n=8, method="consensus", seed=s) for s in range(20)
    )
    response = next(r for r in pools if sum("invented" in c.text for c in r.candidates) == 1)
    assert response.best.text == '{"a": null, "b": 1}'
    assert response.best.scores.score == pytest.approx(7.5 / 8)
    a, b = response.best.fields
    assert (a.path, a.agreement, b.path, b.agreement) == ("/a", 7 / 8, "/b", 1)
    assert (a.logprob, b.logprob) == pytest.approx((math.log(0.875), 0), abs=1e-5)
    assert a.confidence == pytest.approx(0.875)


def test_a_fields_logprob_is_found_after_wide_characters(scripted):
    script = saying({'{"é": "🦉", "b": 1}': 0.25, '{"é": "🦉", "b": 2}': 0.75})
    owl, number = scripted.ask(script, schema=OBJECT, temperature=0).best.fields
    assert (owl.logprob, number.logprob) == pytest.approx((0, math.log(0.75)), abs=1e-5)


def test_chrf_by_hand():
    precision, recall = (1 + 1) / 2, (2 / 3 + 1 / 2) / 2
    table = chrf(["ab", "a bc", "z", ""])
    assert table[0, 1] == pytest.approx(5 * precision * recall / (4 + recall))
    assert table[2:].tolist() == [[0, 0, 1, 0], [0, 0, 0, 1]]


def test_a_consensus_of_text_picks_the_central_one(scripted):
    texts = {"zzzzzz": 0.3, "the red cat": 0.24, "the red hat": 0.23, "the red cab": 0.23}
    assert scripted.ask(saying(texts), n=60, method="consensus").best.text.startswith("the red")


@pytest.mark.parametrize(
    ("options", "winner", "score"),
    [
        ({"method": "logprob"}, "a", math.log(0.6)),
        ({"method": "perplexity"}, "bbbbbbb", -(0.4 ** (-1 / 8))),
        ({"method": "target_surprise", "target_surprise": 1}, "a", -math.log2(0.6) / 2 - 1),
        ({"method": "expression", "expression": "size(text)"}, "bbbbbbb", 7),
    ],
)
def test_each_method_ranks_by_its_own_score(scripted, options, winner, score):
    best = scripted.ask(saying({"a": 0.6, "bbbbbbb": 0.4}), n=16, **options).best
    assert (best.text, best.scores.score) == (winner, pytest.approx(score, abs=1e-5))


def test_self_certainty_is_the_mean_divergence_from_uniform(scripted):
    rows = [logits_for({"a": 1}), logits_for({END: 1})]
    expected = sum(-row.mean() - math.log(len(row)) for row in rows) / 2
    best = scripted.ask(saying({"a": 1}), method="self_certainty").best
    assert best.scores.score == best.scores.self_certainty == pytest.approx(expected, abs=1e-4)


def test_top_five_of_twenty_are_different(scripted):
    script = saying({letter: 1 + place for place, letter in enumerate("abcdefgh")})
    response = scripted.ask(script, n=20, method="logprob", top=5, distinct=True)
    assert texts_of(response) == sorted({c.text for c in response.candidates}, reverse=True)[:5]
    assert len(response.ranking) == 5


def test_exhaustive_scores_are_shares_and_logprob_stays_raw(scripted):
    script = table({"": {"yes": 0.06, "no": 0.02, "x": 0.92}})
    response = scripted.ask(script, choices=["no", "yes"], method="exhaustive", temperature=None)
    no, yes = response.candidates
    assert (yes.scores.score, no.scores.score) == pytest.approx((0.75, 0.25))
    assert yes.scores.logprob == pytest.approx(math.log(0.06), abs=1e-5)
    assert not response.HasField("seed") and not yes.HasField("seed")
    assert response.method == pb.SELECTION_METHOD_EXHAUSTIVE


def test_exhaustive_scores_whole_options(scripted):
    script = table({"": {"car": 0.6, "truck": 0.3, "x": 0.1}, "car": {"pet": 0.01, END: 0.99}})
    options = {"method": "exhaustive", "temperature": None}
    assert texts_of(scripted.ask(script, choices=["carpet", "truck"], **options))[0] == "truck"
    response = scripted.ask(script, choices=["carpet", "truck", "car"], **options)
    assert texts_of(response) == ["car", "truck", "carpet"]


def test_exhaustive_takes_200_options_on_the_real_model(client):
    options = [str(number) for number in range(200)]
    answer = client.generate("99, 100, 101, ", raw=True, choices=options, method="exhaustive")
    candidates = answer.response.candidates
    assert [candidate.text for candidate in candidates] == options
    for option in ("7", "102", "199"):  # Through the sampler, with a mask that leaves no choice.
        asked = {"raw": True, "regex": f"{option}🦉?", "temperature": 0}
        [forced] = respond(client, "99, 100, 101, ", **asked).candidates
        assert forced.text == option
        assert candidates[int(option)].scores.logprob == forced.scores.logprob
    odds = candidates[102].scores.score / candidates[199].scores.score
    assert math.log(odds) == pytest.approx(
        candidates[102].scores.logprob - candidates[199].scores.logprob
    )
    assert odds > 10
