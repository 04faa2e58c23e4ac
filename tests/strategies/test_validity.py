import math

import pytest

from shortlist.constraints import timed
from shortlist_client import CallError
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.scripted import (
    END,
    OTHER_END,
    TEMPLATE,
    babbling,
    endless,
    logits_for,
    saying,
    scripted_server,
    table,
)


def object_with(**properties):
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def test_an_answer_that_cannot_fit_has_no_best(scripted):
    schema = object_with(s={"type": "string", "minLength": 200})
    response = scripted.ask(endless, schema=schema, max_tokens=8, n=3)
    assert not response.HasField("best") and not response.ranking
    for candidate in response.candidates:
        assert (candidate.finish_reason, candidate.valid) == (pb.FINISH_REASON_LENGTH, False)
        assert "max_tokens" in candidate.invalid_reason and not candidate.scores.HasField("score")


def test_a_finished_candidate_beats_a_likelier_cut_one_and_nothing_is_repaired(scripted):
    script = saying({'{"tags": ["oak", "elm"]}': 0.8, '{"tags": []}': 0.2})
    response = scripted.ask(script, schema=object_with(tags={"type": "array"}), max_tokens=15, n=16)
    assert response.best.text == '{"tags": []}'
    assert {c.text for c in response.candidates if not c.valid} == {'{"tags": ["oak"'}


def test_without_a_constraint_a_cut_candidate_is_valid_but_ranks_last(scripted):
    response = scripted.ask(saying({"aaaaaa": 0.8, "b": 0.2}), max_tokens=3, n=16)
    assert response.best.text == "b" and len(response.ranking) == 16


@pytest.mark.parametrize(
    "format", [{"schema": {"type": "string"}}, {"kbnf": "start ::= #'\"a*\"';"}]
)
def test_no_end_token_is_sampled_inside_an_open_string(scripted, format):
    favourites = logits_for({END: 0.5, OTHER_END: 0.49, "a": 0.007, '"': 0.003})
    response = scripted.ask(lambda text: favourites, n=8, **format)
    assert all(c.valid and c.text.endswith('"') for c in response.candidates)
    assert response.best.scores.constraint_logprob < math.log(0.01)


def test_a_model_that_prefers_newlines_still_closes_its_json(scripted):
    newline = logits_for({"\n": 0.9, " ": 0.09, "t": 0.01})
    best = scripted.ask(lambda text: newline, schema=object_with(a={"type": "boolean"})).best
    assert best.text == '{"a": true}'


def test_the_reason_names_the_keyword_and_the_path(scripted):
    numbers = {
        "type": "array",
        "uniqueItems": True,
        "items": {"not": {"const": 15}, "multipleOf": 5},
    }
    script = saying({'{"a": [10, 10]}': 1, '{"a": [10, 15]}': 1})
    response = scripted.ask(script, schema=object_with(a=numbers), n=8)
    reasons = {candidate.invalid_reason.partition(":")[0] for candidate in response.candidates}
    assert reasons == {"uniqueItems fails at /a", "not fails at /a/1"}
    wanting_eleven = scripted.ask(saying({'{"a": [11, 15]}': 1}), schema=object_with(a=numbers))
    assert "[11, " not in wanting_eleven.candidates[0].text


@pytest.mark.parametrize(
    ("format", "texts"),
    [
        ({"regex": "[0-9]+"}, {"1", "123"}),
        ({"choices": ["no", "none"]}, {"no", "none"}),
        ({"template": "{a}", "slots": {"a": "integer"}}, {"1", "123"}),
        ({"regex": "a?"}, {"", "a"}),
    ],
)
def test_a_format_does_not_end_at_its_first_chance(scripted, format, texts):
    response = scripted.ask(saying(dict.fromkeys(texts, 1)), n=16, **format)
    assert {c.text for c in response.candidates if c.valid} == texts


def test_a_stop_inside_a_constrained_value_makes_it_invalid(scripted):
    response = scripted.ask(saying({'"a;b"': 1}), schema={"type": "string"}, stop=";")
    assert not response.HasField("best") and "is not JSON" in response.candidates[0].invalid_reason


def test_candidates_share_no_matcher_state(scripted):
    response = scripted.ask(
        babbling("cd0123456789"), regex="(cat|dog)-[0-9]{3}", n=16, temperature=5
    )
    assert all(candidate.valid for candidate in response.candidates)
    assert {candidate.text[:3] for candidate in response.candidates} == {"cat", "dog"}


def test_a_branch_of_a_schema_that_can_never_end_is_never_entered(scripted):
    loop = {"type": "object", "properties": {"n": {"$ref": "#/$defs/loop"}}, "required": ["n"]}
    schema = {"anyOf": [{"const": 1}, loop], "$defs": {"loop": loop}}
    response = scripted.ask(saying({"1": 1, "{": 1}), schema=schema, n=8)
    assert {(c.text, c.valid) for c in response.candidates} == {("1", True)}


def test_a_mask_that_fails_midway_ends_only_that_candidate(scripted):
    schema = {"enum": [1, {"n": "x" * 60_000}]}
    response = scripted.ask(saying({"1": 1, "{": 1}), schema=schema, n=8)
    assert response.best.text == "1"
    assert {c.finish_reason for c in response.candidates if not c.valid} == {pb.FINISH_REASON_ERROR}


def test_a_draw_whose_masks_are_too_slow_fails_the_call_and_not_some_candidates(
    scripted, monkeypatch
):
    def script(text):
        monkeypatch.setattr(timed, "DRAW_SECONDS", -1)
        return endless(text)

    with pytest.raises(CallError, match="more than the limit") as refusal:
        scripted.ask(script, regex="[ab]{7}")
    assert refusal.value.field == "constraint.regex"


def test_logprob_counts_forced_tokens_and_a_sampled_end(scripted):
    script = table(
        {"": {"a": 0.5, "b": 0.5}, "a": {"-": 0.25, "x": 0.75}, "a-": {END: 0.5, "z": 0.5}}
    )
    best = scripted.ask(script, regex="a-z?", token_logprobs=True, n=8, checks="text == 'a-'").best
    assert [token.piece for token in best.tokens] == [b"a", b"-", b""] and best.token_count == 3
    assert best.scores.logprob == pytest.approx(math.log(0.5 * 0.25 * 0.5), abs=1e-5)


def test_reasoning_is_free_bounded_and_separate_under_the_models_own_tags():
    with scripted_server(template=TEMPLATE.replace("\x02", "\x02<think>")) as scripted:
        closing = table({"<think>": {"h": 1}, "<think>h": {"</think>": 1}})
        for script, reasoning, thought in ((endless, 5, 5), (closing, 5, 1), (endless, False, 0)):
            response = scripted.ask(script, choices=["odd", "even"], reasoning=reasoning)
            best = response.best
            assert best.text in ("odd", "even") and len(best.reasoning) == thought
            assert best.token_count == len(best.text) <= response.usage.completion_tokens - thought


def test_reasoning_ends_at_a_plain_separator_and_ignores_stops(scripted):
    script = saying({"so; 2\n\nAnswer:\n2;x": 1})
    best = scripted.ask(script, reasoning=True, stop=";").best
    assert (best.reasoning, best.text) == ("so; 2", "2")
