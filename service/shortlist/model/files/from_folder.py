"""The model in a folder, converted if need be."""

from pathlib import Path

from shortlist.model.files import store
from shortlist.model.files.choose import choose_gguf, no_model


def from_folder(folder: Path) -> Path:
    names = [path.name for path in folder.iterdir()]
    if name := choose_gguf(names, "", str(folder)):
        return folder / name
    if any(name.endswith(".safetensors") for name in names):
        return convert_folder(folder, folder.resolve().name)
    # Repositories give each split quant a folder, and so do their copies.
    nested = [path.relative_to(folder).as_posix() for path in folder.glob("*/*.gguf")]
    if name := choose_gguf(nested, "", str(folder)):
        return folder / name
    raise no_model([*names, *nested], str(folder))


def convert_folder(folder: Path, name: str) -> Path:
    """Converts again whenever one of the inputs has changed."""
    inputs = sorted(
        path for path in folder.iterdir() if path.name.endswith((".safetensors", ".json", ".jinja"))
    )
    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    target = store.converted_path(name, str(stamp))
    store.convert_once(folder, target)
    return target
