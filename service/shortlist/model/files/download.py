"""Resumable downloads into the Hugging Face cache, which llama-server shares.

The hub's client restarts an interrupted download, and checks only a file's length. So this module
downloads each blob and checks its hash, and the client only makes the links to it.
"""

import errno
import os
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

from huggingface_hub import HfFileMetadata, constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get, xet_get
from huggingface_hub.utils import WeakFileLock, build_hf_headers  # type: ignore[attr-defined]

from shortlist.errors import SetupError
from shortlist.model.files.names import missing_parts
from shortlist.model.files.store import has_hash, is_hash

_LOCK_SECONDS = 0.05
"""With a timeout of 0, the hub client's lock gives up before it has tried."""


@dataclass(frozen=True)
class RepositoryCache:
    root: Path
    repository: str

    @property
    def folder(self) -> Path:
        return self.root / f"models--{self.repository.replace('/', '--')}"

    def snapshot(self, revision: str) -> Path:
        """The folder of the revision's files, which may not exist."""
        ref = self.folder / "refs" / revision
        return self.folder / "snapshots" / (ref.read_text().strip() if ref.is_file() else revision)

    def snapshots(self) -> list[Path]:
        return sorted(self.folder.glob("snapshots/*"))

    def blob(self, etag: str) -> Path:
        return self.folder / "blobs" / etag

    def partial(self, etag: str) -> Path:
        """The path of an unfinished download, named so that `hf cache` counts and prunes it."""
        return self.blob(f"{etag}.incomplete")

    def partials(self) -> list[Path]:
        return sorted(self.folder.glob("blobs/*.incomplete"))

    def lock(self, etag: str, timeout: float | None = None) -> AbstractContextManager[object]:
        """The lock that the hub's client holds while it downloads this blob."""
        locks = self.root / ".locks" / self.folder.name
        locks.mkdir(parents=True, exist_ok=True)
        return WeakFileLock(locks / f"{etag}.lock", timeout=timeout)

    def discard(self, partial: Path) -> None:
        """Deletes an unfinished download, unless it is in use or we may not delete it."""
        with suppress(OSError), self.lock(partial.name.partition(".")[0], _LOCK_SECONDS):
            partial.unlink()


def caches_of(repository: str) -> list[RepositoryCache]:
    """The hub client's cache, and then llama-server's if LLAMA_CACHE has moved that."""
    roots = filter(None, [constants.HF_HUB_CACHE, os.environ.get("LLAMA_CACHE")])
    return [RepositoryCache(Path(root).expanduser().resolve(), repository) for root in roots]


def whole_files(snapshot: Path) -> list[str]:
    """The names of a snapshot's files, without dead links and incomplete split models."""
    names = {
        path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()
    }
    return sorted(name for name in names if not missing_parts(name, names))


def fetch_blob(cache: RepositoryCache, revision: str, name: str) -> None:
    """Downloads a file's blob into the cache, and deletes the repository's abandoned downloads."""
    url = hf_hub_url(cache.repository, name, revision=revision)
    remote = get_hf_file_metadata(url, retry_on_errors=True)
    if not (remote.etag and remote.commit_hash):
        return  # The server is not a hub, which the hub's client will report.
    etag, blob, partial = remote.etag, cache.blob(remote.etag), cache.partial(remote.etag)
    if blob.exists() or (cache.snapshot(remote.commit_hash) / name).exists():
        if partial in cache.partials():  # Another tool finished first.
            cache.discard(partial)
        return
    for other in cache.partials():
        if other != partial:
            cache.discard(other)
    if not is_hash(etag):
        return  # A mirror that gives no hash leaves only the length, which the client checks.
    try:
        with cache.lock(etag):
            if not blob.exists():
                _complete(partial, remote, etag, name)
                partial.replace(blob)
    except FileNotFoundError:
        if not blob.exists():  # Where locks fail, another process may have finished it.
            raise


def _complete(partial: Path, remote: HfFileMetadata, etag: str, name: str) -> None:
    """Finishes a download. If resuming gives the wrong hash, starts once more from the top."""
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    can_resume = 0 < partial.stat().st_size <= (remote.size or 0) and not _needs_xet(remote)
    try:
        for resumes in [True, False] if can_resume else [False]:
            if not resumes:
                os.truncate(partial, 0)
            _transfer(remote, partial, name)
            if has_hash(partial, etag):
                return
    except OSError as error:
        if error.errno in (None, errno.ENOENT):  # The hub's errors are OSErrors too.
            raise
        partial.unlink(missing_ok=True)  # Frees the space, in case the disk is full.
        raise SetupError(f"cannot write {name} to {partial.parent}: {error.strerror}") from error
    partial.unlink()
    raise SetupError(
        f"{name} was damaged on its way from {constants.ENDPOINT}: it does not have the hash that "
        "the hub gave, and was not kept"
    )


def _needs_xet(remote: HfFileMetadata) -> bool:
    """Xet is faster and takes any size, but cannot resume."""
    is_huge = (remote.size or 0) > constants.MAX_HTTP_DOWNLOAD_SIZE
    has_xet = remote.xet_file_data is not None and not constants.HF_HUB_DISABLE_XET
    return has_xet and (is_huge or constants.HF_XET_HIGH_PERFORMANCE)


def _transfer(remote: HfFileMetadata, partial: Path, name: str) -> None:
    """Downloads the bytes that the partial file still lacks."""
    # Not append mode: where locks fail, as on some NFS, two processes must write the same offsets.
    with partial.open("r+b") as file:
        if remote.xet_file_data and _needs_xet(remote):
            xet_get(
                incomplete_path=partial,
                xet_file_data=remote.xet_file_data,
                headers=build_hf_headers(),
                expected_size=remote.size,
                displayed_filename=name,
            )
        else:
            # Any other host has a signed address, and must not see the token.
            hubs = (urljoin(constants.ENDPOINT, "/"), constants.HUGGINGFACE_CO_URL_HOME)
            http_get(
                remote.location,
                file,
                resume_size=file.seek(0, os.SEEK_END),
                expected_size=remote.size,
                headers=build_hf_headers(token=None if remote.location.startswith(hubs) else False),
                displayed_filename=name,
            )
        file.flush()
        os.fsync(file.fileno())
