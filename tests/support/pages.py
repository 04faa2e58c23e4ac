"""The README and the docs, whose examples the tests run."""

import re
import shlex
import sys
from contextlib import ExitStack
from dataclasses import dataclass

from harness.servers import MODEL, ROOT, SMOLLM3, Process, free_port
from tests.support.tools import ENVIRONMENT, require, run

GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

_WITH_OUTPUT = re.compile(BLOCK.pattern + r"(?:\s*^```text\n(.*?)^```)?", BLOCK.flags)
# The demo runs. The rest would run this suite again, take an hour, or change the environment.
_DRY_RUNS = re.compile(r"^(make (?!demo)|pip install )", re.MULTILINE)
_READY_LINES = {"shortlist serve": '"event": "ready"', "shortlist review": "http://127.0.0.1:"}
"""The commands that run until they are interrupted. Each must have a block to itself."""
_GRPC, _HTTP = "127.0.0.1:50051", "127.0.0.1:8080"
_ADDRESS = r"\d+\.\d+\.\d+\.\d+:\d+"
_PORT_OR_TIME = rf"{_ADDRESS}|\d\d:\d\d:[\d.]+|\d[\d.]* ?(?:ms|s|seconds)\b"
_SCORE, _SCORE_TOLERANCE = r"\d+\.\d+(?:e-\d+)?", 0.03


@dataclass(frozen=True)
class Example:
    code: str
    printed: str
    shown: str
    """The text block that directly follows the code, or nothing."""


def name_of(page):
    return str(page.relative_to(ROOT))


def run_page(page, folder, server=None, model=None):
    """Runs each block in order in `folder`, and fails if one does.

    A running `server` and its `model` stand in for the page's own. Without them the page runs as
    written, but on free ports, and a server that it starts stays up to the end.
    """
    for name in ("examples", "proto"):
        (folder / name).symlink_to(ROOT / name)
    env = {"SHORTLIST": str(ROOT)}
    swaps = {address: _free_address() for address in (_GRPC, _HTTP)}
    if server:
        env |= {"SHORTLIST_SERVER": server.address(), "SHORTLIST_MODEL": str(model)}
        swaps = {_GRPC: server.address(), _HTTP: server.address("http")}
        swaps |= dict.fromkeys((MODEL, SMOLLM3), str(model))
        swaps["shortlist.local()"] = f"shortlist.local({str(model)!r})"
    examples = []
    with ExitStack() as servers:
        for language, written, shown in _WITH_OUTPUT.findall(page.read_text()):
            if language == "text":
                continue
            code = written
            for old, new in swaps.items():
                code = code.replace(old, new)
            command = " ".join(code.split()[:2])
            if command not in _READY_LINES:
                printed = _run(language, code, env, folder, as_written=not server)
            elif command == "shortlist serve" and not server:
                listening = env | {"SHORTLIST_LISTEN": swaps[_GRPC]}
                printed = _start(command, code, listening, folder, servers)
            else:
                code = re.sub(_ADDRESS, lambda _: _free_address(), code)
                listening = env | {"SHORTLIST_LISTEN": "127.0.0.1:0"}
                with ExitStack() as briefly:
                    printed = _start(command, code, listening, folder, briefly)
            examples.append(Example(written, printed, shown))
    return examples


def _free_address():
    return f"127.0.0.1:{free_port()}"


def _start(command, code, env, folder, stack):
    script = f"cd {shlex.quote(str(folder))}; exec {code}"
    process = stack.enter_context(Process(["bash", "-c", script], ENVIRONMENT | env))
    process.wait_for(lambda: _READY_LINES[command] in process.log)
    return process.log


def _run(language, code, env, folder, as_written):
    if language == "python":
        done = run(sys.executable, "-c", code, cwd=folder, status=None)
        # A smaller model may find no answer that passes the page's checks.
        is_excused = not as_written and ".NoValidCandidate: " in done.stderr
        assert done.returncode == 0 or is_excused, done.stdout + done.stderr
    elif language == "js":
        done = run("node", "--input-type=module", "-e", code, cwd=folder)
    else:
        assert language == "sh", f"cannot run {language!r}"
        require(*re.findall(r"^(grpcurl|curl|make)\b", code, re.MULTILINE))
        code = _DRY_RUNS.sub(r"\1--dry-run ", code)
        code = re.sub(r"(?m)^(?=make )", f"cd {shlex.quote(str(ROOT))}; ", code)
        code = code.replace("source .venv", f"source {shlex.quote(str(ROOT))}/.venv")
        code = f"exec 2>&1\n{code}" if as_written else code  # In the order of a terminal.
        done = run("bash", "-euo", "pipefail", "-c", code, env=env, cwd=folder)
    return done.stdout + done.stderr


def is_in(shown, printed):
    """`...` matches anything. Spacing, ports, times and the last digits of a score may differ."""
    pattern, scores = "", []
    for part in re.split(rf"(\s*\.\.\.\s*|\s+|{_PORT_OR_TIME}|{_SCORE})", shown.strip()):
        if part.strip() == "...":
            pattern += ".*?"
        elif part.isspace():
            pattern += r"\s+"
        elif re.fullmatch(_PORT_OR_TIME, part):
            pattern += f"(?:{_PORT_OR_TIME})"
        elif re.fullmatch(_SCORE, part):
            pattern += f"({_SCORE})"
            scores.append(float(part))
        else:
            pattern += re.escape(part)
    return any(
        all(
            abs(float(number) - score) <= _SCORE_TOLERANCE
            for number, score in zip(found.groups(), scores, strict=True)
        )
        for found in re.finditer(rf"(?<!\w){pattern}(?!\w)", printed, re.DOTALL)
    )
