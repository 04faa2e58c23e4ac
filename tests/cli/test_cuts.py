"""An answer that was cut short says so on every way out of the command."""

import json
from pathlib import Path

import pytest

from shortlist.cli.terminal import show
from tests.support.batches import numbered
from tests.support.scripted import saying

BOUNDED = json.dumps({"type": "string", "maxLength": 5})
CUTS = {
    "max_tokens": ("abcdefgh", ("--max-tokens", 4)),
    "the constraint cut": ('"abcdefgh"', ("--schema", BOUNDED)),
}


@pytest.fixture(params=CUTS)
def cut(request, scripted):
    """The words that name the cause, and the flags."""
    text, flags = CUTS[request.param]
    scripted.model.script = saying({text: 1})
    return request.param, flags


@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx"])
def test_a_batch_says_it_in_the_row_and_once_in_its_summary(command, cut, output):
    cause, flags = cut
    lines = '{"prompt": "Go", "regex": "a", "max_tokens": 9}\n' + numbered(2)
    for _ in ("at first", "and when it resumes"):
        done = command.batch(lines, *flags, output=output)
        assert [cause in str(row.get("warnings")) for row in done.rows] == [False, True, True]
        assert "2 of the answers were cut short or changed. The first is on line 2" in done.stderr
        assert done.stderr.count(cause) == 1


def test_a_pipe_gets_the_answer_and_standard_error_the_cause(command, cut):
    cause, flags = cut
    done = command("generate", "Go", *flags)
    (warning,) = done.stderr.splitlines()
    assert "abcd" in done.stdout and cause not in done.stdout and cause in warning


def test_reasoning_that_reached_its_budget_is_told(command, scripted):
    flags = ("--reasoning", 3, "--regex", "a")
    (record,) = command.batch(numbered(1), *flags).rows
    (row,) = command.batch(None, *flags, output="out.csv").rows
    assert record["reasoning_cut"] and record["cut"] == record["warnings"] == [row["warnings"]]
    assert row["warnings"] in command("generate", "Go", *flags).stderr


def test_a_runner_up_that_was_cut_is_named_by_its_place(command, scripted, capfd):
    scripted.model.script = saying({"a": 1, "bbbbbbbb": 1})
    options = {"n": 16, "top": 2, "distinct": True, "max_tokens": 4, "seed": 1}
    flags = ("-n", 16, "--top", 2, "--distinct", "--max-tokens", 4, "--seed", 1)
    done = command("generate", "Go", *flags)
    assert done.stdout == "a\nbbbb\n" and "answer 2: the answer was cut off" in done.stderr
    (row,) = command.batch('{"prompt": "Go"}', *flags, output="out.csv").rows
    assert row["warnings"].startswith("runner-up 2: the answer was cut off")
    show(scripted.client.generate("Go", **options).response, "Go")
    shown = capfd.readouterr().out
    assert "cut short: bbbb" in shown and "cut short: a" not in shown


def test_eval_grades_cut_answers_as_they_are_and_counts_them_once(command, scripted):
    scripted.model.script = saying({"abcdefgh": 1})
    Path("labels.csv").write_text("prompt,expected\nOne,abcdefgh\nTwo,abcd\n")
    done = command("eval", "labels.csv", "--max-tokens", 4, "--json")
    report = json.loads(done.stdout)
    (warning,) = report["warnings"]
    assert warning.startswith("2 of 2 answers were cut short") and "on line 2" in warning
    assert warning in done.stderr
    assert report["methods"][report["method"]]["exact_match"]["value"] == 0.5


def test_a_csv_of_d208c67_has_no_column_for_it_so_each_line_is_named(command):
    Path("out.csv").write_bytes(
        b'\xef\xbb\xbf"id","value","confidence","seed","error","rest","line","fingerprint","digest"'
        b'\r\n"","","","","BAD_LINE: line 1 is not JSON","","1","","v1-00000000"\r\n'
    )
    done = command.batch("{oops\n" + numbered(1), "--max-tokens", 4, output="out.csv")
    assert "Warning: line 2: the answer was cut off by max_tokens" in done.stderr
    assert len(done.rows[1]["value"]) == 4 and "warnings" not in done.rows[1]
