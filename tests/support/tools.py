"""Other programs that tests run."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("SHORTLIST_")},
    **{name: os.environ[name] for name in ["SHORTLIST_CACHE_DIR"] if name in os.environ},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=ENVIRONMENT["PATH"]):
            skip_outside_ci(f"needs {program}")


def run(*command, env=None, status=0, **options):
    """Checks the exit status, unless `status` is None."""
    done = subprocess.run(
        [str(part) for part in command],
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        encoding="utf-8",
        **options,
    )
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def shortlist(*arguments, **options):
    return run(sys.executable, "-m", "shortlist", *arguments, **options)
