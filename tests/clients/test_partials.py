"""The leading candidate's value as it grows, from all three clients."""

import asyncio
import json
from itertools import islice

import pytest
from pydantic import BaseModel, field_validator

from shortlist_client import AsyncClient, CallError, Client, NoValidCandidate, Partial
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case, drive_python
from tests.clients.peers import playing
from tests.support.calling import NOW, OSLO, TOOLS, values, written
from tests.support.scripted import saying

STARTED = pb.Started(seeds=[1])


def spelled(text):
    """A server's events for an answer that is only text."""
    for end in range(1, len(text) + 1):
        yield from (pb.Delta(text=text[end - 1]), pb.Partial(text=text[:end]))


def values_in(items):
    return [value for _, value, *_ in items]


def test_each_client_reads_the_servers_values_alike(drive, scripted):
    document = '{"__proto__": {"]:": 2.5}, "": [null, "é🦉"]}'
    scripted.model.script = saying({document: 1, "> x-3": 1, written(OSLO, NOW): 1, "null": 1e-3})
    calling = {"tools": TOOLS, "parallel_tool_calls": True}
    constraints = [
        {"schema": {"type": "object"}},
        {"schema": {"type": "null"}},
        {"template": "> {a}-{b}", "slots": {"a": {"regex": "x"}, "b": "integer"}},
        {"regex": "> x-3"},
        calling | {"tool_choice": "required"},
        calling | {"schema": {"type": "null"}},
        {"choices": ["null", "b"], "method": "exhaustive"},
    ]
    cases = [case("partials", describe=False, **each) for each in constraints]
    for each in cases[:-1]:
        each["request"] |= {"seed": 1, "sampling": {"temperature": 0}}
    plan = {"address": scripted.addresses["grpc"], "cases": cases}
    (outcomes,) = drive(plan)
    assert outcomes == drive_python(plan)
    parsed, null, slots, text, calls, beside_tools, exhaustive = (
        values_in(outcome["partials"]) for outcome in outcomes
    )
    assert parsed[0] == {} and parsed[-2:] == [json.loads(document)] * 2 and null == [None, None]
    assert slots[-2:] == [{"a": "x", "b": "3"}] * 2 and text[-2:] == ["> x-3"] * 2
    assert values(("weather", {"city": "Os"})) in calls and calls[-2:] == [values(OSLO, NOW)] * 2
    assert beside_tools[-2] == beside_tools[-1] and exhaustive == ["null"]


def test_with_no_valid_candidate_the_partials_end_with_the_error(drive):
    lost = pb.GenerateResponse(candidates=[{"invalid_reason": "lost"}])
    with playing({"Go": [STARTED, *spelled("ab"), lost]}) as player:
        ((outcome,),) = drive({"address": player.address, "cases": [case("partials")]})
    assert (values_in(outcome["partials"]), outcome["reasons"]) == (["a", "ab"], ["lost"])


@pytest.mark.parametrize("language", ["python", pytest.param("typescript", marks=pytest.mark.slow)])
def test_partials_asked_for_after_started_are_of_the_same_candidates(drive, scripted):
    scripted.model.script = saying(
        {f"{a}{b}{c}": 1 for a in "abcd" for b in "efgh" for c in "ijkl"}
    )
    plan = {"address": scripted.addresses["grpc"], "cases": [case("late", temperature=1)] * 3}
    for outcome in drive(plan)[0]:
        text = scripted.client.generate("Go", seed=outcome["seeds"][0], temperature=1).text
        assert values_in(outcome["partials"]) == [text[0], text[:2], text, text]


@pytest.mark.parametrize("language", ["python", pytest.param("typescript", marks=pytest.mark.slow)])
def test_partials_may_be_asked_for_after_a_start_with_no_seed(drive):
    done = pb.GenerateResponse(best={"text": "ab"})
    with playing({"Go": [pb.Started(n=1), *spelled("ab"), done]}) as player:
        ((outcome,),) = drive({"address": player.address, "cases": [case("late")]})
    assert values_in(outcome["partials"]) == ["a", "ab", "ab"]


def test_the_last_item_is_the_winner_after_the_scorer(drive, scripted):
    words = {"a": 4, "bb": 1, "xxx": 2}
    as_json = {json.dumps({"word": word}): 1 for word in words}
    pool = {"n": 16, "seed": 1, "temperature": 1, "describe": False}
    scripted.model.script = saying(words | as_json | {written(OSLO, NOW): 1})
    constraints = [
        {"choices": list(words)},
        {"schema": {"type": "object"}},
        {"template": "{word}", "slots": {"word": "text"}},
        {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": True},
    ]
    cases = [case("partials", **pool | each) for each in constraints]
    cases[0]["scorer"] = True
    plan = {"address": scripted.addresses["grpc"], "cases": cases}
    (outcomes,) = drive(plan)
    whole = drive_python(plan | {"cases": [each | {"mode": "top"} for each in cases]})
    for outcome, answer in zip(outcomes, whole, strict=True):
        *growing, last = outcome["partials"]
        assert growing and not any(final for *_, final in growing)
        assert last[:2] == answer["top"][0] and last[3] is True
    assert outcomes[0]["partials"][-1][1] == "bb"


def test_leaving_the_loop_cancels_the_call(drive):
    def once_left():
        """While the client is still open, since closing it would cancel the call too."""
        yield pb.GenerateResponse(best={"text": str(player.left.wait(10))})

    with playing({"Go": [STARTED, *spelled("ab")], "Left?": once_left()}) as player:
        cases = [case("leave"), case("partials", "Left?")]
        ((left, asked),) = drive({"address": player.address, "cases": cases})
    assert (left["partials"], values_in(asked["partials"])) == ([[0, "a", "a", False]], ["True"])


class Word(BaseModel):
    word: str

    @field_validator("word")
    @classmethod
    def is_long(cls, word):
        if len(word) < 2:
            raise ValueError("too short")
        return word


def test_python_ends_with_a_validated_model_and_keeps_its_answer(scripted):
    scored, script = [], saying({'{"word": "a"}': 4, '{"word": "bb"}': 1})
    stream = scripted.stream(script, schema=Word, n=16, scorer=lambda v: scored.append(v) or 1)
    *growing, last = stream.partials()
    assert {"word": "a"} in [each.value for each in growing]
    answer = stream.answer()
    assert last == Partial(Word(word="bb"), answer.text, answer.candidate.index, final=True)
    assert scored == [answer.value]
    with pytest.raises(NoValidCandidate, match="too short"):
        list(scripted.stream(saying({'{"word": "a"}': 1}), schema=Word).partials())


def test_python_refuses_to_follow_a_stream_from_its_middle_and_cancels_one_that_it_holds():
    with playing({"Go": [STARTED, *spelled("ab")]}) as player, Client(player.address) as client:
        stream = client.stream("Go")
        assert next(stream) == STARTED
        for partial in stream.partials():
            assert partial == Partial("a", "a", 0)
            break
        assert player.left.wait(10)
        with pytest.raises(CallError, match="closed before its result"):
            stream.answer()
        with pytest.raises(RuntimeError, match="needs every delta"):
            next(stream.partials())
        stream = client.stream("Go", partials=True)
        assert [*islice(stream, 3)] == [STARTED, pb.Delta(text="a"), Partial("a", "a", 0)]


def test_the_asyncio_client_gives_the_same_and_cancels_too():
    best = pb.Candidate(text='{"word": "ab"}', valid=True)
    result = pb.GenerateResponse(best=best, candidates=[best], ranking=[0])
    whole = pb.Partial(text=best.text, json=best.text)
    plays = {"Go": [STARTED, whole, result], "On": [STARTED, *spelled("ab")]}

    async def main():
        async with AsyncClient(player.address) as client:
            stream = client.stream("Go", schema=Word)
            assert await anext(stream) == STARTED
            items = [each async for each in stream.partials()]
            assert (await stream.answer()).value is items[-1].value
            held = client.stream("On")
            async for _ in held.partials():
                break
            assert await asyncio.to_thread(player.left.wait, 10)
            return items

    with playing(plays) as player, Client(player.address) as client:
        items = asyncio.run(main())
        assert items == list(client.stream("Go", schema=Word).partials())
    assert [each.value for each in items][-2:] == [{"word": "ab"}, Word(word="ab")]
