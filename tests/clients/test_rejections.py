"""What a client rejects does not count towards `top`, and its answer has its own warnings."""

import asyncio
import json
import math
import warnings

import pytest
from pydantic import BaseModel, field_validator

from shortlist_client import AsyncClient, Client, CutWarning, NoValidCandidate, TaskWarning
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case, essence
from tests.clients.peers import playing
from tests.support.calling import written
from tests.support.scripted import endless, saying

POOL = {"n": 48, "seed": 1, "temperature": 1, "distinct": True}
SIZES = {1: 6, 2: 5, 3: 4, 4: 3, 5: 2}


class Cup(BaseModel):
    size: int

    @field_validator("size")
    @classmethod
    def is_stocked(cls, size):
        assert size > 2
        return size


@pytest.fixture
def cups(scripted):
    scripted.model.script = saying({json.dumps({"size": size}): p for size, p in SIZES.items()})
    return scripted.client


def sizes(answer):
    return [each.value.size for each in answer.top]


@pytest.mark.parametrize(
    "more", [{}, {"fill": True}, {"prune": True}, {"prune": True, "method": "vote"}], ids=str
)
def test_top_three_gives_three_when_a_validator_rejects_the_first_two(scripted, cups, more):
    options = {"schema": Cup, "top": 3} | POOL | more

    async def awaited():
        async with AsyncClient(scripted.addresses["grpc"]) as client:
            stream = client.stream("Go", **options)
            return await client.generate("Go", **options), await stream.answer()

    answers = [cups.generate("Go", **options), cups.stream("Go", **options).answer()]
    for answer in [*answers, *asyncio.run(awaited())]:
        assert sorted(sizes(answer)) == [3, 4, 5] and answer.warnings == []
        assert [each.seed for each in answer.top] == [each.seed for each in answers[0].top]
    for each in answers[0].top:
        assert cups.generate("Go", schema=Cup, seed=each.seed, temperature=1).value == each.value


def test_a_tools_validator_counts_too(scripted):
    scripted.model.script = saying({written(("Cup", {"size": n})): p for n, p in SIZES.items()})
    answer = scripted.client.generate("Go", tools=[Cup], tool_choice="required", top=3, **POOL)
    assert [each.tool_calls[0].arguments.size for each in answer.top] == [3, 4, 5]


def test_pruning_gives_the_best_that_is_accepted(cups):
    for seed in range(5):
        assert sizes(cups.generate("Go", schema=Cup, prune=True, **POOL | {"seed": seed})) == [3]


def test_a_ranking_that_stays_short_says_so_once(cups):
    for more in ({}, {"fill": True}):
        answer = cups.generate("Go", schema=Cup, top=4, **POOL | more)
        assert answer.warnings == ["only 3 of the top 4 are left after validation"]


def test_fill_scores_each_answer_once_and_replays_from_the_seed_that_the_server_drew(cups):
    seen = []

    def all_but_the_first(cup):
        seen.append(cup["size"])
        return None if cup["size"] == seen[0] else 0

    options = {"schema": {"type": "object"}, "n": 48, "fill": True, "scorer": all_but_the_first}
    answer = cups.generate("Go", **options)
    assert len(answer.top) == 1 and answer.value["size"] != seen[0] and len(seen) == len({*seen})
    assert cups.generate("Go", seed=answer.response.seed, **options).seed == answer.seed


def test_fill_gives_up_only_when_every_candidate_is_rejected(cups):
    with pytest.raises(NoValidCandidate) as caught:
        cups.generate("Go", n=11, fill=True, scorer=lambda text: None)
    assert caught.value.reasons == ["the scorer rejected it"] * 11


def test_every_client_goes_on_filling_when_its_scorer_rejects(drive, scripted):
    words = {f"x{a}{b}": 1 for a in "abcde" for b in "abcde"} | {f"{a}oa": 1 for a in "dgnst"}
    words |= {f"{word[:2]}z": 0.1 for word in words}  # So that no first letter settles a word.
    scripted.model.script = saying(words)
    options = POOL | {"n": 128, "seed": 2, "fill": True, "choices": list(words), "describe": False}
    assert "x" in scripted.client.generate("Go", **options).text
    cases = [case("top", **options), case("top", top=3, **options), case("stream", **options)]
    cases = [each | {"scorer": True} for each in [*cases, case("partials", **options)]]
    one, three, streamed, partials = drive({"address": scripted.addresses["grpc"], "cases": cases})[
        0
    ]
    ((_, word),) = one["top"]
    assert word[1] == "o" and word == essence(streamed).best.text == partials["partials"][-1][1]
    assert [word[1] for _, word in three["top"]] == ["o"] * 3 and three["warnings"] == [[]] * 3
    assert any("enough others" in each.invalid_reason for each in essence(streamed).candidates)


def test_every_client_shares_a_rejected_options_probability_out(drive, scripted):
    scripted.model.script = saying({"x": 4, "a": 3, "bb": 1})
    choices = {"choices": ["x", "a", "bb", "c"], "describe": False}
    ranker = {"examples": [("Go", "a")], "ranker": {"version": 1, "weights": {"given: known": 1}}}
    cases = [
        case("top", method="exhaustive", **choices),
        case("top", **choices) | {"texts": ["x", "bb", "a", "a"]},
        case("top", n=16, seed=1, temperature=1, **choices),
        case("top", method="ranker", **choices | ranker),
    ]
    plan = {"address": scripted.addresses["grpc"], "cases": cases}
    scored = plan | {"cases": [each | {"scorer": True} for each in cases]}
    with warnings.catch_warnings(action="ignore", category=TaskWarning):
        before, after = ([each["probabilities"] for each in got] for got in drive(plan, scored))
    assert all(each["x"] > 0.1 for each in before)
    assert after[:2] == [pytest.approx({"x": 0, "a": 0.75, "bb": 0.25, "c": 0}, abs=1e-6)] * 2
    left = 1 - before[2]["x"]
    assert after[2] == pytest.approx({key: p / left for key, p in before[2].items()} | {"x": 0})
    assert after[3] == before[3] | {"x": 0}, "calibrated probabilities are not scaled"


def test_every_client_weighs_options_that_underflowed_beside_a_rejected_one(drive):
    pool = [candidate(0, "x"), candidate(1, "a"), candidate(2, "b")]
    pool[1].scores.logprob, pool[2].scores.logprob = -1000, -1000 - math.log(3)
    sent = response(pool, [0, 1, 2], probabilities={"x": 1, "a": 0, "b": 0})
    with playing({"Go": [sent]}) as player:
        cases = [case("top", choices=["x", "a", "b"]) | {"scorer": True}]
        ((outcome,),) = drive({"address": player.address, "cases": cases})
    assert outcome["probabilities"] == pytest.approx({"x": 0, "a": 0.75, "b": 0.25})


def candidate(index, text, *cuts, **more):
    scores = {"score": -index}
    return pb.Candidate(index=index, text=text, valid=True, scores=scores, warnings=cuts, **more)


def response(candidates, ranking, *about_the_call, **more):
    best = candidates[ranking[0]]
    all_warnings = [*about_the_call, *best.warnings]
    return pb.GenerateResponse(
        best=best, candidates=candidates, ranking=ranking, warnings=all_warnings, **more
    )


@pytest.mark.filterwarnings("ignore::shortlist_client.CutWarning")
def test_every_client_has_the_warnings_of_the_answer_that_it_returns(drive):
    pool = [candidate(0, "a", "a was cut"), candidate(1, "ccc", "c was cut"), candidate(2, "bb")]
    modes = ("top", "stream", "partials")
    cases = [case(mode, choices=["a", "bb", "ccc"]) | {"scorer": True} for mode in modes]
    with playing({"Go": [response(pool, [0, 1, 2], "a note")]}) as player:
        ((ranked, streamed, partials),) = drive({"address": player.address, "cases": cases})
    assert ranked["warnings"] == [["a note", "c was cut"], ["a note"], ["a note", "a was cut"]]
    assert essence(streamed).warnings == partials["warnings"] == ["a note", "c was cut"]


def test_every_client_spends_one_time_budget_on_all_its_rounds(drive):
    pool = [candidate(0, "x"), candidate(1, "a"), pb.Candidate(index=2, scores={})]
    options = {"choices": ["x", "a"], "fill": True, "top": 2, "n": 3}
    cases = [case("stream", time_budget=each, **options) | {"scorer": True} for each in (60, 1e-9)]
    with playing({"Go": [response(pool, [0, 1], seed=7)]}) as player:
        ((ample, spent),) = drive({"address": player.address, "cases": cases})
    (again,) = player.requests
    assert (again.seed, again.selection.top) == (7, 3) and 0 < again.time_budget < 60
    assert (essence(ample).partial, essence(spent).partial) == (False, True)
    assert essence(spent).best.text == "a"


@pytest.mark.parametrize(
    ("cut", "options", "is_warned"),
    [
        ({"forced_end": True}, {"max_tokens": 9}, True),
        ({}, {"max_tokens": 9}, True),
        ({"finish_reason": pb.FINISH_REASON_LENGTH}, {}, True),
        ({"finish_reason": pb.FINISH_REASON_LENGTH, "token_count": 9}, {"max_tokens": 9}, False),
        ({"finish_reason": pb.FINISH_REASON_LENGTH, "token_count": 8}, {"max_tokens": 9}, True),
        ({"reasoning_cut": True}, {"reasoning": True}, True),
        ({"reasoning_cut": True}, {"reasoning": 9}, False),
    ],
)
def test_python_warns_of_a_cut_that_the_caller_did_not_ask_for(cut, options, is_warned):
    pool = [candidate(0, "a"), candidate(1, "bb", "it was cut", **cut)]
    with (
        playing({"Go": [response(pool, [0, 1])]}) as player,
        Client(player.address) as client,
        warnings.catch_warnings(record=True, action="always", category=CutWarning) as caught,
    ):
        assert client.generate("Go", **options).warnings == [] == caught
        assert client.generate("Go", scorer=len, **options).warnings == ["it was cut"]
    expected = [(CutWarning, "it was cut", __file__)] * is_warned
    assert [(each.category, str(each.message), each.filename) for each in caught] == expected


def test_the_servers_own_cuts_reach_the_caller(scripted):
    scripted.model.script = endless
    assert "max_tokens" in scripted.client.generate("Go", max_tokens=3).warnings[0]
    scripted.model.script = saying({'"Lisbon"': 1})
    with pytest.warns(CutWarning):
        answer = scripted.client.generate("Go", schema={"type": "string", "maxLength": 3})
    assert answer.value == "Lis" and answer.warnings == list(answer.candidate.warnings)
