"""A reranker, and a second model as the judge, as ordinary scorers."""

import pytest

from harness.servers import eventually
from shortlist_client import Candidate
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.judging import CHANCES, JUDGES, TEMPLATE, judged
from tests.support.reading import QUOTE, listing, names_in, reading
from tests.support.scripted import endless, saying
from tests.support.several import refusal, several_models
from tests.support.trips import ASKING

PROMPT = "Warm sun please"


@pytest.fixture(scope="module")
def several():
    with several_models(template=TEMPLATE) as several:
        yield several


def ask(several, prompt=PROMPT, **options):
    return several.ask(judged(), prompt, **{"n": 24, "reranker": "reranker"} | options)


def ranked(response):
    return [*dict.fromkeys(response.candidates[index].text for index in response.ranking)]


def test_a_reranker_ranks_by_relevance_to_the_last_message_and_reads_each_text_once(several):
    several.reranker.batches.clear()
    response = ask(several, system="Cold Tea")
    assert response.method == pb.SELECTION_METHOD_RELEVANCE
    assert ranked(response)[:2] == ["Warm sun", "Warm socks"]
    assert response.best.scores.relevance == response.best.scores.score == 2
    assert sorted(several.reranker.texts) == sorted(CHANCES)
    assert response.usage.encoded_tokens == sum(len(PROMPT + text) + 2 for text in CHANCES)
    assert response.fingerprint != "f" and not response.warnings


def test_relevance_may_be_read_by_an_expression_or_a_check_or_only_reported(several):
    mixed = ask(several, judges=JUDGES, expression="scores.relevance - 20.0 * scores.judges.short")
    assert mixed.best.text == "Warm socks"
    assert ask(several, method="vote").best.scores.HasField("relevance")
    events = list(
        several.stream(
            judged(), PROMPT, n=24, reranker="reranker", fill=True, checks="scores.relevance > 1.0"
        )
    )
    assert ranked(events[-1]) == ["Warm sun"]
    assert all(
        each.text == "Warm sun" for each in events if isinstance(each, Candidate) and each.valid
    )
    assert "needs selection.reranker" in refusal(
        several.client.generate, "a", checks="scores.relevance > 0.0"
    )
    assert "selection.reranker: is required" in refusal(
        several.client.generate, "a", method="relevance"
    )


def test_a_reranker_with_nothing_to_choose_from_gets_a_warning(several):
    response = several.ask(judged(), PROMPT, choices=[*CHANCES], reranker="reranker")
    assert "only one candidate" in response.warnings[0]


def test_given_texts_are_reranked(several):
    several.model.script = judged()
    assert several.client.rank(PROMPT, ["Tea", "sun"], reranker="reranker").text == "sun"


def test_a_long_prompt_loses_its_middle_and_a_long_answer_its_end_with_warnings(several):
    prompt = f"Warm {'x' * 200} sun"
    response = ask(several, prompt)
    assert response.best.scores.relevance == 2
    assert response.warnings == [
        "reranker takes 64 tokens, so it read only part of the prompt: its start and its end"
    ]
    long = several.ask(endless, "Go", n=1, regex="a{70}", reranker="reranker")
    assert "only part of a long answer" in long.warnings[0]


def test_a_long_answer_does_not_push_out_the_end_of_a_long_prompt(several):
    several.model.script = judged()
    answer = several.client.rank(f"{'x' * 200} sun", [f"sun {'y' * 60}"], reranker="reranker")
    assert answer.candidate.scores.relevance == 1


def test_a_reranker_may_be_the_method_for_a_documents_pieces():
    with several_models(template=ASKING, script=reading(names_in)) as several:
        options = {"schema": listing(QUOTE), "describe": False, "reranker": "reranker"}
        assert several.client.extract("Ann came", **options).value == ["Ann"]
        assert several.reranker.texts == ['["Ann"]']


def test_a_reranker_that_misses_the_time_budget_leaves_the_answers_unscored(several):
    ask(several, n=1)
    several.reranker.hold()
    try:
        stream = several.stream(judged(), PROMPT, n=1, reranker="reranker", time_budget=1.5)
        response = stream.answer().response
    finally:
        several.reranker.release()
    assert response.partial and not response.best.scores.HasField("relevance")
    eventually(lambda: not several.metric("running"))


def test_a_second_model_answers_the_judges_and_the_first_only_writes(several):
    writing = saying(dict.fromkeys(CHANCES, 1))
    several.large.script = judged()
    before = several.metric("judge_tokens_total", model="large")
    for more in ({}, {"fill": True, "checks": "scores.judges.upbeat > 0.8"}):
        response = several.ask(
            lambda seen: writing(seen.partition(b"\x03")[2]),
            n=24,
            judges=JUDGES,
            judge_model="large",
            **more,
        )
        assert response.model == "scripted" and response.best.text == "Warm sun"
        assert dict(response.best.scores.judges) == pytest.approx(CHANCES["Warm sun"], abs=1e-5)
    eventually(lambda: several.metric("judge_tokens_total", model="large") > before)


def test_a_judges_prompt_must_fit_its_own_model(several):
    judges, generate = {"long": "Is it " + "very " * 500 + "good?"}, several.client.generate
    assert "the context holds 2048" in refusal(generate, "a", judges=judges, judge_model="large")
    assert refusal(generate, "a", judge_model="large") == "judge_model: needs judges"
    assert "judge_model: is 'reranker'" in refusal(
        generate, "a", judges=judges, judge_model="reranker"
    )
