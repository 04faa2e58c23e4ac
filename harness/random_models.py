"""Fills GGUF files with random weights, in the shapes of models that we cannot download."""

from itertools import cycle, islice

import gguf
import numpy as np
from gguf import GGUFValueType
from numpy.typing import NDArray

from harness.architectures import KERNEL, Blueprint, Settings, Shape, Sizes

_DISTINCT_ROWS = 1024


def add_random_model(
    writer: gguf.GGUFWriter,
    blueprint: Blueprint,
    shape: Shape,
    *,
    tokens: int,
    context: int,
    matrices: gguf.GGMLQuantizationType | None = None,
    experts: gguf.GGMLQuantizationType | None = None,
) -> None:
    """All but the vocabulary. With a format for `matrices`, billions of weights take seconds."""
    settings: Settings = {
        "context_length": context,
        "embedding_length": shape.width,
        "feed_forward_length": shape.inner,
        "block_count": shape.layers,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        **blueprint.settings,
    }
    for key, value in settings.items():
        kind = GGUFValueType.UINT32 if isinstance(value, int) else GGUFValueType.get_type(value)
        writer.add_key_value(f"{blueprint.architecture}.{key}", value, kind)
    chance = np.random.default_rng(0)
    for name, size in _tensors(blueprint, shape, tokens).items():
        stays_float = len(size) == 1 or any(part in name for part in ("conv", "gate_inp", "bias"))
        if matrices is not None and not stays_float:
            stored = experts if experts is not None and "exps" in name else matrices
            rows = _values(name, (_DISTINCT_ROWS, size[-1]), shape, chance)
            blocks = _quantized(rows, stored, chance)
            repeated = np.resize(blocks, (*size[:-1], blocks.shape[1]))
            writer.add_tensor(name, repeated, raw_dtype=stored)
        else:
            writer.add_tensor(name, _values(name, size, shape, chance))


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _quantized(
    rows: NDArray[np.float32], stored: gguf.GGMLQuantizationType, chance: np.random.Generator
) -> NDArray[np.generic]:
    """The gguf package cannot make every format. Small random bytes are valid in the others."""
    try:
        return gguf.quantize(rows, stored)
    except NotImplementedError:
        shape = gguf.quant_shape_to_byte_shape(rows.shape, stored)
        return chance.integers(16, size=shape, dtype=np.uint8)


def _tensors(blueprint: Blueprint, shape: Shape, tokens: int) -> Sizes:
    embedding, norm = (tokens, shape.width), (shape.width,)
    sizes: Sizes = {"token_embd.weight": embedding, f"{blueprint.final_norm}.weight": norm}
    if not blueprint.is_tied:
        sizes["output.weight"] = embedding
    for number, layer in enumerate(islice(cycle(blueprint.pattern), shape.layers)):
        own = layer | {"attn_norm.weight": norm}
        sizes |= {f"blk.{number}.{name}": size for name, size in own.items()}
    return sizes | blueprint.others


def _values(
    name: str, size: tuple[int, ...], shape: Shape, chance: np.random.Generator
) -> NDArray[np.float32]:
    """Large enough that each part of the model shows in its logits."""
    if name.startswith("rope_factors"):
        return np.full(size, 8 if "long" in name else 1, np.float32)
    mean = 3 if "sinks" in name else "norm" in name
    spread = 0.5 if "conv" in name and size[-1] <= KERNEL else 1.2 / shape.width**0.5
    values = chance.normal(mean, spread, size).astype(np.float32)
    return -abs(values) if name.endswith("ssm_a") else values
