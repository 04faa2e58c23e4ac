"""The tensors of a Llama model in safetensors files: all that its config implies, and each once."""

import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from gguf.utility import LocalTensor, SafetensorsLocal

from shortlist.errors import SetupError
from shortlist.model.files.convert_tokenizer import HOW_TO_CONVERT

INDEX = "model.safetensors.index.json"

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

_HEAD = "lm_head.weight"
_BYTES = {"BF16": 2, "F16": 2, "F32": 4}


def weight_files(folder: Path, names: Collection[str], place: str) -> list[str]:
    """Those of the `names` that hold the model. If they include an index, it is in `folder`."""
    if INDEX not in names:
        files = sorted(name for name in names if name.endswith(".safetensors") and "/" not in name)
        return [name for name in files if name.startswith("model")] or files
    try:
        files = sorted(
            {*map(str, json.loads((folder / INDEX).read_bytes())["weight_map"].values())}
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(f"{INDEX} of {place} is damaged ({error!r})") from error
    if missing := [name for name in files if name not in names]:
        raise SetupError(f"{place} lacks {_some(missing)}, which its {INDEX} lists")
    return files


def read_tensors(folder: Path, files: Collection[str], config: Config) -> dict[str, LocalTensor]:
    """llama.cpp cannot be left to check: it replaces a missing head with the embeddings."""
    tensors: dict[str, LocalTensor] = {}
    for file in files:
        for name, tensor in _tensors_in(folder / file).items():
            if name in tensors:
                both = f"{tensors[name].data_range.filename.name} and {file}"
                raise SetupError(f"{folder} has the tensor {name} twice, in {both}")
            tensors[name] = tensor
    _check_shapes(folder, {name: tensor.shape for name, tensor in tensors.items()}, config)
    return tensors


def key_heads(config: Config) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def head_size(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _tensors_in(file: Path) -> dict[str, LocalTensor]:
    try:
        listed = SafetensorsLocal(file).tensors
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(f"{file} is cut short, or is not a safetensors file") from error
    tensors = {_full_name(name): each for name, each in listed.items() if "inv_freq" not in name}
    for name, tensor in tensors.items():
        span = tensor.data_range
        if tensor.dtype not in _BYTES:
            raise SetupError(f"cannot convert {tensor.dtype} weights. {HOW_TO_CONVERT}")
        if span.size != math.prod(tensor.shape) * _BYTES[tensor.dtype]:
            raise SetupError(f"{file} is damaged: the size of {name} does not fit its shape")
        if span.offset + span.size > file.stat().st_size:
            raise SetupError(f"{file} is cut short: it lacks some of {name}")
    return tensors


def _full_name(name: str) -> str:
    """A model that was saved without its head has no prefix."""
    return name if name.startswith(("model.", "lm_head.")) else f"model.{name}"


def _check_shapes(folder: Path, found: Mapping[str, tuple[int, ...]], config: Config) -> None:
    expected = _expected_shapes(config)
    if config.get("tie_word_embeddings") and _HEAD not in found:
        del expected[_HEAD]
    if strays := [name for name in found if name not in expected]:
        raise SetupError(f"{folder} has {_some(strays)}, for which its config.json has no place")
    if missing := [name for name in expected if name not in found]:
        raise SetupError(f"{folder} is not a whole model: it lacks {_some(missing)}")
    for name, shape in expected.items():
        if found[name] != shape:
            shapes = f"{found[name]}, where its config.json implies {shape}"
            raise SetupError(f"{folder} has {name} in the shape {shapes}")


def _expected_shapes(config: Config) -> Shapes:
    width, inner, tokens = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries = config["num_attention_heads"] * head_size(config)
    keys = key_heads(config) * head_size(config)
    attention = {"q": (queries, width), "k": (keys, width), "v": (keys, width)}
    attention["o"] = (width, queries)
    mlp = {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    layer: Shapes = {f"{when}_layernorm.weight": (width,) for when in ("input", "post_attention")}
    for part, matrices, bias in (
        ("self_attn", attention, "attention_bias"),
        ("mlp", mlp, "mlp_bias"),
    ):
        for name, shape in matrices.items():
            layer[f"{part}.{name}_proj.weight"] = shape
            layer |= {f"{part}.{name}_proj.bias": shape[:1]} if config.get(bias) else {}
    shapes: Shapes = {"model.embed_tokens.weight": (tokens, width)}
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return shapes | {"model.norm.weight": (width,), _HEAD: (tokens, width)}


def _some(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
