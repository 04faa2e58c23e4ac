"""What Extract answers: the merging rules, the vote, and where each value came from."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.servers import ROOT
from shortlist.limits import MAX_DOCUMENT_BYTES
from shortlist_client import CallError, CutWarning, NoValidCandidate
from tests.support.reading import (
    QUOTE,
    choosing,
    holding,
    listing,
    names_in,
    reading,
    text_of,
)
from tests.support.scripted import saying, scripted_server, stuck
from tests.support.trips import ASKING

NAMES = listing(QUOTE)
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
PERSON = holding(name=QUOTE, age={"type": ["integer", "null"]}, city={"type": ["string", "null"]})


@pytest.fixture(scope="module")
def reader():
    with scripted_server(template=ASKING) as scripted:
        yield scripted


@pytest.fixture
def extract(reader):
    def extract(script, document, **options):
        reader.model.script = script
        usual = {"n": 1, "seed": 1, "temperature": 1, "piece_tokens": 40, "describe": False}
        return reader.client.extract(document, **usual | options)

    return extract


def paragraphs(*texts):
    """A document in which each text is a piece."""
    return "\n\n".join(text.ljust(30, ".") for text in texts)


def in_turn(*answers):
    """A script and a document, for which the pieces give these answers."""
    document = paragraphs(*(f"piece {at} " for at in range(len(answers))))
    return reading(lambda piece: answers[int(piece.split()[1])]), document


def reason_of(call, *arguments, **options):
    with pytest.raises(NoValidCandidate) as failure:
        call(*arguments, **options)
    return failure.value.reasons[0]


def test_an_item_is_listed_once_in_the_documents_order_with_all_its_spans(extract):
    document = "we met Cy! then Ann came! Bob too! so Ann left! all saw Bob! and Cy sang! bye Di!"
    progress = []
    answer = extract(
        reading(lambda piece: names_in(piece)[::-1]),
        document,
        schema=NAMES,
        overlap_tokens=20,
        on_progress=lambda *counts: progress.append(counts),
    )
    pieces = [piece.span for piece in answer.response.pieces]
    assert pieces[1].start < pieces[0].end
    assert progress == [(done, len(pieces)) for done in range(len(pieces) + 1)]
    assert answer.value == ["Cy", "Ann", "Bob", "Di"]
    for at, name in enumerate(answer.value):
        assert answer.spans[f"/{at}"] == [found.span() for found in re.finditer(name, document)]


def test_a_value_has_spans_only_in_the_pieces_where_it_was_read(extract):
    document = paragraphs("I met Paris today", "We flew to Paris", "I met Paris again")
    answer = extract(reading(lambda piece: ["Paris"] * ("met" in piece)), document, schema=NAMES)
    assert answer.spans == {"/0": [(6, 11), (70, 75)]}
    assert answer.shares == {"/0": {0: 1, 2: 1}}


def test_a_quotation_that_a_line_break_divides_is_the_same_item(extract):
    script = reading(lambda piece: re.findall(r"New\sYork", piece))
    answer = extract(script, paragraphs("to New York", "in New\nYork"), schema=NAMES)
    assert answer.value == ["New York"] and answer.spans == {"/0": [(3, 11), (35, 43)]}


def test_plain_strings_and_numbers_have_spans_but_labels_and_inventions_do_not(extract):
    schema = holding(who=TEXT, age=NUMBER, kind={"enum": ["cook", "maid"]}, note=TEXT)
    schema["properties"]["stars"] = {"enum": [40]}
    found = {"who": "Ann", "age": 40, "kind": "cook", "note": "a guess"}
    answer = extract(reading(lambda piece: found), "Ann, 40, is a cook", schema=schema)
    assert answer.value == found and answer.shares.keys() == {"/who", "/age", "/kind", "/note"}
    assert answer.spans == {"/who": [(0, 3)], "/age": [(5, 7)]}


def test_a_number_is_found_as_the_text_spells_it(extract):
    answer = extract(reading(lambda piece: [24, 1250.0]), "24.00 of 1,250.00", schema=listing({}))
    assert answer.spans == {"/0": [(0, 5)], "/1": [(9, 17)]}


def test_a_number_keeps_its_spelling(extract):
    script = saying({"[0.10000000000000000001]": 1})
    answer = extract(lambda text: script(text.partition(b"\x03")[2]), "x", schema=listing({}))
    assert answer.text == "[0.10000000000000000001]"


def person(name, age=None, city=None):
    return {"name": name, "age": age, "city": city}


@pytest.mark.parametrize(
    ("said", "merged"),
    [
        ([person("piece", 4), person("piece", 4)], [person("piece", 4)]),
        ([person("piece"), person("piece", 4)], [person("piece", 4)]),
        ([person("piece", 4), person("piece", 5)], None),
        ([person("piece", 4), person("piece", city="Oslo")], None),
        ([person("piece", 4), person("piece", 5), person("piece")], None),
    ],
    ids=["equal", "one says more", "they differ", "each says more", "it fits two"],
)
def test_objects_are_one_item_if_one_says_all_that_the_other_does(extract, said, merged):
    answer = extract(*in_turn(*([each] for each in said)), schema=listing(PERSON))
    assert answer.value == (merged or said)
    if merged:
        assert answer.spans["/0/name"] == [(0, 5), (32, 37)]
        assert [*answer.shares["/0/age"]] == [at for at, each in enumerate(said) if each["age"]]


def test_a_single_value_is_the_best_supported_one_and_a_piece_may_have_none(extract):
    schema = holding(year=NUMBER, to=holding(city=TEXT, tags=listing(TEXT, minItems=2)))
    said = [(1, None, []), (2, "Oslo", ["a"]), (None, None, []), (2, None, ["b", "a"])]
    answers = ({"year": year, "to": {"city": city, "tags": tags}} for year, city, tags in said)
    answer = extract(*in_turn(*answers), schema=schema)
    assert answer.value == {"year": 2, "to": {"city": "Oslo", "tags": ["a", "b"]}}
    assert answer.shares["/year"] == {1: 1, 3: 1}


def test_a_value_that_one_piece_is_sure_of_beats_the_guesses_of_several(extract):
    def answers(piece):
        return [("right", 1)] if "2" in piece else [("guess", 0.6), ("other", 0.4)]

    document = paragraphs(*(f"piece {at}" for at in range(4)))
    answer = extract(choosing(answers), document, schema=TEXT, n=32)
    assert answer.value == "right"


@pytest.mark.parametrize(
    "schema", [listing(False, prefixItems=[NUMBER] * 2), listing(NUMBER, minItems=2, maxItems=2)]
)
def test_a_tuple_is_a_single_value(extract, schema):
    assert extract(*in_turn([1, 2], None, [3, 3], [3, 3]), schema=schema).value == [3, 3]


def test_the_kinds_of_a_union_are_never_mixed(extract):
    kinds = [holding(kind={"const": name}, lines=listing(NUMBER)) for name in ("bill", "note")]
    said = [("note", [9]), ("bill", [1]), ("bill", [2])]
    answers = [None, *({"kind": kind, "lines": lines} for kind, lines in said)]
    answer = extract(*in_turn(*answers), schema={"oneOf": kinds})
    assert answer.value == {"kind": "bill", "lines": [1, 2]}


CASH, CARD = {"kind": "cash"}, {"kind": "card", "number": 7}
PAYMENTS = [holding(kind={"const": "cash"}), holding(kind={"enum": ["card", "x"]}, number=NUMBER)]
LINES = [holding(kind={"enum": kinds}, lines=listing(NUMBER)) for kinds in (["a", "b"], ["c"])]
ROLES = listing(holding(name=TEXT, roles=listing(TEXT)))


@pytest.mark.parametrize(
    ("schema", "said", "merged"),
    [
        ({"anyOf": PAYMENTS}, [CASH, CARD, CASH, CASH], CASH),
        (
            {"anyOf": LINES},
            [{"kind": k, "lines": [n]} for n, k in enumerate("caa")],
            {"kind": "a", "lines": [1, 2]},
        ),
        ({"properties": {"a": {"const": True}, "b": listing(TEXT, default=["x"])}}, [{}], {}),
        ({"properties": {"a": {"const": True}, "b": TEXT}}, [{}, {"a": True}], {"a": True}),
        (holding(a={"oneOf": [QUOTE, {"const": "none"}]}), [{"a": "none"}], {"a": "none"}),
        (
            ROLES,
            [[{"name": "A", "roles": [*r]}] for r in ("xy", "y", "yx")],
            [{"name": "A", "roles": ["x", "y"]}],
        ),
    ],
    ids=["only a tag", "several tags", "left out", "optional constant", "oneOf", "inner list"],
)
def test_the_answer_says_what_the_pieces_said_and_no_more(extract, schema, said, merged):
    value = extract(*in_turn(*said), schema=schema).value
    assert value == merged


def test_an_optional_object_that_stays_incomplete_is_left_out_with_a_warning(extract):
    schema = holding(to={"anyOf": [holding(street=TEXT, city=TEXT), {"type": "null"}]})
    with pytest.warns(CutWarning, match="for /to is left out, since no piece .* /to/street"):
        answer = extract(*in_turn({"to": {"street": None, "city": "Oslo"}}), schema=schema)
    assert answer.value == {"to": None} and not answer.shares


def test_a_map_has_the_keys_of_every_piece(extract):
    schema = {"type": "object", "additionalProperties": listing(NUMBER)}
    answer = extract(*in_turn({"a": [1]}, {}, {"b/c": [2], "a": [3]}), schema=schema)
    assert answer.value == {"a": [1, 3], "b/c": [2]} and "/b~1c/0" in answer.shares


def test_a_document_with_nothing_gives_empty_lists_and_nulls(extract):
    schema = holding(names=NAMES, year={"type": ["integer", "null"]})
    schema["properties"]["note"] = TEXT
    answer = extract(*in_turn({"names": [], "year": None, "note": ""}), schema=schema)
    assert answer.value == {"names": [], "year": None} and not answer.shares


@pytest.mark.parametrize(
    ("schema", "answers", "reason"),
    [
        (holding(year=NUMBER), [{"year": None}] * 2, "no piece gave a value for /year"),
        (listing(NUMBER, minItems=3), [[1], [2]], "merged, minItems fails at the root"),
        (listing(NUMBER, maxItems=1), [[1], [2]], "merged, maxItems fails at the root"),
        (listing(NUMBER, contains={"const": 3}), [[1], [2]], "merged, contains fails"),
    ],
)
def test_a_merged_answer_that_breaks_the_schema_says_why(extract, schema, answers, reason):
    assert reason in reason_of(extract, *in_turn(*answers), schema=schema)


def test_checks_read_the_merged_answer_and_the_whole_document(extract):
    script, document = in_turn([1], [2])
    options = {"schema": listing(NUMBER), "checks": ["size(output) == 2", "size(source) == 62"]}
    assert extract(script, document, **options).value == [1, 2]
    with pytest.raises(NoValidCandidate, match=r"checks\[0\] .* is false") as failure:
        extract(script, document, schema=listing(NUMBER), checks="size(output) == 1")
    [merged] = failure.value.response.candidates
    assert merged.text == "[1, 2]" and len(merged.fields) == 2


def test_if_a_check_fails_the_candidates_that_pass_it_are_merged_instead(extract):
    script = choosing(lambda piece: [([1, -5], 0.7), ([1], 0.3)] if "0" in piece else [([2], 1)])
    options, checks = (
        {"schema": listing(NUMBER), "n": 16},
        ["size(output) > 1", "output.all(x, x > 0)"],
    )
    document = paragraphs("piece 0", "piece 1")
    assert extract(script, document, **options).value == [1, -5, 2]
    with pytest.warns(CutWarning, match=r"in 1 of the pieces, only .* pass checks\[1\] count"):
        assert extract(script, document, checks=checks, **options).value == [1, 2]


LISTS = [(["Ann", "Cy"], 0.5), (["Ann"], 0.25), (["Cy"], 0.1), (["Ann", "Bob", "Cy"], 0.15)]


def test_each_item_is_voted_on_and_reports_its_share(reader, extract):
    script, options = choosing(lambda piece: LISTS), {"schema": NAMES, "n": 64}
    answer = extract(script, "Ann Bob Cy Di", **options)
    pool = reader.ask(script, "Ann Bob Cy Di", describe=False, **options).candidates
    assert answer.value == ["Ann", "Cy"]
    for at, name in enumerate(answer.value):
        share = sum(name in json.loads(each.text) for each in pool) / len(pool)
        assert answer.shares[f"/{at}"] == {0: share} and 0.5 < share < 1


def test_a_list_that_ended_early_hardly_votes_against_a_later_item(extract):
    def kept(usual):
        script = choosing(lambda piece: [(usual, 0.82), (["Ann", "Bob"], 0.18)])
        return extract(script, "Ann Bob Cy", schema=NAMES, n=128).value

    assert kept(["Ann"]) == ["Ann", "Bob"]
    assert kept(["Ann", "Cy"]) == ["Ann", "Cy"]
    assert kept([]) == []


def test_both_pieces_vote_on_a_quotation_in_their_overlap(extract):
    def kept(chance=0.42, overlap=12, then="Cy", start="Ann is in."):
        first = [(["Bob"], chance), ([], 1 - chance)]
        script = choosing(lambda piece: first if "Ann" in piece else [([then], 1)])
        options = {"schema": NAMES, "n": 128, "piece_tokens": 24, "overlap_tokens": overlap}
        return extract(script, f"{start} Bob is in. Cy is in.", **options).value

    assert kept() == ["Cy"]
    assert kept(overlap=0) == kept(chance=0.9) == kept(start="Ann, Bob.") == ["Bob", "Cy"]
    assert kept(then="Bob is") == ["Bob", "Bob is"]


def test_a_piece_does_not_outvote_a_mention_that_it_did_not_read(extract):
    second = [(["Bob"], 0.42), ([], 0.58)]
    script = choosing(lambda piece: [([], 1)] if "Ann" in piece else second)
    options = {"schema": NAMES, "n": 128, "piece_tokens": 24, "overlap_tokens": 12}
    assert extract(script, "Ann is in. Bob is in. Cy is in.", **options).value == []
    assert extract(script, "Ann is in. Bob is in. Bob sat.", **options).value == ["Bob"]


def test_a_short_quotation_that_few_candidates_list_needs_some_confidence(extract):
    def kept(chance, rare="Bob"):
        script = choosing(lambda piece: [(["Ann"], 1 - chance), ([rare], chance)])
        return extract(script, f"Ann {rare}", schema=NAMES, n=128, temperature=2).value

    assert (kept(0.045), kept(0.055)) == (["Ann"], ["Ann", "Bob"])
    assert kept(0.045, "we all pay the rent") == ["Ann", "we all pay the rent"]


def test_readings_of_one_clause_or_row_vote_together_and_the_commonest_is_kept(extract):
    clause = [*"abcdefghijklmno"]
    script = choosing(lambda piece: [([" ".join(clause[:n])], 0.1) for n in range(5, 15)])
    [found] = extract(script, " ".join(clause), schema=NAMES, n=16, piece_tokens=99).value
    assert found.startswith("a b c d e")
    script = choosing(lambda piece: [([person("Ann", 12)], 0.65), ([person("Ann", 2)], 0.35)])
    assert extract(script, "Ann, 12", schema=listing(PERSON), n=64).value == [person("Ann", 12)]


def test_items_that_every_candidate_words_otherwise_are_not_lost(extract):
    wordings = [([f"pay the rent {day}"], 0.1) for day in range(8)]
    script = choosing(lambda piece: [*wordings, ([], 0.2)])
    [item] = extract(script, "Rent is due.", schema=listing(TEXT), n=16).value
    assert item.startswith("pay the rent")


def test_an_item_that_no_other_candidate_comes_near_is_dropped(extract):
    script = choosing(lambda piece: [([str(n)], 0.01) for n in range(100)])
    assert extract(script, "Thank you.", schema=listing(TEXT), n=16).value == []


def test_a_method_that_the_caller_chose_picks_each_pieces_winner(extract):
    options = {"schema": NAMES, "n": 64, "expression": "size(output)"}
    answer = extract(choosing(lambda piece: LISTS), "Ann Bob Cy Di", **options)
    assert answer.value == ["Ann", "Bob", "Cy"]


@pytest.mark.filterwarnings("ignore::shortlist_client.TaskWarning")
def test_a_stored_tasks_ranker_picks_each_pieces_winner_and_gives_its_probability(extract):
    def booking(piece):
        nothing = dict.fromkeys(["restaurant", "city", "guests", "day", "name"])
        found = {"restaurant": "Luigi's", "guests": 2} if "Table" in piece else {}
        return nothing | found

    document = paragraphs("Good morning", "Table for 2 at Luigi's ")
    task = ROOT / "tests/workflows/tuning/stored/task-1.json"
    answer = extract(reading(booking), document, task=task, n=None, temperature=None)
    assert answer.value == booking("Table") and answer.spans["/restaurant"] == [(47, 54)]
    assert answer.field_probabilities == answer.confidence != {}


def test_the_item_that_the_mask_put_in_place_of_a_repeat_is_dropped(extract):
    answer = extract(stuck, "x", schema=listing({"enum": [*"abcd"]}), temperature=0)
    assert answer.value == ["a"] and not answer.warnings


def test_a_field_with_nothing_to_quote_in_a_piece_is_null_there(extract):
    schema = holding(day={**QUOTE, "format": "date"})
    script = reading(lambda piece: {"day": piece[:10]})
    answer = extract(script, paragraphs("no day here", "2031-01-25 is it", "none"), schema=schema)
    assert answer.value == {"day": "2031-01-25"} and answer.shares == {"/day": {1: 1}}


def test_a_piece_with_no_valid_candidate_is_named(extract):
    script, document = in_turn([1], [*range(20)], [3])
    with pytest.warns(CutWarning, match="piece 1, at characters 32 to 62, is missing .*max_tokens"):
        answer = extract(script, document, schema=listing(NUMBER), max_tokens=9)
    assert answer.value == [1, 3]
    pieces = answer.response.pieces
    assert [(each.valid, bool(each.failure)) for each in pieces] == [(1, 0), (0, 1), (1, 0)]
    reason = reason_of(extract, script, document, schema=listing(NUMBER), max_tokens=1)
    assert reason.startswith("no piece has a valid candidate")


def test_candidates_that_loop_are_cut_off_but_long_lists_are_not(extract):
    def asked(long):
        script = choosing(lambda piece: [(long, 0.3), (long[:1], 0.7)])
        return extract(script, "x", schema=listing(TEXT), n=8)

    assert asked(["on and on"] * 30).response.pieces[0].valid < 8
    assert asked([f"word{n}" for n in range(40)]).response.pieces[0].valid == 8


def test_a_last_message_of_the_users_is_an_instruction_ahead_of_the_examples(reader, extract):
    prompts, script = [], reading(names_in)

    def noting(text):
        held = max(reader.model.held.values(), key=len)
        prompts.append(reader.model.vocabulary.join([cell[0] for cell in held]))
        return script(text)

    options = {"system": "Be exact.", "prompt": "List names.", "examples": [("a Bo", ["Bo", "Bo"])]}
    assert extract(noting, "to Ann", schema=NAMES, **options).value == ["Ann"]
    turns = '<system>Be exact.\n\nList names.<user>a Bo<assistant>["Bo"]\x02to Ann\x03'
    assert prompts[0].decode().startswith(turns)


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"document": " \n"}, "document"),
        ({"document": "é" * (MAX_DOCUMENT_BYTES // 2 + 1)}, "document"),
        ({"schema": None}, "constraint"),
        ({"schema": None, "regex": "a"}, "constraint"),
        ({"schema": '{"type": 3}'}, "constraint.json_schema"),
        ({"prompt": "Go", "raw": True, "describe": None}, "text"),
        ({"system": "a" * 4080}, "chat"),
        ({"piece_tokens": 15}, "piece_tokens"),
        ({"overlap_tokens": 21}, "overlap_tokens"),
        ({"source": ""}, "source"),
        ({"top": 2}, "selection.top"),
        ({"fill": True}, "selection.fill"),
        ({"method": "exhaustive"}, "selection.method"),
        ({"checks": "scores.logprob < 0.0"}, "checks[0]"),
        ({"examples": [("a", ["b"])]}, "examples[0].output"),
    ],
)
def test_a_bad_request_is_refused_before_any_progress(reader, extract, options, field):
    steps, progress = reader.model.steps, []
    options = {"document": "a", "schema": NAMES, "on_progress": progress.append} | options
    with pytest.raises(CallError) as refusal:
        extract(reading(names_in), **options)
    assert refusal.value.field == field
    assert not progress and reader.model.steps == steps


def test_a_piece_that_is_too_large_for_the_context_is_made_smaller(extract):
    options = {"schema": NAMES, "piece_tokens": 10**6, "system": "a" * 3900}
    answer = extract(reading(names_in), "so Ann left. " * 12 + "bye Di.", **options)
    assert answer.value == ["Ann", "Di"] and "piece_tokens was lowered" in answer.warnings[0]


def test_generate_says_what_to_do_about_a_long_prompt(reader):
    with pytest.raises(CallError, match=r"--context.*Extract"):
        reader.client.generate("word " * 1000)


WORDS = [
    "Ann",
    "Zoë",
    "e\u0301te\u0301",
    "Иван",
    "北京",
    "서울",
    "שלום",
    "مصر",
    "दिल्ली",
    "𠮷田",
    "1,060.50",
]
GAPS = [
    " ",
    "  ",
    "\n",
    "\r\n",
    "\r",
    "\n\n",
    "\r\n\r\n",
    ". ",
    "。",
    "\u2029",
    "\t",
    " 👩‍👩‍👧 ",
    '" ',
]


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(GAPS)), min_size=1, max_size=30))
def test_every_span_matches_its_value_and_every_word_is_found(reader, parts):
    document, places = "", {}
    for word, gap in parts:
        places.setdefault(word, []).append((len(document), len(document + word)))
        document += word + gap
    reader.model.script = reading(lambda piece: [word for word in WORDS if word in piece])
    answer = reader.client.extract(document, schema=NAMES, n=1, piece_tokens=48, describe=False)
    assert answer.text == text_of([*places])
    assert [*answer.spans.values()] == [*places.values()]
