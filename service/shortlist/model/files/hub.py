"""Gets a model from the Hugging Face hub, or from the hub's cache while the hub is unavailable."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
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
from shortlist.model.files import store
from shortlist.model.files.download import caches_of, fetch_blob, whole_files
from shortlist.model.files.names import (
    PREFIX,
    HubReference,
    choose_gguf,
    conversion_label,
    is_setting,
    is_side_file,
    no_model,
    part_names,
    unknown_label,
)
from shortlist.model.files.settings import Unsupported

_log = logging.getLogger(__name__)

_WEIGHTS = re.compile(r"model[^/]*\.safetensors")

_LOG_IN = "set HF_TOKEN or run `hf auth login`"


def from_hub(reference: HubReference) -> Path:
    """Asks the hub if it answers, so that the cache's contents do not change the chosen file."""
    if cached := _find_cached(reference):
        snapshot, weights = cached
        if problem := obstacle(reference, weights):
            _log.warning("using %s from the cache: %s", snapshot / weights, problem)
            if weights.endswith(".gguf"):
                return snapshot / weights
            _require_pooling(snapshot, problem)
            return store.convert_folder(snapshot, reference.name, reference.wanted)
    try:
        names = list_files(reference)
    except Unreachable as error:
        raise SetupError(f"{error}, and {_describe_cache(reference)}") from error
    if name := choose_gguf(names, reference.wanted, reference.source):
        first = download(reference, part_names(name)) / name
        store.remember(reference, first)
        return first
    return _convert(reference, names)


def converted_again(reference: HubReference, label: str, older: Path, version: int) -> Path:
    """Replaces an earlier release's conversion, if its source files are still cached."""
    snapshot, weights = _find_cached(reference) or (None, "")
    if not (snapshot and weights.endswith(".safetensors")):
        return older
    target = store.converted_path(reference.name, reference.source, label)
    try:
        store.convert_once(snapshot, target, label)
    except (SetupError, OSError) as error:
        is_damaged = isinstance(error, SetupError) and not isinstance(error, Unsupported)
        if version == store.UNCHECKED_VERSION and is_damaged:
            older.unlink(missing_ok=True)  # It came from the same bad files.
            raise
        _log.warning("using %s, which an earlier release converted: %s", older, error)
        return older
    return target


def _convert(reference: HubReference, names: Sequence[str]) -> Path:
    """Downloads the weights last, when the small files have shown no reason to refuse."""
    from shortlist.model.files.checkpoint import weight_files
    from shortlist.model.files.convert import check_settings
    from shortlist.model.files.families import expected_tensors, read_config

    place = reference.source
    if not any(map(_WEIGHTS.fullmatch, names)):
        raise no_model(names, place)
    if not conversion_label(reference.wanted):
        raise unknown_label(reference.wanted, place)
    if "config.json" not in names:
        raise SetupError(f"{place} has no config.json, which conversion needs")
    config = read_config(download(reference, ["config.json"]))
    settings = list(filter(is_setting, names))
    snapshot = download(reference, settings)
    weights = weight_files(snapshot, names, place, expected_tensors(config))
    check_settings(snapshot, config)
    snapshot = download(reference, [*settings, *weights])
    return store.conversion(snapshot, reference.name, reference.source, reference.wanted)


def _require_pooling(snapshot: Path, problem: str) -> None:
    """Transformers caches an embedding model without the files that say how to pool its states."""
    from shortlist.model.files.encoders import EncoderConfig
    from shortlist.model.files.families import read_config

    config = read_config(snapshot)
    is_embedder = isinstance(config, EncoderConfig) and not config.is_reranker
    if is_embedder and not (snapshot / "modules.json").exists():
        raise SetupError(f"{problem}, and {snapshot} lacks modules.json, which says how to pool")


def _find_cached(reference: HubReference) -> tuple[Path, str] | None:
    """Finds a cached snapshot with the whole model. Returns it and its first weights file."""
    for cache in caches_of(reference.repository):
        names = whole_files(snapshot := cache.snapshot(reference.revision))
        with suppress(SetupError):  # The hub may have files that the cache lacks.
            if name := choose_gguf(names, reference.wanted, reference.source):
                return snapshot, name
            weights = next(filter(_WEIGHTS.fullmatch, names), None)
            if weights and conversion_label(reference.wanted) and "config.json" in names:
                return snapshot, weights
    return None


def _describe_cache(reference: HubReference) -> str:
    """Lists the cached models as references, for an error message."""
    found = [
        f"{PREFIX}{reference.repository}@{snapshot.name}:{name}"
        for cache in caches_of(reference.repository)
        for snapshot in cache.snapshots()
        for name in whole_files(snapshot)
        if name.endswith(".gguf") and name == part_names(name)[0] and not is_side_file(name)
    ]
    return f"the cache has only {', '.join(found)}" if found else "no whole model of it is cached"


class Unreachable(SetupError):
    """The hub did not answer, or HF_HUB_OFFLINE is set."""


def list_files(reference: HubReference) -> list[str]:
    with _reporting(reference):
        return HfApi().list_repo_files(reference.repository, revision=reference.revision)


def download(reference: HubReference, names: Sequence[str]) -> Path:
    """Downloads the files, all from one commit, and returns their folder.

    The first file decides the commit, since a mirror may announce one that it does not serve.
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
    """Why the hub will not serve this file now, or None. Makes one brief attempt."""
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
    # A bare 401 means a missing repository. The hub's client knows that only over HTTPS.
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
