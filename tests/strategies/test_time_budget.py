"""The model is held until the budget has run out, so no test depends on the machine's speed."""

import time
from collections import defaultdict
from functools import partial

import pytest

from harness.servers import eventually
from shortlist.engine.job import Expire
from shortlist_client import Candidate, Delta, NoValidCandidate
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.judging import CHANCES, JUDGES, TEMPLATE, judged
from tests.support.reading import QUOTE, listing, names_in, reading
from tests.support.scripted import endless, saying, scripted_server
from tests.support.trips import ASKING

BUDGET = 1.5
LONG = "a long answer, which will take far more time than the budget has. " * 3


def waiting_for_expiry(scripted, monkeypatch):
    """Gives a function that holds up the model until the engine has been told that time is up."""
    sent, send = [], scripted.engine.send
    monkeypatch.setattr(scripted.engine, "send", lambda each: (send(each), sent.append(each)))
    return lambda: eventually(lambda: any(isinstance(each, Expire) for each in sent))


@pytest.mark.parametrize("more", [{}, {"fill": True, "top": 8}], ids=str)
def test_what_has_finished_is_ranked_and_marked(scripted, monkeypatch, more):
    script, wait = saying({"Short": 1, LONG: 1}), waiting_for_expiry(scripted, monkeypatch)

    def stalling(text):
        return (len(text) > 20 and wait(), script(text))[1]

    events = list(scripted.stream(stalling, n=8, time_budget=BUDGET, stop="takes", **more))
    result, texts = events[-1], defaultdict(str)
    assert result.partial and result.replay == pb.REPLAY_BEST_EFFORT
    assert result.warnings == ["the time_budget of 1.5 s ran out, so the result is partial"]
    assert {result.candidates[index].text for index in result.ranking} == {"Short"}
    assert not result.best.scores.HasField("agreement")
    late = [c for c in result.candidates if not c.valid]
    assert late and {c.finish_reason for c in late} == {pb.FINISH_REASON_PRUNED}
    assert {c.invalid_reason for c in late} == {"unfinished when the time_budget of 1.5 s ran out"}
    for delta in (event for event in events if isinstance(event, Delta)):
        texts[delta.index] += delta.text
    assert [texts[c.index] for c in result.candidates] == [c.text for c in result.candidates]
    assert sum(isinstance(event, Candidate) for event in events) == 8
    assert scripted.ask(script, seed=result.best.seed).best.text == "Short"
    assert scripted.engine.stats().sequences_in_use == 0


def test_a_budget_that_is_enough_changes_nothing(scripted):
    plain, timed = (scripted.ask(endless, n=4, max_tokens=9, time_budget=t) for t in (None, 600))
    assert timed.candidates == plain.candidates and not timed.partial
    assert timed.warnings == plain.warnings and timed.replay == pb.REPLAY_EXACT


@pytest.mark.parametrize("budget", [1e-9, 0.2])
def test_a_call_that_is_still_in_the_queue_says_so(budget):
    def slowly(text):
        time.sleep(0.02)
        return endless(text)

    with scripted_server(max_running=1) as busy, busy.stream(slowly, max_tokens=4000) as first:
        next(event for event in first if isinstance(event, Delta))
        with pytest.raises(NoValidCandidate, match="time_budget") as raised:
            busy.client.generate("Go", n=2, time_budget=budget, timeout=30)
        response = raised.value.response
        assert response.partial and response.usage.completion_tokens == 0
        assert response.timing.prompt == response.timing.decode == 0 < response.timing.queue
        eventually(lambda: busy.engine.stats().waiting == 0)


@pytest.mark.slow
def test_those_that_end_early_are_judged_while_a_slow_one_goes_on():
    def script(seen):
        answer = seen.rpartition(b"\x03")[2]
        if answer.startswith(b"Warm so"):  # It never ends.
            time.sleep(0.002)
            return endless(answer)
        return judged()(seen)

    with scripted_server(template=TEMPLATE, cells=8192) as court:
        options = {"n": 20, "distinct": True, "max_tokens": 4000, "judges": JUDGES}
        response = court.ask(script, time_budget=3, **options)
        eventually(lambda: court.engine.stats().running == 0)
    assert response.partial
    assert [response.candidates[i].text for i in response.ranking] == ["Warm sun", "Tea", "Cold"]
    assert response.best.scores.score == pytest.approx(0.45)


@pytest.mark.slow
@pytest.mark.parametrize("expression", [None, "scores.judges.upbeat"])
def test_those_that_the_judges_did_not_reach_rank_last_with_no_score(monkeypatch, expression):
    with scripted_server(template=TEMPLATE) as court:
        court.model.max_batch_tokens, turns = 4, iter(range(2))
        wait = waiting_for_expiry(court, monkeypatch)
        court.model.script = judged(lambda: next(turns, None) is None and wait())
        options = {"judges": {"upbeat": JUDGES["upbeat"]}, "expression": expression}
        answer = court.client.rank("Go", CHANCES.keys(), time_budget=3, **options)
    ranked = [each.candidate for each in answer.top]
    assert answer.response.partial and {c.text for c in ranked} == CHANCES.keys()
    assert [c.scores.HasField("score") for c in ranked] == [True, True, True, False]
    assert not ranked[-1].scores.judges


def test_a_caller_who_leaves_frees_the_judges_job_too():
    def script(seen):
        time.sleep(0.002)
        return saying({"a": 1, "b" * 3000: 1})(seen.rpartition(b"\x03")[2])

    with scripted_server(template=TEMPLATE, cells=32768) as court:
        court.model.max_batch_tokens, judges = 4, {"long": "Is it so? " * 800}
        with court.stream(script, n=8, max_tokens=4000, judges=judges, time_budget=600) as stream:
            next(stream)
            eventually(lambda: court.engine.stats().running == 2)
        eventually(lambda: court.engine.stats().running == 0)
        assert court.model.rows < 8000


def test_a_check_whose_judge_ran_out_of_time_passes_nobody_unjudged(monkeypatch):
    with scripted_server(template=TEMPLATE) as court:
        court.model.max_batch_tokens, turns = 4, iter(range(2))
        wait = waiting_for_expiry(court, monkeypatch)
        court.model.script = judged(lambda: next(turns, None) is None and wait())
        options = {"judges": {"upbeat": JUDGES["upbeat"]}, "checks": "scores.judges.upbeat > 0.0"}
        response = court.client.rank("Go", CHANCES.keys(), time_budget=BUDGET, **options).response
    assert response.partial and 0 < len(response.ranking) < len(CHANCES)
    for candidate in response.candidates:
        assert candidate.valid == bool(candidate.scores.judges)
        assert candidate.valid or candidate.invalid_reason.endswith("the time_budget ran out first")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::shortlist_client.CutWarning")
def test_an_extraction_gives_what_was_read_and_names_the_rest(monkeypatch):
    paragraphs = ["so Ann went home"] * 8 + ["and Bob took long"] + ["but Cy came late"] * 24
    options = {"schema": listing(QUOTE), "n": 1, "piece_tokens": 20}
    with scripted_server(template=ASKING) as reader:
        wait = waiting_for_expiry(reader, monkeypatch)
        reader.model.script = reading(lambda piece: ("Bob" in piece and wait(), names_in(piece))[1])
        extract = partial(reader.client.extract, **options)
        extract(paragraphs[0])  # Starts the workers.
        answer = extract("\n\n".join(paragraphs), time_budget=3)
        with pytest.raises(NoValidCandidate, match="in the first: the time_budget ran out first"):
            extract("\n\n".join(paragraphs), time_budget=1e-9)
    assert answer.response.partial and answer.value[0] == "Ann"
    assert answer.response.pieces[-1].failure == "the time_budget ran out first"
    assert answer.warnings[-1].endswith("more pieces are missing")
