"""The response's probability for each option."""

import pytest

from tests.support.scripted import respond, saying

CHOICES = {"choices": ["a", "b", "c"], "describe": False}


@pytest.fixture
def probabilities(scripted):
    scripted.model.script = saying({"a": 3, "b": 1})
    return lambda **options: dict(respond(scripted.client, "Go", **options).probabilities)


def test_scored_options_are_weighed_and_an_invalid_one_gets_nothing(probabilities):
    exact = pytest.approx({"a": 0.75, "b": 0.25, "c": 0}, abs=1e-6)
    assert probabilities(method="exhaustive", top=1, **CHOICES) == exact
    checked = probabilities(method="exhaustive", checks="text != 'a'", **CHOICES)
    assert checked == pytest.approx({"a": 0, "b": 1, "c": 0}, abs=1e-6)


def test_sampled_candidates_are_counted(scripted):
    response = scripted.ask(saying({"a": 3, "b": 1}), n=16, **CHOICES)
    texts = [candidate.text for candidate in response.candidates]
    assert len(set(texts)) == 2
    assert dict(response.probabilities) == {option: texts.count(option) / 16 for option in "abc"}


@pytest.mark.parametrize("more", [{"fill": True}, {"prune": True}, {"checks": "false"}], ids=str)
def test_a_biased_or_empty_pool_has_none(probabilities, more):
    assert probabilities(n=8, **CHOICES | more) == {}


def test_only_choices_have_them(probabilities):
    assert probabilities(n=8, regex="a|b") == {}
