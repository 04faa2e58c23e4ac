"""The install and the demo."""

import json
import re
import sys

import pytest

from harness.servers import ROOT
from tests.support.tools import run

pytestmark = pytest.mark.slow

BACKEND = """
import os, sys
print("[1/4] cc a.c", "[2/4] cc b.c", "[ 60%] Building C", os.environ["CMAKE_ARGS"], sep="\\n")
sys.exit("error: no compiler")
"""


def test_the_piped_demo_fits_a_screen_and_its_command_replays_it(model_path, server):
    env = {"SHORTLIST_MODEL": str(model_path), "SHORTLIST_SERVER": server.address()}
    shown = run(sys.executable, ROOT / "scripts/demo.py", "--seed", 1, env=env).stdout
    assert len(shown.splitlines()) <= 24
    command = shown.partition("To replay them:\n")[2].rstrip().replace(".venv/bin/", "")
    replayed = run("sh", "-c", f"{command} --json", env=env, cwd=ROOT, status=None).stdout
    listed = re.findall(r"(?m)^ ?(\d+) (pass|fail) (.*)", shown)
    assert len(listed) > 1 and sorted(
        (verdict == "pass", text) for times, verdict, text in listed for _ in range(int(times))
    ) == sorted((each["valid"], each["text"]) for each in json.loads(replayed)["candidates"])


def test_an_install_shows_its_progress_and_why_it_failed(tmp_path):
    (tmp_path / "backend.py").write_text(BACKEND)
    (tmp_path / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    arguments = (ROOT / "scripts/install.py", "--no-build-isolation", tmp_path)
    done = run(sys.executable, *arguments, env={"CMAKE_ARGS": "-DOWN=1"}, status=None)
    assert re.findall(r"\d+%", done.stdout) == ["25%", "50%"] and done.returncode
    assert "llama_only.cmake -DOWN=1" in done.stderr and "error: no compiler" in done.stderr
