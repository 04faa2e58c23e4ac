"""Finds the GGUF file that a model reference names, downloading or converting it if need be."""

import hashlib
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from shortlist.errors import SetupError

_SPLIT = re.compile(r"-(\d{5})-of-(\d{5})\.gguf$")
_PREFERRED_QUANTS = ("Q8_0", "Q4_K_M", "Q4_0", "F16")
_CONVERTER_VERSION = 1


def locate(reference: str) -> Path:
    try:
        if reference.startswith("hf:"):
            repository, _, wanted = reference.removeprefix("hf:").partition(":")
            path = _from_hub(repository, wanted)
        elif (path := Path(reference).expanduser()).is_dir():
            path = _from_folder(path)
        for part in parts_of(path):
            with part.open("rb") as file:
                if file.read(4) != b"GGUF":
                    raise SetupError(f"{part} is not a GGUF file")
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else str(error)
        raise SetupError(f"cannot get the model {reference}: {cause}") from error
    return path


def parts_of(first: Path) -> list[Path]:
    """The files of a split model, given its first. A whole model is its only part."""
    if not (split := _SPLIT.search(first.name)):
        return [first]
    stem, total = first.name[: split.start()], split[2]
    return [first.with_name(f"{stem}-{n:05}-of-{total}.gguf") for n in range(1, int(total) + 1)]


def _from_folder(folder: Path) -> Path:
    names = sorted(path.name for path in folder.iterdir())
    if name := _choose_gguf(names, "", str(folder)):
        return folder / name
    if not any(name.endswith(".safetensors") for name in names):
        raise SetupError(f"{folder} holds no GGUF or safetensors files")
    inputs = [folder / name for name in names if name.endswith((".safetensors", ".json", ".jinja"))]
    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    target = _converted_path(folder.resolve().name, str(stamp))
    _convert_once(folder, target)
    return target


def _from_hub(repository: str, wanted: str) -> Path:
    """Looks at what is cached first, so that a cached model starts with no network."""
    converted = _converted_path(repository.rpartition("/")[2], repository)
    if converted.exists() and _is_conversion(wanted):
        return converted

    from shortlist.model.files import hub  # A slow import, which a converted model can spare.

    note = _cache_folder() / "downloads" / _digest(f"{repository}:{wanted}")
    if note.exists():
        first = Path(note.read_text())
        if all(part.is_file() for part in parts_of(first)):
            return first
    names = hub.list_files(repository)
    if name := _choose_gguf(names, wanted, repository):
        parts = [part.as_posix() for part in parts_of(Path(name))]
        first = hub.download(repository, parts) / name
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(str(first))
        return first
    if not _is_conversion(wanted):
        raise SetupError(f"{repository} has no GGUF files, and conversion gives only Q8_0")

    from shortlist.model.files.convert import read_config

    weights = [n for n in names if re.fullmatch(r"model[^/]*\.safetensors", n)]
    if not weights:
        raise SetupError(f"{repository} has no GGUF or safetensors files")
    if "config.json" not in names:
        raise SetupError(f"{repository} has no config.json, which conversion needs")
    settings = [n for n in names if re.fullmatch(r"[^/]*\.(json|jinja)", n)]
    read_config(hub.download(repository, settings))  # Refuses before the large download.
    _convert_once(hub.download(repository, settings + weights), converted)
    return converted


def _is_conversion(wanted: str) -> bool:
    return wanted.upper() in ("", "Q8_0")


def _choose_gguf(names: Sequence[str], wanted: str, place: str) -> str | None:
    models = [
        name
        for name in names
        if name.endswith(".gguf") and "mmproj" not in name and parts_of(Path(name))[0] == Path(name)
    ]
    if not models:
        return None
    if not wanted and len(models) == 1:
        return models[0]
    for quant in [wanted] if wanted else _PREFERRED_QUANTS:
        label = re.compile(rf"(^|[-._/]){re.escape(quant)}([-./]|$)", re.IGNORECASE)
        if len(matches := [name for name in models if label.search(name)]) == 1:
            return matches[0]
    problem = f"no single file for {wanted}" if wanted else "several GGUF files"
    raise SetupError(f"{place} has {problem}; name one of: {', '.join(models)}")


def _convert_once(folder: Path, target: Path) -> None:
    """The target appears whole or not at all, however the process ends and whoever else starts."""
    if target.exists():
        return
    from shortlist.model.files.convert import convert

    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_suffix(".partial")
    with FileLock(target.with_suffix(".lock")):
        if target.exists():
            return
        print(f"Converting to {target}, once.", file=sys.stderr)
        try:
            convert(folder, partial)
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _converted_path(name: str, identity: str) -> Path:
    version = _digest(f"{_CONVERTER_VERSION}:{identity}")
    return _cache_folder() / "models" / version / f"{name}-Q8_0.gguf"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _cache_folder() -> Path:
    if chosen := os.environ.get("SHORTLIST_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "shortlist"
