"""The hub names each file by its hash, and so does its cache."""

import hashlib
import re
from pathlib import Path

from shortlist.errors import SetupError

_HASH = re.compile(r"[0-9a-f]{64}|[0-9a-f]{40}")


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
