"""Converts a Llama-architecture safetensors folder to a Q8_0 GGUF file, a tensor at a time."""

import json
import math
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import LocalTensor
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from shortlist.errors import SetupError
from shortlist.model.files.checkpoint import (
    Config,
    head_size,
    key_heads,
    read_tensors,
    weight_files,
)
from shortlist.model.files.choose import is_setting
from shortlist.model.files.convert_tokenizer import HOW_TO_CONVERT, write_tokenizer
from shortlist.model.files.hashes import check_if_cached

Weight = NDArray[np.float32]


def read_config(folder: Path) -> Config:
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise SetupError(f"{folder / 'config.json'} is not a JSON object: {error}") from error
    if config.get("model_type") != "llama":
        raise SetupError(f"cannot convert a {config.get('model_type')!r} model. {HOW_TO_CONVERT}")
    if config.get("quantization_config"):
        raise SetupError(f"cannot convert weights that are already quantized. {HOW_TO_CONVERT}")
    if (activation := config.get("hidden_act", "silu")) not in ("silu", "swish"):
        raise SetupError(f"cannot convert a Llama model with the activation {activation!r}")
    return config


def convert(folder: Path, target: Path) -> None:
    names = [path.name for path in folder.iterdir() if path.is_file()]
    files = weight_files(folder, names, str(folder))
    for name in [*filter(is_setting, names), *files]:
        check_if_cached(folder / name)
    config = read_config(folder)
    writer = gguf.GGUFWriter(target, "llama")
    try:
        tensors = read_tensors(folder, files, config)
        _write_shape(writer, config)
        write_tokenizer(writer, folder, config)
        _write_tensors(writer, tensors, config)
    except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        raise SetupError(f"cannot convert {folder}: a file is damaged ({error!r})") from error
    finally:
        writer.close()


def _write_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(key_heads(config))
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(_rope(config)["rope_theta"])


def _write_tensors(writer: gguf.GGUFWriter, found: dict[str, LocalTensor], config: Config) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = {str(names.get_name(name, (".weight", ".bias"))): found[name] for name in found}
    for name, tensor in tensors.items():
        kind = _storage(tensor)
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, kind))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
    if (factors := _rope_factors(config)) is not None:
        writer.add_tensor_info("rope_freqs.weight", factors.shape, factors.dtype, factors.nbytes)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    console = Console(stderr=True)
    for name in track(tensors, "Converting", console=console, disable=not console.is_terminal):
        weight = _read(tensors[name])
        # A downloader may give a file its full length first, and fill it as the bytes come.
        if not np.isfinite(weight).all() or (name.endswith("norm.weight") and not weight.any()):
            file = tensors[name].data_range.filename
            raise SetupError(f"{file} is damaged or unfinished: it has blank or infinite weights")
        if ".attn_q." in name:
            weight = _interleave_rotary_halves(weight, config["num_attention_heads"])
        elif ".attn_k." in name:
            weight = _interleave_rotary_halves(weight, key_heads(config))
        writer.write_tensor_data(gguf.quantize(weight, _storage(tensors[name])))
    if factors is not None:
        writer.write_tensor_data(factors)


def _storage(tensor: LocalTensor) -> gguf.GGMLQuantizationType:
    in_blocks = len(tensor.shape) == 2 and tensor.shape[1] % 32 == 0
    return gguf.GGMLQuantizationType.Q8_0 if in_blocks else gguf.GGMLQuantizationType.F32


def _read(tensor: LocalTensor) -> Weight:
    values = gguf.dequantize(np.array(tensor.mmap_bytes()), gguf.GGMLQuantizationType[tensor.dtype])
    return values.reshape(tensor.shape)


def _interleave_rotary_halves(weight: Weight, heads: int) -> Weight:
    """Transformers rotates dimension i with i + size/2 of a head; llama.cpp with its neighbour."""
    return weight.reshape(heads, 2, -1, *weight.shape[1:]).swapaxes(1, 2).reshape(weight.shape)


def _rope(config: Config) -> Config:
    stated = config.get("rope_parameters") or config.get("rope_scaling") or {}
    return {"rope_theta": config.get("rope_theta", 10000.0), **stated}


def _rope_factors(config: Config) -> Weight | None:
    """What to divide each rotary frequency by, for a model whose context was stretched."""
    rope, size = _rope(config), head_size(config)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return None
    if kind == "linear":
        return np.full(size // 2, rope["factor"], np.float32)
    if kind != "llama3":
        raise SetupError(f"cannot convert {kind!r} rotary scaling. {HOW_TO_CONVERT}")
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (unscaled + (1 - unscaled) / rope["factor"]), np.float32)
