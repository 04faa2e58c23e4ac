"""Reads text files as people save them, and replaces files atomically.

A text file may be UTF-8, UTF-16 or UTF-32, with or without a BOM, and with any line ends.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shortlist.errors import SetupError, naming_file

STANDARD_STREAM = Path("-")


def read_text(path: Path) -> str:
    """The path `-` is standard input."""
    with naming_file("read", path):
        data = sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data[:4]))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: not UTF-8 or UTF-16; save it as UTF-8") from error
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_trimmed(path: Path) -> str:
    """Reads a text without the blank lines at either end."""
    lines = read_text(path).split("\n")
    filled = [place for place, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]


@contextmanager
def replacing(path: Path, temporary: Path) -> Iterator[Path]:
    """Moves `temporary` over `path` once the block has written it. A crash leaves old or new."""
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
