"""Which candidate leads a stream, and the value that is sent for its unfinished answer."""

import json
from itertools import pairwise

import pytest

from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.constraints.kinds.template import TextSlot
from shortlist.scoring.partials import Partials
from shortlist.types.response import Candidate, Delta, Finish, Scores
from shortlist.types.tools import ToolCallDelta
from shortlist_client import Partial
from tests.support.calling import NOW, OSLO, values
from tests.support.scripted import saying

ANY = JsonSchema("{}")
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


def sent(events, constraint=None, method="logprob", **more):
    return list(filter(None, map(Partials(method, constraint, **more).after, events)))


def values_of(events, constraint=None):
    return [json.loads(each.json) if each.json else each.text for each in sent(events, constraint)]


def spelled(text):
    return [Delta(0, character) for character in text]


def test_every_prefix_of_json_has_a_value():
    assert {text: values_of(spelled(text), ANY) for text in GROWTH} == GROWTH


def test_a_new_leader_is_sent_even_if_python_takes_its_value_for_the_same():
    deltas = [Delta(0, "[1", logprob=-9.0, token_count=2), Delta(1, "[true", token_count=2)]
    assert [partial.json for partial in sent(deltas, ANY)] == ["[1]", "[true]"]


def test_a_number_that_overflows_is_never_sent_as_infinity():
    assert [each.json for each in sent(spelled("1e999"), ANY)] == ["1", "1000000000.0", "1e+99"]


def test_a_value_does_not_depend_on_how_its_deltas_were_merged():
    singly = {each.text: json.loads(each.json) for t in GROWTH for each in sent(spelled(t), ANY)}
    for prefix in (text[:end] for text in GROWTH for end in range(1, len(text) + 1)):
        earlier = sorted((text for text in singly if prefix.startswith(text)), key=len)
        assert values_of([Delta(0, prefix)], ANY) == [singly[text] for text in earlier[-1:]], prefix


def test_slots_and_calls_grow_and_reasoning_shows_nothing():
    def call(index, name="", arguments=""):
        return Delta(0, tool_calls=(ToolCallDelta(index=index, name=name, arguments=arguments),))

    def template(format):
        return Template(format, tuple((name, TextSlot()) for name in "abc"))

    assert values_of(spelled("{x, y, z.z."), template("{{{a}, {b}, {c}.")) == [
        *({"a": ""}, {"a": "x"}, {"a": "x", "b": ""}, {"a": "x", "b": "y"}),
        *({"a": "x", "b": "y", "c": c} for c in ("", "z", "z.z")),
    ]
    assert values_of(spelled("> 12-3"), template("> {a}{b}-{c}")) == [{}, {"c": ""}, {"c": "3"}]
    calling = [*spelled("Hm"), call(0, "weather"), call(0, arguments='{"city": "Os')]
    calling += [call(0, arguments='lo"}'), call(1, "clock", "{}")]
    assert values_of(calling) == [
        *("H", "Hm", values(("weather", {})), values(("weather", {"city": "Os"}))),
        *(values(OSLO), values(OSLO, NOW)),
    ]
    assert values_of(spelled(' {"a":1'), ANY) == [{}, {"a": 1}]
    assert values_of([Delta(0, reasoning="Hm"), *spelled("{")]) == ["{"]


def events(steps):
    """A step is an index with more text and its cost in nats, or with how the candidate ended."""
    totals = {}
    for index, step, *cost in steps:
        logprob, tokens = totals.get(index, (0.0, 0))
        if isinstance(step, str):
            totals[index] = logprob - sum(cost), tokens + len(step)
            yield Delta(index, step, "", (), *totals[index])
        else:
            scores = Scores(logprob, 1, 0, 0, repetition=sum(cost))
            finish, reason = step if isinstance(step, Finish) else Finish.STOP, "bad" * (not step)
            yield Candidate(index, "", "", index, finish, reason, tokens, scores, ())


def shown(steps, method, **more):
    return " ".join(
        f"{each.index}{each.text}" for each in sent(events(steps), None, method, **more)
    )


VOTES = {
    "one that extends the leader takes over": ([(0, "a"), (1, "ab"), (0, "b")], "0a 1ab"),
    "a tie stays with the leader": ([(0, "a"), (1, "bb"), (2, "cc"), (0, "a")], "0a 0aa"),
    "more support wins": ([(0, "ax"), (1, "ay"), (2, "ay"), (0, "x")], "0ax 2ay"),
    "those that have parted support neither": ([(0, "x"), (1, "ya"), (2, "yb")], "0x"),
    "an ended one is supported by those behind it": (
        [(0, "x"), (1, "yz"), (2, "y"), (1, True)],
        "0x 2y 1yz",
    ),
    "an ended one supports no longer one": (
        [(0, "ab"), (1, "a"), (1, True), (2, "a"), (2, True), (0, "c")],
        "0ab 1a",
    ),
    "an invalid leader is out": ([(0, "x"), (1, "y"), (2, "z"), (0, False)], "0x 1y"),
    "an invalid one supports none": (
        [(0, "x"), (1, "x"), (2, "y"), (3, "y"), (1, False), (2, "y")],
        "0x 2yy",
    ),
    "characters are whole": ([(0, "a"), (1, "🦉"), (2, "🦊"), (3, "é"), (4, "è")], "0a"),
}
LIKELIHOODS = {
    "a little likelier is not enough": ([(0, "a", 5), (1, "b", 1)], "0a"),
    "much likelier takes over": ([(0, "a", 7), (1, "b", 1)], "0a 1b"),
    "one that is behind on the same text does not": ([(0, "ab", 9), (1, "a", 0)], "0ab"),
    "ended ones need no margin": ([(0, "a", 2), (1, "b", 1), (0, True), (1, True)], "0a 1b"),
    "a leader can fall behind an ended one": (
        [(0, "a"), (1, "b", 1), (1, True), (0, "a", 7)],
        "0a 1b",
    ),
    "one that was cut off loses": ([(0, "a"), (1, "b", 9), (1, True), (0, Finish.LENGTH)], "0a 1b"),
    "a leader that is held back is left": ([(0, "a"), *[(1, "b", 1)] * 8], "0a 1bbbbbbbb"),
}


@pytest.mark.parametrize(("method", "races"), [("vote", VOTES), ("logprob", LIKELIHOODS)])
def test_who_leads(method, races):
    assert {name: shown(steps, method) for name, (steps, _) in races.items()} == {
        name: expected for name, (_, expected) in races.items()
    }


def test_the_leader_goes_by_the_measure_of_the_method():
    steps = [(0, "a", 2), (1, "bbb", 3), (0, True), (1, True)]
    assert (shown(steps, "logprob"), shown(steps, "perplexity")) == ("0a", "0a 1bbb")
    loop = [(0, "aaaa"), (1, "b", 1), (1, True), (0, True, 0.9)]
    assert (shown(loop, "logprob"), shown(loop, "logprob", loops_lose=True)) == (
        "0aaaa",
        "0aaaa 1b",
    )


def test_the_partials_of_a_long_answer_grow_linearly_and_end_whole():
    steps = [*[(0, "four")] * 20_000, (0, True)]
    lengths = [len(each.text) for each in sent(events(steps))]
    assert lengths[:256] == list(range(4, 1025, 4)) and lengths[-1] == 80_000
    assert sum(lengths) < 300 * 80_000
    assert all(later <= 1.01 * earlier + 4 for earlier, later in pairwise(lengths))


@pytest.mark.parametrize("method", ["logprob", "perplexity", "vote"])
def test_through_the_server_the_last_leader_is_the_winner(scripted, method):
    script = saying({"a": 2, "bbbbbb": 1.5, "bbc": 1, "cc": 1})
    for seed in range(8):
        *_, last, winner = scripted.stream(script, n=6, seed=seed, method=method).partials()
        assert last.text == winner.text and (last.final, winner.final) == (False, True)


def test_partials_come_only_on_request_and_only_of_sampled_candidates(scripted):
    def kinds(**options):
        return {*map(type, scripted.client.stream("Go", choices=["a", "b"], seed=1, **options))}

    scripted.model.script = saying({"a": 1})
    assert kinds(partials=True) - kinds() == {Partial} and len(kinds()) == 4
    assert Partial not in kinds(partials=True, method="exhaustive")
    assert scripted.client.generate("Go", partials=True).text == "a"
