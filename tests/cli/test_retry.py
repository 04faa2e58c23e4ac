"""`batch --retry-failed`."""

import json
import threading

import pytest

from harness.servers import eventually
from tests.support.scripted import saying

RETRY = "--retry-failed"


@pytest.fixture(params=["out.jsonl", "out.csv"])
def files(files, request):
    files.output, files.format = files.folder / request.param, ("--check", "text == 'a'")
    return files


def lines(count):
    """The odd ones pass only if the model says "a"."""
    own = ({"regex": "a"}, {})
    return "".join(json.dumps({"id": n, "prompt": "Go"} | own[n % 2]) + "\n" for n in range(count))


def test_failures_are_redone_in_their_places_and_a_kill_loses_nothing(files, scripted):
    scripted.model.script = saying({"a": 1})
    files.run("in.jsonl", lines(42))
    whole = files.output.read_bytes()
    files.output.unlink()
    scripted.model.script = saying({"b": 1})
    assert "20 answered and 20 failed" in files.run("in.jsonl", lines(40)).stderr
    files.output.chmod(0o640)
    before = files.output.read_bytes()

    redone = files.output.with_name(f"{files.output.name}.redone")
    is_killed = threading.Event()

    def has_redone_some():
        return redone.exists() and redone.read_bytes().count(b"\n") > 4

    def a_for_a_while(text):
        if has_redone_some():
            is_killed.wait(30)
        return saying({"a": 1})(text)

    scripted.model.script = a_for_a_while
    with files.start("in.jsonl", RETRY, "--concurrency", 1) as process:
        eventually(has_redone_some)
        process.kill()
    is_killed.set()
    assert files.output.read_bytes() == before
    redone.write_bytes(redone.read_bytes()[:-9])  # As if the kill had come during a write.
    kept = redone.read_bytes().count(b"\n") - (header := files.output.suffix == ".csv")
    summary = files.run("-", lines(42), RETRY).stderr
    assert f"42 answered and 0 failed; {20 + kept} were there already" in summary and kept >= 3
    expected, stayed = whole.splitlines(), before.splitlines()
    expected[header : 40 + header : 2] = stayed[header::2]
    assert files.output.read_bytes().splitlines() == expected
    assert files.output.stat().st_mode & 0o777 == 0o640
    assert sorted(files.folder.iterdir()) == [files.folder / "in.jsonl", files.output]


def test_a_line_that_was_mended_is_redone_but_an_answer_is_never_replaced(files, scripted):
    scripted.model.script = saying({"a": 1})
    text = '{"id": "x", "prompt": "Go", "top_p": 2}\n{oops\n{"prompt": "Stay"}\n'
    files.run("in.jsonl", text)
    before = files.output.read_bytes()
    mended = text.replace(": 2", ": 1").replace("oops", '"prompt": "Go"}')
    refusal = files.run("in.jsonl", mended.replace("Stay", "Go"), RETRY, status=1).stderr
    assert "its record for line 3" in refusal and files.output.read_bytes() == before
    assert (
        "for line 1" in files.run("in.jsonl", mended.replace('"x"', '"y"'), RETRY, status=1).stderr
    )
    assert "add --retry-failed" in files.run("in.jsonl", mended, status=1).stderr
    assert "3 answered and 0 failed; 1 was" in files.run("in.jsonl", mended, RETRY).stderr


def test_what_was_redone_for_a_deleted_output_is_dropped(files):
    files.output.with_name(f"{files.output.name}.redone").write_text("of other options\n")
    assert "1 answered" in files.run("-", '{"prompt": "Go", "regex": "a"}').stderr
    assert list(files.folder.iterdir()) == [files.output]
