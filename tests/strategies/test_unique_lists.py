"""What a caller gets when the model wants to repeat an item under `uniqueItems`."""

import json

import pytest

from harness.vocabularies import longest_match_vocabulary
from shortlist_client import CallError, Delta
from tests.support.calling import function, written
from tests.support.scripted import (
    END,
    PIECES,
    after_endings,
    logits_for,
    saying,
    scripted_server,
    stuck,
)

pytestmark = pytest.mark.filterwarnings("ignore::shortlist_client.CutWarning")

QUOTE = {"type": "string", "x-verbatim": True}
LETTERS = {"enum": [*"abcd"]}


def unique(items, **more):
    return {"type": "array", "items": items, "uniqueItems": True, **more}


def preferring(text):
    """A model that wants each byte of the text at its offset, whatever it had to write before."""
    return lambda so_far: logits_for(
        {text.encode()[len(so_far)] if text[len(so_far) :] else END: 1}
    )


def test_a_list_ends_after_the_item_that_replaced_a_repeat(scripted):
    best = scripted.ask(stuck, schema=unique(LETTERS), temperature=0).best
    assert best.text == '["a", "b"]' and not best.forced_end
    assert best.warnings == [
        'the model was repeating "a" at /1, and uniqueItems made it "b"; the list ends there'
    ]


def test_it_does_not_end_before_it_has_enough_items(scripted):
    best = scripted.ask(stuck, schema=unique(LETTERS, minItems=3), temperature=0).best
    assert best.text == '["a", "b", "c"]'


def test_the_next_list_starts_afresh(scripted):
    schema = {"type": "array", "items": unique(LETTERS)}
    script = preferring('[["a", "a"], ["a", "b", "c"]]')
    assert scripted.ask(script, schema=schema, temperature=0).best.text == (
        '[["a", "b"], ["a", "b", "c"]]'
    )


@pytest.mark.parametrize(("second_choice", "item"), [(" pet", "car pet"), ('.",', "car.")])
def test_a_quotation_ends_the_list_though_the_comma_shares_its_token(second_choice, item):
    merged = [b'["', b'",', b'"]', b' "', b" pet", b'.",', b'."]']
    vocabulary = longest_match_vocabulary([*PIECES, *merged], (END,))
    word = {'",': 0.9, second_choice: 0.09, '"]': 1e-6}
    rows = {"": {'["': 1}, '"': {"car": 1}, ",": {' "': 1}, "car": word, "pet": word, "]": {"": 1}}
    with scripted_server(vocabulary=vocabulary) as scripted:
        script = after_endings(vocabulary, rows)
        best = scripted.ask(script, "car. car pet pet", schema=unique(QUOTE), temperature=0).best
    assert json.loads(best.text) == ["car", item] and not best.forced_end
    [warning] = best.warnings
    assert f'repeating "car" at /1, and uniqueItems made it "{item}"' in warning


@pytest.mark.parametrize(
    ("items", "wanted", "text"),
    [
        ({"enum": [1, 12]}, "[12, 12]", "[12, 1]"),
        ({"enum": [1, 12], "maximum": 20}, "[1, 1]", "[1, 12]"),
        ({"enum": [-1, 5]}, "[-1, -1]", "[-1, 5]"),
        ({"enum": [None, "a"]}, "[null, null]", '[null, "a"]'),
        ({"enum": ["1", "12"]}, '["12", "12"]', '["12", "1"]'),
        (QUOTE | {"pattern": "^1", "maxLength": 2}, '["1", "1"]', '["1", "12"]'),
    ],
)
def test_a_forbidden_repeat_is_not_taken_for_a_chopped_value(scripted, items, wanted, text):
    best = scripted.ask(preferring(wanted), "1 or 12", schema=unique(items), temperature=0).best
    assert best.text == text and not best.forced_end
    [warning] = best.warnings
    assert warning.startswith("the model was repeating")


@pytest.mark.parametrize(
    ("schema", "warnings"),
    [
        (unique({"enum": ["a", "b"]}), []),
        (
            unique(LETTERS, maxItems=2),
            ["a bound ended the list after /1, and the model had more to add"],
        ),
    ],
)
def test_only_a_bound_is_blamed_for_ending_a_list(scripted, schema, warnings):
    best = scripted.ask(preferring('["a", "b", "a"]'), schema=schema, temperature=0).best
    assert (best.text, best.warnings) == ('["a", "b"]', warnings)


@pytest.mark.parametrize("items", [LETTERS, QUOTE])
def test_every_candidate_is_valid_and_replays_alone_and_in_a_stream(scripted, items):
    options = {"prompt": "a b c d", "schema": unique(items), "temperature": 2}
    candidates = scripted.ask(stuck, n=12, **options).candidates
    assert all(each.valid for each in candidates) and len({each.text for each in candidates}) > 2
    for each in candidates:
        events = scripted.stream(stuck, n=1, seed=each.seed, **options)
        assert "".join(event.text for event in events if isinstance(event, Delta)) == each.text


def test_rank_scores_a_list_as_it_was_sampled_and_rejects_a_repeat(scripted):
    sampled = scripted.ask(stuck, schema=unique(LETTERS), temperature=0).best
    texts = [sampled.text, '["a", "a"]']
    same, repeat = scripted.client.rank("Go", texts, schema=unique(LETTERS)).response.candidates
    assert same.scores.logprob == sampled.scores.logprob
    assert same.scores.constraint_logprob == sampled.scores.constraint_logprob
    assert repeat.invalid_reason.startswith("uniqueItems fails")


def test_a_list_ends_in_a_call_and_in_the_answer_beside_tools(scripted):
    tools = [function("tag", required=["tags"], tags=unique(LETTERS))]
    options = {"tools": tools, "schema": unique(LETTERS), "temperature": 0}
    call = written(("tag", {"tags": ["a", "a", "c"]}))
    [made] = scripted.ask(preferring(call), **options).best.tool_calls
    assert json.loads(made.arguments) == {"tags": ["a", "b"]}
    assert scripted.ask(preferring('["a", "a", "c"]'), **options).best.text == '["a", "b"]'


def test_a_list_without_a_repeat_is_left_alone(scripted):
    best = scripted.ask(saying({'["c", "a", "d"]': 1}), schema=unique(LETTERS), temperature=0).best
    assert (best.text, best.warnings) == ('["c", "a", "d"]', [])


def test_checking_a_schema_says_what_is_masked_and_what_is_impossible(scripted):
    assert scripted.client.check_constraint(schema=unique(QUOTE)) == []
    with pytest.raises(CallError, match="needs 5 different items"):
        scripted.client.check_constraint(schema=unique(LETTERS, minItems=5))
