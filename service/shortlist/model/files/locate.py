"""Finds the GGUF file that a model reference names, downloading or converting it if need be."""

import re
from pathlib import Path

from shortlist.errors import SetupError
from shortlist.model.files import store
from shortlist.model.files.names import (
    PREFIX,
    HubReference,
    choose_gguf,
    conversion_label,
    no_model,
    parts_of,
    unknown_label,
)

_LIKE_A_REPOSITORY = re.compile(r"\w[\w.-]*/[\w.-]+(?<!\.gguf)([@:].+)?")


def locate(reference: str) -> Path:
    """Returns the model's file, or the first part of a split model. Raises SetupError."""
    try:
        if reference.startswith(PREFIX):
            path = _in_repository(HubReference.parse(reference))
        else:
            path = _on_disk(reference)
        for part in parts_of(path):
            with part.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise SetupError(f"{part} is not a GGUF file")
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        raise SetupError(f"cannot get the model {reference}: {cause}") from error
    return path


def _on_disk(reference: str) -> Path:
    if (path := Path(reference).expanduser()).is_dir():
        return _in_folder(path, "")
    name, _, wanted = reference.rpartition(":")
    if name and not path.exists() and (folder := Path(name).expanduser()).is_dir():
        return _in_folder(folder, wanted)
    if not path.exists() and _LIKE_A_REPOSITORY.fullmatch(reference):
        raise SetupError(f"there is no file {path}; for a repository, write {PREFIX}{reference}")
    return parts_of(path)[0]


def _in_repository(reference: HubReference) -> Path:
    """A reference that was resolved once keeps its model, and needs no network."""
    if label := conversion_label(reference.wanted):
        if converted := store.known_conversion(reference.name, reference.source, reference.wanted):
            return converted
        if older := store.older_conversion(reference, label):
            from shortlist.model.files.hub import converted_again  # Slow to import.

            return converted_again(reference, label, *older)
    if first := store.recall(reference):
        return first

    from shortlist.model.files.hub import from_hub

    return from_hub(reference)


def _in_folder(folder: Path, wanted: str) -> Path:
    names = [path.name for path in folder.iterdir()]
    if name := choose_gguf(names, wanted, str(folder)):
        return folder / name
    if "adapter_model.safetensors" in names:
        raise SetupError(f"{folder} has an adapter, which must first be merged into its model")
    if any(name.endswith((".safetensors", ".safetensors.index.json")) for name in names):
        if not conversion_label(wanted):
            raise unknown_label(wanted, str(folder))
        return store.convert_folder(folder, folder.resolve().name, wanted)
    # Repositories keep each split quantization in a subfolder, and so do their copies.
    nested = [path.relative_to(folder).as_posix() for path in folder.glob("*/*.gguf")]
    if name := choose_gguf(nested, wanted, str(folder)):
        return folder / name
    raise no_model([*names, *nested], str(folder))
