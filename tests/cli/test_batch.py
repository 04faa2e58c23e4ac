import json
import subprocess
import sys
import tracemalloc

import pytest

from harness.servers import eventually
from shortlist.batch.read import Input
from shortlist.batch.run import in_order
from tests.support.scripted import endless, scripted_server
from tests.support.tools import ENVIRONMENT, shortlist


class Files:
    def __init__(self, folder, address):
        self.folder, self.output, self.address = folder, folder / "out.jsonl", address

    def arguments(self, name, *more):
        options = ("--regex", "[ab]{9}", "--seed", "1", "--server", self.address)
        return ["batch", self.folder / name, "-o", self.output, *options, *more]

    def run(self, name, text, *more, status=0, encoding="utf-8"):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return shortlist(*self.arguments(name, *more), status=status)

    def records(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]


@pytest.fixture
def files(scripted, tmp_path):
    return Files(tmp_path, scripted.addresses["grpc"])


def numbered(count):
    return "".join(json.dumps({"id": n, "prompt": "Go", "seed": n}) + "\n" for n in range(count))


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
    assert outcomes == [(2, "1", False), (5, None, True), (6, "3", False), (7, "4", True)]
    first = next(Input(files.folder / "in.csv", "Text").items())
    assert first.options == {"prompt": 'two\nlines, "quoted"'}


def test_a_header_is_found_under_a_title_in_any_case(tmp_path):
    (file := tmp_path / "in.csv").write_text('sep=,\nMy export\n\nID, Prompt\n7, "a, b"\n')
    assert [(i.line, i.id, i.options) for i in Input(file).items()] == [
        (5, "7", {"prompt": "a, b"})
    ]


def test_a_file_of_the_wrong_shape_is_one_error(files):
    assert "['id', 'text']" in files.run("in.csv", "id,Text\n1,a", status=1).stderr
    assert "JSON array" in files.run("in.json", '[\n{"prompt": "a"}\n]', status=1).stderr


def test_after_a_kill_it_resumes_with_nothing_lost_or_doubled(files, scripted):
    files.run("in.jsonl", numbered(300))
    whole = files.output.read_bytes()
    assert [record["id"] for record in files.records()] == list(range(300))
    files.output.unlink()
    arguments = [sys.executable, "-m", "shortlist", *files.arguments("in.jsonl")]
    with subprocess.Popen(arguments, env=ENVIRONMENT) as process:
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
    assert "not from this input" in files.run("out.jsonl", before, status=1).stderr
    assert files.output.read_bytes() == before


def test_a_full_queue_is_waited_out_and_a_lost_server_stops_the_batch(tmp_path):
    with scripted_server(max_running=1, max_queued=0) as scripted:
        scripted.model.script = endless
        files = Files(tmp_path, scripted.addresses["grpc"])
        assert "6 answered" in files.run("in.jsonl", numbered(6)).stderr
    assert "UNAVAILABLE" in files.run("in.jsonl", numbered(7), status=1).stderr
    assert len(files.records()) == 6


def test_reading_and_ordering_100_000_lines_takes_constant_memory(tmp_path):
    def peak(count):
        (file := tmp_path / "in.jsonl").write_text(numbered(count))
        tracemalloc.start()
        ordered = in_order(lambda item: item.options, Input(file).items(), 4)
        assert sum(item.id == outcome["seed"] for item, outcome in ordered) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(100_000) < peak(1000) + 500_000
