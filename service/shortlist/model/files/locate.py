"""Finds the GGUF file that a model reference names, downloading or converting it if need be."""

import re
from pathlib import Path

from shortlist.errors import SetupError
from shortlist.model.files import store
from shortlist.model.files.names import (
    PREFIX,
    HubReference,
    choose_gguf,
    no_model,
    parts_of,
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
        return _in_folder(path)
    if not path.exists() and _LIKE_A_REPOSITORY.fullmatch(reference):
        raise SetupError(f"there is no file {path}; for a repository, write {PREFIX}{reference}")
    return parts_of(path)[0]


def _in_repository(reference: HubReference) -> Path:
    """A reference that was resolved once keeps its model, and needs no network."""
    converted = store.converted_path(reference.name, reference.source)
    if converted.exists() and reference.allows_conversion:
        return converted
    unchecked = store.converted_path(reference.name, reference.source, store.UNCHECKED_VERSION)
    has_unchecked = unchecked.exists() and reference.allows_conversion
    if not has_unchecked and (first := store.recall(reference)):
        return first

    from shortlist.model.files.hub import converted_again, from_hub  # Slow to import.

    return converted_again(reference, unchecked) if has_unchecked else from_hub(reference)


def _in_folder(folder: Path) -> Path:
    names = [path.name for path in folder.iterdir()]
    if name := choose_gguf(names, "", str(folder)):
        return folder / name
    if "adapter_model.safetensors" in names:
        raise SetupError(f"{folder} has an adapter, which must first be merged into its model")
    if any(name.endswith((".safetensors", ".safetensors.index.json")) for name in names):
        return store.convert_folder(folder, folder.resolve().name)
    # Repositories keep each split quantization in a subfolder, and so do their copies.
    nested = [path.relative_to(folder).as_posix() for path in folder.glob("*/*.gguf")]
    if name := choose_gguf(nested, "", str(folder)):
        return folder / name
    raise no_model([*names, *nested], str(folder))
