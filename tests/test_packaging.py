"""Installs outside the checkout. The dependencies are borrowed, to spare compiling llama.cpp."""

import json
import sys
import sysconfig
from pathlib import Path

import pytest

from harness.browser import chromium
from harness.reviewing import reviewing, shown_text, turn
from harness.servers import ROOT
from tests.support.tools import require, run, skip_outside_ci

pytestmark = pytest.mark.slow


def environment(folder):
    run(sys.executable, "-m", "venv", folder / "venv")
    return folder / "venv/bin"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_command_and_its_review_page_work_when_installed(origin, model_path, tmp_path):
    if origin == "git":
        require("git")
        if not (ROOT / ".git").exists():
            skip_outside_ci("needs a git checkout")
        target = f"git+{ROOT.as_uri()}"
    else:
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        (target,) = tmp_path.glob("*.whl")
    bin = environment(tmp_path)
    run(bin / "pip", "install", "--no-deps", target)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    arguments = ("Is ice cold?", "-n", 4, "--regex", "yes|no", "--json", "--model", model_path)
    done = run(bin / "shortlist", "generate", *arguments, cwd=tmp_path)
    assert json.loads(done.stdout)["best"]["text"] in ("yes", "no")
    where = run(bin / "python", "-c", "import shortlist; print(shortlist.__file__)", cwd=tmp_path)
    assert Path(where.stdout).is_relative_to(packages)
    (tmp_path / "in.csv").write_text("prompt\nIs ice cold?\n")
    arguments = ("in.csv", "--regex", "yes|no", "--model", model_path)
    require("chromium")
    with (
        reviewing(tmp_path, *arguments, command=[bin / "shortlist"]) as (_, address),
        chromium() as browser,
    ):
        tab = browser.open(address)
        assert shown_text(tab) == "Is ice cold?"
        turn(tab)
    assert json.loads((tmp_path / "in.labels.jsonl").read_text())["expected"] in ("yes", "no")


def test_the_client_installs_alone_with_nothing_to_compile(server, tmp_path):
    bin = environment(tmp_path)
    run(bin / "pip", "install", "--only-binary", ":all:", ROOT / "clients/python")
    program = (
        "import sys; from shortlist_client import Client;"
        "print(Client(sys.argv[1]).generate('a', regex='b').text)"
    )
    assert run(bin / "python", "-c", program, server.address(), cwd=tmp_path).stdout == "b\n"
    assert "llama" not in run(bin / "pip", "list").stdout


def test_a_missing_prerequisite_is_named():
    require("make")
    done = run("make", "--always-make", "install", "PYTHON=python2.0", cwd=ROOT, status=2)
    assert "python2.0 is needed" in done.stderr
