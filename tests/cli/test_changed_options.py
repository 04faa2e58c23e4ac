"""A batch that is run again with other options, or whose lines fail."""

import json
import shutil
from pathlib import Path

import grpc
import pytest

from shortlist.cli.request_options import flag_of
from shortlist.runtime.model import ServedModel
from shortlist.workflows import calls
from shortlist_client import CallError
from tests.support.batches import numbered
from tests.support.flags import flags
from tests.support.scripted import saying
from tests.support.tiny_models import write_tiny_model

OUTPUTS = pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx"])
RETRY = "--retry-failed"
ROWS = "id,prompt,Note\n1,Go,a\n2,Stay,b\n"


@OUTPUTS
@pytest.mark.parametrize(
    "change",
    [
        ("-n", 2),
        ("--max-tokens", 50),
        ("--check", "true"),
        ("--top", 2),
        ("--keep", "Note"),
        ("--prompt-template", "{Note}"),
        ("--id-column", "Note"),
    ],
    ids=lambda change: change[0],
)
def test_a_changed_option_is_refused_by_its_name(command, output, change):
    options = {"name": "in.csv", "output": output}
    before = command.batch(ROWS, "--regex", "a", **options).output.read_bytes()
    refusal = command.batch(ROWS, "--regex", "a", *change, **options, status=1).stderr
    assert f"since {change[0]} changed" in refusal
    if RETRY in refusal:  # Then that must work.
        command.batch(ROWS, "--regex", "a", *change, RETRY, **options)
    assert Path(output).read_bytes() == before
    assert {path.name for path in Path().iterdir()} == {"in.csv", output}


def test_a_refusal_names_flags_that_exist():
    names = ("n", "choices", "checks", "judges", "token_logprobs", "slots", "mirostat", "top_p")
    assert {f"batch {flag_of(name)}" for name in names} <= flags().keys()


def test_another_model_is_refused_and_the_same_one_under_another_name_is_not(command, tiny_model):
    template = "{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    other = write_tiny_model(Path("other.gguf"), "qwen3", template=template)
    command.address, options = None, ("--max-tokens", 2, "--threads", 1, "--model")
    command.batch(numbered(1), *options, tiny_model)
    assert "since --model changed" in command.batch(None, *options, other, status=1).stderr
    assert "1 was there" in command.batch(None, *options, shutil.copy(tiny_model, "b.gguf")).stderr


@OUTPUTS
def test_failures_are_redone_with_new_options_and_the_answers_stay(command, scripted, output):
    scripted.model.script = saying({"abababab": 1})
    lines = '{"prompt": "Go", "regex": "ab"}\n{"prompt": "Go"}\n'
    short, long = (("--regex", "[ab]{8}", "--max-tokens", tokens) for tokens in (4, 200))
    stays, failed = command.batch(lines, *short, output=output).rows
    assert "NO_VALID_CANDIDATE" in str(failed["error"])
    assert "add --retry-failed" in command.batch(None, *long, output=output, status=1).stderr

    done = command.batch(None, *long, RETRY, output=output)
    assert done.rows[0] == stays and done.rows[1]["value"] == "abababab"
    assert "2 answered and 0 failed; 1 was there" in done.stderr
    assert "keeps answers that were made before --max-tokens changed" in done.stderr
    assert "2 were there" in command.batch(None, *long, output=output).stderr
    edited = lines.replace("Go", "Stay", 1)
    assert "for line 1" in command.batch(edited, *long, RETRY, output=output, status=1).stderr


@OUTPUTS
def test_a_cut_answer_is_redone_under_new_options_but_never_for_a_failure(
    command, scripted, output
):
    def again(*flags):
        done = command.batch(None, RETRY, *flags, output=output)
        return done.rows[0]["value"], "cut short" in done.stderr

    scripted.model.script = saying({"abababab": 1})
    command.batch(numbered(1), "--max-tokens", 4, output=output)
    scripted.model.script = saying({"bbbbbbbb": 1})
    assert again("--max-tokens", 4) == again("--check", "false") == ("abab", True)
    assert again("--max-tokens", 200) == ("bbbbbbbb", False)


def test_a_batch_in_which_every_line_fails_exits_3_and_says_why(command):
    for _ in ("at first", "and when it resumes"):
        done = command.batch(numbered(2), "--regex", "a", "--check", "false", status=3)
        assert "The first failure is on line 1: NO_VALID_CANDIDATE" in done.stderr
    assert "0 answered and 0 failed" in command.batch("", output="empty.jsonl").stderr


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(calls.random, "uniform", lambda *_: 0)


def test_a_call_that_always_runs_out_of_memory_fails_its_line(command, monkeypatch, no_pauses):
    prepare, tries = ServedModel.prepare, []

    def hungry(self, request, *more, **named):
        if request.seed == 1:
            tries.append(request)
            raise MemoryError
        return prepare(self, request, *more, **named)

    monkeypatch.setattr(ServedModel, "prepare", hungry)
    rows = command.batch(numbered(3), "--regex", "a").rows
    assert [row.get("error", {}).get("code") for row in rows] == [None, "OUT_OF_MEMORY", None]
    assert len(tries) == 3


def refusing(message, times):
    errors = [CallError(grpc.StatusCode.RESOURCE_EXHAUSTED, message)] * times

    def call():
        if errors:
            raise errors.pop()
        return "answer"

    return call


def test_a_long_wait_is_told_and_a_message_that_is_too_large_is_not_sent_again(
    monkeypatch, no_pauses
):
    monkeypatch.setattr(calls, "_QUIET_SECONDS", -1)
    with pytest.warns(calls.Notice, match="still waiting, as the queue is full"):
        assert calls.patiently(refusing("the queue is full", 9)) == "answer"
    with pytest.raises(CallError):
        calls.patiently(refusing("Received message larger than max (9 vs. 4)", 1))


@pytest.mark.parametrize(
    ("output", "ours", "later"),
    [("out.csv", '"v2-', '"v3-'), ("out.jsonl", '"version": 2', '"version": 3')],
)
def test_an_output_of_a_later_release_is_left_alone(command, output, ours, later):
    path = command.batch(numbered(1), "--regex", "a", output=output).output
    path.write_bytes(path.read_bytes().replace(ours.encode(), later.encode()))
    assert "later release" in command.batch(None, "--regex", "a", output=output, status=1).stderr


@OUTPUTS
def test_an_id_with_half_a_surrogate_pair_resumes(command, output):
    line = json.dumps({"id": "a\ud83d", "prompt": "Go", "Note": "\udc00"}) + "\n"
    options = ("--regex", "a", "--keep", "Note")
    command.batch(line, *options, output=output)
    assert (
        "2 answered and 0 failed; 1 was" in command.batch(line * 2, *options, output=output).stderr
    )
