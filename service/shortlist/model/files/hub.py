"""The Hugging Face hub: listing, downloading, and what to do when it refuses."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import (
    HfApi,
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
)
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from shortlist.errors import SetupError
from shortlist.model.files.hub_cache import caches_of
from shortlist.model.files.reference import HubReference
from shortlist.model.files.resume import fetch_blob

_LOG_IN = "set HF_TOKEN or run `hf auth login`"


class Unreachable(SetupError):
    """The hub gave no answer, or was not to be asked."""


def list_files(reference: HubReference) -> list[str]:
    with _reporting(reference):
        return HfApi().list_repo_files(reference.repository, revision=reference.revision)


def download(reference: HubReference, names: Sequence[str]) -> Path:
    """Returns the folder that holds the files, all of one commit.

    That is the commit of the first file, since a mirror may announce one that it does not serve.
    """
    repository, revision = reference.repository, reference.revision
    caches = caches_of(repository)
    cache = next((c for c in caches if (c.snapshot(revision) / names[0]).exists()), caches[0])
    with _reporting(reference):
        for name in names:
            fetch_blob(cache, revision, name)
            path = hf_hub_download(repository, name, revision=revision, cache_dir=cache.root)
            snapshot = Path(path).parents[name.count("/")]
            revision = snapshot.name
    return snapshot


def obstacle(reference: HubReference, name: str) -> str | None:
    """Why the hub will not serve that file now. Unlike a download, it tries once and briefly."""
    try:
        url = hf_hub_url(reference.repository, name, revision=reference.revision)
        get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.RemoteEntryNotFoundError:
        return None  # The hub is there, and has other files now.
    except Exception as error:
        return _explain(error, reference)
    return None


@contextmanager
def _reporting(reference: HubReference) -> Iterator[None]:
    try:
        yield
    except SetupError:
        raise
    except Exception as error:  # The client lets its HTTP library's errors through.
        silent = isinstance(error, errors.OfflineModeIsEnabled | httpx.TransportError)
        message = f"cannot get {reference.source} from the hub: {_explain(error, reference)}"
        raise (Unreachable if silent else SetupError)(message) from error


def _explain(error: Exception, reference: HubReference) -> str:
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    if isinstance(error, errors.HfHubHTTPError) and (advice := _advise(error, reference)):
        return advice
    cause = next(iter(str(error).strip().splitlines()), type(error).__name__)
    if isinstance(error, httpx.TransportError):
        return f"no answer from {constants.ENDPOINT} ({cause})"
    return cause


def _advise(error: errors.HfHubHTTPError, reference: HubReference) -> str | None:
    page = f"{constants.ENDPOINT}/{reference.repository}"
    has_token = "authorization" in error.response.request.headers
    # The client takes a bare 401 for a missing repository only over HTTPS, and we always do.
    unauthorized = error.response.status_code == HTTPStatus.UNAUTHORIZED
    if has_token and unauthorized:
        return f"the token is wrong or has expired; to replace it, {_LOG_IN}"
    if isinstance(error, errors.GatedRepoError):
        if has_token:
            return f"it is gated, and the token's account has no access; ask for it at {page}"
        return f"it is gated; ask for access at {page}, and then {_LOG_IN}"
    if unauthorized or isinstance(error, errors.RepositoryNotFoundError):
        if has_token:
            return "there is no such repository, or it is private and the token may not read it"
        return f"there is no such repository, or it is private; if so, {_LOG_IN}"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no branch, tag or commit {reference.revision}"
    return None
