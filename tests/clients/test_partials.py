"""The leading candidate's value as it grows, from all three clients."""

import asyncio
import json

import pytest
from pydantic import BaseModel, field_validator

from shortlist_client import AsyncClient, CallError, Client, NoValidCandidate, Partial
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import case, drive_python
from tests.clients.peers import playing
from tests.support.calling import NOW, OSLO, TOOLS, values, written
from tests.support.scripted import saying

STARTED = pb.Started(seeds=[1])
ANY = {"schema": {}}
GROWTH = {
    '{"a": "b c", "d": [1, true]}': [
        *({}, {"a": ""}, {"a": "b"}, {"a": "b "}, {"a": "b c"}),
        *({"a": "b c", "d": d} for d in ([], [1], [1, True])),
    ],
    "[-12.5e+1,null]": [[], [-1], [-12], [-12.5], [-125], [-125, None]],
    r'"\"\\u\u00e9\ud83e\udd89🦉"': ["", '"', '"\\', '"\\u', '"\\ué', '"\\ué🦉', '"\\ué🦉🦉'],
    '"1.1e"': ["", "1", "1.", "1.1", "1.1e"],
    r'["a\ud83eb", 1]': [[], [""], ["a"]],
    " -1.5": [-1, -1.5],
    "false": [False],
    "null": [None],
    "[[ ],[[2]],{ }]": [[], [[]], [[], []], [[], [[]]], [[], [[2]]], [[], [[2]], {}]],
    '{"__proto__":{"]:":2.5},"":0}': [
        *({}, {"__proto__": {}}, {"__proto__": {"]:": 2}}, {"__proto__": {"]:": 2.5}}),
        {"__proto__": {"]:": 2.5}, "": 0},
    ],
}


def deltas(*steps):
    """Each step is a candidate's index with more text, or with whether it ended valid."""
    return [
        pb.Delta(index=index, text=step)
        if isinstance(step, str)
        else pb.Candidate(index=index, valid=step)
        for index, step in steps
    ]


def spelled(text):
    return deltas(*((0, character) for character in text))


def follow(drive, plays):
    """For each list of events, with its options: the items, when no candidate wins."""
    lost = pb.GenerateResponse(candidates=[{"invalid_reason": "lost"}])
    events = {str(at): [STARTED, *play, lost] for at, (play, _) in enumerate(plays)}
    cases = [case("partials", str(at), **options) for at, (_, options) in enumerate(plays)]
    with playing(events) as player:
        (outcomes,) = drive({"address": player.address, "cases": cases})
    assert [outcome["reasons"] for outcome in outcomes] == [["lost"]] * len(plays)
    return [outcome["partials"] for outcome in outcomes]


def values_in(items):
    return [value for _, value, *_ in items]


def test_every_prefix_of_json_has_the_same_value_in_each_client(drive):
    plays = [(spelled(text), ANY) for text in GROWTH]
    results = follow(drive, plays)
    assert list(map(values_in, results)) == list(GROWTH.values())
    assert results == follow(lambda plan: [drive_python(plan)], plays)


def test_a_value_does_not_depend_on_how_its_deltas_were_merged(drive):
    prefixes = [text[:end] for text in GROWTH for end in range(1, len(text) + 1)]
    grown = follow(drive, [(spelled(text), ANY) for text in GROWTH])
    singly = {text: value for items in grown for _, value, text, _ in items}
    at_once = follow(drive, [(deltas((0, prefix)), ANY) for prefix in prefixes])
    for prefix, items in zip(prefixes, at_once, strict=True):
        earlier = sorted((text for text in singly if prefix.startswith(text)), key=len)
        assert values_in(items) == [singly[text] for text in earlier[-1:]], prefix


def test_slots_and_calls_grow_and_reasoning_shows_nothing(drive):
    def call(index, name="", arguments=""):
        return pb.Delta(tool_calls=[{"index": index, "name": name, "arguments": arguments}])

    def template(format):
        return {"template": format, "slots": dict.fromkeys("abc", "text")}

    calling = [*spelled("Hm"), call(0, "weather"), call(0, arguments='{"city": "Os')]
    calling += [call(0, arguments='lo"}'), call(1, "clock", "{}")]
    plays = [
        (spelled("{x, y, z.z."), template("{{{a}, {b}, {c}.")),
        (spelled("> 12-3"), template("> {a}{b}-{c}")),
        (calling, {"tools": TOOLS}),
        (spelled(' {"a":1'), {"tools": TOOLS} | ANY),
        ([pb.Delta(reasoning="Hm"), *spelled("{")], {}),
        ([pb.Started(n=2), *spelled("a")], {"choices": ["a", "b"], "method": "exhaustive"}),
    ]
    slots, adjacent, calls, answer, reasoned, exhaustive = map(values_in, follow(drive, plays))
    assert slots == [
        *({"a": ""}, {"a": "x"}, {"a": "x", "b": ""}, {"a": "x", "b": "y"}),
        *({"a": "x", "b": "y", "c": c} for c in ("", "z", "z.z")),
    ]
    assert adjacent == [{}, {"c": ""}, {"c": "3"}]
    assert calls == [
        *("H", "Hm", values(("weather", {})), values(("weather", {"city": "Os"}))),
        *(values(OSLO), values(OSLO, NOW)),
    ]
    assert (answer, reasoned, exhaustive) == ([{}, {"a": 1}], ["{"], [])


RACES = {
    "one that extends the leader takes over": ([(0, "a"), (1, "ab"), (0, "b")], "0a 1ab"),
    "a tie stays with the leader": ([(0, "a"), (1, "bb"), (2, "cc"), (0, "a")], "0a 0aa"),
    "more support wins": ([(0, "ax"), (1, "ay"), (2, "ay"), (0, "x")], "0ax 2ay"),
    "support is at the parting": ([(0, "x"), (1, "ya"), (2, "yb")], "0x 2yb"),
    "the furthest on the new way leads": ([(0, "x"), (1, "yz"), (1, True), (2, "y")], "0x 1yz"),
    "an end is a character": (
        [(0, "ab"), (1, "a"), (1, True), (2, "a"), (2, True), (0, "c")],
        "0ab 2a",
    ),
    "an invalid leader is out": ([(0, "x"), (1, "y"), (2, "z"), (0, False)], "0x 1y"),
    "an invalid one supports none": (
        [(0, "x"), (1, "x"), (2, "y"), (3, "y"), (1, False)],
        "0x 2y",
    ),
    "characters are whole": ([(0, "a"), (1, "🦉"), (2, "🦊"), (3, "é"), (4, "è")], "0a"),
}


def test_the_leader_is_the_one_that_most_agree_with(drive):
    results = follow(drive, [(deltas(*steps), {}) for steps, _ in RACES.values()])
    shown = [" ".join(f"{index}{value}" for index, value, *_ in items) for items in results]
    assert dict(zip(RACES, shown, strict=True)) == {name: race[1] for name, race in RACES.items()}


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


def test_the_asyncio_client_gives_the_same_and_cancels_too():
    best = pb.Candidate(text='{"word": "ab"}', valid=True)
    result = pb.GenerateResponse(best=best, candidates=[best], ranking=[0])
    plays = {"Go": [STARTED, *spelled(best.text), result], "On": [STARTED, *spelled("ab")]}

    async def main():
        async with AsyncClient(player.address) as client:
            stream = client.stream("Go", schema=Word)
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
