"""A ranker in a request."""

import math
import warnings

import pytest

from shortlist.prompt.precedents import Sentence
from shortlist_client import CallError, TaskWarning
from tests.support.scripted import saying

EXAMPLES = [("Go", {"a": "x", "b": None})]
SCHEMA = {"properties": {"a": {}, "b": {}}, "required": ["a", "b"]}
SAYS = saying({'{"a": "x", "b": null}': 0.3, '{"a": "y", "b": null}': 0.7})


def ranker(n=16, **more):
    weights = {"given: known": math.log(6), "blank: bias": math.log(3)}
    return {"version": 1, "model_digest": "d", "n": n, "weights": weights} | more


def ask(scripted, **options):
    options = {"schema": SCHEMA, "examples": EXAMPLES, "n": 16, "ranker": ranker()} | options
    return scripted.ask(SAYS, **options)


def test_rival_values_share_their_probability_with_none_of_them(scripted):
    response = ask(scripted)
    chances = {c.text[7]: [field.probability for field in c.fields] for c in response.candidates}
    assert chances == {"x": pytest.approx([6 / 8, 3 / 4]), "y": pytest.approx([1 / 8, 3 / 4])}
    assert response.best.text[7] == "x" and not response.warnings
    assert response.best.scores.score == pytest.approx(6 / 8 - 0.4)
    assert response.best.scores.probability == pytest.approx(6 / 8 * 3 / 4, abs=1e-5)


def test_under_another_method_it_only_adds_probabilities_and_without_it_there_are_none(scripted):
    best, plain = ask(scripted, method="logprob").best, ask(scripted, ranker=None).best
    assert best.text == plain.text and best.fields[0].probability == pytest.approx(1 / 8)
    assert not plain.scores.HasField("probability") and not plain.fields[0].HasField("probability")


def test_an_answer_that_lacks_a_likely_item_of_a_list_is_less_likely(scripted):
    script, examples = saying({'["x"]': 0.5, '["x", "y"]': 0.5}), [("Go", ["y", "x"])]
    response = scripted.ask(script, schema={}, examples=examples, n=16, ranker=ranker())
    chances = {c.text: c.scores.probability for c in response.candidates}
    assert chances == pytest.approx({'["x"]': 6 / 49, '["x", "y"]': 36 / 49}, abs=1e-5)


def test_the_probabilities_of_all_the_choices_sum_to_one(scripted):
    scripted.model.script = saying({"a": 0.9, "b": 0.1})
    answer = scripted.client.generate(
        "Go", choices=["a", "b", "c"], examples=[("Go", "b")], ranker=ranker(n=0)
    )
    chances = [candidate.scores.probability for candidate in answer.response.candidates]
    assert chances == pytest.approx([1 / 8, 6 / 8, 1 / 8])
    assert (answer.value, answer.probability, answer.seed) == ("b", chances[1], None)


def test_rank_takes_a_task_that_was_fitted_on_choices(scripted):
    scripted.model.script = saying({"a": 0.6, "b": 0.1, "c": 0.3})
    weights = {"given: known": 1.0, "given: probability": 2.0}
    options = {"choices": [*"abc"], "examples": [("Go", "b")], "ranker": ranker(0, weights=weights)}
    every = scripted.client.generate("Go", **options).response
    again = scripted.client.rank("Go", [*"abc"], **options).response
    assert again.candidates == every.candidates and not again.warnings
    with pytest.warns(TaskWarning, match="fitted on every option, not n=3"):
        some = scripted.client.rank("Go", [*"cbx"], **options).response
    assert [c.valid for c in some.candidates] == [True, True, False]


def test_an_expression_can_read_the_probability(scripted):
    best = ask(scripted, expression="-scores.probability").best
    assert best.text[7] == "y" and best.scores.score == -best.scores.probability


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        (
            {"model": "big", "model_digest": "e"},
            "another model, big, and this server runs scripted",
        ),
        ({"model": "scripted", "model_digest": "e"}, "other weights of that name"),
        ({"n": 8}, "fitted on n=8, not n=16"),
    ],
)
def test_a_ranker_out_of_its_place_gets_a_warning(scripted, changes, warning):
    with pytest.warns(TaskWarning, match=warning):
        assert warning in ask(scripted, ranker=ranker(**changes)).warnings[0]


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"ranker": None, "method": "ranker"}, "selection.ranker"),
        ({"examples": None}, "selection.ranker"),
        ({"prune": True}, "selection.prune"),
        ({"ranker": ranker(version=2)}, "selection.ranker.version"),
        ({"ranker": ranker(n=0)}, "selection.method"),
        ({"ranker": ranker(weights={"a": "NaN"})}, "selection.ranker.weights['a']"),
        ({"ranker": ranker(weights={"a": "__import__('os')"})}, "selection.ranker"),
        (
            {"ranker": ranker(weights=dict.fromkeys(map(str, range(4097)), 1))},
            "selection.ranker.weights",
        ),
        ({"checks": "scores.probability > 0.5"}, "checks[0]"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(scripted, options, field):
    with pytest.raises(CallError) as refusal:
        ask(scripted, **options)
    assert refusal.value.field == field


def test_extreme_weights_still_give_probabilities_and_so_does_an_empty_pool(scripted):
    for weight in (-1000, 1000):
        weights = dict.fromkeys(("given: bias", "given: known", "answer: log odds"), weight)
        with warnings.catch_warnings(action="error"):
            response = ask(scripted, prompt="?", source="", ranker=ranker(weights=weights))
        assert all(0 <= c.scores.probability <= 1 for c in response.candidates)
    assert not ask(scripted, checks="false").ranking


def test_keys_of_digits_are_fields_whose_values_compete(scripted):
    script = saying({'{"2024": 1}': 0.5, '{"2024": 2}': 0.5})
    options = {"examples": [("Go", {"2024": 1, "2025": 2})], "n": 16, "ranker": ranker()}
    response = scripted.ask(script, schema={}, **options)
    chances = {c.text[-2]: c.fields[0].probability for c in response.candidates}
    assert chances == pytest.approx({"1": 6 / 8, "2": 1 / 8})


def test_a_value_is_found_as_whole_words_in_any_case_and_only_so_often():
    sentence = Sentence("Straße 10, STRASSE 1 x 1.0")
    assert sentence.find("strasse 1") == [(3, 5)] and sentence.find(1.0) == [(4, 5)]
    assert sentence.find(" ") == sentence.find(True) == []
    assert len(Sentence("0 " * 25_000).find(0)) == 32 and len(Sentence("," * 50_000)) == 10_000
