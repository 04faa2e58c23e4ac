import pytest
from pydantic import BaseModel

from shortlist.sandbox.calls import CelProgram, Examine, Reads
from shortlist.types.constraint import Part
from shortlist_client import CallError, Candidate
from tests.support.scripted import saying

OBJECT = {"type": "object"}
SUMS = saying({'{"net": 0.1, "tax": 0.2, "total": 0.3}': 1, '{"net": 1, "tax": 2, "total": 4}': 4})


def reasons(response):
    return {candidate.invalid_reason for candidate in response.candidates}


def test_a_candidate_that_fails_a_check_is_invalid_and_the_reason_names_it(scripted):
    check = "near(output.total, output.net + output.tax)"
    response = scripted.ask(SUMS, schema=OBJECT, n=16, checks=["true", check])
    assert "0.3" in response.best.text and response.best.scores.agreement == 1
    assert reasons(response) == {"", f"checks[1] `{check}` is false"}


@pytest.mark.parametrize(
    "check",
    [
        "source.contains(output.w) && text == 'ab 12'",
        "output.n == 12 && output.n / 8.0 == 1.5 && near(output.n, 13, 1)",
        "scores.logprob <= 0.0 && scores.perplexity >= 1.0 && !has(scores.agreement)",
        "output.w.upperAscii().matches('^AB$') && math.abs(-1) == 1",
    ],
)
def test_what_a_check_can_see(scripted, check):
    slots = {"w": "verbatim", "n": "integer"}
    response = scripted.ask(
        saying({"ab 12": 1}), "ab cd", template="{w} {n}", slots=slots, checks=check
    )
    assert reasons(response) == {""}


@pytest.mark.parametrize(
    "options", [{"checks": "output.a > 0.0"}, {"method": "expression", "expression": "output.a"}]
)
def test_an_error_while_evaluating_fails_only_that_candidate(scripted, options):
    response = scripted.ask(
        saying({'{"a": 1}': 1, '{"a": "x"}': 1, "{}": 1}), schema=OBJECT, n=16, **options
    )
    assert {c.text for c in response.candidates if c.valid} == {'{"a": 1}'}
    assert all("could not be evaluated" in reason for reason in reasons(response) - {""})


@pytest.mark.parametrize("expression", ["output.a", "output.a * scores.agreement"])
def test_a_candidate_with_no_score_is_invalid_in_the_stream_as_in_the_result(scripted, expression):
    options = {"schema": OBJECT, "n": 16, "method": "expression", "expression": expression}
    *events, result = scripted.stream(saying({'{"a": 1}': 1, "{}": 1}), **options)
    finished = sorted((e.index, e.invalid_reason) for e in events if isinstance(e, Candidate))
    assert finished == [(c.index, c.invalid_reason) for c in result.candidates]
    assert {c.valid for c in result.candidates} == {True, False}


def test_an_expression_can_read_agreement(scripted):
    options = {"method": "expression", "expression": "-scores.agreement"}
    assert scripted.ask(saying({"a": 4, "b": 1}), n=30, **options).best.text == "b"


@pytest.mark.parametrize(
    ("check", "cause"),
    [
        ("text == ) 1", "line 1, column 9"),
        ("texts == ''", "texts"),
        ("1 + 1", "must give true or false"),
    ],
)
def test_a_bad_check_is_refused_with_its_position(scripted, check, cause):
    with pytest.raises(CallError, match=cause) as refusal:
        scripted.ask(SUMS, checks=["true", check])
    assert refusal.value.field == "checks[1]"


class Line(BaseModel):
    price: float


class Invoice(BaseModel):
    id: int
    name: str
    lines: list[Line]


INVOICE = saying({'{"id": 1234567, "name": "a", "lines": [{"price": 2.5}]}': 1})


@pytest.mark.parametrize(
    "check",
    [
        "output.id % 2 == 1 && output.id + 1 == 1234568 && 2 * output.id > 0",
        "source.contains(string(output.id)) && string(output.lines[0].price) == '2.5'",
        "output.id * 2.0 == 2469134 && output.id / (output.id * 2.0) == 0.5",
        "output.id / 2 == 617283.5 && 7 / 2 == 3 && size(text) * 0.5 > 1 && size(text) > 0.5",
        "string(duration('1s')) == '1s' && 'string(' == 'str' + 'ing('",
        "output.lines.all(text, text.price > 0) && text.contains('a') && output.id > 1u",
        "string(dyn(duration('1s'))) == '1s'",
        "output.name != null && !has(output.other) && (true || output.other)",
        "output.lines.all(line, line.price > 0) && 'output.typo' != ''",
    ],
)
def test_whole_numbers_act_as_people_expect(scripted, check):
    assert reasons(scripted.ask(INVOICE, "No. 1234567", schema=Invoice, checks=check)) == {""}


def test_a_whole_number_beyond_a_doubles_precision_stays_exact(scripted):
    check = "string(output) == text && output % 10 == 3 && output * 2.0 > 0"
    script, checks = saying({"9007199254740993": 1}), [check, "output * output > 0.0"]
    assert reasons(scripted.ask(script, schema={"type": "integer"}, checks=checks)) == {""}


def test_an_expression_may_mix_whole_numbers_and_fractions(scripted):
    options = {"method": "expression", "expression": "size(text) * 0.1", "n": 16}
    assert scripted.ask(saying({"a": 1, "bbbbb": 1}), **options).best.scores.score == 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "expression", "expression": "scores.tokn_count"}, "no field 'tokn_count'"),
        ({"checks": "scores.agrement > 0.5"}, "it has logprob, perplexity"),
        ({"checks": "scores.agreement > 0.5"}, "agreement depends on which candidates pass"),
        ({"checks": "output.n > 1"}, "output has no field 'n'"),
        ({"schema": Invoice, "checks": "output.nmae == 'a'"}, "it has id, name, lines"),
        ({"schema": Invoice, "checks": "output['lines'][0].prise > 0"}, "no field 'prise'"),
        ({"schema": Invoice, "checks": "output.lines.all(l, l.prise > 0)"}, "l has no field"),
        ({"schema": Invoice, "checks": "output.name > 3"}, r"column 13: .*\(string, int\)"),
        ({"schema": Invoice, "checks": "output.id"}, "must give true or false"),
        ({"template": "{a}", "slots": {"a": "text"}, "checks": "output.b == ''"}, "it has a$"),
        ({"schema": Invoice, "checks": "'é😀' != '' &&\n(output).name > 3"}, "line 2, column 15"),
        (
            {"schema": Invoice, "checks": "output.lines.filter(l, l.price.contains('')) == []"},
            "double",
        ),
        (
            {"schema": {"items": {"type": "string"}}, "checks": "output.filter(t, t > 3) == []"},
            "int",
        ),
        ({"checks": "text.matches('(')"}, "invalid regular expression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_before_anything_is_generated(scripted, options, cause):
    steps = scripted.model.steps
    with pytest.raises(CallError, match=cause):
        scripted.ask(INVOICE, **options)
    assert scripted.model.steps == steps


@pytest.mark.parametrize(("items", "reason"), [(90, ""), (100, "the limit of 10000 steps")])
def test_the_limit_on_loops_is_stated(scripted, items, reason):
    schema, check = {"const": [1] * items}, "output.all(a, output.all(b, a == b))"
    (candidate,) = scripted.ask(SUMS, schema=schema, checks=check).candidates
    assert reason in candidate.invalid_reason and candidate.valid == (not reason)


@pytest.mark.parametrize(
    ("text", "scores", "any_score", "source"),
    [
        ("text == 'source scores.a' // scores.b", "", False, False),
        ("output.source == output.scores.a", "", False, False),
        ("scores.a > (scores) . b && source != ''", "a b", False, True),
        ("has(scores.a) && 'b' in scores && scores['c'].d > 0", "a b c", False, False),
        ("{scores.a: [scores.b]}.size() > 0", "a b", False, False),
        ("scores[text] > scores.a", "a", True, False),
        ("scores.all(name, name != '')", "", True, False),
        ("[[1]].all(scores, scores.all(source, source > 0))", "", False, False),
        ("[1].all(scores, .scores.a > scores)", "a", False, False),
        ("[1].all(source, source > 0) && source != ''", "", False, True),
    ],
)
def test_what_an_expression_reads_comes_from_its_syntax(text, scores, any_score, source):
    reads = Examine(CelProgram("", text, numeric=False), Part(), Part()).run(None)
    assert reads == Reads(frozenset(scores.split()), any_score, source)
