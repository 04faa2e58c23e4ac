"""Reads text files as people save them: UTF-8, 16 or 32, with or without a BOM, any line ends."""

import json
import sys
from pathlib import Path

from shortlist.errors import SetupError, naming_file

STANDARD_STREAM = Path("-")


def encoding_of(start: bytes) -> str:
    """From the first four bytes. JSON's rule suits any text that starts with an ASCII character."""
    return json.detect_encoding(start[:4])


def read_text(path: Path) -> str:
    """The path `-` is standard input."""
    with naming_file("read", path):
        data = sys.stdin.buffer.read() if path == STANDARD_STREAM else path.read_bytes()
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{path}, line {line}: not UTF-8 or UTF-16; save it as UTF-8") from error
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_trimmed(path: Path) -> str:
    """Without the blank lines at either end."""
    lines = read_text(path).split("\n")
    filled = [place for place, line in enumerate(lines) if line.strip()]
    return "\n".join(lines[filled[0] : filled[-1] + 1]) if filled else ""


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n") if line.strip()]
