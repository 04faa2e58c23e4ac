import pickle
from datetime import date

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.kinds import JsonSchema, Template
from shortlist.constraints.kinds.template import RegexSlot, TextSlot, VerbatimSlot
from shortlist.constraints.source import Source
from shortlist.constraints.tools.constraint import ToolCalls, Tools
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_SOURCE_BYTES
from shortlist.model.weights import Weights
from shortlist.sandbox.sandbox import Sandbox
from shortlist.types.constraint import allows
from shortlist.types.tools import Tool
from shortlist_client import CallError
from tests.support.matching import Compiled, dumps
from tests.support.scripted import saying, scripted_server

SOURCE = 'Add "Blue Train" to\nAnn\'s list \\ 東京都に行く, 3.5 stars'
QUOTE = {"type": "string", "x-verbatim": True}
SLOT = Template("<{q}>", (("q", VerbatimSlot()),))
TAGGED = [
    {"properties": {"k": {"const": k}, "v": v}, "required": ["k"], "type": "object"}
    for k, v in (("quote", QUOTE), ("free", {"type": "string"}))
]


@pytest.mark.parametrize(
    ("value", "is_quoted"),
    [
        *(
            (v, True)
            for v in ("Add", '"Blue Train"', "to\nAnn's", "list \\", "京都", "3.5", SOURCE)
        ),
        *((v, False) for v in ("", " ", "Blu", "rain", "Add ", "\nAnn's", "An", "3", "Add Blue")),
    ],
)
def test_a_value_is_a_run_of_whole_words(value, is_quoted):
    assert Compiled(QUOTE, SOURCE).accepts(dumps(value)) == is_quoted
    assert Compiled(SLOT, SOURCE).accepts(f"<{value}>") == is_quoted


@given(st.text('ab \n"\\語.', min_size=1, max_size=10).filter(str.strip))
def test_masks_and_verdict_agree_on_every_substring(source):
    schema, template = Compiled(QUOTE, source), Compiled(SLOT, source)
    for value in {source[a:b] for b in range(len(source) + 1) for a in range(b + 1)}:
        expected = Source(source).contains(value)
        assert schema.accepts(dumps(value)) == template.accepts(f"<{value}>") == expected


@pytest.mark.parametrize(
    ("schema", "wrap"),
    [
        (
            {"properties": {"a": {"properties": {"b": QUOTE}}}},
            lambda v: {"a": {"b": v}},
        ),
        ({"items": {"items": QUOTE}}, lambda v: [["Add", v]]),
        ({"prefixItems": [{"type": "string"}, QUOTE]}, lambda v: ["free", v, "free"]),
        ({"additionalProperties": QUOTE}, lambda v: {"free": v}),
        ({"patternProperties": {"^a": QUOTE}}, lambda v: {"ab": v, "b": "free"}),
        ({"items": {"$ref": "#/$defs/q"}, "$defs": {"q": QUOTE}}, lambda v: [v]),
        (
            {"properties": {"q": QUOTE, "more": {"$ref": "#"}}},
            lambda v: {"more": {"more": {"q": v}}},
        ),
        ({"items": {"type": ["string", "null"], "x-verbatim": True}}, lambda v: [None, v]),
        (
            {"items": {"anyOf": [QUOTE, {"type": "null"}, {"const": "n/a"}]}},
            lambda v: [None, "n/a", v],
        ),
        (
            {"items": {"anyOf": [{"type": "string"}, {"type": "null"}], "x-verbatim": True}},
            lambda v: [None, v],
        ),
        ({"allOf": [{"maxLength": 12}, QUOTE]}, lambda v: v),
        (
            {"items": {"oneOf": TAGGED}},
            lambda v: [{"k": "free", "v": "Red"}, {"k": "quote", "v": v}],
        ),
    ],
)
def test_it_is_masked_at_any_depth(schema, wrap):
    compiled = Compiled(schema, SOURCE)
    assert compiled.accepts(dumps(wrap("Blue Train")))
    assert not compiled.accepts(dumps(wrap("Red Train")))
    assert not compiled.mask.checked_afterwards


def test_anywhere_else_the_verdict_enforces_it():
    compiled = Compiled({"if": True, "then": {"properties": {"a": QUOTE}}}, SOURCE)
    assert compiled.accepts('{"a": "Blue"}') and compiled.mask.checked_afterwards
    assert "x-verbatim fails at /a" in compiled.verify('{"a": "Red"}')


@pytest.mark.parametrize("constraint", [QUOTE, SLOT])
def test_a_blank_source_is_refused(constraint):
    with pytest.raises(InvalidRequest, match="source: is blank"):
        Compiled(constraint, " \n")


@pytest.mark.parametrize(
    ("source", "reachable", "halves"),
    [
        ("No.A7731 USD1060.00 Acme's", ["A7731", "1060.00", "Acme", "USD"], ["1060", "00", "cme"]),
        ("1,060.50;7 don't id_42 12kg", ["1,060.50", "7", "42", "12"], ["060.50", "don", "t", "2"]),
        ("单价100\uff0c2件 Name\uff1aJohn", ["100", "2", "John", "单价"], ["10", "Joh"]),
        ("서울에서 Acme에 갔다", ["서울", "Acme"], ["Acm"]),
        ("دبي والقاهرة وبالقاهرة", ["القاهرة", "دبي"], ["القا", "هرة"]),
        ("at 10:30\u202fPM", ["10:30", "10:30 PM", "10:30\u202fPM"], ["10:3"]),
        ("Maria\r\nLopez and Ana  Ruiz", ["Maria Lopez", "Ana Ruiz", "Ana  Ruiz"], ["MariaLopez"]),
        (
            "cafe\u0301 हिन्दी カタカナ 👩\u200d🚀",
            ["cafe\u0301", "हिन्दी"],
            ["cafe", "हि", "カタ", "👩"],
        ),
    ],
    ids=["codes", "numbers", "Chinese", "Korean", "Arabic", "narrow space", "wrapped", "marks"],
)
def test_real_text_is_reachable_and_half_a_word_is_not(source, reachable, halves):
    schema, template = Compiled(QUOTE, source), Compiled(SLOT, source)
    for value in (*reachable, *halves):
        assert (
            schema.accepts(dumps(value)) == template.accepts(f"<{value}>") == (value in reachable)
        )


@pytest.mark.parametrize(
    ("source", "reachable", "halves"),
    [
        ("Paid 2024-03-01,4500. Printed 2025-01-09.", ["2024-03-01", "4500"], ["450"]),
        ("Paid 2024-03-15,450.00 and 2024-11,250", ["2024-03-15", "450.00", "2024-11"], ["450"]),
        ("Paid 45,15/03/2024, 7.2024-03-15.80", ["45", "15/03/2024", "2024-03-15", "80"], ["4"]),
        ("At 10:30,45 came, and 12,11:15 too", ["10:30", "45", "12", "11:15"], ["10:3"]),
        ("At 09:30:00.125,7", ["09:30:00.125", "7"], ["125"]),
        ("Rooms 4,7,9 in 2023,2024", ["4", "7", "9", "4,7,9", "2023", "2024"], ["202"]),
        ("Ann,30,40\n100,200,Bob", ["30", "40", "100", "200"], ["3", "20"]),
        ("See [1,2] and [100,200] [1,500 words]", ["1", "2", "100", "200", "1,500"], ["500"]),
        ("30,40", ["30", "40", "30,40"], ["3"]),
        ("width,height\r\n100,200\r\n300,400", ["100", "200", "300", "400"], ["10"]),
        ('item,price\nmug,"1,250.00"', ["1,250.00"], ["1", "250.00"]),
        ("At 48.85,2.35 or 1.5,2.5,3.5", ["48.85", "2.35", "2.5"], ["48", "85", "5,2"]),
        ("v1.2.3 on 01.03.2024, 5'11", ["1.2.3", "01.03.2024", "2024", "11"], ["202"]),
        ("1,234,567.50", ["1,234,567.50"], ["1", "1,234", "567.50", "1,234,567"]),
        ("Pay 1,060.00, or 2,500.", ["1,060.00", "2,500"], ["1", "060.00", "1,060", "500"]),
        ("Zahle 1.060,00 oder 12,50 €", ["1.060,00", "12,50"], ["1.060", "00", "12", "50"]),
        ("Nur 1.060.500 und 0,125", ["1.060.500", "0,125"], ["1.060", "500", "125"]),
        ("Rs 12,34,567.50 or 1'060.50", ["12,34,567.50", "1'060.50"], ["12", "34", "060.50"]),
        ("From 1,000-2,500 a month", ["1,000", "2,500"], ["1", "000", "500"]),
    ],
)
def test_marks_join_digits_only_where_a_number_could_look_like_that(source, reachable, halves):
    schema, template = Compiled(QUOTE, source), Compiled(SLOT, source)
    for value in (*reachable, *halves):
        assert schema.accepts(dumps(value)) == (value in reachable), value
        assert template.accepts(f"<{value}>") == (value in reachable), value


def test_a_date_before_a_comma_and_an_amount_can_be_quoted(scripted):
    source, schema = "Paid 2024-03-01,4500. Printed 2025-01-09.", QUOTE | {"format": "date"}
    best = scripted.ask(saying({'"2024-03-01"': 1}), source=source, schema=schema).best
    assert best.text == '"2024-03-01"'
    assert [(span.start, span.end) for span in best.fields[0].spans] == [(5, 15)]


@given(st.lists(st.integers(0, 9999).map(str) | st.dates().map(str), min_size=2, max_size=5))
def test_every_cell_of_a_row_can_be_quoted(cells):
    for text in (f"a,b\n{','.join(cells)}\n", f"Ann,{','.join(cells)}", f"{','.join(cells)},Ann"):
        assert all(map(Source(text).contains, cells)), text


@given(st.integers(1000, 10**12), st.sampled_from([",.", ".,", "'."]), st.booleans())
def test_a_number_in_a_sentence_is_quoted_only_whole(amount, marks, has_cents):
    number = f"{amount:,}{'.50' * has_cents}".translate(str.maketrans(",.", marks))
    assert not Source(f"Pay {number}, or less.").boundaries[5 : 4 + len(number)].any()


@settings(max_examples=500)
@given(st.text("aé1٣.,':;_ \n\u202f\u0301\u200d\u00ad語서カوא👩🇩🇪tﬁ", max_size=8))
def test_every_boundary_of_unicodes_words_is_still_one(text):
    theirs = {found.start() for found in regex.finditer(r"(?V1w)\b", text)}
    assert all(Source(text).boundaries[place] for place in theirs)


@pytest.mark.parametrize(
    "rules",
    [
        {"maxLength": 4},
        {"minLength": 9, "maxLength": 11},
        {"pattern": r"^[A-Z]\d+$"},
        {"pattern": r"\d{4}|^To", "maxLength": 12},
        {"pattern": r"^(?!x)([A-Z][a-z]+ ?){2}$"},
        {"pattern": '"'},
        {"pattern": r"^[\d-]+$|^[^\W\d]{2}$"},
        {"format": "email"},
        {"format": "date"},
        {"enum": ["Maria", "Paul"]},
    ],
    ids=str,
)
def test_beside_other_keywords_it_writes_all_that_fit_and_meets_no_dead_end(rules):
    source = 'Tomorrow A7731 and A77x go to "Maria\nLopez", m@x.io, on 2031-01-05'
    compiled = Compiled(QUOTE | rules, source)
    texts = {
        dumps(text[a:b])
        for text in (source, source.replace("\n", " "))
        for b in range(len(text) + 1)
        for a in range(b)
    }
    assert compiled.everything() == set(filter(compiled.is_valid, texts)) != set()


ATOMS = st.sampled_from(["a", "b", ".", "[^a]", r"\d", " ", "^", "$"])
PATTERNS = st.recursive(
    ATOMS,
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["", "|"]), inner).map("".join),
        st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{0,2}", "{2,}"])),
    ),
    max_leaves=5,
)


@settings(max_examples=200)
@given(PATTERNS, st.text("ab1 ,", min_size=1, max_size=8).map(lambda text: f"a{text}"))
def test_any_regular_pattern_is_followed_exactly(pattern, source):
    compiled = Compiled(
        {"type": ["string", "null"], "x-verbatim": True, "pattern": pattern}, source
    )
    texts = (source, " ".join(source.split()))
    runs = {dumps(t[a:b]) for t in texts for b in range(len(t) + 1) for a in range(b)}
    assert compiled.everything() == {"null", *filter(compiled.is_valid, runs)}


def test_a_source_in_which_nothing_fits_is_refused_unless_it_is_yet_to_come():
    with pytest.raises(InvalidRequest, match="source: has nothing for the verbatim answer"):
        Compiled(QUOTE | {"pattern": r"\d"}, "no digits")
    assert Compiled(QUOTE | {"pattern": r"\d"}, None).mask.checked_afterwards == ()


def holding(**fields):
    return {"type": "object", "properties": fields, "required": [*fields]}


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"format": "date"}, "a date written like 2031-01-25"),
        ({"format": "date", "allOf": [{"pattern": r"^\d{4}-"}]}, "a date written like 2031-01-25"),
        ({"format": "uuid"}, "text in the format uuid"),
        ({"format": "email", "pattern": "org$"}, "a match for the pattern org$"),
        ({"pattern": r"^INV-\d+$", "maxLength": 9}, r"a match for the pattern ^INV-\d+$"),
        ({"enum": ["EUR", "USD"]}, 'one of ["EUR", "USD"]'),
        ({"minLength": 90}, "words of at least 90 characters"),
        ({"format": "email", "maxLength": 3}, "a match of at most 3 characters"),
    ],
    ids=str,
)
def test_the_refusal_names_the_field_and_what_the_source_lacks(keywords, cause):
    lines = {"type": "array", "minItems": 1, "items": holding(who=QUOTE, due=QUOTE | keywords)}
    schema = holding(note={"anyOf": [QUOTE | {"format": "ipv4"}, {"type": "null"}]}, lines=lines)
    with pytest.raises(InvalidRequest) as refusal:
        Compiled(schema, "Ann, ann@x.io, pays on 3 March")
    assert refusal.value.field == "source"
    assert f"field /lines/0/due to quote, which needs {cause}. " in refusal.value.problem


def test_a_pydantic_date_is_refused_in_its_own_terms(scripted):
    class Invoice(BaseModel):
        due: date = Field(json_schema_extra={"x-verbatim": True})

    with pytest.raises(CallError, match="/due to quote, which needs a date written like") as error:
        scripted.client.generate("Due on 3 March.", schema=Invoice)
    assert "pattern" not in error.value.message and "length" not in error.value.message


def test_the_source_is_not_blamed_for_a_schema_that_nothing_satisfies():
    with pytest.raises(InvalidRequest, match="json_schema: no value satisfies it"):
        Compiled(holding(a={"anyOf": [QUOTE | {"format": "date"}, {"const": 1}]}, b=False), "x")


@pytest.mark.parametrize(
    ("text", "quotes"),
    [
        (r'{"description": "R\u0026D \u003cteam\u003e \u0061"}', False),
        ('{"description": "not x-verbatim"}', False),
        ('{"properties": {"x-verbatim": true}}', False),
        ('{"default": {"x-verbatim": true}, "x-verbatim": false}', False),
        ('{"x-verbatim": true', False),
        ("[" * 100_000 + '"x-verbatim"', False),
        (r'{"x\u002Dverb\u0061tim": true}', True),
        ('{"properties": {"default": {"items": {"x-verbatim": true}}}}', True),
        ('{"name": "n", "schema": {"$defs": {"enum": {"x-verbatim": true}}}}', True),
    ],
    ids=lambda value: str(value)[:40],
)
def test_only_the_keyword_itself_ties_a_schema_to_its_source(text, quotes):
    for constraint in (JsonSchema(text), ToolCalls(Tools((Tool("f", "", text),)))):
        assert constraint.quoted("a source") == ("a source" if quotes else "")


def test_a_schema_as_go_writes_it_is_compiled_once_for_all_prompts(monkeypatch):
    sources, compile = [], Sandbox.compile

    async def counted(sandbox, constraint, source, tenant):
        sources.append(source)
        return await compile(sandbox, constraint, source, tenant)

    monkeypatch.setattr(Sandbox, "compile", counted)
    with scripted_server() as scripted:
        for prompt in ("One", "Two"):
            scripted.ask(saying({'"R&D"': 1}), prompt, schema=r'{"const": "R\u0026D"}')
    assert len(sources) == 1


@pytest.mark.parametrize("constraint", [JsonSchema(dumps(QUOTE)), Tools((Tool("f", "", "{}"),))])
def test_a_constraint_that_a_worker_validated_is_not_parsed_again(constraint, monkeypatch):
    constraint.validate()
    arrived = pickle.loads(pickle.dumps(constraint))
    arrived = ToolCalls(arrived) if isinstance(arrived, Tools) else arrived
    monkeypatch.delattr("shortlist.constraints.kinds.json_schema.has_verbatim")
    assert arrived.quotes_source == isinstance(constraint, JsonSchema)


@pytest.mark.parametrize(
    ("slots", "text"),
    [
        ({"a": VerbatimSlot(), "b": VerbatimSlot()}, "one two two three"),
        ({"a": TextSlot(), "b": VerbatimSlot()}, "any text one two"),
        ({"a": RegexSlot(".+"), "b": VerbatimSlot()}, "any text three"),
    ],
)
def test_a_template_finds_a_way_to_divide_a_text(slots, text):
    compiled = Compiled(Template("{a} {b}", tuple(slots.items())), "one two three")
    assert compiled.accepts(text) and not compiled.accepts(f"{text} four")


@pytest.mark.parametrize(
    ("constraint", "text"),
    [
        (
            JsonSchema(dumps({"type": "array", "items": QUOTE})),
            '["$5 (net)", "Maria Lopez.", "(net)", "東京"]',
        ),
        (Template("Name: {q}.", (("q", VerbatimSlot()),)), "Name: Maria Lopez."),
    ],
    ids=["schema", "template"],
)
def test_the_usual_tokens_may_straddle_the_ends_of_a_quotation(model_path, constraint, text):
    vocabulary = Weights(model_path, vocab_only=True).vocabulary
    source = "Pay $5 (net) to Maria\nLopez. 東京 \x1d"
    matcher = constraint.compile(Libraries(vocabulary), source).start
    for token in vocabulary.spell(text):
        assert allows(matcher.allowed(), token), vocabulary.pieces[token]
        matcher.advance(token)
    assert allows(matcher.allowed(), vocabulary.end_tokens[0])


def test_spans_are_code_points_and_only_for_verbatim_values(scripted):
    source = "🦉 Maria\n Lopez met Maria Lopez, not Maria Lopezz"
    schema = {"properties": {"who": QUOTE, "free": {"type": "string"}}}
    scripted.model.script = saying({'{"who": "Maria Lopez", "free": "Maria Lopez"}': 1})
    answer = scripted.client.generate(source, schema=schema)
    assert answer.spans == {"/who": [(2, 14), (19, 30)]}
    scripted.model.script = saying({"met": 1})
    answer = scripted.client.generate(source, template="{q}", slots={"q": "verbatim"})
    assert answer.spans == {"q": [(15, 18)]}


@pytest.mark.parametrize(
    ("format", "text"),
    [
        ({"schema": QUOTE}, '"the needle N42"'),
        ({"schema": QUOTE | {"pattern": r"N\d+$", "maxLength": 20}}, '"the needle N42"'),
        ({"template": "<{q}>", "slots": {"q": "verbatim"}}, "<the needle N42>"),
    ],
    ids=["schema", "pattern", "template"],
)
def test_a_source_may_be_as_long_as_the_stated_limit(scripted, format, text):
    needle = " the\nneedle N42"
    hay = " ".join(f"{'abcdefg'[n % 7]}{n}" for n in range(200_000))
    source = hay[: MAX_SOURCE_BYTES - len(needle)] + needle
    best = scripted.ask(saying({text: 1}), source=source, **format).best
    assert best.text == text
    assert [source[span.start : span.end] for span in best.fields[0].spans] == [needle[1:]]
