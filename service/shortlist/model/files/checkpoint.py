"""Finds a checkpoint's tensors in its safetensors files, and checks that they are a whole model."""

import math
from collections.abc import Collection
from pathlib import Path

from gguf.utility import LocalTensor, SafetensorsLocal

from shortlist.errors import SetupError
from shortlist.model.files.settings import Expected, Settings, Unsupported, read_settings

_INDEX = "model.safetensors.index.json"
_BYTES = {"BF16": 2, "F16": 2, "F32": 4}


class _Index(Settings):
    weight_map: dict[str, str]


def weight_files(folder: Path, names: Collection[str], place: str, expected: Expected) -> list[str]:
    """The files among `names` that hold weights. An index, if listed, must be in `folder`.

    An index also shows a missing or stray tensor, before any of these files is needed.
    """
    if _INDEX not in names:
        files = sorted(name for name in names if name.endswith(".safetensors") and "/" not in name)
        return [name for name in files if name.startswith("model")] or files
    places = read_settings(folder / _INDEX, _Index).weight_map
    files = sorted(set(places.values()))
    if missing := [name for name in files if name not in names]:
        raise SetupError(f"{place} lacks {_some(missing)}, which its {_INDEX} lists")
    _check_names([*filter(None, map(expected.full_name, places))], place, expected)
    return files


def read_tensors(
    folder: Path, files: Collection[str], expected: Expected
) -> dict[str, LocalTensor]:
    tensors: dict[str, LocalTensor] = {}
    for file in files:
        for name, tensor in _tensors_in(folder / file, expected).items():
            if name in tensors:
                both = f"{tensors[name].data_range.filename.name} and {file}"
                raise SetupError(f"{folder} has the tensor {name} twice, in {both}")
            tensors[name] = tensor
    _check_names(tensors, str(folder), expected)
    for name, shape in expected.shapes.items():
        if name in tensors and tensors[name].shape != shape:
            shapes = f"{tensors[name].shape}, where its config.json implies {shape}"
            raise SetupError(f"{folder} has {name} in the shape {shapes}")
    return tensors


def _tensors_in(file: Path, expected: Expected) -> dict[str, LocalTensor]:
    try:
        listed = SafetensorsLocal(file).tensors
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(f"{file} is cut short, or is not a safetensors file") from error
    tensors = {full: each for name, each in listed.items() if (full := expected.full_name(name))}
    for name, tensor in tensors.items():
        span = tensor.data_range
        if tensor.dtype not in _BYTES:
            raise Unsupported(f"{tensor.dtype} weights")
        is_whole = all(type(number) is int for number in (*tensor.shape, span.offset, span.size))
        if not is_whole or span.size != math.prod(tensor.shape) * _BYTES[tensor.dtype]:
            raise SetupError(f"{file} is damaged: the size of {name} does not fit its shape")
        if span.offset + span.size > file.stat().st_size:
            raise SetupError(f"{file} is cut short: it lacks some of {name}")
    return tensors


def _check_names(found: Collection[str], place: str, expected: Expected) -> None:
    if strays := [name for name in found if name not in expected.shapes]:
        raise SetupError(f"{place} has {_some(strays)}, for which its config.json has no place")
    required = (name for name in expected.shapes if name not in expected.optional)
    if missing := [name for name in required if name not in found]:
        raise SetupError(f"{place} is not a whole model: it lacks {_some(missing)}")


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
