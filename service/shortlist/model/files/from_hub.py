"""The model in a repository: from the hub, or from the cache while the hub will not serve it."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from shortlist.errors import SetupError
from shortlist.model.files import hub, store
from shortlist.model.files.choose import choose_gguf, is_setting, is_side_file, no_model
from shortlist.model.files.from_folder import convert_folder
from shortlist.model.files.hub_cache import caches_of, whole_files
from shortlist.model.files.parts import part_names
from shortlist.model.files.reference import PREFIX, HubReference

_log = logging.getLogger(__name__)

_WEIGHTS = re.compile(r"model[^/]*\.safetensors")


def from_hub(reference: HubReference) -> Path:
    """The hub decides if it can, so that what else is cached does not change the choice."""
    if cached := _find_cached(reference):
        snapshot, weights = cached
        if obstacle := hub.obstacle(reference, weights):
            _log.warning("using %s from the cache: %s", snapshot / weights, obstacle)
            is_gguf = weights.endswith(".gguf")
            return snapshot / weights if is_gguf else convert_folder(snapshot, reference.name)
    try:
        names = hub.list_files(reference)
    except hub.Unreachable as error:
        raise SetupError(f"{error}, and {_describe_cache(reference)}") from error
    if name := choose_gguf(names, reference.wanted, reference.source):
        first = hub.download(reference, part_names(name)) / name
        store.remember(reference, first)
        return first
    return _convert(reference, names)


def converted_again(reference: HubReference, unchecked: Path) -> Path:
    """Replaces an earlier release's conversion, if what it was made from is still cached."""
    snapshot, weights = _find_cached(reference) or (None, "")
    if not (snapshot and weights.endswith(".safetensors")):
        return unchecked
    target = store.converted_path(reference.name, reference.source)
    try:
        store.convert_once(snapshot, target)
    except SetupError:
        unchecked.unlink(missing_ok=True)  # It was made from the same files.
        raise
    return target


def _convert(reference: HubReference, names: Sequence[str]) -> Path:
    from shortlist.model.files.checkpoint import weight_files
    from shortlist.model.files.convert import read_config

    place = reference.source
    if not any(map(_WEIGHTS.fullmatch, names)):
        raise no_model(names, place)
    if not reference.allows_conversion:
        raise SetupError(f"{place} has no GGUF model, and conversion gives only Q8_0")
    if "config.json" not in names:
        raise SetupError(f"{place} has no config.json, which conversion needs")
    read_config(hub.download(reference, ["config.json"]))  # Refuses before the large download.
    target = store.converted_path(reference.name, reference.source)
    settings = list(filter(is_setting, names))
    weights = weight_files(hub.download(reference, settings), names, place)
    store.convert_once(hub.download(reference, [*settings, *weights]), target)
    return target


def _find_cached(reference: HubReference) -> tuple[Path, str] | None:
    """A snapshot with all that the reference needs, and the name of its first file of weights."""
    for cache in caches_of(reference.repository):
        names = whole_files(snapshot := cache.snapshot(reference.revision))
        with suppress(SetupError):  # The hub may have what the cache has not.
            if name := choose_gguf(names, reference.wanted, reference.source):
                return snapshot, name
            weights = next(filter(_WEIGHTS.fullmatch, names), None)
            if weights and reference.allows_conversion and "config.json" in names:
                return snapshot, weights
    return None


def _describe_cache(reference: HubReference) -> str:
    """Each cached model, as a reference that would start it."""
    found = [
        f"{PREFIX}{reference.repository}@{snapshot.name}:{name}"
        for cache in caches_of(reference.repository)
        for snapshot in cache.snapshots()
        for name in whole_files(snapshot)
        if name.endswith(".gguf") and name == part_names(name)[0] and not is_side_file(name)
    ]
    return f"the cache has only {', '.join(found)}" if found else "no whole model of it is cached"
