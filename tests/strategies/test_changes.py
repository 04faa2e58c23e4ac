"""What the model did not mean is no answer: the candidate is invalid, or the caller is told."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.vocabularies import longest_match_vocabulary
from shortlist_client.v1 import shortlist_pb2 as pb
from tests.support.calling import written
from tests.support.scripted import (
    END,
    PIECES,
    after_endings,
    logits_for,
    respond,
    saying,
    scripted_server,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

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
    assert all(len(c.warnings) == c.forced_end for c in response.candidates)
    assert response.best.text == spell(SHORT) and marks == sorted(marks) and sum(marks) > 8


@pytest.mark.parametrize(("format", "spell"), FORMATS.values(), ids=FORMATS)
def test_one_that_ends_by_itself_at_the_very_bound_is_not(scripted, format, spell):
    best = scripted.ask(saying({spell("Hello there"): 1}), **format).best
    assert best.text == spell("Hello there") and not best.forced_end and not best.warnings


@pytest.mark.parametrize(
    ("format", "wanted"),
    [
        ({"regex": r"\d{4}"}, "1912, I think"),
        ({"schema": {"type": "integer"}}, "4."),
        ({"regex": r"[a-z]{1,5}"}, "apple pie"),
        ({"choices": ["no", "yes"]}, "nothing"),
        ({"schema": {"type": "integer", "maximum": 99}}, "12 mugs"),
    ],
)
def test_nor_is_one_that_the_format_and_not_a_bound_has_ended(scripted, format, wanted):
    best = scripted.ask(saying({wanted: 1}), **format).best
    assert wanted.startswith(best.text) and best.text != wanted
    assert not best.forced_end and not best.warnings


def following(text):
    """A script that says the text. Where a mask forbids that, it ends its value or writes a 1."""
    fallbacks = {END: 4, '"': 4, "}": 4, "]": 4, ",": 3, "1": 2, "a": 1}

    def script(so_far):
        weights = {token: weight / 1000 for token, weight in fallbacks.items()}
        if text.encode().startswith(so_far):
            rest = text.encode()[len(so_far) :]
            weights = {t: w for t, w in weights.items() if t != (chr(rest[0]) if rest else END)}
            weights[rest[0] if rest else END] = 1
        return logits_for(weights)

    return script


def greedy(scripted, wanted, prompt="Go", **options):
    return scripted.ask(following(wanted), prompt, temperature=0, **options)


def record(**properties):
    return {"type": "object", "properties": properties, "required": [*properties]}


GUESTS = {"type": "integer", "minimum": 1, "maximum": 20}
INTEGER = {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "wanted", "became", "reason"),
    [
        (GUESTS, "120", "12", "120 is greater than the maximum of 20"),
        (GUESTS, "25", "2", "25 is greater than the maximum of 20"),
        (GUESTS, "0", "1", "0 is less than the minimum of 1"),
        (GUESTS, "-5", "1", "a negative number"),
        (GUESTS, "12e3", "12", "writing 12e..."),
        ({"anyOf": [GUESTS, {"type": "null"}]}, "120", "12", "maximum of 20"),
        (INTEGER | {"minimum": 10}, "1", "11", "1 is less than the minimum of 10"),
        (INTEGER | {"exclusiveMaximum": 100}, "100", "10", "maximum of 100"),
        ({"type": "number", "maximum": 1}, "1.5", "1.0", "1.5 is greater than the maximum of 1"),
        (INTEGER, "02134", "0", "a number cannot have a leading zero"),
        (INTEGER, "9" * 25, "9" * 18, "writing " + "9" * 19),
    ],
)
@pytest.mark.parametrize("place", ["root", "field", "item"])
def test_a_number_that_a_bound_changed_is_invalid(scripted, place, schema, wanted, became, reason):
    schema, spell = {
        "root": (schema, "{}"),
        "field": (record(n=schema), '{{"n": {}}}'),
        "item": ({"type": "array", "items": schema, "minItems": 1, "maxItems": 1}, "[{}]"),
    }[place]
    [candidate] = greedy(scripted, spell.format(wanted), schema=schema).candidates
    assert became in candidate.text and not candidate.valid
    assert reason in candidate.invalid_reason


@given(st.integers(-50, 50), st.integers(0, 1200), st.integers(-1500, 1500))
@settings(max_examples=60)
def test_a_valid_number_is_the_one_that_the_model_meant(shared_scripted, low, span, meant):
    schema = record(n=INTEGER | {"minimum": low, "maximum": low + span})
    [candidate] = greedy(shared_scripted, json.dumps({"n": meant}), schema=schema).candidates
    assert candidate.valid == (low <= meant <= low + span)
    assert candidate.valid == (json.loads(candidate.text) == {"n": meant})


@pytest.mark.parametrize(
    ("format", "wanted"),
    [
        ({"regex": r"\d{1,2}"}, "120"),
        ({"schema": {"type": "string", "maxLength": 2}}, '"120"'),
        ({"template": "<{n}>", "slots": {"n": {"regex": r"\d{1,2}"}}}, "<120>"),
        ({"gbnf": "root ::= [0-9]{1,2}"}, "120"),
        ({"regex": r"\d{1,2} people"}, "120 people"),
        ({"schema": GUESTS, "max_tokens": 2}, "120"),
        (
            {"tools": [{"name": "f", "parameters": record(n=GUESTS)}], "tool_choice": "required"},
            written(("f", {"n": 120})),
        ),
    ],
)
def test_so_is_one_in_any_other_kind_of_constraint(scripted, format, wanted):
    [candidate] = greedy(scripted, wanted, **format).candidates
    assert "the model was writing 120" in candidate.invalid_reason


@pytest.mark.parametrize(
    ("format", "wanted"),
    [
        ({"regex": r"\d\d"}, "120"),
        ({"regex": "12|45"}, "120"),
        ({"regex": r"\d\d? people"}, "120 people"),
        ({"choices": ["2", "12", "20"]}, "120"),
        ({"choices": ["2 people", "12 people"]}, "120 people"),
        ({"schema": {"enum": [*range(1, 21)]}}, "120"),
        ({"schema": {"type": "string", "pattern": r"^\d\d-A$"}}, '"120-A"'),
    ],
)
def test_with_no_bound_a_copied_number_is_invalid_and_a_made_up_one_is_marked(
    scripted, format, wanted
):
    [copied] = greedy(scripted, wanted, "Table for 120.", **format).candidates
    assert "the model was writing 120" in copied.invalid_reason
    made_up = greedy(scripted, wanted, "Think of a number, but not 1120.", **format).best
    assert made_up.forced_end and "cut the number short" in made_up.warnings[0]


@pytest.mark.parametrize("format", [{"schema": INTEGER}, {"regex": r"\d+"}])
@pytest.mark.parametrize(("wanted", "is_valid"), [("+", False), ("%", False), ("-", True)])
def test_so_is_one_that_ran_on_where_the_model_had_ended_it(scripted, format, wanted, is_valid):
    steps = {b"": {"1": 1}, b"1": {wanted: 0.9, "2": 0.1}, b"12": {END: 1}}
    [candidate] = scripted.ask(lambda text: logits_for(steps[text]), **format).candidates
    assert (candidate.text, candidate.valid) == ("12", is_valid)
    assert is_valid or "was writing 1, and the constraint made it 12" in candidate.invalid_reason


def test_a_wish_may_be_one_token_for_the_whole_value():
    vocabulary = longest_match_vocabulary([*PIECES, b"120", b"12", b"null"], (END,))
    with scripted_server(vocabulary=vocabulary) as scripted:
        script = after_endings(vocabulary, {"": {"120": 0.9, "12": 0.1}, "12": {"": 1}})
        [number] = scripted.ask(script, schema=GUESTS).candidates
        script = after_endings(vocabulary, {" ": {"null": 0.9, "12": 0.1}, "12": {"}": 1}})
        [null] = scripted.ask(script, schema=record(n=GUESTS)).candidates
    assert number.text == "12" and "maximum of 20" in number.invalid_reason
    assert null.valid and null.warnings == ["the model wanted null at /n, which is not allowed"]


@pytest.mark.parametrize(
    ("prompt", "wanted", "meant"),
    [
        ("It weighs 2.5 kg", '{"n": 2.5}', "2.5"),
        ("It costs 1,200", '{"n": 1,200}', "1200"),
        ("Agent 007", '{"n": 007}', "007"),
        ("It costs twelve hundred", '{"n": 1,200, "m": 1}', "1,2..."),
    ],
)
def test_so_is_one_that_lost_its_fraction_or_its_thousands(scripted, prompt, wanted, meant):
    schema = record(**dict.fromkeys("nm" if '"m"' in wanted else "n", INTEGER))
    [candidate] = greedy(scripted, wanted, prompt, schema=schema).candidates
    assert f"the model was writing {meant} at /n" in candidate.invalid_reason


QUOTED = {"type": "string", "x-verbatim": True, "maxLength": 12}
DATE = {"type": "string", "format": "date"}


@pytest.mark.parametrize(
    ("options", "wanted", "meant"),
    [
        ({"template": "Price: {n}.", "slots": {"n": "integer"}}, "Price: 2.5", "2.5..."),
        ({"template": "{n}, all told", "slots": {"n": "integer"}}, "1,200", "1200"),
        ({"schema": {"type": "array", "items": INTEGER}}, "[1,200]", "1200"),
        ({"schema": record(due=DATE)}, '{"due": "03/15/2024"}', "03/ at /due"),
        ({"regex": r"\d\d:\d\d"}, "7:30", "7:"),
    ],
)
def test_so_is_one_whose_digits_were_grouped_otherwise(scripted, options, wanted, meant):
    [candidate] = greedy(scripted, wanted, wanted, **options).candidates
    assert f"the model was writing {meant}" in candidate.invalid_reason


def steered(scripted, before, wanted, after, prompt="Go", **options):
    """The model wants one token that the mask forbids, and then goes on with what it is given."""

    def script(so_far):
        if so_far == before.encode():
            return logits_for({wanted: 0.9, after[0]: 0.1})
        return following(before + after)(so_far)

    [candidate] = scripted.ask(script, prompt, temperature=0, **options).candidates
    assert candidate.text == before + after and candidate.scores.constraint_logprob < -2
    return candidate


def matching(pattern):
    return {"schema": {"type": "string", "pattern": f"^{pattern}$"}}


@pytest.mark.parametrize(
    ("options", "before", "wanted", "after"),
    [
        ({"schema": {"enum": ["not_relevant", "relevant"]}}, '"not', "-", '_relevant"'),
        (matching(r"\d{7}"), '"555', " ", '0100"'),
        (matching(r"\d{7}"), '"555', "-", '0100"'),
        (matching(r"\d{3}-\d{4}"), '"555', "0", '-0100"'),
        (matching(r"[01]\d:\d\d"), '"', "9", '09:30"'),
        (matching(r"\d+\.\d\d"), '"12', '"', '.00"'),
        (matching("#[0-9a-f]{2}"), '"#', "F", 'ff"'),
        ({"schema": QUOTED, "source": "blue mugs"}, '"blue ', "c", 'mugs"'),
        ({"schema": {"type": "string"}}, '"Roses', "\n", ' are red"'),
        ({"schema": {"type": "string", "format": "duration"}}, '"', "9", 'PT9M"'),
        ({"regex": r"ID-2027-\d"}, "ID-", "1", "2027-1"),
        ({"schema": GUESTS, "prompt": "At 09:30"}, "", "0", "9"),
    ],
)
def test_a_value_that_was_only_put_in_the_form_asked_for_is_unmarked(
    scripted, options, before, wanted, after
):
    candidate = steered(scripted, before, wanted, after, **options)
    assert candidate.valid and not candidate.forced_end and not candidate.warnings


@pytest.mark.parametrize(
    ("prompt", "schema", "before", "wanted", "after", "is_valid"),
    [
        ("25% off", {"type": "number", "maximum": 1}, "", "2", "0.25", True),
        ("25% off", {"type": "number", "maximum": 1}, "", "2", "0.5", False),
        ("$19.99", INTEGER, "19", ".", "99", True),
        ("Go", INTEGER, "19", ".", "99", True),
        ("$19.99", INTEGER, "19", ".", "00", False),
    ],
)
def test_the_same_digits_may_be_in_another_unit(
    scripted, prompt, schema, before, wanted, after, is_valid
):
    candidate = steered(scripted, before, wanted, after, prompt, schema=schema)
    [said] = candidate.warnings if is_valid else [candidate.invalid_reason]
    assert candidate.valid == is_valid and f"the constraint made it {before}{after}" in said


@pytest.mark.parametrize(
    ("prompt", "schema", "wanted"),
    [
        ("It costs 12.00", record(n=INTEGER), '{"n": 12.00}'),
        ("Go", record(n=INTEGER), '{"n": 12\n}'),
        ("At 9:00", record(n=INTEGER), '{"n": 00}'),
        ("Go", record(n={"type": "number"}), '{"n": 0.' + "3" * 30 + "}"),
        ("Go", {"type": "array", "items": INTEGER}, "[1,2]"),
        ("Rooms 101,102", {"type": "array", "items": INTEGER}, "[101,102]"),
    ],
)
def test_a_number_that_kept_its_meaning_is_valid_and_unmarked(scripted, prompt, schema, wanted):
    best = greedy(scripted, wanted, prompt, schema=schema).best
    assert best.valid and not best.forced_end and not best.warnings


LIST = {"type": "array", "items": {"type": "string"}}


@pytest.mark.parametrize(
    ("options", "wanted", "is_forced_end", "warning"),
    [
        ({"schema": record(s=STRING)}, json.dumps({"s": LONG}), True, "cut the text at /s"),
        ({"schema": STRING}, '"Hello there, you"', True, "cut the text short"),
        ({"schema": QUOTED, "source": LONG}, json.dumps(LONG), True, "cut the text short"),
        ({"regex": r"\d\.\d\d"}, "1.125", True, "cut the number short"),
        ({"regex": ".{1,3}", "max_tokens": 3}, "Hello", True, "cut the text short"),
        ({"schema": record(n=INTEGER)}, '{"n": 2.5}', True, "began a fraction after 2 at /n"),
        ({"schema": LIST | {"maxItems": 2}}, '["a", "b", "c"]', False, "ended the list after /1"),
        ({"schema": LIST | {"minItems": 2}}, '["a"]', False, "end the list after /0"),
        ({"schema": {"type": "string", "minLength": 3}}, '"ab"', False, "after 'ab', and had"),
        ({"regex": r"\d{5}"}, "1912", False, "after '1912', and had to write more"),
        ({"schema": {"enum": [1, 2]}}, "7", False, "writing 7, and the constraint made it 1"),
        ({"choices": ["1", "2"]}, "7", False, "writing 7, and the constraint made it 1"),
        ({"schema": {"type": "string", "pattern": "^[a-z]{4}$"}}, '"jos!"', False, "writing jos!,"),
        ({"schema": {"type": "string"}}, r'"C:\Users"', False, r"writing C:\U,"),
        (
            {"schema": DATE | {"x-verbatim": True}, "source": "3 May 2024, printed 2025-01-09"},
            '"2024-05-03"',
            False,
            "writing 2024, and the constraint made it 2025-01-09",
        ),
        ({"max_tokens": 3}, "Hello", False, "the answer was cut off by max_tokens after 3"),
        ({"reasoning": 4, "regex": "a"}, "Hello", False, "reasoning was cut off by its budget"),
    ],
)
def test_the_caller_is_told_of_any_other_change(scripted, options, wanted, is_forced_end, warning):
    response = greedy(scripted, wanted, **options)
    assert response.best.forced_end == is_forced_end
    assert [warning in each for each in response.best.warnings] == [True]
    assert response.warnings == response.best.warnings
    assert response.best.reasoning_cut == ("reasoning" in options)


@pytest.mark.parametrize("thought", ["So", "So\n\nAnswer:"])
def test_reasoning_that_ends_by_itself_is_not_cut_even_at_its_budget(scripted, thought):
    best = scripted.ask(saying({thought: 1}), reasoning=11, regex="a?").best
    assert best.reasoning == "So" and not best.reasoning_cut and not best.warnings


def test_a_streamed_candidate_has_its_warnings_when_it_finishes(scripted):
    stream = scripted.stream(following("Hello"), max_tokens=3, temperature=0)
    [finished] = [event for event in stream if isinstance(event, pb.Candidate)]
    assert finished.warnings and finished.warnings == stream.answer().response.warnings


def test_a_supplied_text_was_changed_by_no_mask(scripted):
    scripted.model.script = following("120")
    response = scripted.client.rank("Go", ["12", "4"], schema=GUESTS).response
    assert [(c.valid, list(c.warnings)) for c in response.candidates] == [(True, [])] * 2


def test_a_real_models_table_for_120_is_no_table_for_12(client):
    options = {"schema": record(guests=GUESTS), "temperature": 0, "describe": False}
    assert client.generate("Table for 12 people", **options).value == {"guests": 12}
    [candidate] = respond(client, "Table for 120 people", **options).candidates
    assert candidate.text == '{"guests": 12}' and "maximum of 20" in candidate.invalid_reason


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
