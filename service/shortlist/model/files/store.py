"""Our own cache: conversions, and a note of the file that each reference led to."""

import hashlib
import os
import sys
from pathlib import Path

from filelock import FileLock

from shortlist.model.files.choose import is_side_file
from shortlist.model.files.parts import parts_of
from shortlist.model.files.reference import HubReference

_CONVERTER_VERSION = 2
UNCHECKED_VERSION = 1
"""That converter took whatever tensors it found, so its files may not be whole."""


def recall(reference: HubReference) -> Path | None:
    if not (note := _note(reference)).exists():
        return None
    first = Path(note.read_text())
    # Notes outlive upgrades, and an old one may have taken a draft head for its quant.
    if is_side_file(first.name) and not reference.wanted.endswith(first.name):
        return None
    return first if all(part.is_file() for part in parts_of(first)) else None


def remember(reference: HubReference, first: Path) -> None:
    note = _note(reference)
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(str(first))


def converted_path(name: str, identity: str, version: int = _CONVERTER_VERSION) -> Path:
    return _folder() / "models" / _digest(f"{version}:{identity}") / f"{name}-Q8_0.gguf"


def convert_once(folder: Path, target: Path) -> None:
    """The target appears whole or not at all, however the process ends and whoever else starts."""
    if target.exists():
        return
    from shortlist.model.files.convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    with FileLock(target.with_suffix(".lock")):
        if target.exists():
            return
        print(f"Converting to {target}, once.", file=sys.stderr)
        try:
            convert(folder, partial)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _note(reference: HubReference) -> Path:
    return _folder() / "downloads" / _digest(f"{reference.source}:{reference.wanted}")


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _folder() -> Path:
    if chosen := os.environ.get("SHORTLIST_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shortlist"
