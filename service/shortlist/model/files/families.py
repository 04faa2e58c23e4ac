"""The families of models that convert, and what a config.json implies: metadata and tensors."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray
from pydantic import AliasChoices, Field, model_validator

from shortlist.errors import SetupError
from shortlist.model.files.encoders import (
    ENCODER_FAMILIES,
    EncoderConfig,
    check_encoder_config,
    expected_of_encoder,
)
from shortlist.model.files.settings import (
    CommonConfig,
    Count,
    Expected,
    Layers,
    Positive,
    Settings,
    Shapes,
    Unsupported,
    read_settings,
)

_HEAD = "lm_head.weight"
GATE_AND_UP = "block_sparse_moe.input_linear.weight"


@dataclass(frozen=True)
class Family:
    """How a family differs from a plain Llama model without biases."""

    architecture: gguf.MODEL_ARCH
    takes: tuple[str, ...] = ()
    """The options that llama.cpp implements for it. `llama3` is a kind of rotary scaling."""
    defaults: Mapping[str, object] = field(default_factory=dict)
    """What Transformers assumes where config.json is silent."""
    rotates_neighbours: bool = True
    """Whether llama.cpp rotates adjacent dimensions of a head. Transformers rotates its halves."""
    has_qkv_bias: bool = False
    has_qk_norm: bool = False
    has_multipliers: bool = False
    has_experts: bool = False
    unrotated_every: int = 0
    """Every layer with a multiple of this number, counted from 1, has no rotary embedding."""


_ARCH = gguf.MODEL_ARCH
_ALL = ("attention_bias", "head_dim", "llama3", "mlp_bias")

FAMILIES = {
    "llama": Family(_ARCH.LLAMA, _ALL),
    "mistral": Family(_ARCH.LLAMA, _ALL, {"use_sliding_window": True, "sliding_window": 4096}),
    "smollm3": Family(
        _ARCH.SMOLLM3,
        ("head_dim",),
        {"tie_word_embeddings": True, "rope_theta": 2e6},
        unrotated_every=4,
    ),
    "granite": Family(_ARCH.GRANITE, _ALL, has_multipliers=True),
    "granitemoe": Family(
        _ARCH.GRANITE_MOE,
        ("attention_bias", "head_dim", "llama3"),
        has_multipliers=True,
        has_experts=True,
    ),
    "qwen2": Family(_ARCH.QWEN2, rotates_neighbours=False, has_qkv_bias=True),
    "qwen3": Family(
        _ARCH.QWEN3, ("head_dim",), {"head_dim": 128}, rotates_neighbours=False, has_qk_norm=True
    ),
}
"""By config.json's `model_type`."""

_ROPE_NEEDS = {
    "default": (),
    "linear": ("factor",),
    "yarn": ("factor",),
    "llama3": ("factor", "original_max_position_embeddings", "low_freq_factor", "high_freq_factor"),
}
_PLAIN_YARN = {
    "beta_fast": 32,
    "beta_slow": 1,
    "truncate": True,
    **dict.fromkeys(("attention_factor", "attn_factor", "mscale", "mscale_all_dim")),
}


class _Rope(Settings, extra="allow"):
    rope_type: str = Field("default", validation_alias=AliasChoices("rope_type", "type"))
    rope_theta: Positive | None = None
    partial_rotary_factor: float = 1
    factor: Positive = 1
    original_max_position_embeddings: Count | None = None
    low_freq_factor: Positive = 1
    high_freq_factor: Positive = 4


class Config(CommonConfig):
    """config.json, for a model that generates."""

    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Layers
    num_attention_heads: Count
    num_key_value_heads: Count | None = None
    head_dim: Count | None = None
    hidden_act: str = "silu"
    rms_norm_eps: Positive = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_theta: Positive = 10000
    rope_scaling: _Rope | None = None
    rope_parameters: _Rope | None = None
    partial_rotary_factor: float | None = None
    no_rope_layers: list[int] | None = None
    no_rope_layer_interval: Count = 4
    use_sliding_window: bool = False
    sliding_window: int | None = None
    num_local_experts: Count = 8
    num_experts_per_tok: Count = 2
    attention_multiplier: Positive = 1
    embedding_multiplier: Positive = 1
    residual_multiplier: Positive = 1
    logits_scaling: Positive = 1
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None
    pad_token_id: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, stated: object) -> object:
        if not isinstance(stated, dict):
            return stated
        return {**FAMILIES[stated["model_type"]].defaults, **stated}

    @property
    def family(self) -> Family:
        return FAMILIES[self.model_type]

    @property
    def kv_heads(self) -> int:
        return self.num_key_value_heads or self.num_attention_heads

    @property
    def head_size(self) -> int:
        return self.head_dim or self.hidden_size // self.num_attention_heads

    @property
    def rope(self) -> _Rope:
        """Model cards tell people to add `rope_scaling`, so it wins over the newer field."""
        return self.rope_scaling or self.rope_parameters or _Rope.model_validate({})

    @property
    def rope_base(self) -> float:
        saved = self.rope_parameters and self.rope_parameters.rope_theta
        return self.rope.rope_theta or saved or self.rope_theta

    @property
    def original_context(self) -> int:
        """The context before rotary scaling extended it."""
        return self.rope.original_max_position_embeddings or self.max_position_embeddings

    @property
    def context(self) -> int:
        """llama.cpp gives these families no sliding window, so it is right only within one."""
        window = self.sliding_window if self.use_sliding_window else None
        longest = self.max_position_embeddings
        return min(window, longest) if window and window > 0 else longest


class _Kind(Settings):
    model_type: str


def read_config(folder: Path) -> Config | EncoderConfig:
    """Refuses a model that llama.cpp would not compute as Transformers does."""
    kind = read_settings(path := folder / "config.json", _Kind).model_type
    if kind not in (known := [*FAMILIES, *ENCODER_FAMILIES]):
        raise Unsupported(f"the model_type {kind!r}, only these: {', '.join(known)}")
    config = read_settings(path, Config) if kind in FAMILIES else read_settings(path, EncoderConfig)
    if config.quantization_config:
        raise Unsupported("weights that are already quantized")
    if isinstance(config, EncoderConfig):
        check_encoder_config(config, path)
    else:
        _check_config(config, path)
    return config


def _check_config(config: Config, path: Path) -> None:
    if feature := _unsupported_feature(config):
        raise Unsupported(f"a {config.model_type} model with {feature}")
    _check_rope(config, path)
    if config.num_attention_heads % config.kv_heads:
        raise SetupError(f"{path}: num_key_value_heads does not divide num_attention_heads")
    if config.family.has_experts and config.num_experts_per_tok > config.num_local_experts:
        raise SetupError(f"{path}: num_experts_per_tok is more than num_local_experts")


def _unsupported_feature(config: Config) -> str | None:
    family = config.family
    for name in config.architectures or []:
        if not name.endswith(("ForCausalLM", "Model")):
            return f"the head of {name}, which writes no text"
    if config.hidden_act not in ("silu", "swish"):
        return f"the activation {config.hidden_act!r}"
    if config.mlp_bias and "mlp_bias" not in family.takes:
        return "mlp_bias"
    if config.attention_bias and "attention_bias" not in family.takes and not family.has_qkv_bias:
        return "attention_bias"
    fills_width = config.head_size * config.num_attention_heads == config.hidden_size
    if (
        config.head_size % 2
        or not config.head_size
        or not (fills_width or "head_dim" in family.takes)
    ):
        return f"heads of size {config.head_size}"
    if step := family.unrotated_every:
        layers = range(1, config.num_hidden_layers + 1)
        stated = config.no_rope_layers or [n % config.no_rope_layer_interval for n in layers]
        if [*map(bool, stated[: len(layers)])] != [bool(n % step) for n in layers]:
            return f"no_rope_layers other than one in every {step}"
    return None


def _check_rope(config: Config, path: Path) -> None:
    rope, kind = config.rope, config.rope.rope_type
    if kind not in _ROPE_NEEDS or (kind == "llama3" and kind not in config.family.takes):
        raise Unsupported(f"a {config.model_type} model with {kind!r} rotary scaling")
    if {rope.partial_rotary_factor, config.partial_rotary_factor or 1} != {1}:
        raise Unsupported("a model with a partial_rotary_factor")
    stated = rope.model_dump(exclude_unset=True, exclude_none=True)
    if missing := [name for name in _ROPE_NEEDS[kind] if name not in stated]:
        raise SetupError(f"{path}: {kind!r} rotary scaling needs {missing[0]}")
    if kind == "llama3" and rope.high_freq_factor <= rope.low_freq_factor:
        raise SetupError(f"{path}: high_freq_factor must be more than low_freq_factor")
    for name, plain in _PLAIN_YARN.items():
        if kind == "yarn" and stated.get(name, plain) != plain:
            raise Unsupported(f"'yarn' rotary scaling with its own {name}")


def write_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(config.rope_base)
    rope = config.rope
    if rope.rope_type in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope.rope_type))
        writer.add_rope_scaling_factor(rope.factor)
    if rope.rope_type == "yarn":
        writer.add_rope_scaling_orig_ctx_len(config.original_context)
    if config.family.has_multipliers:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)
    if config.family.has_experts:
        writer.add_expert_count(config.num_local_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)


def rope_factors(config: Config) -> NDArray[np.float32] | None:
    """The divisor of each rotary frequency, for a context that was extended as Llama 3's was."""
    rope, size = config.rope, config.head_size
    if rope.rope_type != "llama3":
        return None
    wavelengths = 2 * math.pi * config.rope_base ** (np.arange(0, size, 2) / size)
    turns = config.original_context / wavelengths
    low, high = rope.low_freq_factor, rope.high_freq_factor
    unscaled = np.clip((turns - low) / (high - low), 0, 1)
    return np.asarray(1 / (unscaled + (1 - unscaled) / rope.factor), np.float32)


def expected_tensors(config: Config | EncoderConfig) -> Expected:
    """The checkpoint's tensors, by Transformers' names.

    llama.cpp would silently use the embeddings for a lost head, so only a tied one is optional.
    """
    if isinstance(config, EncoderConfig):
        return expected_of_encoder(config)
    layer, embeddings = _layer_shapes(config), (config.vocab_size, config.hidden_size)
    shapes: Shapes = {"model.embed_tokens.weight": embeddings}
    for number in range(config.num_hidden_layers):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    shapes |= {"model.norm.weight": (config.hidden_size,), _HEAD: embeddings}
    return Expected(shapes, _full_name, [_HEAD] if config.tie_word_embeddings else [])


def _full_name(name: str) -> str | None:
    """Adds the prefix `model.`, which a model that was saved without its head lacks."""
    if "inv_freq" in name:  # Older checkpoints hold their rotary frequencies.
        return None
    return name if name.startswith(("model.", "lm_head.")) else f"model.{name}"


def _layer_shapes(config: Config) -> Shapes:
    family, width, inner = config.family, config.hidden_size, config.intermediate_size
    queries = config.num_attention_heads * config.head_size
    keys = config.kv_heads * config.head_size
    shapes: Shapes = {f"{when}_layernorm.weight": (width,) for when in ("input", "post_attention")}

    def project(name: str, outputs: int, inputs: int, has_bias: bool) -> None:
        shapes[f"{name}_proj.weight"] = (outputs, inputs)
        if has_bias:
            shapes[f"{name}_proj.bias"] = (outputs,)

    for name, size in (("q", queries), ("k", keys), ("v", keys)):
        project(f"self_attn.{name}", size, width, family.has_qkv_bias or config.attention_bias)
    project("self_attn.o", width, queries, config.attention_bias and not family.has_qkv_bias)
    if family.has_qk_norm:
        shapes |= {f"self_attn.{name}_norm.weight": (config.head_size,) for name in "qk"}
    if family.has_experts:
        experts = config.num_local_experts
        shapes["block_sparse_moe.router.layer.weight"] = (experts, width)
        shapes[GATE_AND_UP] = (experts, 2 * inner, width)
        shapes["block_sparse_moe.output_linear.weight"] = (experts, width, inner)
    else:
        project("mlp.gate", inner, width, config.mlp_bias)
        project("mlp.up", inner, width, config.mlp_bias)
        project("mlp.down", width, inner, config.mlp_bias)
    return shapes
