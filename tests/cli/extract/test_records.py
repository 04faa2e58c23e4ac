"""Which files `extract` reads, and what its JSON Lines say of each."""

import json
import os
import re
from pathlib import Path

import pyte
import pytest

from tests.support.documents import PICTURE, paragraph, pdf, word
from tests.support.reading import QUOTE, holding, listing, names_in
from tests.support.tools import in_a_terminal, shortlist, shortlist_process

A_PIECE_A_PAGE = ("--piece-tokens", 24, "--overlap-tokens", 0)


def test_a_record_places_each_value_in_the_text(extract):
    extract.write({"a.txt": "é\r\n*tea* for Ann".encode("utf-16")})
    [record] = extract.printed("a.txt")
    assert record["value"] == {"title": "tea", "people": [{"name": "Ann", "role": "guest"}]}
    facts = {"file": "a.txt", "seed": 1, "fingerprint": "f", "version": 1, "missing_pieces": []}
    assert record.items() >= facts.items()
    title, name, role = record["fields"]
    assert (title["spans"], role["spans"]) == ([{"start": 3, "end": 6}], [])
    assert 0 < name.pop("confidence") <= 1
    assert name == {
        "path": "/people/0/name",
        "value": "Ann",
        "spans": [{"start": 12, "end": 15}],
        "share": 1,
        "shares": {"0": 1},
    }


def test_a_pdf_gives_the_pages_of_values_and_of_missing_pieces(extract):
    extract.write({"a.pdf": pdf("Ann came in first.", "it is all garbled.", PICTURE, "then Bob.")})
    done = extract("a.pdf", *A_PIECE_A_PAGE)
    record = json.loads(done.stdout)
    assert [(field["value"], field["pages"]) for field in record["fields"]] == [
        *(("Ann", [1]), ("guest", [1]), ("Bob", [4]), ("guest", [4]))
    ]
    assert record["fields"][2]["spans"] == [{"start": 45, "end": 48, "page": 4}]
    [missing] = record["missing_pieces"]
    assert "max_tokens" in missing.pop("reason")
    assert missing == {"piece": 1, "start": 19, "end": 37, "pages": [2]}
    assert "only pictures on page 3" in record["warnings"][0]
    assert "Warning: a.pdf: there are only pictures on page 3" in done.stderr
    assert (
        "1 of the answers lacks some pieces. The first is in a.pdf: piece 1, on page 2"
        in done.stderr
    )


def test_a_sentence_that_goes_on_overleaf_is_read_whole(extract):
    extract.write({"a.pdf": pdf("Ann came in first. Then", "came Bob. It was late.")})
    extract("a.pdf", *A_PIECE_A_PAGE)
    assert any("Then\ncame Bob." in piece for piece in extract.pieces)


@pytest.mark.slow
def test_a_folder_gives_its_documents_in_order_and_names_what_it_skips(extract):
    extract.write(
        {"in/z.MD": "Zed", "in/b/c.html": "<p>Cy</p>", "in/a.docx": word(paragraph("Ann"))}
        | dict.fromkeys(("in/.git/d.txt", "in/.e.txt", "in/~$a.docx", "in/rules.txt"), "Not")
        | {"in/old.doc": "Not", "first.log": "Fay"}
    )
    Path("in/b/loop").symlink_to(Path("in").resolve())
    flags = ("-o", "in/out.txt", "--html", "in/out.html", "--system-file", "in/rules.txt")
    for _ in range(2):
        stderr = extract("first.log", "in", "in/z.MD", *flags).stderr
    files = [json.loads(line)["file"] for line in Path("in/out.txt").read_text().splitlines()]
    assert files == ["first.log", "in/a.docx", "in/b/c.html", "in/z.MD"]
    assert "skipped 2 files, such as in/b/loop" in stderr and "4 were there already" in stderr


def test_a_failure_gets_a_record_and_the_run_goes_on(extract):
    extract.write({"scan.pdf": pdf(PICTURE), "a.txt": "Ann", "b.txt": "garbled"})
    done = extract("scan.pdf", "gone.txt", "b.txt", "a.txt", "-o", "out.jsonl", "--concurrency", 3)
    assert extract.names("out.jsonl") == [
        *(("scan.pdf", "BAD_FILE"), ("gone.txt", "BAD_FILE")),
        *(("b.txt", "NO_VALID_CANDIDATE"), ("a.txt", "Ann")),
    ]
    assert "out.jsonl: 1 answered and 3 failed" in done.stderr
    assert "The first failure is in scan.pdf: BAD_FILE: scan.pdf has no text" in done.stderr
    extract("scan.pdf", "b.txt", status=3)


def test_an_invalid_answer_keeps_what_was_found(extract):
    extract.write({"a.txt": "Ann"})
    [record] = extract.printed("a.txt", "--check", "size(output.people) > 1", status=3)
    assert "value" not in record and "size(output.people)" in record["error"]["message"]
    assert record["found"]["people"][0]["name"] == record["fields"][0]["value"] == "Ann"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--schema", '{"type": "list"}'), "json_schema"),
        (("--check", "value.("), "checks"),
        (("--piece-tokens", 3), "piece_tokens"),
        (("--overlap-tokens", 999), "overlap_tokens"),
        (("--raw",), "--raw cannot go"),
        (("--top", 2), "selection.top"),
        (("--encoding", "rot13"), "not a text encoding"),
        (("-o", "out.ods"), "cannot write a .ods"),
        (("--output-format", "xlsx"), "a workbook needs a file"),
        (("--retry-failed",), "needs an earlier output"),
        (("--html", "b.txt"), "will not write over b.txt"),
        (("--html", "no/page.html"), "its folder is missing"),
        (("--html", "out", "-o", "out"), "a file of its own"),
    ],
)
def test_a_bad_option_fails_once_before_any_file(extract, flags, cause):
    extract.write({"a.txt": "Ann", "b.txt": "Bob"})
    done = extract("gone.txt", "a.txt", "b.txt", *flags, status=1)
    [line] = done.stderr.splitlines()
    assert cause in line and not done.stdout and not extract.pieces


def test_the_help_has_a_documents_defaults_and_no_flag_that_it_refuses():
    own, usual = (
        shortlist(name, "--help", env={"COLUMNS": "300"}).stdout for name in ("extract", "generate")
    )
    assert re.search(r" -n .*default: \(16\)", own) and "--schema" in own
    assert all(flag in usual and flag not in own for flag in ("--regex ", "--distinct "))


def test_a_run_needs_a_schema_and_a_document(extract):
    extract.write({"a.txt": "Ann", "in/photo.png": ""})
    assert "with --schema" in shortlist("extract", "a.txt", "--regex", "a", status=1).stderr
    assert "found no document" in extract("in", status=1).stderr
    assert "apart from the output" in extract("a.txt", "-o", "a.txt", status=1).stderr
    assert Path("a.txt").read_text() == "Ann"


def test_a_task_gives_the_schema_and_examples_are_read(extract):
    constraint = {"json_schema": json.dumps(holding(people=listing(QUOTE))), "describe": False}
    example = {"prompt": "Eve left", "expected": {"people": ["Eve"]}}
    extract.write({"a.txt": "Ann", "shots.jsonl": json.dumps(example)})
    extract.write({"task.json": json.dumps({"version": 1, "request": {"constraint": constraint}})})
    extract.answer_for = lambda piece: {"people": names_in(piece)}
    command = extract.prepared("a.txt", "--task", "task.json", "--examples", "shots.jsonl")
    record = json.loads(shortlist(command[0], *command[3:]).stdout)
    assert record["value"] == {"people": ["Ann"]} and "--examples=" in record["made_from"]


def test_text_is_readable_and_a_terminal_obeys_none_of_it(extract):
    extract.write({"a.txt": "*Жук \u202e\x9b*"})
    assert '"title": "Жук \\u202e\\u009b"' in extract("a.txt").stdout


@pytest.mark.slow
def test_a_pipe_is_read_once_for_the_record_and_the_page(extract):
    done = shortlist_process(*extract.prepared("-", "--html", "page.html"), input="<html><p>Ann")
    assert json.loads(done.stdout)["file"] == "-"
    assert ">Ann</mark>" in Path("page.html").read_text()


@pytest.mark.slow
def test_a_terminal_shows_the_pieces_and_leaves_only_the_records(extract):
    extract.write({"[b]a.txt": "Ann came in first.\n\nand after her, Bob.", "b.txt": "Cy"})
    shown = in_a_terminal(*extract.prepared(".", *A_PIECE_A_PAGE))
    assert re.search(r"Pieces of \[b\]a\.txt.*1/2", shown)
    screen = pyte.Screen(120, 40)
    pyte.Stream(screen).feed(shown)
    left = "".join(screen.display)
    assert left.count('{"file": ') == left.count("-n=") == 2 and "Documents" not in left


def test_a_name_that_is_not_unicode_resumes(extract):
    extract.write({os.fsdecode(b"in/caf\xe9.txt"): "Ann"})
    for _ in range(2):
        extract("in", "-o", "out.csv")
    assert extract.names("out.csv") == [("in/caf\\udce9.txt", "Ann")]
