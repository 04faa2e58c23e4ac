"""Downloads that go on where they stopped, however the process ended.

The hub's client starts each download in a new file, which a killed process leaves behind. So we
put the blob in its cache, with its own HTTP transfer, and leave it only the links to make.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urljoin

from huggingface_hub import HfFileMetadata, constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from shortlist.errors import SetupError
from shortlist.model.files.hub_cache import RepositoryCache

_SHA256 = re.compile(r"[0-9a-f]{64}")


def fetch_blob(cache: RepositoryCache, revision: str, name: str) -> None:
    """Also clears away the repository's abandoned downloads."""
    url = hf_hub_url(cache.repository, name, revision=revision)
    remote = get_hf_file_metadata(url, retry_on_errors=True)
    if not (remote.etag and remote.commit_hash):
        return  # The client explains that this is no hub.
    etag, blob, partial = remote.etag, cache.blob(remote.etag), cache.partial(remote.etag)
    if blob.exists() or (cache.snapshot(remote.commit_hash) / name).exists():
        if partial in cache.partials():  # Another tool finished first.
            cache.discard(partial)
        return
    resumable = _is_resumable(remote)
    for other in cache.partials():
        if other != partial or not resumable:
            cache.discard(other)
    if resumable:
        with cache.lock(etag):
            if not blob.exists():
                _complete(partial, remote, name)
                with suppress(FileNotFoundError):  # Where locks fail, a rival may have moved it.
                    partial.replace(blob)


def _is_resumable(remote: HfFileMetadata) -> bool:
    """Only a hash can vouch for old bytes. The rest is for Xet, which cannot resume."""
    return (
        bool(_SHA256.fullmatch(remote.etag or ""))
        and 0 < (remote.size or 0) <= constants.MAX_HTTP_DOWNLOAD_SIZE
        and not constants.HF_XET_HIGH_PERFORMANCE
    )


def _complete(partial: Path, remote: HfFileMetadata, name: str) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    try:
        # Not in append mode: where locks fail, as on some NFS mounts, rivals then write the
        # same bytes to the same places.
        with partial.open("r+b") as file:
            if 0 < file.seek(0, os.SEEK_END) <= (remote.size or 0):
                _transfer(remote, file, name)
                file.seek(0)
                if hashlib.file_digest(file, "sha256").hexdigest() == remote.etag:
                    return
            if file.tell():
                file.truncate(file.seek(0))
            _transfer(remote, file, name)
    except OSError as error:
        if error.errno is None:  # The hub's errors are OSErrors too.
            raise
        partial.unlink(missing_ok=True)  # Or a full disk would stay full.
        raise SetupError(f"cannot write {name} to {partial.parent}: {error.strerror}") from error


def _transfer(remote: HfFileMetadata, file: BinaryIO, name: str) -> None:
    """From the file's position to its end."""
    # Any other host has a signed address, and must not see the token.
    hubs = (urljoin(constants.ENDPOINT, "/"), constants.HUGGINGFACE_CO_URL_HOME)
    http_get(
        remote.location,
        file,
        resume_size=file.tell(),
        expected_size=remote.size,
        headers=build_hf_headers(token=None if remote.location.startswith(hubs) else False),
        displayed_filename=name,
    )
    file.flush()
    os.fsync(file.fileno())
