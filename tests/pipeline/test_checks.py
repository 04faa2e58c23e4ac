import pytest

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
