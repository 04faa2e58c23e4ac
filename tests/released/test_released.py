"""What was written against a release, or stored by one, works with today's code."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness.commits import DEPENDENCIES, MissingCommit, export
from harness.servers import ROOT
from tests.support.flags import flags
from tests.support.tools import require, run, shortlist, skip_outside_ci

RELEASED = Path(__file__).parent
COMMITS = (RELEASED / "commits.txt").read_text().split()
D208C67 = RELEASED / "batch-d208c67"
BATCH_FLAGS = ("-n", 3, "--seed", 7, "--choice", "Yes", "--choice", "No", "--temperature", 0.5)


@pytest.fixture(scope="module", params=COMMITS, ids=lambda commit: commit[:7])
def release(request, tmp_path_factory):
    """A folder with the files of one release."""
    require("git")
    try:
        return export(request.param, tmp_path_factory.mktemp("release"))
    except MissingCommit as error:
        skip_outside_ci(str(error))


def run_on(release, program, *arguments):
    """Runs a program on a release's code. Without `site`, today's code is out of its reach."""
    path = [str(release / "service"), str(release / "clients/python"), *DEPENDENCIES]
    command = (sys.executable, "-S", program, *arguments)
    return json.loads(run(*command, env={"PYTHONPATH": os.pathsep.join(path)}).stdout)


@pytest.fixture(scope="module")
def now(server):
    """What the program learns through today's client."""
    return json.loads(run(sys.executable, RELEASED / "program.py", server.address()).stdout)


@pytest.mark.slow
def test_a_released_clients_calls_work_through_that_client_and_through_todays(release, server, now):
    then = run_on(release, RELEASED / "program.py", server.address())
    assert [Path(each["client"]).is_relative_to(release) for each in (then, now)] == [True, False]
    assert (learned := then["learned"]) == now["learned"]
    assert learned["awaited"] == [learned["streamed"]] * 2 != ["", ""]
    assert learned["afterwards"] == ["/uniqueItems"] and learned["answers"][-1][0] == "mugs!"
    kinds = ["choices", "gbnf", "json_schema", "kbnf", "lark", "none", "regex", "template"]
    assert learned["limits"][:2] == [128, 0.8] and set(kinds) <= set(learned["limits"][2])
    assert learned["refusal"][:2] == ["INVALID_ARGUMENT", "sampling.top_p"]
    assert "checks[0] `false` is false" in str(learned["reasons"])


@pytest.mark.parametrize(
    ("kept", "name"),
    [(7, "whole.jsonl"), (3.5, "killed in a write.jsonl"), (3, "misnamed.csv"), (0, "new.jsonl")],
)
def test_a_released_batch_resumes_and_its_records_keep_their_shape(server, tmp_path, kept, name):
    released = (RELEASED / "batch/output.jsonl").read_bytes().splitlines(keepends=True)
    whole = b"".join(released[: int(kept)])
    (output := tmp_path / name).write_bytes(whole + (released[3][:70] if kept % 1 else b""))
    arguments = (RELEASED / "batch/input.jsonl", "-o", output, "--server", server.address())
    summary = shortlist("batch", *arguments, *BATCH_FLAGS).stderr
    assert (
        "4 answered and 3 failed" + f"; {int(kept)} were there already" * bool(kept) + "."
        in summary
    )
    assert output.read_bytes().startswith(whole)
    assert ("may be from another model" in summary) == (0 < kept < 7)
    lines = output.read_bytes().splitlines()
    for then, now in zip(map(json.loads, released), map(json.loads, lines), strict=True):
        assert then.keys() <= now.keys()
        assert all(then.get(key) == now.get(key) for key in ("line", "id", "digest", "error"))
        assert then.get("scores", {}).keys() <= now.get("scores", {}).keys()


def resumed(server, output, *more, status=0):
    """Runs the command that made d208c67's outputs, and gives its summary."""
    flags = ("--schema", D208C67 / "schema.json", "--keep", "prompt,Note", "-n", 3, "--top", 2)
    flags += ("--seed", 7, "--check", "output.first != 'Zed'", "--server", server.address())
    arguments = (D208C67 / "input.csv", "-o", output, *flags, *more)
    return shortlist("batch", *arguments, status=status).stderr


@pytest.mark.parametrize("name", ["output.csv", "output.jsonl"])
def test_an_output_of_d208c67_resumes_when_finished_and_when_killed(server, tmp_path, name):
    (output := tmp_path / name).write_bytes(whole := (D208C67 / name).read_bytes())
    assert "5 answered and 3 failed; 8 were there already" in resumed(server, output)
    assert output.read_bytes() == whole
    output.write_bytes(whole[:-20])
    assert "5 answered and 3 failed; 7 were there already" in resumed(server, output)
    assert output.read_bytes().startswith(b"".join(whole.splitlines(keepends=True)[:-1]))
    assert "5 answered and 3 failed; 8 were there already" in resumed(server, output)


@pytest.mark.parametrize("name", ["output.csv", "output.jsonl"])
def test_the_failures_in_an_output_of_d208c67_are_redone(server, tmp_path, name):
    (output := tmp_path / name).write_bytes(whole := (D208C67 / name).read_bytes())
    assert "3 failed; 5 were there already" in resumed(server, output, "--retry-failed")
    answers = [line for line in whole.splitlines() if b"+44 20" in line]
    assert [line for line in output.read_bytes().splitlines() if line in answers] == answers
    assert "5 answered and 3 failed; 8 were there already" in resumed(server, output)


def test_an_output_of_d208c67_cannot_take_other_options_and_says_why(server, tmp_path):
    (output := tmp_path / "out.csv").write_bytes(whole := (D208C67 / "output.csv").read_bytes())
    refusal = resumed(server, output, "--retry-failed", "--max-tokens", 200, status=1)
    assert "an older release wrote it" in refusal and output.read_bytes() == whole


def test_the_failures_in_an_output_of_6abc99d_are_redone(server, tmp_path):
    (output := tmp_path / "out").write_bytes(
        whole := (RELEASED / "batch/output.jsonl").read_bytes()
    )
    arguments = (RELEASED / "batch/input.jsonl", "-o", output, "--server", server.address())
    summary = shortlist("batch", *arguments, *BATCH_FLAGS, "--retry-failed").stderr
    assert "4 answered and 3 failed; 4 were there already" in summary
    answers = [line for line in whole.splitlines() if b'"error"' not in line]
    assert [line for line in output.read_bytes().splitlines() if line in answers] == answers


def test_every_released_flag_keeps_its_variable_and_its_default(release):
    released, today = run_on(release, ROOT / "tests/support/flags.py"), flags()
    assert "serve --model" in released
    # CHANGELOG.md has the upgrade steps for two: the date is today's, and replay may be fast.
    released |= {f: [v[0], "None"] for f, v in released.items() if f.endswith(" --template-date")}
    released |= {f: [v[0], "auto"] for f, v in released.items() if f.endswith(" --replay")}
    assert {flag: today.get(flag) for flag in released} == released
