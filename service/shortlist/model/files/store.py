"""Shortlist's own cache of conversions, references and facts, and checks of files' hashes."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from shortlist.errors import SetupError
from shortlist.model.files.names import (
    HubReference,
    conversion_label,
    files_in,
    is_setting,
    is_side_file,
    parts_of,
)
from shortlist.text_files import replacing

_CONVERTER_VERSION = 3
UNCHECKED_VERSION = 1
"""The converter version that did not check the tensors, so its files may be incomplete."""

_HASH = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")


def recall(reference: HubReference) -> Path | None:
    """The file that this reference led to before, if all of its parts are still there."""
    if not (note := _note(reference)).exists():
        return None
    first = Path(note.read_text())
    # An older release may have noted a draft head in place of the model.
    if is_side_file(first.name) and not reference.wanted.endswith(first.name):
        return None
    return first if all(part.is_file() for part in parts_of(first)) else None


def remember(reference: HubReference, first: Path) -> None:
    note = _note(reference)
    note.parent.mkdir(parents=True, exist_ok=True)
    note.write_text(str(first))


def converted_path(name: str, identity: str, label: str, version: int = _CONVERTER_VERSION) -> Path:
    return _folder() / "models" / _digest(f"{version}:{identity}") / f"{name}-{label}.gguf"


def older_conversion(reference: HubReference, label: str) -> tuple[Path, int] | None:
    """The newest file that an earlier converter made for this reference, and that one's version."""
    for version in range(_CONVERTER_VERSION - 1, 0, -1):
        if (path := converted_path(reference.name, reference.source, label, version)).exists():
            return path, version
    return None


def known_conversion(name: str, identity: str, wanted: str) -> Path | None:
    """Needs none of the model's own files, so it tries both kinds of model."""
    targets = (_target(name, identity, wanted, is_encoder)[0] for is_encoder in (False, True))
    return next(filter(Path.exists, targets), None)


def conversion(folder: Path, name: str, identity: str, wanted: str) -> Path:
    """The folder's model in the wanted format, or else in the default for its kind."""
    if known := known_conversion(name, identity, wanted):
        return known
    from shortlist.model.files.families import Config, read_config

    target, label = _target(name, identity, wanted, not isinstance(read_config(folder), Config))
    convert_once(folder, target, label)
    return target


def _target(name: str, identity: str, wanted: str, is_encoder: bool) -> tuple[Path, str]:
    """Encoders are kept apart, or one kind's default format would be found for the other."""
    label = conversion_label(wanted, is_encoder=is_encoder)
    assert label
    return converted_path(name, f"encoder:{identity}" if is_encoder else identity, label), label


def convert_folder(folder: Path, name: str, wanted: str) -> Path:
    """Returns the folder's conversion, which is made again whenever an input file changes."""
    inputs = [folder / n for n in files_in(folder) if n.endswith(".safetensors") or is_setting(n)]
    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    return conversion(folder, name, str(stamp), wanted)


def convert_once(folder: Path, target: Path, label: str) -> None:
    """Creates the target atomically. Of several processes that start at once, one converts."""
    if target.exists():
        return
    from shortlist.model.files.convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print(f"Converting to {target}, once.", file=sys.stderr)
            with replacing(target, target.with_suffix(".partial")) as unfinished:
                convert(folder, unfinished, label)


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
    """The hub names a large file by its SHA-256, and a small one by its Git blob hash."""
    algorithm = "sha256" if len(etag) == 64 else "sha1"
    headers = (b"", b"blob %d\0" % path.stat().st_size)
    return any(file_hash(path, algorithm, header) == etag for header in headers)


def check_if_cached(path: Path, sha256: str = "") -> None:
    """Refuses a file in the hub's cache whose contents do not match the hash in its name.

    Passing the file's `sha256` saves reading the file again.
    """
    blob = path.parent / path.readlink() if path.is_symlink() else path
    is_cached = blob.parent.name == "blobs" and is_hash(blob.name)
    if is_cached and blob.name != sha256 and not has_hash(path, blob.name):
        raise SetupError(
            f"{path.name} is damaged: it does not have the hash that the hub gave. "
            f"Delete {path.resolve()}, so that it can be downloaded again"
        )


def known_hash(path: Path) -> str:
    """The file's SHA-256, which is computed again only after the file has changed.

    A change is detected by the file's change time, which a program cannot set back. Writes through
    a memory map do not always update that time.
    """
    stat = path.stat()
    stamp = [str(path.resolve()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return remembered(["sha256", stamp], partial(file_hash, path))


def remembered(question: object, find: Callable[[], str]) -> str:
    """What `find` answered at an earlier start. A cache that cannot be used costs only time."""
    try:
        note = _folder() / "facts" / f"{_digest(json.dumps(question))}.json"
    except RuntimeError:  # The user has no home.
        return find()
    with suppress(OSError, ValueError):
        match json.loads(note.read_bytes()):
            case {"version": 1, "answer": str(answer)}:
                return answer
    answer = find()
    with suppress(OSError):
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(json.dumps({"version": 1, "question": question, "answer": answer}))
    return answer


def file_hash(path: Path, algorithm: str = "sha256", header: bytes = b"") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, header)).hexdigest()
