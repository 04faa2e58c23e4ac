"""A bound that chops a word is no success."""

import json

import pytest

from tests.support.scripted import saying

LONG, SHORT = "Our Favorite Recipes", "Soups"
STRING = {"type": "string", "maxLength": 11}
FORMATS = {
    "maxLength": ({"schema": STRING}, json.dumps),
    "pattern": ({"schema": {"type": "string", "pattern": "^.{1,11}$"}}, json.dumps),
    "a field": (
        {"schema": {"properties": {"s": STRING, "n": {"const": 1}}, "required": ["s", "n"]}},
        lambda text: json.dumps({"s": text, "n": 1}),
    ),
    "regex": ({"regex": r"[^.!?\n]{3,11}[.!]"}, "{}.".format),
    "nothing after it": ({"regex": "[A-Za-z ]{1,11}"}, str),
    "slot": ({"template": "<{s}>", "slots": {"s": {"regex": "[^>]{1,11}"}}}, "<{}>".format),
    "gbnf": ({"gbnf": 'root ::= [^.]{1,11} "."'}, "{}.".format),
    "lark": ({"lark": 'start: T "."\nT: /[^.]/~1..11'}, "{}.".format),
    "kbnf": ({"kbnf": "start ::= #'[^.]{1,11}' '.';"}, "{}.".format),
}


@pytest.mark.parametrize(("format", "spell"), FORMATS.values(), ids=FORMATS)
def test_a_chopped_candidate_is_marked_and_ranks_last(scripted, format, spell):
    script = saying({spell(LONG): 3, spell(SHORT): 1})
    response = scripted.ask(script, n=16, method="vote", **format)
    marks = [response.candidates[index].forced_end for index in response.ranking]
    assert all(c.valid and c.forced_end == ("Our Favorit" in c.text) for c in response.candidates)
    assert response.best.text == spell(SHORT) and marks == sorted(marks) and sum(marks) > 8


@pytest.mark.parametrize(("format", "spell"), FORMATS.values(), ids=FORMATS)
def test_one_that_ends_by_itself_at_the_very_bound_is_not(scripted, format, spell):
    best = scripted.ask(saying({spell("Hello there"): 1}), **format).best
    assert best.text == spell("Hello there") and not best.forced_end


@pytest.mark.parametrize(
    ("format", "wanted"),
    [
        ({"regex": r"\d{4}"}, "19125"),
        ({"regex": r"[a-z]{1,5}"}, "apple pie"),
        ({"choices": ["no", "yes"]}, "nothing"),
        ({"schema": {"type": "integer", "maximum": 99}}, "12 mugs"),
    ],
)
def test_nor_is_one_that_the_format_and_not_a_bound_has_ended(scripted, format, wanted):
    best = scripted.ask(saying({wanted: 1}), **format).best
    assert wanted.startswith(best.text) and best.text != wanted and not best.forced_end


@pytest.mark.parametrize("wanted", ["120", "12e3"])
def test_a_number_that_its_range_cuts_short_is_marked(scripted, wanted):
    best = scripted.ask(
        saying({wanted: 1}), schema={"type": "integer", "maximum": 99}, temperature=0
    ).best
    assert (best.text, best.forced_end) == ("12", True)


@pytest.mark.parametrize("method", ["logprob", "vote"])
def test_pruning_does_not_settle_on_a_chopped_leader(scripted, method):
    script = saying({f"{LONG}.": 5, f"{SHORT}.": 1})
    options = {"regex": r"[^.]{3,11}\.", "n": 16, "method": method, "prune": True}
    assert scripted.ask(script, **options).best.text == f"{SHORT}."


def test_a_real_models_chopped_subject_lines_rank_last(client):
    prompt = "Write a long subject line for a newsletter about autumn soups."
    schema = {"type": "string", "maxLength": 24}
    response = client.generate(prompt, schema=schema, describe=False, n=8, seed=1).response
    ranked = [response.candidates[index] for index in response.ranking]
    assert [c.forced_end for c in ranked] == sorted(c.forced_end for c in ranked)
    assert ranked[-1].forced_end and all(len(c.text) > 12 for c in ranked if c.forced_end)
