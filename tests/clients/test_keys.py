"""Voting by `key`, and rejecting with a reason, in all three clients."""

import json
from collections import Counter

import pytest

from shortlist_client.v1 import shortlist_pb2 as pb
from tests.clients.drivers import essence
from tests.clients.voting import play, ranked, reasons, scores, sent, texts, voting
from tests.support.calling import function, written

pytestmark = pytest.mark.filterwarnings(
    "ignore::shortlist_client.CutWarning", "ignore::shortlist_client.TaskWarning"
)

WORDS = {"dog": 6, "cat": 4, "act": 3, "tac": 2, "qq": 3, "z": 1}
"""The likeliest word is "dog", but the three with the letters of "cat" outvote it."""
POOL = {"n": 64, "seed": 1, "temperature": 1, "describe": False}
ANY_WORD = {"regex": "[a-z!]+"}
SAY = {"tools": [function("say", word={"type": "string"})], "tool_choice": "required"}
FORMATS = [
    (ANY_WORD, str),
    ({"schema": {"type": "object"}}, lambda word: json.dumps({"word": word})),
    ({"template": "({word})", "slots": {"word": "text"}}, "({})".format),
    (SAY, lambda word: written(("say", {"word": word}))),
]


def test_equal_keys_vote_together_in_every_format(ask, scripted):
    said = {spell(word): p for _, spell in FORMATS[1:] for word, p in WORDS.items()} | WORDS
    cases = [voting(method="logprob", **POOL | options) for options, _ in FORMATS]
    outcomes = ask(said, *cases, *(each | {"streams": True} for each in cases))
    for (options, _), whole, streamed in zip(FORMATS, outcomes, outcomes[4:], strict=False):
        plain = scripted.client.generate("Go", method="logprob", **POOL | options).response
        words = [next(w for w in WORDS if w in word_in(each)) for each in plain.candidates]
        counts, response = Counter(words), essence(whole)
        cats = counts["cat"] + counts["act"] + counts["tac"]
        assert words[plain.best.index] == "dog" and words[response.best.index] == "cat"
        for word, each in zip(words, response.candidates, strict=True):
            reason = {"qq": "qq has a q", "z": "the key rejected it"}.get(word, "")
            votes = 0 if reason else counts[word] if word == "dog" else cats
            assert (each.valid, each.invalid_reason) == (not reason, reason)
            assert each.scores.score == each.scores.agreement == votes / (cats + counts["dog"])
        assert [*dict.fromkeys(words[at] for at in response.ranking)] == [
            "cat",
            "act",
            "tac",
            "dog",
        ]
        assert sorted(whole["asked"]) == sorted(f"key {word}" for word in counts)
        assert (essence(streamed), streamed["asked"]) == (response, whole["asked"])


def word_in(candidate):
    return candidate.tool_calls[0].arguments if candidate.tool_calls else candidate.text


def test_top_and_distinct_shorten_the_ranking_but_every_candidate_votes(ask):
    options = POOL | ANY_WORD | {"method": "logprob"}
    whole, two, distinct, short = ask(
        WORDS,
        voting(**options),
        voting(top=2, **options),
        voting(distinct=True, **options),
        voting(distinct=True, top=3, **options),
    )
    assert ranked(two) == ranked(whole)[:2] and essence(two).warnings == []
    assert texts(distinct) == texts(short) == ["cat", "dog"]
    assert scores(distinct) == {word: scores(whole)[word] for word in ("cat", "dog")}
    assert essence(short).warnings == ["only 2 of the top 3 are left after voting"]


def test_distinct_goes_by_the_key_and_not_by_the_answer_path(ask):
    said = [json.dumps({"word": word, "kind": 1}) for word in ("dog", "dog", "cat", "act", "tac")]
    options = {"schema": {"type": "object"}, "answer_path": "/kind", "distinct": True}
    (outcome,) = ask({said[0]: 2, said[2]: 1}, voting(texts=said, **options))
    assert scores(outcome) == {said[2]: 0.6, said[0]: 0.4}


def test_max_similarity_leaves_out_any_twin_but_the_winner_of_the_vote(ask):
    words = {"abcdefgh": 5, "abcdefgi": 4, "abcdefgj": 3, "other": 2}
    given = [*words, "abcdefgi", "abcdefgi", "abcdefgj"]
    options = {"texts": given, "method": "logprob", "max_similarity": 0.5}
    voted, scored = ask(words, voting(**options), voting(scorer=True, **options))
    assert list(scores(voted).items()) == [
        ("abcdefgi", 3 / 7),
        ("abcdefgh", 1 / 7),
        ("other", 1 / 7),
    ]
    assert texts(scored) == ["abcdefgh", "other"]


def test_the_scorer_decides_and_the_vote_breaks_its_ties(ask):
    words = {"dog": 9, "xx": 8, "cat": 7, "act": 6, "bird": 5, "quail": 4, "a": 3}
    options = {"texts": [*words, "a", "a"], "method": "logprob", "scorer": True}
    both, alone = ask(words, voting(**options), voting(key=False, **options))
    assert texts(both) == ["bird", "cat", "act", "dog", "a", "a", "a"]
    assert [each.scores.score for each in ranked(both)] == [4, 3, 3, 3, 1, 1, 1]
    assert [each.scores.agreement * 7 for each in ranked(both)] == [1, 2, 2, 1, 3, 3, 3]
    assert [each for each in reasons(both) if each] == ["xx has an x", "quail has a q"]
    asked = [f"{role} {word}" for word in words for role in ("scorer", "key")]
    assert both["asked"] == [each for each in asked if each != "key xx"]
    assert texts(alone)[:3] == ["quail", "bird", "dog"] and reasons(alone)[1] == "xx has an x"


def test_ties_keep_the_servers_order_but_a_cut_candidate_gives_way_within_its_group(drive):
    cut = {"finish_reason": pb.FINISH_REASON_LENGTH}
    plays = {
        "tied": [sent("b", "a", "a", "b", {"text": "d"} | cut, "c")],
        "cut": [sent({"text": "abc", "forced_end": True}, {"text": "bac"} | cut, "d", "cab")],
    }
    cases = [voting(prompt=name, **ANY_WORD) for name in plays]
    cases.append(voting(prompt="cut", distinct=True, **ANY_WORD))
    (tied, given_way, distinct), _ = play(drive, plays, *cases)
    assert texts(tied) == ["b", "a", "a", "b", "d", "c"]
    assert texts(given_way) == ["cab", "abc", "bac", "d"] and texts(distinct) == ["cab", "d"]
    assert not any(each.scores.HasField("agreement") for each in ranked(tied))


def test_scored_options_vote_with_their_probabilities(ask):
    words = {"ab": 1, "ba": 1, "dog": 4, "cat": 3, "act": 2, "qq": 9}
    options = {"choices": list(words), "describe": False}
    ranker = {"examples": [("Go", "dog")], "ranker": {"version": 1, "weights": {"given: known": 1}}}
    exhaustive, calibrated, twice = ask(
        words,
        voting(method="exhaustive", distinct=True, **options),
        voting(**options | ranker),
        voting(texts=[*words, "ab"], **options | ranker),
    )
    assert texts(exhaustive) == ["cat", "dog", "ab"]
    assert scores(exhaustive) == pytest.approx({"cat": 5 / 11, "dog": 4 / 11, "ab": 2 / 11})
    assert essence(exhaustive).probabilities["cat"] == pytest.approx(3 / 11)
    assert essence(exhaustive).best.scores.confidence == pytest.approx(3 / 11)
    assert not ranked(exhaustive)[0].scores.HasField("agreement")
    for outcome in (calibrated, twice):
        known = essence(outcome).probabilities
        assert scores(outcome)["dog"] == known["dog"] and sum(known.values()) < 0.99
        assert scores(outcome)["ab"] == pytest.approx(known["ab"] + known["ba"])


def test_options_that_beat_a_time_budget_vote_with_their_scores(drive):
    chances = {"dog": 0.5, "ab": 0.125, "ba": 0.125}
    options = [{"text": text, "scores": {"score": p}} for text, p in chances.items()]
    plays = {"Go": [sent(*options, method=pb.SELECTION_METHOD_EXHAUSTIVE, partial=True)]}
    (outcome,), _ = play(drive, plays, voting(choices=list(chances), time_budget=1))
    assert scores(outcome) == {"dog": 0.5, "ab": 0.25, "ba": 0.25}


def test_fill_samples_until_enough_different_keys_are_accepted(ask):
    words = dict.fromkeys(("abc", "acb", "bac", "bca", "cab", "cba", "aq", "bq", "cq"), 4)
    words |= {"ad": 1, "bd": 1}
    options = POOL | ANY_WORD | {"n": 128, "fill": True, "distinct": True, "time_budget": 60}
    three, streamed, four = ask(
        words,
        voting(top=3, **options),
        voting(top=3, streams=True, **options),
        voting(top=4, **options),
    )
    assert sorted("".join(sorted(text)) for text in texts(three)) == ["abc", "ad", "bd"]
    assert essence(three) == essence(streamed) and essence(three).warnings == []
    assert len(three["asked"]) == len({*three["asked"]}) > 3
    assert not any(each.scores.HasField("agreement") for each in ranked(three))
    assert essence(four).warnings == ["only 3 of the top 4 are left after voting"]


def test_fill_stops_once_the_key_accepts_an_answer(ask):
    words = {f"{a}{b}{c}": 3 if c == "q" else 1 for a in "abcdef" for b in "ghijk" for c in "qo"}
    (outcome,) = ask(words, voting(fill=True, **POOL | ANY_WORD | {"seed": 3}))
    assert outcome["asked"][0].endswith("q") and texts(outcome)[0].endswith("o")
    assert any("enough others" in reason for reason in reasons(outcome))


def test_an_unranked_answer_ends_the_filling_unless_it_was_chopped_or_loops(drive):
    kinds = {"sound": {}, "chopped": {"forced_end": True}, "loops": {"scores": {"repetition": 0.5}}}
    plays = {name: [sent("q", {"text": "a"} | own, seed=7)] for name, own in kinds.items()}
    for (response,) in plays.values():
        del response.ranking[1:]
    cases = [voting(prompt=name, fill=True, n=2, streams=True, **ANY_WORD) for name in plays]
    outcomes, again = play(drive, plays, *cases)
    assert [request.chat.messages[0].content for request in again] == ["chopped", "loops"]
    assert list(map(texts, outcomes)) == [["a"]] * 3


def test_a_spent_time_budget_ends_the_search_for_more_keys(drive):
    plays = {"Go": [sent("ab", "ba", {"valid": False}, seed=7)]}
    options = ANY_WORD | {"n": 3, "fill": True, "top": 2, "distinct": True, "streams": True}
    cases = [voting(time_budget=seconds, **options) for seconds in (60, 1e-9)]
    (ample, spent), (again,) = play(drive, plays, *cases)
    assert (again.seed, again.selection.top) == (7, 3) and 0 < again.time_budget < 60
    assert (essence(ample).partial, essence(spent).partial, texts(spent)) == (False, True, ["ab"])


def test_other_errors_reach_the_caller_and_prune_is_refused(ask):
    given = {"texts": ["a", "b!"]}
    key, scorer, pruned, none = ask(
        {"a": 1},
        voting(**given),
        voting(key=False, scorer=True, **given),
        voting(prune=True, n=2, **ANY_WORD),
        voting(texts=["q", "z"]),
    )
    assert key == scorer == {"crash": "crashed"}
    assert (pruned["code"], pruned["field"]) == ("INVALID_ARGUMENT", "key")
    assert texts(none) == [] and reasons(none) == ["q has a q", "the key rejected it"]
