"""The model in a folder, converted if need be."""

from pathlib import Path

from shortlist.errors import SetupError
from shortlist.model.files import store
from shortlist.model.files.choose import choose_gguf, is_setting, no_model


def from_folder(folder: Path) -> Path:
    names = [path.name for path in folder.iterdir()]
    if name := choose_gguf(names, "", str(folder)):
        return folder / name
    if "adapter_model.safetensors" in names:
        raise SetupError(f"{folder} has an adapter, which must first be merged into its model")
    if any(name.endswith((".safetensors", ".safetensors.index.json")) for name in names):
        return convert_folder(folder, folder.resolve().name)
    # Repositories give each split quant a folder, and so do their copies.
    nested = [path.relative_to(folder).as_posix() for path in folder.glob("*/*.gguf")]
    if name := choose_gguf(nested, "", str(folder)):
        return folder / name
    raise no_model([*names, *nested], str(folder))


def convert_folder(folder: Path, name: str) -> Path:
    """Converts again whenever one of the inputs has changed."""
    files = sorted(path for path in folder.iterdir() if path.is_file())
    inputs = [path for path in files if path.suffix == ".safetensors" or is_setting(path.name)]
    stamp = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in inputs]
    target = store.converted_path(name, str(stamp))
    store.convert_once(folder, target)
    return target
