"""`pip install`, with no more of llama.cpp than we use, and its progress as it compiles.

With `--check`, it only tells whether this Python will do. So that it can, it has no syntax that is
newer than Python 3.6.
"""

import os
import platform
import re
import shlex
import subprocess
import sys
import sysconfig
from collections import deque
from pathlib import Path

_STEP = re.compile(r"^\s*\[(?:(\d+)/(\d+)| *(\d+)%)\] ")  # Ninja's, or make's.
_BUILDING = re.compile(r"Building (?:wheel|editable) for (\S+)")
_LINES_KEPT = 60


def unmet_requirement() -> str:
    """cel-expr-python has no source package, so Shortlist runs only where it has a wheel."""
    is_cpython = sys.implementation.name == "cpython"
    is_usual = is_cpython and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if not (is_usual and (3, 11) <= sys.version_info[:2] <= (3, 14)):
        return "CPython 3.11 to 3.14, and not a free-threaded build: try make PYTHON=python3.13"
    library, version = platform.libc_ver()
    has_glibc = library == "glibc" and [*map(int, version.split(".")[:2])] >= [2, 28]
    if not (has_glibc or platform.system() == "Darwin"):
        return "macOS, or Linux with glibc 2.28 or later. Alpine's musl will not do"
    if platform.machine() not in ("x86_64", "aarch64", "arm64"):
        return "an x86-64 or 64-bit Arm processor"
    return ""


def main() -> int:
    if unmet_requirement():
        sys.exit(f"Shortlist needs {unmet_requirement()}")
    if sys.argv[1:] == ["--check"]:
        return 0
    trimming = Path(__file__).resolve().with_name("llama_only.cmake")
    ours = shlex.quote(f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={trimming}")
    env = os.environ | {"CMAKE_ARGS": f"{ours} {os.environ.get('CMAKE_ARGS', '')}"}
    command = [sys.executable, "-m", "pip", "install", "--verbose", *sys.argv[1:]]
    last_lines: deque[str] = deque(maxlen=_LINES_KEPT)
    package = shown = ""
    print("Installing. The first time, llama.cpp compiles for some minutes.", flush=True)
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as pip:
        for line in pip.stdout or ():
            last_lines.append(line)
            building, step = _BUILDING.search(line), _STEP.search(line)
            if building:
                package = building[1]
            elif step:
                percent = int(step[3]) if step[3] else 100 * int(step[1]) // int(step[2])
                shown = _show(f"Compiling {package}", percent, shown)
    if pip.returncode:
        print("", "".join(last_lines), sep="\n", file=sys.stderr)
    return pip.returncode


def _show(what: str, percent: int, shown: str) -> str:
    """A terminal gets one line that changes, and a log one line for each quarter."""
    is_terminal = sys.stdout.isatty()
    text = f"{what}: {percent if is_terminal else percent // 25 * 25}%"
    if text != shown:
        print(text, end="\r" if is_terminal and percent < 100 else "\n", flush=True)
    return text


if __name__ == "__main__":
    sys.exit(main())
