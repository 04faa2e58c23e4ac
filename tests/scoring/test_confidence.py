"""`confidence` is always an estimate that the answer, or the field, is right."""

from itertools import pairwise

import pytest

from tests.support.scripted import saying

PAIR = {"properties": {"a": {"enum": ["x", "y"]}, "b": {"type": "integer"}}, "required": ["a", "b"]}
QUOTED = {"type": "string", "x-verbatim": True}


def best(scripted, odds, prompt="Go", **options):
    return scripted.ask(saying(odds), prompt, **{"temperature": 0} | options).best


@pytest.mark.parametrize("format", [{"regex": "[ab]"}, {"choices": ["a", "b"]}], ids=str)
def test_what_a_format_forbids_does_not_count_against_an_answer(scripted, format):
    odds = {"a": 0.0025, "b": 0.0005, "Well, it is a": 0.997}
    assert best(scripted, odds, **format).scores.confidence == pytest.approx(5 / 6, abs=1e-4)


@pytest.mark.parametrize("more", [{}, {"n": 32, "temperature": 1}, {"n": 8, "fill": True}], ids=str)
def test_an_answer_is_right_if_all_its_fields_are_whatever_else_was_sampled(scripted, more):
    odds = {
        f'{{"a": "{a}", "b": {b}}}': p * q
        for a, p in (("x", 4), ("y", 1), ("Z", 95))
        for b, q in ((1, 3), (2, 1))
    }
    answer = best(scripted, odds, schema=PAIR | {"type": "object"}, **more)
    assert [each.confidence for each in answer.fields] == pytest.approx([0.8, 0.75], abs=1e-4)
    assert answer.scores.confidence == pytest.approx(0.6, abs=1e-4)


def test_a_quotation_is_doubted_if_the_model_meant_what_the_source_lacks(scripted):
    meant = best(scripted, {'"Oslo"': 1}, "To Oslo", schema=QUOTED)
    overruled = best(scripted, {'"Oslo"': 1e-4, '"Rome"': 1}, "To Oslo", schema=QUOTED)
    assert meant.text == overruled.text == '"Oslo"'
    assert [meant.scores.confidence, overruled.scores.confidence] == pytest.approx(
        [1, 0.2], abs=0.01
    )


def test_a_chopped_value_is_doubted(scripted):
    answer = best(scripted, {'"Lisbon"': 1}, schema={"type": "string", "maxLength": 3})
    assert answer.forced_end and answer.scores.confidence <= 0.2 + 1e-6


def confidence_in(scripted, parts, **format):
    """The model is 70% sure of each part."""
    others = {"".join(parts[:at]) + "x": 0.7**at * 0.3 for at in range(len(parts))}
    answer = best(scripted, {"".join(parts): 0.7 ** len(parts), **others}, **format)
    assert answer.text == "".join(parts)
    return answer.scores.confidence


@pytest.mark.parametrize("format", [{}, {"regex": "[ax é]+"}], ids=str)
def test_prose_does_not_lose_confidence_by_its_length_and_a_code_does(scripted, format):
    prose = [confidence_in(scripted, [" a"] * words, **format) for words in range(1, 13)]
    assert min(prose) == pytest.approx(0.7**3, abs=1e-3) and prose[-1] > 0.6
    assert all(later < 1.5 * earlier for earlier, later in pairwise(prose)), "it has no jump"
    assert confidence_in(scripted, ["é"] * 12, **format) > 0.6
    assert confidence_in(scripted, ["a"] * 12, **format) == pytest.approx(0.7**12, rel=1e-3)


def test_a_change_to_one_field_casts_no_doubt_on_another(scripted):
    fields = {"a": {"enum": ["x", "y"]}, "b": {"type": "string", "maxLength": 3}}
    odds = {f'{{"a": "{a}", "b": "Lisbon"}}': p for a, p in (("x", 4), ("y", 1), ("Z", 95))}
    a, b = best(scripted, odds, schema=PAIR | {"type": "object", "properties": fields}).fields
    assert a.confidence == pytest.approx(0.8, abs=1e-4) and b.confidence <= 0.2 + 1e-6


def test_after_reasoning_it_counts_only_as_far_as_the_candidates_agree(scripted):
    def script(text):
        thought, closer, so_far = text.partition(b"\n\nAnswer:\n")
        return saying({thought[-1:]: 1})(so_far) if closer else saying({"a": 3, "b": 1})(b"")

    answer = scripted.ask(script, regex="[ab]", reasoning=1, n=32).best
    assert 0.5 < answer.scores.agreement < 1
    assert answer.scores.confidence == pytest.approx(answer.scores.agreement, abs=1e-4)


def test_a_supplied_text_has_the_confidence_of_the_same_sample(scripted):
    sampled = best(scripted, {'"Oslo"': 1, '"To"': 0.5, '"Rome"': 1}, "To Oslo", schema=QUOTED)
    ranked = scripted.client.rank("To Oslo", [sampled.text], schema=QUOTED).candidate
    assert 0.1 < ranked.scores.confidence == sampled.scores.confidence < 0.9
