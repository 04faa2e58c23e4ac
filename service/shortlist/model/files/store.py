"""Shortlist's own cache of conversions and resolved references, and checks of files' hashes."""

import hashlib
import os
import re
import sys
from pathlib import Path

from filelock import FileLock

from shortlist.errors import SetupError
from shortlist.model.files.names import HubReference, is_setting, is_side_file, parts_of

_CONVERTER_VERSION = 2
UNCHECKED_VERSION = 1
"""That converter took whatever tensors it found, so its files may not be whole."""

_HASH = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")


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


def convert_folder(folder: Path, name: str) -> Path:
    """Converts again whenever one of the inputs has changed."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    inputs = [path for path in files if path.suffix == ".safetensors" or is_setting(path.name)]
    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    target = converted_path(name, str(stamp))
    convert_once(folder, target)
    return target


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


def is_hash(etag: str) -> bool:
    return bool(_HASH.fullmatch(etag))


def has_hash(path: Path, etag: str) -> bool:
    """A large file is named by the hash of its bytes, and a small one as Git names a blob."""
    algorithm = "sha256" if len(etag) == 64 else "sha1"
    headers = (b"", b"blob %d\0" % path.stat().st_size)
    return any(file_hash(path, algorithm, header) == etag for header in headers)


def check_if_cached(path: Path, sha256: str = "") -> None:
    """Refuses a file of the hub's cache that is not what its name says, whoever put it there.

    A caller who has the file's `sha256` saves reading it again.
    """
    blob = path.parent / path.readlink() if path.is_symlink() else path
    is_cached = blob.parent.name == "blobs" and is_hash(blob.name)
    if is_cached and blob.name != sha256 and not has_hash(path, blob.name):
        raise SetupError(
            f"{path.name} is damaged: it does not have the hash that the hub gave. "
            f"Delete {path.resolve()}, so that it can be downloaded again"
        )


def file_hash(path: Path, algorithm: str = "sha256", header: bytes = b"") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()
