import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shortlist.constraints import template_mask
from shortlist.constraints.kinds import Template
from shortlist.constraints.kinds.template import (
    ChoicesSlot,
    Layout,
    NumberSlot,
    RegexSlot,
    TextSlot,
    VerbatimSlot,
)
from shortlist.constraints.pattern import full_matcher
from shortlist.constraints.template_mask import pattern_avoiding
from shortlist.errors import InvalidRequest
from tests.support.matching import Compiled
from tests.support.scripted import PIECES, babbling


def template(format, **slots):
    return Template(format, tuple(slots.items()))


@pytest.mark.parametrize(
    ("constraint", "text", "captures"),
    [
        (template("{a}", a=ChoicesSlot(("no", "none"))), "none", {"a": "none"}),
        (template("{a}ne", a=ChoicesSlot(("none", "no"))), "none", {"a": "no"}),
        (template("{a} two", a=VerbatimSlot()), "one two", {"a": "one"}),
        (
            template("{a}{b}", a=RegexSlot(r"\d+"), b=RegexSlot("[0-9]x")),
            "123x",
            {"a": "12", "b": "3x"},
        ),
        (template("{a}, {b}", a=TextSlot(), b=TextSlot()), "x, y, z", {"a": "x", "b": "y, z"}),
        (template("{{${a}}} \\n'\"é", a=NumberSlot(False)), "{$-1.5e3} \\n'\"é", {"a": "-1.5e3"}),
        (template("[{a}]", a=TextSlot(("]",))), "[]", {"a": ""}),
        (template("no slots"), "no slots", {}),
    ],
)
def test_captures_divide_the_text_exactly(constraint, text, captures):
    compiled = Compiled(constraint, "one two three")
    assert compiled.accepts(text) and compiled.verify(text).captures == captures


@pytest.mark.parametrize(
    ("slot", "text"),
    [
        (NumberSlot(True), "1.5"),
        (NumberSlot(False), "01"),
        (RegexSlot(r"\d"), "٣"),
        (TextSlot(("END",)), "an ENDing"),
        (ChoicesSlot(("a", "b")), "ab"),
    ],
)
def test_a_slot_refuses_what_it_cannot_hold(slot, text):
    assert not Compiled(template("{a}.", a=slot)).accepts(f"{text}.")


@given(
    st.lists(st.text("ab]", min_size=1, max_size=4), min_size=1, max_size=3),
    st.text("ab]x\n", max_size=9),
)
def test_the_avoiding_pattern_matches_just_the_texts_without_a_stop(stops, text):
    assert full_matcher(pattern_avoiding(stops))(text) == all(stop not in text for stop in stops)


@given(st.text("{}ab $\\", max_size=10))
def test_any_format_is_read_as_python_reads_it_or_refused(format):
    with suppress(InvalidRequest):
        layout = Layout.of(format, {"a": TextSlot()})
        assert "X".join(layout.literals) == format.format(a="X")


@pytest.mark.parametrize(
    ("format", "cause"),
    [("{a} {a}", "2 times"), ("{a} {b}", "'b', not defined"), ("x", "0 times"), ("{a} }", "lone")],
)
def test_a_bad_format_is_refused(format, cause):
    with pytest.raises(InvalidRequest, match=cause):
        Layout.of(format, {"a": TextSlot()})


def test_captures_put_into_the_format_give_each_candidates_text(scripted):
    format, slots = (
        "{a}-{b}|{c}",
        {"a": {"regex": "[ab]+"}, "b": {"text": {"stop": ["|"]}}, "c": "integer"},
    )
    response = scripted.ask(babbling("ab-|12"), template=format, slots=slots, n=24, max_tokens=40)
    valid = [candidate for candidate in response.candidates if candidate.valid]
    assert len({candidate.text for candidate in valid}) > 5
    assert any(re.search(r"\|\d\d", candidate.text) for candidate in valid)
    assert all(format.format(**candidate.captures) == candidate.text for candidate in valid)


def test_a_templates_literals_are_forced(scripted):
    before = scripted.model.steps
    options = {
        "template": "A long start {a} and a long end",
        "slots": {"a": {"choices": ["a", "b"]}},
    }
    assert scripted.ask(babbling("ab"), n=8, **options).best.valid
    assert scripted.model.steps - before <= 3


@pytest.mark.parametrize("digits", ["1e999", "1" * 5000], ids=["infinite", "endless"])
def test_a_number_that_cannot_be_read_is_invalid(digits):
    assert "cannot be read" in Compiled(template("{a}", a=NumberSlot(False))).verify(digits)


STOPS = ("the end", "answer", "question", "therefore", "in short", "done")
LONGEST_STOPS = tuple(f"{n:x}".join(["ab"] * 85) for n in range(16))


@pytest.mark.parametrize(
    ("slots", "good", "bad", "is_formatrons"),
    [
        ([NumberSlot(False), ChoicesSlot(("a", "b"))], "1.5;a", "1.5;c", True),
        ([TextSlot(("END",)), VerbatimSlot()], "EN;one two", "END;one", True),
        ([TextSlot(STOPS)], "the answe", "an answer", False),
        ([TextSlot(LONGEST_STOPS)], LONGEST_STOPS[9][1:], f"a{LONGEST_STOPS[9]}", False),
        ([RegexSlot(r"\w{1,10}")], "é" * 10, "é" * 11, False),
        ([RegexSlot(r"\w{1,300}")], "é" * 300, "é" * 301, False),
        ([RegexSlot(r"[^\n]{1,200}"), RegexSlot("a")], "a;a;a", "a\n;a", False),
        ([TextSlot((";",))] * 8, "a;;;;;;;h", ";;;;;;;;", False),
        ([NumberSlot(True)] * 1500, ";".join("7" * 1500), "7;7", False),
    ],
    ids=["short", "a stop", "six stops", "all stops", "word", "words", "line", "eight", "most"],
)
def test_what_formatron_is_slow_on_goes_to_llguidance(slots, good, bad, is_formatrons, monkeypatch):
    monkeypatch.setattr(
        "shortlist.constraints.backends.kbnf._BYTES_TIMES_TOKENS", 9000 * len(PIECES)
    )
    built, build = [], template_mask.formatron_frame
    monkeypatch.setattr(
        template_mask, "formatron_frame", lambda *a: built.append(build(*a)) or built[0]
    )
    named = {f"s{place}": slot for place, slot in enumerate(slots)}
    compiled = Compiled(template(";".join(f"{{{name}}}" for name in named), **named), "one two")
    assert compiled.accepts(good) and not compiled.accepts(bad)
    assert bool(built) == is_formatrons


@pytest.mark.parametrize(
    "format",
    [
        {"template": "{a}.", "slots": {"a": {"regex": r"[^\n]{1,200}"}}},
        {"template": "{a}.", "slots": {"a": {"text": {"stop": STOPS}}}},
        {"kbnf": r"start ::= #'\\w{1,10}' ' ' #'[^\n]{1,200}';"},
        {"kbnf": r"start ::= #'\\w{1,10}' | '(' start ')';"},
        {"kbnf": "start ::= " + "t ';' " * 20 + "; t ::= #'[^;]*';"},
    ],
    ids=["line", "stops", "kbnf", "recursive", "twenty texts"],
)
def test_ordinary_slots_are_within_the_limits_on_a_real_vocabulary(client, format):
    assert client.check_constraint(**format) == []
