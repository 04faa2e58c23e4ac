"""What a batch makes of the files that people have."""

import json
from pathlib import Path

import grpc
import openpyxl
import pytest

from shortlist.workflows.tables import workbook
from shortlist_client import CallError, Client
from tests.support.batches import numbered
from tests.support.scripted import babbling, saying

ANY = ("--regex", "a")
SHEETS = pytest.mark.parametrize("output", ["out.csv", "out.xlsx"])


@SHEETS
def test_kept_cells_are_as_they_were_and_the_rows_line_up(command, output):
    text = 'prompt,Note\r\nGo,"  two\r\nlines"\r\n,\r\n\r\nGo,  spaced\r\n\r\n'
    for resumed in (".", "; 2 were there"):
        done = command.batch(text, *ANY, "--keep", "Note", name="in.csv", output=output)
        assert f"2 answered and 0 failed{resumed}" in done.stderr
    line_end = "_x000D_\n" if output == "out.xlsx" else "\r\n"  # openpyxl leaves it coded.
    assert [(row["Note"], row["value"], row["error"]) for row in done.rows] == [
        (f"  two{line_end}lines", "a", ""),
        ("", "", ""),
        ("", "", ""),
        ("  spaced", "a", ""),
    ]


def test_a_row_that_lacks_a_cell_of_its_template_is_a_bad_line(command):
    text, template = (
        "Shop,Note,Other\nA\n,,x\nB,\nC,good\n",
        ("--prompt-template", "{Shop}: {Note}"),
    )
    short, empty, *others = command.batch(text, *ANY, *template, name="in.csv").rows
    message = "line 2 has 1 of 3 cells, and no 'Note'"
    assert short["error"] == {"code": "BAD_LINE", "message": message}
    assert empty["error"]["message"] == "line 3 has nothing under 'Shop' or 'Note'"
    assert [row["value"] for row in others] == ["a", "a"]


def test_id_column_works_on_json_lines_and_must_name_a_key(command, files):
    lines = '{"SKU": "k", "id": 1, "prompt": "Go"}\n'
    (record,) = command.batch(lines, *ANY, "--id-column", "sku").rows
    assert (record["id"], record["value"]) == ("k", "a")
    assert (
        "has 'code', for --id-column" in command.batch(None, "--id-column", "code", status=1).stderr
    )
    files.output = "-"
    assert "line 1 of standard input has no 'code'" in (
        files.run("-", lines, "--id-column", "code", status=1).stderr
    )


def test_a_line_in_openais_batch_format_is_answered_under_its_id(command, scripted):
    scripted.model.script = babbling(ending=0.01)
    parts = [{"type": "text", "text": "Go"}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    body = {"model": "gpt-5", "messages": messages, "max_completion_tokens": 5, "seed": 3}
    call = {"method": "POST", "url": "/v1/chat/completions", "body": body}
    raw = {"prompt": "Go", "max_tokens": 2, "seed": 3}
    lines = [
        {"custom_id": "first", **call},
        {"id": "flat", "messages": messages, "max_tokens": 5, "seed": 3},
        {"custom_id": "raw", "url": "/v1/completions", "body": raw},
        {"custom_id": "bad", **call, "url": "/v1/embeddings"},
        {"custom_id": "worse", **call, "body": [1]},
    ]
    rows = command.batch("\n".join(map(json.dumps, lines))).rows
    assert [row["id"] for row in rows] == ["first", "flat", "raw", "bad", "worse"]
    assert rows[0]["scores"] == rows[1]["scores"] and len(rows[0]["text"]) == 5
    assert len(rows[2]["text"]) == 2
    assert [row["error"]["field"] for row in rows[3:]] == ["url", "request"]


def test_a_workbook_goes_in_and_comes_out_with_no_formula(command, scripted):
    book = openpyxl.Workbook()
    for row in (["prompt", "Zip"], ["Go", "0150"], ["#N/A", "1"]):
        book.active.append(row)
    book.save("in.xlsx")
    scripted.model.script = saying({'{"a": "=1+1", "b": 2.5}': 1})
    schema = json.dumps({"properties": {"a": {"type": "string"}, "b": {"type": "number"}}})
    done = command.batch(None, "--schema", schema, "--keep", "zip", name="in.xlsx", output="o.xlsx")
    cells = openpyxl.load_workbook("o.xlsx").active[2][:3]
    assert [(c.value, c.data_type) for c in cells] == [("0150", "s"), ("=1+1", "s"), (2.5, "n")]
    assert done.rows[1]["error"].endswith("under 'prompt', which is a spreadsheet's error")


def test_a_workbook_resumes_after_a_kill_and_one_that_was_edited_is_left_alone(command):
    whole = command.batch(numbered(3), *ANY, output="whole.xlsx").rows
    rows = command.batch(numbered(2), *ANY, output="out.csv").output.read_bytes()
    Path("out.xlsx.partial").write_bytes(rows[:-9])
    done = command.batch(numbered(3), *ANY, output="out.xlsx")
    assert "1 was there" in done.stderr and done.rows == whole
    assert not list(Path().glob("out.xlsx.*"))

    openpyxl.load_workbook("out.xlsx").save("out.xlsx")
    saved = Path("out.xlsx").read_bytes()
    refusal = command.batch(numbered(4), *ANY, output="out.xlsx", status=1).stderr
    assert "another program has saved it" in refusal and Path("out.xlsx").read_bytes() == saved
    assert not list(Path().glob("out.xlsx.*"))


def test_a_text_that_no_cell_can_hold_is_cut_with_a_warning(command):
    line = json.dumps({"prompt": "Go", "Note": "🦉" * 20_000})
    done = command.batch(line, *ANY, "--keep", "Note", output="out.xlsx")
    (row,) = done.rows
    assert row["Note"] == "🦉" * 16_383 and "under 'Note' was cut" in row["warnings"]
    assert row["warnings"] in done.stderr


def test_outputs_that_cannot_be_written_are_refused_before_any_call(command, monkeypatch):
    def refusal(output, *flags):
        return command.batch(numbered(3), *flags, output=output, status=1).stderr

    assert "cannot write a .ods file" in refusal("out.ods")
    assert "a workbook needs a file" in refusal("-", "--output-format", "xlsx")
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    assert "a limit of 3 rows" in refusal("out.xlsx")
    assert [path.name for path in Path().iterdir()] == ["in.jsonl"]


def test_a_batch_that_stops_leaves_a_workbook_of_the_rows_so_far(command, monkeypatch):
    generate = Client.generate

    def failing(client, request, **more):
        if request.seed == 2:
            raise CallError(grpc.StatusCode.UNAVAILABLE, "gone")
        return generate(client, request, **more)

    with monkeypatch.context() as patched:
        patched.setattr(Client, "generate", failing)
        assert len(command.batch(numbered(4), *ANY, output="out.xlsx", status=1).rows) == 2
    assert "4 answered and 0 failed; 2 were" in command.batch(None, *ANY, output="out.xlsx").stderr


def test_a_kept_key_that_is_also_an_option_is_named_once(command):
    lines = '{"prompt": "Hi", "source": "web", "Note": "x"}\n' * 2
    flags = (*ANY, "--keep", "prompt,source,Note")
    warned = command.batch(lines, *flags).stderr
    assert warned.count("also sets that option") == 1 and "the key `source`" in warned
    done = command.batch(lines, *flags, "--prompt-column", "prompt", output="other.jsonl")
    assert "Warning" not in done.stderr and done.rows[0]["kept"]["source"] == "web"


@pytest.mark.parametrize("name", ["one-column.csv", "escaped.csv", "nan.jsonl"])
def test_an_output_of_d208c67_resumes_though_its_input_is_now_read_otherwise(command, name):
    folder = Path(__file__).parents[1] / "released/batch-d208c67/read-otherwise"
    Path("out.jsonl").write_bytes(stored := (folder / f"{name}.out").read_bytes())
    text, flags = (folder / name).read_bytes().decode(), (*ANY, "--keep", "prompt")
    done = command.batch(text, *flags, name=name)
    records, failures = len(stored.splitlines()), stored.count(b'"error"')
    assert f"{records - failures} answered and {failures} failed; {records} w" in done.stderr
    assert done.output.read_bytes() == stored
    edited = text.replace("Hello", "Bye")
    assert "cannot resume" in command.batch(edited, *flags, name=name, status=1).stderr
