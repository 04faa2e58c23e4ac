import json
import re
import sys

import pytest

from shortlist.cli.request_options import flag_of
from shortlist.engine.sampler import SamplerSettings
from shortlist.errors import SetupError
from shortlist.request import Mirostat
from shortlist.text_files import read_lines, read_text, read_trimmed
from tests.support.calling import OSLO, TOOLS, values, written
from tests.support.judging import JUDGES, TEMPLATE, judged
from tests.support.scripted import saying, scripted_server
from tests.support.tools import in_a_terminal, run, shortlist, shortlist_process


@pytest.fixture
def generate(scripted):
    def generate(texts, *arguments, **options):
        scripted.model.script = saying(texts)
        server = ("--server", scripted.addresses["grpc"])
        return shortlist("generate", *server, "--seed", 1, *arguments, **options)

    return generate


@pytest.mark.slow
def test_with_no_server_it_starts_its_own(model_path):
    arguments = ("Is ice cold?", "-n", 4, "--regex", "yes|no", "--json", "--model", model_path)
    done = shortlist_process("generate", *arguments)
    response = json.loads(done.stdout)
    assert response["best"]["text"] in ("yes", "no") and len(response["candidates"]) == 4
    assert not done.stderr


def test_piped_it_prints_only_the_winner(generate):
    choices = ("--choice", "né", "--choice", "b")
    assert generate({"né": 9, "b": 1}, "Go", "-n", 8, *choices).stdout == "né\n"


def test_piped_with_top_it_prints_that_many(generate):
    texts = {"Fresh beans": 4, "Fresh beans!": 3, "Tea": 2, "Oolong": 1}
    filled = ("-n", 64, "--top", 3, "--fill", "--max-similarity", 0.7, "--time-budget", 60)
    lines = generate(texts, "Go", *filled, "--expression", "size(text)").stdout.splitlines()
    assert [line.rstrip("!") for line in lines] == ["Fresh beans", "Oolong", "Tea"]


def test_it_ranks_a_files_lines_and_a_terminal_shows_the_judges(tmp_path):
    (lines := tmp_path / "lines.txt").write_text("Cold\r\n\r\nWarm sun\r\n", encoding="utf-16")
    with scripted_server(template=TEMPLATE) as court:
        court.model.script = judged()
        judge = ("--judge", f"upbeat = {JUDGES['upbeat']}", "--server", court.addresses["grpc"])
        arguments = ("generate", "Go", "--rank", str(lines), "--top", "2", *judge)
        assert shortlist(*arguments).stdout == "Warm sun\nCold\n"
        assert re.search(r"(?s)upbeat.*90%.*Warm sun.*10%.*Cold", in_a_terminal(*arguments))


def test_json_may_stand_in_place_of_its_file(generate, scripted):
    schema = json.dumps({"const": "https://a//b", "description": "long " * 99})
    assert generate({"x": 1}, "Go", "--schema", schema).stdout == '"https://a//b"\n'
    assert (
        "enforces all" in shortlist("check", schema, "--server", scripted.addresses["grpc"]).stdout
    )


def test_a_model_flag_beside_a_server_gets_a_warning_and_its_variable_none(generate):
    done = generate({"a": 1}, "Go", "--model", "other.gguf", env={"SHORTLIST_THREADS": "1"})
    assert done.stderr == "Warning: --model is ignored, as --server has its own model\n"


def test_the_command_starts_without_the_slow_imports():
    loaded = run(sys.executable, "-c", "import sys, shortlist.cli.app; print(*sys.modules)").stdout
    slow = {"numpy", "scipy", "matplotlib", "openpyxl", "pydantic", "aiohttp", "llama_cpp"}
    assert slow & set(loaded.split()) == set()


def test_the_help_has_the_defaults():
    penalties = ("presence_penalty", "frequency_penalty")
    own = ("top_p", "min_p", "repeat_penalty")
    shown = shortlist("generate", "--help", env={"COLUMNS": "300"}).stdout
    for flag, default in {
        "-n": "1, or the likeliest answer to a schema or choices",
        "--temperature": "the model's own, or 0.8",
        **{flag_of(name): getattr(SamplerSettings, name) for name in penalties},
        **{flag_of(name): f"the model's own, or {getattr(SamplerSettings, name)}" for name in own},
        "--mirostat-tau": f"off, or {Mirostat.tau} beside --mirostat-eta",
        "--mirostat-eta": Mirostat.eta,
        "--max-tokens": "the room left in the context",
        "--context": 8192,
    }.items():
        assert re.search(rf" {flag} .*\[default: \(?{default}\)?\]", shown), flag


def test_with_none_valid_it_exits_3_and_says_why(generate):
    done = generate({"a": 1}, "Go", "--check", "text == 'b'", "--json", status=3)
    assert "best" not in json.loads(done.stdout) and "text == 'b'" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Go", "--top-p", 2], "sampling.top_p"),
        (["Go", "--temperature", "nan"], "sampling.temperature"),
        (["Go", "--seed", -1], "seed"),
        (["Go", "--method", "best"], "one of perplexity"),
        (["Go", "--regex", "a", "--choice", "a"], "one kind"),
        (["Go", "--tools", "[oops"], "--tools is not JSON"),
        (["Go", "--template", '{"format": "{a}", "slots": {"a": "string"}}'], "verbatim"),
        (["Go", "--schema", "missing.json"], "cannot read missing.json"),
        (["\udcff"], "chat.messages"),
        (["Go", "--choice-description", "P1=Urgent"], "for a choice from --choice"),
        (["Go", "--judge", "Is it upbeat?"], "must be NAME=QUESTION"),
        (["Go", "--judge", "a=Good?", "--judge", "a=Bad?"], "names 'a' twice"),
        ([], "PROMPT"),
    ],
)
def test_bad_arguments_are_one_line_and_status_1(generate, arguments, cause):
    (line,) = generate({"a": 1}, *arguments, status=1).stderr.splitlines()
    assert cause in line


def test_with_partials_a_terminal_shows_the_leader_and_then_the_ranking(scripted):
    scripted.model.script = saying({"Oslo, [red]\u009b and then Bergen": 1})
    arguments = ("Go", "-n", "4", "--partials", "--server", scripted.addresses["grpc"])
    shown = in_a_terminal("generate", *arguments)
    live, _, ranking = shown.partition("Ranked by")
    assert " leads" in live and "[red]\\x9b" in live and "Bergen" in ranking
    assert '"final"' not in shown and "\u009b" not in shown


def test_a_terminal_shows_candidates_ranking_reasons_and_confidence(scripted, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"type": "object"}')
    scripted.model.script = saying({'{"k": "[red]\u009b"}': 1, '{"k": 2}': 1})
    arguments = ["Go", "-n", "8", "--seed", "1", "--check", "output.k != 2", "--schema", schema]
    shown = in_a_terminal("generate", *arguments, "--server", scripted.addresses["grpc"])
    for part in (
        "#0",
        "#7",
        " valid",
        "Ranked by",
        "is false",
        "confidence",
        "/k",
        "seed",
        "[red]\\x9b",
    ):
        assert part in shown
    assert "\u009b" not in shown


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (file := tmp_path / "file").write_text("\n é\n\n語\n \n", encoding=encoding, newline=newline)
    assert read_text(file) == "\n é\n\n語\n \n"
    assert (read_trimmed(file), read_lines(file)) == (" é\n\n語", ["é", "語"])


def test_a_file_in_another_encoding_is_refused_with_its_line(tmp_path):
    (file := tmp_path / "file").write_text("fine\ncafé", encoding="cp1252")
    with pytest.raises(SetupError, match="line 2"):
        read_text(file)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("schema", '{\n"const": 7}'),
        ("gbnf", 'root ::= a\n\na ::= "7"'),
        ("lark", 'start: a\n\na: "7"'),
        ("kbnf", 'start ::= a;\n\na ::= "7";'),
        ("template", '{"format": "{a}",\n"slots": {"a": {"regex": "7"}}}'),
        ("regex-file", "7"),
    ],
)
def test_each_format_comes_from_a_file_saved_on_windows(generate, tmp_path, kind, text):
    for name, content in (("format", text), ("prompt", "Go")):
        (tmp_path / name).write_text(f"\n{content}\n\n", encoding="utf-16", newline="\r\n")
    assert (
        generate({"x": 1}, "--prompt-file", "prompt", f"--{kind}", "format", cwd=tmp_path).stdout
        == "7\n"
    )


def test_check_lists_what_is_only_checked_afterwards(scripted, tmp_path):
    def check(name, text, status=0):
        (tmp_path / name).write_text(text)
        return shortlist(
            "check", tmp_path / name, "--server", scripted.addresses["grpc"], status=status
        )

    assert check("a.json", '{"items": {"uniqueItems": true}}').stdout.endswith(
        "  /items/uniqueItems\n"
    )
    assert "enforces all" in check("b.json", '{"format": "{q}", "slots": {"q": "verbatim"}}').stdout
    assert "line 1" in check("c.gbnf", "root ::= (", status=1).stderr


def test_show_prompt_prints_what_the_model_would_read(generate):
    choices = ("--choice", "a=b", "--choice", "c", "--choice-description", "a=b=The first")
    done = generate({}, "Go", *choices, "--show-prompt")
    assert "- a=b: The first\n- c" in done.stdout and done.stdout.endswith("Go\x02")
    assert done.stderr.endswith(" tokens\n")
    assert generate({}, "Go", *choices, "--no-describe", "--show-prompt").stdout == "Go\x02"


def test_a_schema_that_restricts_nothing_gets_a_warning(generate, scripted, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"name": "string", "age": "integer"}')
    (lines := tmp_path / "in.jsonl").write_text('{"prompt": "a"}\n{"prompt": "b"}\n')
    server = ("--server", scripted.addresses["grpc"])
    generated = generate({"1": 1}, "Go", "--schema", schema)
    checked = shortlist("check", schema, *server)
    batch = shortlist("batch", lines, "-o", tmp_path / "out.jsonl", "--schema", schema, *server)
    for done in (generated, checked, batch):
        assert done.stderr.count("Warning: the schema allows any JSON") == 1
    assert "enforces all" not in checked.stdout


def test_the_terminal_highlights_what_was_quoted(scripted, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"type": "string", "x-verbatim": true}')
    scripted.model.script = saying({'"blue mugs"': 1})
    prompt = f"{'far ' * 100}send \x1b[2J blue  mugs today"
    shown = in_a_terminal(
        "generate", prompt, "--schema", schema, "--server", scripted.addresses["grpc"]
    )
    assert "\x1b[1;30;43mblue  mugs\x1b[0m" in shown
    assert r"send \x1b[2J" in shown and shown.count("far") < 20


def test_tools_come_from_a_file_and_calls_are_shown_printed_and_batched(
    generate, scripted, tmp_path
):
    (tools := tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    assert json.loads(generate({written(OSLO): 1}, "Go", "--tools", tools).stdout) == values(OSLO)
    server = ("--server", scripted.addresses["grpc"])
    assert 'weather {"city": "Oslo"}' in in_a_terminal("generate", "Go", "--tools", tools, *server)
    assert "enforces all" in shortlist("check", tools, *server).stdout
    (labels := tmp_path / "in.jsonl").write_text(
        json.dumps({"prompt": "Go", "expected": values(OSLO)})
    )
    given = ("--tools", tools, "--examples", labels, *server)
    shortlist("batch", labels, "-o", output := tmp_path / "out.jsonl", *given)
    record = json.loads(output.read_text())
    assert record["value"] == values(OSLO) and record["tool_calls"][0]["id"].startswith("call_")
    assert "cannot score calls" in shortlist("eval", labels, *given, status=1).stderr
