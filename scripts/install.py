"""`pip install`, with no more of llama.cpp than we use, and its progress as it compiles."""

import os
import re
import shlex
import subprocess
import sys
from collections import deque
from pathlib import Path

_STEP = re.compile(r"^\s*\[(?:(\d+)/(\d+)| *(\d+)%)\] ")  # Ninja's, or make's.
_BUILDING = re.compile(r"Building (?:wheel|editable) for (\S+)")
_LINES_KEPT = 60


def main() -> int:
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
            if building := _BUILDING.search(line):
                package = building[1]
            elif step := _STEP.search(line):
                percent = int(step[3]) if step[3] else 100 * int(step[1]) // int(step[2])
                shown = _show(f"Compiling {package}", percent, shown)
    if pip.returncode:
        print("", "".join(last_lines), sep="\n", file=sys.stderr)
    return pip.returncode


def _show(what: str, percent: int, shown: str) -> str:
    """A terminal gets one line that changes, and a log one line for each quarter."""
    is_terminal = sys.stdout.isatty()
    if (text := f"{what}: {percent if is_terminal else percent // 25 * 25}%") != shown:
        print(text, end="\r" if is_terminal and percent < 100 else "\n", flush=True)
    return text


if __name__ == "__main__":
    sys.exit(main())
