"""The flags and the keys of a line that choose among a server's models."""

import json
from pathlib import Path

import pytest

from tests.cli.conftest import Command
from tests.support.scripted import saying
from tests.support.several import several_models


@pytest.fixture(scope="module")
def several():
    with several_models(script=saying({"1": 0.6, "2": 0.4})) as several:
        several.large.script = saying({"7": 1})
        yield several


@pytest.fixture
def choosing(several, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(several.addresses["grpc"])


def lines(*items):
    return "".join(f"{json.dumps(each)}\n" for each in items)


def test_beside_a_server_the_model_flag_names_one_of_its_models(choosing):
    done = choosing("generate", "Go", "--model", "large")
    assert (done.stdout, done.stderr) == ("7\n", "")
    assert "use scripted, large" in choosing("generate", "Go", "--model", "x", status=1).stderr
    twice = choosing("generate", "Go", "--model", "large", "--model", "scripted", status=1)
    assert "give it once" in twice.stderr


def test_the_flags_for_escalating(choosing):
    flags = "generate", "Go", "--temperature", 0
    assert choosing(*flags, "--escalate", "large").stdout == "1\n"
    assert choosing(*flags, "--escalate", "large", "--escalate-below", 0.7).stdout == "7\n"
    assert "needs --escalate" in choosing(*flags, "--escalate-below", 0.7, status=1).stderr


def test_a_line_chooses_its_model_and_its_record_says_which_answered(choosing):
    body = {"model": "large", "messages": [{"role": "user", "content": "Go"}]}
    items = (
        *({"prompt": "Go"}, {"prompt": "Go", "model": "large"}, {"body": body}),
        {"prompt": "Go", "escalate": {"model": "large", "below": 0.7}},
        {"prompt": "Go", "model": "x"},
    )
    done = choosing.batch(lines(*items), "--temperature", 0)
    *answered, failed = done.rows
    assert "fingerprint" not in done.stderr
    assert [(row["text"], row.get("model")) for row in answered] == [
        ("1", None),
        *[("7", "large")] * 3,
    ]
    assert failed["error"]["field"] == "model"
    forced = choosing.batch(lines({"body": body}), "--model", "scripted", output="forced.jsonl")
    assert forced.rows[0]["model"] == "scripted"


def test_a_kept_key_or_a_labels_key_named_like_those_options_stays_data(choosing):
    item = {"prompt": "Go", "model": "Corolla", "escalate": True}
    [row] = choosing.batch(lines(item), "--keep", "model,escalate", "--temperature", 0).rows
    assert (row["text"], row["kept"]) == ("1", {"model": "Corolla", "escalate": True})
    Path("labels.jsonl").write_text(lines(item | {"expected": "1"}))
    assert choosing("eval", "labels.jsonl", "--temperature", 0, "--min-f1", 100).returncode == 0


@pytest.mark.parametrize("flag", ["--model", "--escalate"])
def test_a_batch_does_not_resume_with_another_model(choosing, flag):
    choosing.batch(lines({"prompt": "Go"}))
    assert f"since {flag} changed" in choosing.batch(None, flag, "large", status=1).stderr


def test_a_batch_of_choices_does_not_resume_without_the_encoder_that_helped(choosing, command):
    flags = "--choice", "1", "--choice", "2"
    choosing.batch(lines({"prompt": "Go"}), *flags)
    assert "since --encoder changed" in command.batch(None, *flags, status=1).stderr


def test_a_batch_names_the_flag_of_an_unknown_model(choosing):
    refused = choosing.batch(lines({"prompt": "Go"}), "--escalate", "nope", status=1)
    assert "--escalate is 'nope', but no model has that name" in refused.stderr


def test_eval_says_how_many_items_escalated(choosing):
    Path("labels.jsonl").write_text(lines(*({"prompt": p, "expected": "7"} for p in "ab")))
    flags = "eval", "labels.jsonl", "--temperature", 0, "--escalate", "large"
    assert choosing(*flags).stdout.endswith("Items answered: 2 by scripted\n")
    assert choosing(*flags, "--escalate-below", 0.7).stdout.endswith("answered: 2 by large\n")


def test_a_task_is_compared_with_greedy_decoding_on_its_own_model(choosing):
    labels = ({"prompt": f"Go {at}", "expected": "7"} for at in range(10))
    Path("labels.jsonl").write_text(lines(*labels))
    choosing("fit", "labels.jsonl", "-o", "task.json", "--regex", "[0-9]", "--model", "large")
    report = json.loads(choosing("eval", "labels.jsonl", "--task", "task.json", "--json").stdout)
    assert report["methods"]["greedy"]["exact_match"]["value"] == 1
