"""The Hugging Face cache, whose layout the hub's client and llama-server share."""

import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

from shortlist.model.files.parts import missing_parts

_BRIEFLY = 0.05
"""Seconds. With none at all, the client's lock gives up before it has tried."""


@dataclass(frozen=True)
class RepositoryCache:
    root: Path
    repository: str

    @property
    def folder(self) -> Path:
        return self.root / f"models--{self.repository.replace('/', '--')}"

    def snapshot(self, revision: str) -> Path:
        """Where the revision's files are, if any are cached."""
        ref = self.folder / "refs" / revision
        return self.folder / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)

    def snapshots(self) -> list[Path]:
        return sorted(self.folder.glob("snapshots/*"))

    def blob(self, etag: str) -> Path:
        return self.folder / "blobs" / etag

    def partial(self, etag: str) -> Path:
        """Named so that `hf cache` counts and prunes it."""
        return self.blob(f"{etag}.incomplete")

    def partials(self) -> list[Path]:
        return sorted(self.folder.glob("blobs/*.incomplete"))

    def lock(self, etag: str, timeout: float | None = None) -> AbstractContextManager[object]:
        """The one that the client holds while it downloads that blob."""
        locks = self.root / ".locks" / self.folder.name
        locks.mkdir(parents=True, exist_ok=True)
        return WeakFileLock(locks / f"{etag}.lock", timeout=timeout)

    def discard(self, partial: Path) -> None:
        """Unless a process is still writing it, or it is not ours to delete."""
        with suppress(OSError), self.lock(partial.name.partition(".")[0], _BRIEFLY):
            partial.unlink()


def caches_of(repository: str) -> list[RepositoryCache]:
    """The client's, and then llama-server's if that has been moved."""
    roots = filter(None, [constants.HF_HUB_CACHE, os.environ.get("LLAMA_CACHE")])
    return [RepositoryCache(Path(root).expanduser().resolve(), repository) for root in roots]


def whole_files(snapshot: Path) -> list[str]:
    """Their names in the repository, less dead links and split models that lack a part."""
    names = {
        path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()
    }
    return sorted(name for name in names if not missing_parts(name, names))
