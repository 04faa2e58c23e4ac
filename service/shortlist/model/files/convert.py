"""Converts a Llama-architecture safetensors folder to a Q8_0 GGUF file, a tensor at a time."""

import json
import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from rich.console import Console
from rich.progress import track

from shortlist.errors import SetupError
from shortlist.model.files.names import is_setting
from shortlist.model.files.store import check_if_cached

Weight = NDArray[np.float32]

_INDEX = "model.safetensors.index.json"

Config = dict[str, Any]
Shapes = dict[str, tuple[int, ...]]

_HEAD = "lm_head.weight"
_BYTES = {"BF16": 2, "F16": 2, "F32": 4}

_HOW_TO_CONVERT = "Convert it with llama.cpp's convert_hf_to_gguf.py and pass the .gguf file."

_LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has each pre-tokenizer built in, under a name. A guess would tokenize subtly wrong.
_PRE_TOKENIZERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA_3_SPLIT, "ByteLevel"): "llama-bpe",
}


def read_config(folder: Path) -> Config:
    try:
        config = dict(json.loads((folder / "config.json").read_bytes()))
    except (ValueError, TypeError) as error:
        raise SetupError(f"{folder / 'config.json'} is not a JSON object: {error}") from error
    if config.get("model_type") != "llama":
        raise SetupError(f"cannot convert a {config.get('model_type')!r} model. {_HOW_TO_CONVERT}")
    if config.get("quantization_config"):
        raise SetupError(f"cannot convert weights that are already quantized. {_HOW_TO_CONVERT}")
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
        tensors = _read_tensors(folder, files, config)
        _write_shape(writer, config)
        _write_tokenizer(writer, folder, config)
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
    writer.add_head_count_kv(_kv_heads(config))
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(_head_size(config))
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
            weight = _interleave_rotary_halves(weight, _kv_heads(config))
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
    """The divisor of each rotary frequency, for a model whose context was extended."""
    rope, size = _rope(config), _head_size(config)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return None
    if kind == "linear":
        return np.full(size // 2, rope["factor"], np.float32)
    if kind != "llama3":
        raise SetupError(f"cannot convert {kind!r} rotary scaling. {_HOW_TO_CONVERT}")
    wavelengths = 2 * math.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
    turns = rope["original_max_position_embeddings"] / wavelengths
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (unscaled + (1 - unscaled) / rope["factor"]), np.float32)


def weight_files(folder: Path, names: Collection[str], place: str) -> list[str]:
    """The files among `names` that hold weights. An index, if listed, must be in `folder`."""
    if _INDEX not in names:
        files = sorted(name for name in names if name.endswith(".safetensors") and "/" not in name)
        return [name for name in files if name.startswith("model")] or files
    try:
        files = sorted(
            {*map(str, json.loads((folder / _INDEX).read_bytes())["weight_map"].values())}
        )
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise SetupError(f"{_INDEX} of {place} is damaged ({error!r})") from error
    if missing := [name for name in files if name not in names]:
        raise SetupError(f"{place} lacks {_some(missing)}, which its {_INDEX} lists")
    return files


def _read_tensors(folder: Path, files: Collection[str], config: Config) -> dict[str, LocalTensor]:
    """Lists and checks the tensors. llama.cpp would silently use the embeddings for a lost head."""
    tensors: dict[str, LocalTensor] = {}
    for file in files:
        for name, tensor in _tensors_in(folder / file).items():
            if name in tensors:
                both = f"{tensors[name].data_range.filename.name} and {file}"
                raise SetupError(f"{folder} has the tensor {name} twice, in {both}")
            tensors[name] = tensor
    _check_shapes(folder, tensors, config)
    return tensors


def _kv_heads(config: Config) -> int:
    return int(config.get("num_key_value_heads") or config["num_attention_heads"])


def _head_size(config: Config) -> int:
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
            raise SetupError(f"cannot convert {tensor.dtype} weights. {_HOW_TO_CONVERT}")
        if span.size != math.prod(tensor.shape) * _BYTES[tensor.dtype]:
            raise SetupError(f"{file} is damaged: the size of {name} does not fit its shape")
        if span.offset + span.size > file.stat().st_size:
            raise SetupError(f"{file} is cut short: it lacks some of {name}")
    return tensors


def _full_name(name: str) -> str:
    """Adds the prefix `model.`, which a model that was saved without its head lacks."""
    return name if name.startswith(("model.", "lm_head.")) else f"model.{name}"


def _check_shapes(folder: Path, found: Mapping[str, LocalTensor], config: Config) -> None:
    expected = _expected_shapes(config)
    if config.get("tie_word_embeddings") and _HEAD not in found:
        del expected[_HEAD]
    if strays := [name for name in found if name not in expected]:
        raise SetupError(f"{folder} has {_some(strays)}, for which its config.json has no place")
    if missing := [name for name in expected if name not in found]:
        raise SetupError(f"{folder} is not a whole model: it lacks {_some(missing)}")
    for name, shape in expected.items():
        if found[name].shape != shape:
            shapes = f"{found[name].shape}, where its config.json implies {shape}"
            raise SetupError(f"{folder} has {name} in the shape {shapes}")


def _expected_shapes(config: Config) -> Shapes:
    width, inner, tokens = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries = config["num_attention_heads"] * _head_size(config)
    keys = _kv_heads(config) * _head_size(config)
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


def _write_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Config) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    model = tokenizer["model"]
    if model["type"] != "BPE":
        raise SetupError(f"cannot convert a {model['type']} tokenizer. {_HOW_TO_CONVERT}")
    tokens, kinds = _tokens(tokenizer, config["vocab_size"])
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special = gguf.SpecialVocab(folder, load_merges=not model.get("byte_fallback"))
    if model.get("byte_fallback"):
        writer.add_tokenizer_model("llama")
        writer.add_token_scores(_merge_scores(tokens, model["merges"]))
        writer.add_add_space_prefix(_prepends_space(tokenizer))
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    special.add_special_token.setdefault("bos", False)
    if (template := folder / "chat_template.jinja").is_file():  # Transformers prefers it too.
        special.chat_template = template.read_text("utf-8")
    special.add_to_gguf(writer, quiet=True)


def _tokens(tokenizer: Config, size: int) -> tuple[list[str], list[int]]:
    tokens = [f"[PAD{token}]" for token in range(size)]
    kinds: list[int] = [gguf.TokenType.UNUSED] * size
    model = tokenizer["model"]
    for text, token in model["vocab"].items():
        is_byte = model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", text)
        tokens[token], kinds[token] = text, gguf.TokenType["BYTE" if is_byte else "NORMAL"]
    for added in tokenizer.get("added_tokens", []):
        tokens[added["id"]] = added["content"]
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    return tokens, kinds


def _pre_tokenizer(tokenizer: Config) -> str:
    outer = tokenizer.get("pre_tokenizer") or {}
    steps = outer.get("pretokenizers", [outer])
    name = _PRE_TOKENIZERS.get(
        tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    )
    altered = tokenizer.get("normalizer") or any(
        step.get("add_prefix_space") or step.get("individual_digits") is False for step in steps
    )
    if name is None or altered:
        raise SetupError(f"cannot convert this model's pre-tokenizer. {_HOW_TO_CONVERT}")
    return name


def _merge_scores(tokens: list[str], merges: list[str | list[str]]) -> list[float]:
    """SentencePiece merges the pair with the highest score first."""
    ranks: dict[str, int] = {}
    for rank, merge in enumerate(merges):
        ranks.setdefault("".join(merge.split(" ") if isinstance(merge, str) else merge), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _prepends_space(tokenizer: Config) -> bool:
    scheme = (tokenizer.get("pre_tokenizer") or {}).get("prepend_scheme", "never")
    return scheme != "never" or "Prepend" in json.dumps(tokenizer.get("normalizer"))
