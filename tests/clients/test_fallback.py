"""A call that names no sampling gets the likeliest answer, which the caller's code may reject."""

import json

import pytest
from pydantic import BaseModel, ValidationError, field_validator

from shortlist_client import NoValidCandidate
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import essence
from tests.clients.voting import play, reasons, scores, sent, texts, voting
from tests.support.scripted import saying

ANY_WORD = {"regex": "[a-z]+"}


def greedy_then(*samples, **more):
    def respond(request):
        if request.HasField("seed"):
            return [sent(*samples, seed=request.seed, **more)]
        return [sent("qx", date="2031-01-25")]

    return {"Go": respond}


@pytest.mark.parametrize("role", ["key", "scorer"])
def test_a_rejected_greedy_answer_is_followed_by_four_seeded_samples(drive, role):
    options = {"key": False, role: True, "time_budget": 60} | ANY_WORD
    cases = voting(**options), voting(streams=True, **options)
    outcomes, (first, *again) = play(drive, greedy_then("qx", "a", "bb", "bb"), *cases)
    for outcome, request in zip(outcomes, again, strict=True):
        assert texts(outcome) == ["bb", "bb", "a"] and len(reasons(outcome)) == 4
        assert outcome["asked"] == [f"{role} {word}" for word in ("qx", "a", "bb")]
        assert 0 < request.time_budget < 60 and request.HasField("seed")
        first.n, first.seed, first.chat.date = 4, 0, "2031-01-25"
        first.time_budget = request.time_budget
        assert request == first


def test_if_the_samples_fail_too_the_greedy_answers_reason_follows_theirs(drive):
    lost = {"valid": False, "invalid_reason": "lost"}
    (outcome,), requests = play(drive, greedy_then(lost, lost, "z", lost), voting(**ANY_WORD))
    assert reasons(outcome) == ["lost", "lost", "the key rejected it", "lost", "qx has a q"]
    assert [each.index for each in essence(outcome).candidates] == [0, 1, 2, 3, 4]
    assert texts(outcome) == [] and len(requests) == 2


def test_a_spent_time_budget_leaves_no_time_for_samples(drive):
    (outcome,), requests = play(drive, greedy_then("a"), voting(time_budget=1e-9, **ANY_WORD))
    assert essence(outcome).partial and reasons(outcome) == ["qx has a q"] and len(requests) == 1


def test_no_other_response_is_followed_by_samples(drive):
    plays = {
        "accepted": [sent("a")],
        "sampled": [sent("q", seed=0)],
        "scored": [sent("q", method=pb.SELECTION_METHOD_EXHAUSTIVE)],
        "calibrated": [sent("q", method=pb.SELECTION_METHOD_RANKER)],
        "invalid": [sent({"valid": False, "invalid_reason": "lost"})],
    }
    outcomes, requests = play(drive, plays, *(voting(prompt=name, **ANY_WORD) for name in plays))
    assert [reasons(each) for each in outcomes] == [[""], *[["q has a q"]] * 3, ["lost"]]
    assert len(requests) == len(plays)


@pytest.mark.parametrize("words", [["q"], ["q", "qx"]])
def test_if_all_of_a_readers_answers_are_rejected_the_model_samples_too(drive, words):
    read = [{"text": word, "from_reader": True} for word in words]

    def respond(request):
        return [sent(*read, "a", seed=7) if request.sample_below else sent(*read)]

    plays, cases = (
        {"Go": respond, "Stuck": [sent(*read)]},
        (voting(prompt=p, **ANY_WORD) for p in ("Go", "Stuck")),
    )
    (rescued, stuck), requests = play(drive, plays, *cases)
    assert texts(rescued) == ["a"] and texts(stuck) == []
    assert [(each.sample_below, each.n) for each in requests] == [(0, 0), (1, 0)] * 2


def test_samples_are_asked_for_only_once(drive):
    (outcome,), requests = play(drive, {"Go": [sent("q")]}, voting(**ANY_WORD))
    assert texts(outcome) == [] and [request.n for request in requests] == [0, 4]


def test_a_supplied_text_that_is_rejected_is_not_followed_by_samples(ask):
    (outcome,) = ask({"a": 1}, voting(texts=["q"], **ANY_WORD))
    assert reasons(outcome) == ["q has a q"]


def test_the_servers_greedy_answer_falls_back_also_under_fill(ask):
    words = {json.dumps({"word": word}): p for word, p in {"q": 4, "a": 3, "b": 3}.items()}
    schema = {"schema": {"type": "object"}}
    for more in ({}, {"streams": True}, {"fill": True}):
        plain, seeded = ask(words, voting(**schema | more), voting(n=4, seed=0, **schema | more))
        assert plain["asked"][0] == "key q" and plain["asked"].count("key q") == 1
        assert essence(plain) == essence(seeded) and essence(plain).best.valid


class Word(BaseModel):
    word: str

    @field_validator("word")
    @classmethod
    def has_no_q(cls, word):
        assert "q" not in word
        return word


def test_a_validator_falls_back_too(scripted):
    scripted.model.script = saying({'{"word": "q"}': 4, '{"word": "a"}': 3, '{"word": "b"}': 3})
    answer = scripted.client.generate("Go", schema=Word)
    assert answer.value.word in "ab" and len(answer.response.candidates) == 4
    scripted.model.script = saying({'{"word": "q"}': 1})
    with pytest.raises(NoValidCandidate, match=r"\(x5\)") as caught:
        scripted.client.generate("Go", schema=Word)
    assert isinstance(caught.value, ValidationError)


def test_even_negligible_options_are_scored_for_a_key_or_a_scorer(ask):
    words = {"qx": 1, "abababa": 1e-7, "abababbb": 1e-9}
    options = {"choices": list(words), "describe": False}
    plain, keyed, streamed, scored, one = ask(
        words,
        voting(key=False, **options),
        voting(**options),
        voting(streams=True, **options),
        voting(key=False, scorer=True, **options),
        voting(top=1, **options),
    )
    assert texts(plain) == ["qx"]
    assert texts(keyed) == texts(streamed) == texts(scored)[::-1] == [*words][1:]
    assert scores(one) == pytest.approx({"abababa": 100 / 101}, rel=1e-3)


def test_choices_give_no_warning_about_a_top_that_the_caller_never_set(ask):
    options = {"choices": ["a", "b"], "checks": "text != 'a'", "describe": False}
    cases = voting(**options), voting(streams=True, **options), voting(n=16, seed=1, **options)
    *_, sampled = outcomes = ask({"a": 1, "b": 1}, *cases)
    assert [essence(each).warnings for each in outcomes] == [[]] * 3
    assert len(texts(sampled)) == reasons(sampled).count("") > 2


def test_pythons_result_event_has_no_such_warning_either(scripted):
    *_, result = scripted.client.stream("Go", choices=["a", "b"], checks="text != 'a'", key=len)
    assert (result.ranking, result.warnings) == ([1], [])
