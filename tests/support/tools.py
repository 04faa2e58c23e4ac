"""Runs the `shortlist` command, and other programs."""

import os
import pty
import shutil
import subprocess
import sys
import warnings
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

import pytest
import typer

from shortlist.cli.app import main
from shortlist.errors import SetupError
from shortlist.model.files.locate import locate

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith("SHORTLIST_")},
    **{name: os.environ[name] for name in ["SHORTLIST_CACHE_DIR"] if name in os.environ},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}
_STREAMS = {"stdin": "strict", "stdout": "strict", "stderr": "backslashreplace"}
"""How Python handles text that a standard stream cannot encode."""


def skip_outside_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*programs):
    for program in programs:
        if not shutil.which(program, path=ENVIRONMENT["PATH"]):
            skip_outside_ci(f"needs {program}")


def require_model(name):
    """Only a model that cannot be fetched is skipped."""
    try:
        locate(name)
    except SetupError as error:
        if "convert" in str(error) or "damaged" in str(error):
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")


def run(*command, env=None, status=0, **options):
    """Checks the exit status, unless `status` is None."""
    done = subprocess.run(
        [str(part) for part in command],
        env=ENVIRONMENT | (env or {}),
        capture_output=True,
        encoding="utf-8",
        **options,
    )
    return _checked(done, status)


def _checked(done, status):
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done


def shortlist_process(*arguments, **options):
    """Runs the command in a process of its own, which takes over half a second to start.

    It is for `serve`, pipes, limits on resources, and what native code or an import does.
    """
    return run(sys.executable, "-m", "shortlist", *arguments, **options)


def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    env = ENVIRONMENT | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    command = [sys.executable, "-m", "shortlist", *arguments]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 65536):
                shown += data
    os.close(ours)
    return shown.decode()


_built_once = cache(typer.main.get_command)


def shortlist(*arguments, env=None, cwd=None, status=0):
    """Runs the command in this process, and returns what `run` would."""
    command = ["shortlist", *map(str, arguments)]
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        stack.enter_context(warnings.catch_warnings())
        for name in os.environ.keys() - ENVIRONMENT.keys():
            if name.startswith("SHORTLIST_"):
                patch.delenv(name)
        for name, value in (env or {}).items():
            patch.setenv(name, value)
        if cwd:
            patch.chdir(cwd)
        for name, errors in _STREAMS.items():  # Files, as the command uses their descriptors too.
            file = stack.enter_context(TemporaryFile("w+", encoding="utf-8", errors=errors))
            patch.setattr(sys, name, file)
        patch.setattr(sys, "argv", command)
        patch.setattr(typer.main, "get_command", _built_once)
        with pytest.raises(SystemExit) as ended:
            main()
        printed = [_written_to(file) for file in (sys.stdout, sys.stderr)]
    return _checked(subprocess.CompletedProcess(command, ended.value.code or 0, *printed), status)


def _written_to(file):
    file.seek(0)
    return file.read()
