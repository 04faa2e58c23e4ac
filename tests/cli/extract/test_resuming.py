"""Running `extract` again."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness.servers import eventually
from tests.support.tools import ENVIRONMENT

EVERY_FORMAT = pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx"])


@pytest.mark.slow
@EVERY_FORMAT
def test_a_folder_may_gain_lose_and_change_files(extract, output):
    extract.write({"in/b.txt": "Bob", "in/c.txt": "Cy", "in/d.txt": "Di\nand Ed", "in/e.txt": ""})
    extract("in", "-o", output)
    Path("in/b.txt").unlink()
    resaved = "Di\r\nand Ed".encode("utf-16")
    extract.write({"in/a.txt": "Ann", "in/c.txt": "Cal", "in/d.txt": resaved, "in/e.txt": "Eve"})
    stderr = extract("in", "-o", output).stderr
    assert extract.pieces == ["Ann", "Cal", "Eve"]
    assert extract.names(output) == [
        *(("in/b.txt", "Bob"), ("in/c.txt", "Cal"), ("in/d.txt", "Di"), ("in/d.txt", "Ed")),
        *(("in/e.txt", "Eve"), ("in/a.txt", "Ann")),
    ]
    assert "in/c.txt has changed" in stderr and "keeps what it had for in/b.txt" in stderr
    assert "5 answered and 0 failed; 2 were there already" in stderr
    assert {path.name for path in Path().iterdir()} == {"in", output}


def test_a_file_is_known_under_another_name_for_it(extract):
    extract.write({"in/a.txt": "Ann"})
    extract("in", "-o", "out.jsonl")
    extract(Path("in").resolve(), "-o", "out.jsonl")
    assert extract.names("out.jsonl") == [("in/a.txt", "Ann")] and not extract.pieces


def test_a_changed_file_loses_its_answer_unless_it_cannot_be_read(extract):
    extract.write({"a.txt": "Ann", "b.txt": "Bob"})
    extract(".", "-o", "out.jsonl")
    extract.write({"a.txt": "garbled", "b.txt": b"B\xf8b"})
    stderr = extract(".", "-o", "out.jsonl").stderr
    assert extract.names("out.jsonl") == [("a.txt", "NO_VALID_CANDIDATE"), ("b.txt", "Bob")]
    assert "--encoding; its earlier answer is kept, and may be out of date" in stderr


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_only_a_document_that_was_cut_short_is_redone(extract, output):
    extract.write({"a.txt": "Ann", "b.txt": "Bob and Cy"})
    extract(".", "-o", output)
    whole = Path(output).read_bytes()
    last_line = whole.rindex(b"\n", 0, -1) + 1
    for size in (whole.index(b"b.txt"), last_line, len(whole) - 3):
        Path(output).write_bytes(whole[:size])
        extract(".", "-o", output)
        assert (extract.pieces, Path(output).read_bytes()) == (["Bob and Cy"], whole)


@pytest.mark.slow
@EVERY_FORMAT
def test_a_kill_loses_neither_a_new_answer_nor_a_redone_one(extract, output):
    extract.write({"in/a.txt": "Ann"})
    extract("in", "-o", output)
    extract.write({"in/a.txt": "Amy", "in/b.txt": "Bob", "in/c.txt": "Cy"})
    usual, is_killed = extract.answer_for, threading.Event()
    extract.answer_for = lambda piece: (piece != "Cy" or is_killed.wait(30)) and usual(piece)
    command = [sys.executable, "-m", "shortlist", *extract.prepared("in", "-o", output)]
    rows = Path(output.replace("xlsx", "xlsx.partial"))
    with subprocess.Popen(command, env=ENVIRONMENT) as process:
        eventually(lambda: rows.exists() and b"Bob" in rows.read_bytes() and "Cy" in extract.pieces)
        assert "another extraction is writing" in extract("in", "-o", output, status=1).stderr
        process.kill()
    is_killed.set()
    extract("in", "-o", output)
    assert extract.pieces == ["Cy"]
    assert extract.names(output) == [("in/a.txt", "Amy"), ("in/b.txt", "Bob"), ("in/c.txt", "Cy")]


@pytest.mark.slow
@EVERY_FORMAT
def test_changed_options_are_refused_by_name(extract, output):
    extract.write({"a.txt": "Ann"})
    extract("a.txt", "-o", output)
    before = Path(output).read_bytes()
    stderr = extract("a.txt", "-o", output, "--piece-tokens", 99, "-n", 2, status=1).stderr
    assert "since --piece-tokens and -n changed" in stderr and Path(output).read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.jsonl", "out.csv"])
def test_retrying_redoes_failures_and_missing_pieces(extract, output):
    partly = "Bob came in first.\n\nCy was garbled."
    extract.write({"a.txt": "Ann is garbled", "b.txt": partly, "c.txt": "Di"})
    flags = (".", "-o", output, "--piece-tokens", 24, "--overlap-tokens", 0)
    extract(*flags)
    stderr = extract(*flags).stderr
    assert not extract.pieces and "--retry-failed redoes" in stderr and "lacks some" in stderr
    extract(*flags, "--retry-failed", "--max-tokens", 5)
    assert ("b.txt", "Bob") in extract.names(output), "a failure replaced an answer"
    stderr = extract(*flags, "--retry-failed", "--max-tokens", 400).stderr
    assert [name for _, name in extract.names(output)] == ["Ann", "Bob", "Cy", "Di"]
    assert "Di" not in extract.pieces and "lacks some" not in stderr


def test_a_corrected_record_is_kept_even_without_its_newline(extract):
    extract.write({"a.txt": "Ann"})
    [record] = extract.printed("a.txt")
    record["value"]["people"][0]["name"] = "Anne"
    extract.write({"out.jsonl": json.dumps(record), "b.txt": "Bob"})
    extract(".", "-o", "out.jsonl")
    assert extract.names("out.jsonl") == [("a.txt", "Anne"), ("b.txt", "Bob")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "old", "new", "cause"),
    [
        ("out.jsonl", b'"version": 1', b'"version": 2', "a later release"),
        ("out.jsonl", b'"file"', b'"line"', "has been edited"),
        ("out.csv", b'2","1","item', b'2","2","item', "a later release"),
        ("out.csv", b'"1 of 2"', b'"2 of 2"', "has been edited"),
        ("out.csv", b'"Bob"', b'"Bob', "has been edited"),
        ("out.csv", b'"file"', b"file", "has been edited"),
    ],
)
def test_an_output_that_is_not_as_written_is_left_alone(extract, output, old, new, cause):
    extract.write({"a.txt": "Ann and Bob"})
    extract("a.txt", "-o", output)
    Path(output).write_bytes(edited := Path(output).read_bytes().replace(old, new))
    assert cause in extract("a.txt", "-o", output, status=1).stderr
    assert Path(output).read_bytes() == edited
