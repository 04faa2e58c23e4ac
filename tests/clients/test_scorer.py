"""What the Python client makes of a ranking: `scorer`, `top` and `probabilities`."""

import asyncio
import dataclasses
import json
import math

import pytest
from pydantic import BaseModel, field_validator

from shortlist_client import AsyncClient, CallError, NoValidCandidate
from tests.support.scripted import saying

SIZES = {1: 5, 2: 4, 3: 3, 4: 2, 5: 2}


class Cup(BaseModel):
    size: int

    @field_validator("size")
    @classmethod
    def is_stocked(cls, size):
        assert size != 5
        return size


@pytest.fixture
def options(scripted):
    scripted.model.script = saying({json.dumps({"size": size}): p for size, p in SIZES.items()})
    return {"schema": Cup, "n": 64, "seed": 1, "temperature": 1, "distinct": True}


def sizes(answer):
    return [each.value.size for each in answer.top]


def test_top_has_a_parsed_answer_for_each_place(scripted, options):
    answer = scripted.client.generate("Go", top=3, **options)
    assert sizes(answer) == [1, 2, 3] and answer.top[0] == answer
    for each in answer.top:
        assert each.candidate.text == each.text and each.confidence["/size"] > 0
        assert scripted.client.generate("Go", **options | {"n": 1, "seed": each.seed}).value == (
            each.value
        )
    assert len(dataclasses.asdict(answer)["top"]) == 3


def test_a_scorer_ranks_all_the_valid_ones_and_none_rejects(scripted, options):
    seen = []

    def largest(cup):
        seen.append(cup.size)
        return None if cup.size == 3 else cup.size

    answer = scripted.client.generate("Go", top=2, scorer=largest, **options)
    assert sizes(answer) == [4, 2] and sorted(seen) == [1, 2, 3, 4]
    assert answer.response.best == answer.candidate and answer.candidate.scores.score == 4
    assert {c.text for c in answer.response.candidates if "scorer" in c.invalid_reason} == {
        '{"size": 3}'
    }
    with scripted.client.stream("Go", top=2, scorer=largest, **options) as stream:
        assert sizes(stream.answer()) == sizes(stream.answer()) == [4, 2]
    texts = [json.dumps({"size": size}) for size in SIZES]
    assert sizes(scripted.client.rank("Go", texts, top=2, scorer=largest, **options)) == [4, 2]


def test_ties_keep_the_servers_order_and_zero_is_a_score(scripted, options):
    assert sizes(scripted.client.generate("Go", scorer=lambda cup: 0, **options)) == [1, 2, 3, 4]


def test_the_asyncio_client_awaits_a_scorer(scripted, options):
    async def largest(cup):
        await asyncio.sleep(0)
        return cup.size

    async def calls():
        async with AsyncClient(scripted.addresses["grpc"]) as client:
            return [
                await client.generate("Go", scorer=largest, **options),
                await client.stream("Go", scorer=lambda cup: cup.size, **options).answer(),
                await client.rank("Go", ['{"size": 1}', '{"size": 4}'], scorer=largest, **options),
            ]

    assert [answer.value.size for answer in asyncio.run(calls())] == [4, 4, 4]


@pytest.mark.parametrize(
    ("more", "error", "message"),
    [
        ({"scorer": lambda cup: None}, NoValidCandidate, "the scorer rejected it"),
        ({"scorer": lambda cup: "good"}, TypeError, "a number or None, not str"),
        ({"scorer": lambda cup: math.nan}, ValueError, "not NaN"),
        ({"scorer": lambda cup: 1 / 0}, ZeroDivisionError, "division"),
        ({"scorer": "size"}, CallError, "scorer: must be a function"),
        ({"scorer": abs, "prune": True}, CallError, "scorer: cannot go with prune"),
        ({"scorer": abs, "top": 0}, CallError, "selection.top"),
    ],
)
def test_a_scorer_that_fails_says_how(scripted, options, more, error, message):
    with pytest.raises(error, match=message):
        scripted.client.generate("Go", **options | more)


def test_choices_give_every_options_probability(scripted):
    scripted.model.script = saying({"a": 0.6, "b": 0.2, "other": 0.2})
    client, choices = scripted.client, {"choices": ["a", "b", "c"], "describe": False}
    exact = pytest.approx({"a": 0.75, "b": 0.25, "c": 0}, abs=1e-6)
    assert client.generate("Go", method="exhaustive", top=1, **choices).probabilities == exact
    assert client.rank("Go", ["a", "b", "b", "z"], **choices).probabilities == exact
    sampled = client.generate("Go", n=40, seed=1, **choices)
    share = sampled.agreement
    assert sampled.probabilities == pytest.approx({"a": share, "b": 1 - share, "c": 0})
    assert client.generate("Go", n=8, fill=True, **choices).probabilities == {}
    assert client.generate("Go").probabilities == {}
