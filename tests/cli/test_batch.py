import json
import tracemalloc
from pathlib import Path
from subprocess import PIPE

import pytest

from harness.servers import eventually
from shortlist.workflows.calls import in_order
from shortlist.workflows.items import Input, Reading
from tests.support.batches import Files, numbered
from tests.support.scripted import endless, scripted_server
from tests.support.tools import shortlist


def test_records_keep_the_top_the_judges_and_the_probabilities(files):
    lines = [
        {"n": 9, "top": 3, "fill": True, "distinct": True, "judges": {"ok": "Is it?"}},
        {"choices": ["a", "b", "c"], "method": "exhaustive"},
        {},
    ]
    files.run("in.jsonl", "".join(json.dumps({"prompt": "Go"} | line) + "\n" for line in lines))
    listed, chosen, plain = files.records()
    assert len({each["value"] for each in listed["top"]}) == 3
    assert listed["top"][0].items() < listed.items()
    assert all(each["seed"] and 0 < each["scores"]["judges"]["ok"] < 1 for each in listed["top"])
    assert chosen["probabilities"] == pytest.approx({"a": 0.5, "b": 0.5, "c": 0}, abs=1e-6)
    assert not plain.keys() & {"top", "probabilities", "partial"}


def test_a_bad_line_is_an_error_record_and_the_rest_go_on(files):
    lines = [
        b'{"id": "a", "prompt": "Go"}',
        b"",
        b"{oops",
        b'{"id": "b", "prompt": "Go", "top_p": 2}',
        b'{"id": "c", "prompt": "Go", "temprature": 0}',
        b'{"id": "d", "prompt": "Go", "checks": "false"}',
        b'{"prompt": "caf\xe9"}',
        b'{"prompt": "' + b"x" * (9 << 20) + b'"}',
        b'{"prompt": 5}',
        b'{"id": 0, "messages": [{"role": "user", "content": "Go"}], "schema": {"const": [1]}}',
    ]
    assert "2 answered and 7 failed" in files.run("in.jsonl", b"\r\n".join(lines)).stderr
    records = files.records()
    assert [(r["line"], r["id"], r.get("error", {}).get("code")) for r in records] == [
        (1, "a", None),
        (3, None, "BAD_LINE"),
        (4, "b", "INVALID_ARGUMENT"),
        (5, "c", "INVALID_ARGUMENT"),
        (6, "d", "NO_VALID_CANDIDATE"),
        (7, None, "BAD_LINE"),
        (8, None, "BAD_LINE"),
        (9, None, "INVALID_ARGUMENT"),
        (10, 0, None),
    ]
    assert (len(records[0]["text"]), records[0]["seed"], records[-1]["value"]) == (9, 1, [1])


def test_an_option_of_the_wrong_type_fails_its_line_alone(files):
    wrong = [{"reasoning": "\ud83d"}, {"reasoning": ""}, {"temperature": True}, {"\ud83d": 1}, {}]
    text = "\n".join(json.dumps({"prompt": "Go", **options}) for options in wrong)
    assert "1 answered and 4 failed" in files.run("in.jsonl", text).stderr
    fields = [record["error"]["field"] for record in files.records()[:4]]
    assert fields == ["reasoning", "reasoning", "sampling.temperature", "\\ud83d"]
    assert json.dumps(files.records(), ensure_ascii=False).encode()


@pytest.mark.parametrize(
    ("encoding", "mark"), [("utf-8-sig", ","), ("utf-16", "\t"), ("utf-8", ";")]
)
def test_csv_with_a_named_column(files, encoding, mark):
    rows = ["id|Text", '1|"two\r\nlines, ""quoted"""', "", '2|"never closed', "3|é", "4|too|many"]
    text = "\r\n".join(rows).replace("|", mark)
    files.run("in.csv", text, "--prompt-column", "Text", encoding=encoding)
    outcomes = [(r["line"], r["id"], "error" in r) for r in files.records()]
    unclosed = (5, "2", False) if mark == "\t" else (5, None, True)  # TSV may be as typed.
    assert outcomes == [(2, "1", False), unclosed, (6, "3", False), (7, "4", True)]
    first = next(Reading(Input(files.folder / "in.csv", "Text")).items())
    assert first.options == {"prompt": 'two\nlines, "quoted"'}


def test_a_header_is_found_under_a_title_in_any_case(tmp_path):
    (file := tmp_path / "in.csv").write_text('sep=,\nMy export\n\nID, Prompt\n7, "a, b"\n')
    assert [(i.line, i.id, i.options) for i in Reading(Input(file)).items()] == [
        (5, "7", {"prompt": "a, b"})
    ]


def test_a_file_of_the_wrong_shape_is_one_error(files):
    assert "['id', 'text']" in files.run("in.csv", "id,Text\n1,a", status=1).stderr
    assert "JSON array" in files.run("in.json", '[\n{"prompt": "a"}\n]', status=1).stderr


@pytest.mark.slow
def test_after_a_kill_it_resumes_with_nothing_lost_or_doubled(files, scripted):
    files.run("in.jsonl", numbered(300))
    whole = files.output.read_bytes()
    assert [record["id"] for record in files.records()] == list(range(300))
    files.output.unlink()
    with files.start("in.jsonl") as process:
        eventually(lambda: files.output.exists() and files.output.stat().st_size)
        scripted.model.hold()
        assert "another batch" in shortlist(*files.arguments("in.jsonl"), status=1).stderr
        process.kill()
    scripted.model.release()
    size = files.output.stat().st_size
    files.output.write_bytes(
        whole[: size + 50]
    )  # As if the kill had come in the middle of a write.
    files.run("in.jsonl", numbered(300))
    assert size < len(whole) and files.output.read_bytes() == whole
    assert "300 were there already" in files.run("in.jsonl", numbered(300)).stderr


def test_it_never_writes_over_another_batch_or_its_own_input(files):
    files.run("in.jsonl", numbered(3))
    before = files.output.read_bytes()
    assert "not from this input" in files.run("in.jsonl", numbered(3), "-n", 2, status=1).stderr
    assert "is an input too" in files.run("out.jsonl", before, status=1).stderr
    assert files.output.read_bytes() == before


@pytest.mark.slow
def test_a_full_queue_is_waited_out_and_a_lost_server_stops_the_batch(tmp_path):
    with scripted_server(max_running=1, max_queued=0) as scripted:
        scripted.model.script = endless
        files = Files(tmp_path, scripted.addresses["grpc"])
        assert "6 answered" in files.run("in.jsonl", numbered(6)).stderr
    assert "UNAVAILABLE" in files.run("in.jsonl", numbered(7), status=1).stderr
    assert len(files.records()) == 6


def test_a_pipe_gets_each_answer_before_it_sends_the_next_and_may_hang_up(files):
    files.output = "-"
    with files.start("-", stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        for place, line in enumerate(numbered(3).splitlines(keepends=True)):
            process.stdin.write(line.encode())
            assert json.loads(process.stdout.readline())["id"] == place
        process.stdout.close()
        process.stdin.write(line.encode())
        assert (process.wait(30), process.stderr.read()) == (1, b"")


def test_a_piped_input_resumes_a_file(files):
    rows = "Shop;Note\n" + "A;good\n" * 3
    files.run("-", rows, *(template := ("--prompt-template", "{Shop}: {Note}")))
    assert "4 answered and 0 failed; 3 were" in files.run("-", f"{rows}B;bad", *template).stderr


def test_an_id_and_what_is_kept_come_back_as_they_came(files):
    line = '{"id": [1e999, 1.10], "prompt": "Go", "Price": 2.50, "seed": 5}\n'
    for resumed in (".", "; 1 was there"):
        summary = files.run("in.jsonl", line, "--keep", "price,seed", "--keep", "prompt").stderr
        assert f"1 answered and 0 failed{resumed}" in summary
    written = files.output.read_text()
    assert '"id": [1e999, 1.10]' in written and files.records()[0]["seed"] == 5
    assert '"kept": {"price": 2.50, "seed": 5, "prompt": "Go"}' in written


def test_a_record_that_an_older_release_spelled_or_could_not_read_still_resumes(files):
    files.run("in.jsonl", line := '{"id": 1e999, "prompt": "Go"}\n')
    files.output.write_text(files.output.read_text().replace("1e999", "Infinity"))
    assert "1 was there" in files.run("in.jsonl", line).stderr
    files.output.unlink()
    files.run("in.csv", text := 'prompt,id\n"Hello" she said,1\nGo,2\n')  # As TSV was read.
    assert "1 failed; 2 were there" in files.run("in.tsv", text.replace(",", "\t")).stderr


def test_another_fingerprint_is_named_once_and_the_batch_goes_on(files):
    assert "Warning" not in files.run("in.jsonl", numbered(2)).stderr
    files.output.write_text(files.output.read_text().replace('print": "f"', 'print": "old"'))
    warning, _ = files.run("in.jsonl", numbered(5)).stderr.splitlines()
    assert "line 3 has the fingerprint f, and other answers old" in warning
    assert [record["fingerprint"] for record in files.records()] == ["old"] * 2 + ["f"] * 3


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_names_the_file_and_a_name_is_only_text(files):
    files.output = files.folder / "\x1b[2Jout.jsonl"
    assert "\\x1b[2Jout.jsonl: 1 answered" in files.run("in.jsonl", numbered(1)).stderr
    files.output.unlink()
    files.output.symlink_to("/dev/full")
    (line,) = files.run("in.jsonl", numbered(1), status=1).stderr.splitlines()
    assert line.endswith("\\x1b[2Jout.jsonl: No space left on device")


@pytest.mark.slow
def test_reading_and_ordering_100_000_lines_takes_constant_memory(tmp_path):
    def peak(count):
        (file := tmp_path / "in.jsonl").write_text(numbered(count))
        tracemalloc.start()
        ordered = in_order(lambda item: item.options, Reading(Input(file)).items(), 4)
        assert sum(item.id == outcome["seed"] for item, outcome in ordered) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(100_000) < peak(1000) + 500_000
