"""The settings and tensors that llama.cpp expects of each family of models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

STATE, RANK, KERNEL, WINDOW, SHORT_CONTEXT = 16, 4, 4, 16, 512
LATENT, ROTARY = 512, 64
DELTA_HEAD_SIZE = 128

Sizes = dict[str, tuple[int, ...]]
Settings = Mapping[str, int | float | str | list[int]]


@dataclass(frozen=True)
class Shape:
    width: int = 64
    heads: int = 2
    kv_heads: int = 2
    head_size: int = 32
    layers: int = 2
    expansion: float = 2
    delta_key_heads: int = 1
    delta_value_heads: int = 2
    experts: int = 4
    chosen_experts: int = 2

    @property
    def inner(self) -> int:
        return round(self.expansion * self.width)

    @property
    def queries(self) -> int:
        return self.heads * self.head_size

    @property
    def keys(self) -> int:
        return self.kv_heads * self.head_size


@dataclass(frozen=True)
class Blueprint:
    architecture: str
    pattern: Sequence[Sizes]
    """The layers' tensors, but for the norm that each starts with. It repeats."""
    settings: Settings = field(default_factory=dict)
    """Beyond those that the shape gives, and without the architecture's name in front."""
    others: Sizes = field(default_factory=dict)
    """Tensors outside the layers."""
    is_tied: bool = True
    final_norm: str = "output_norm"


def _attention(shape: Shape) -> Sizes:
    return {
        "attn_q.weight": (shape.queries, shape.width),
        "attn_k.weight": (shape.keys, shape.width),
        "attn_v.weight": (shape.keys, shape.width),
        "attn_output.weight": (shape.width, shape.queries),
    }


def _normed_attention(shape: Shape) -> Sizes:
    return _attention(shape) | _norms(shape.head_size, "attn_q", "attn_k")


def _feed_forward(shape: Shape, norm: str = "ffn") -> Sizes:
    return _norms(shape.width, norm) | {
        "ffn_down.weight": (shape.width, shape.inner),
        "ffn_gate.weight": (shape.inner, shape.width),
        "ffn_up.weight": (shape.inner, shape.width),
    }


def _experts(shape: Shape) -> Sizes:
    """The router, and the experts that it chooses among."""
    return {
        "ffn_gate_inp.weight": (shape.experts, shape.width),
        "ffn_gate_exps.weight": (shape.experts, shape.inner, shape.width),
        "ffn_up_exps.weight": (shape.experts, shape.inner, shape.width),
        "ffn_down_exps.weight": (shape.experts, shape.width, shape.inner),
    }


def _expert_settings(shape: Shape) -> Settings:
    return {
        "expert_count": shape.experts,
        "expert_used_count": shape.chosen_experts,
        "expert_feed_forward_length": shape.inner,
    }


def _with_experts(dense: Blueprint, shape: Shape, tensors: Sizes, settings: Settings) -> Blueprint:
    """The same family, with experts and these other tensors in place of its feed-forward layers."""
    replaced = {f"ffn_{name}.weight" for name in ("gate", "up", "down")}
    kept = ({k: v for k, v in layer.items() if k not in replaced} for layer in dense.pattern)
    return replace(
        dense,
        architecture=f"{dense.architecture}moe",
        pattern=[layer | _experts(shape) | tensors for layer in kept],
        settings={**dense.settings, **_expert_settings(shape), **settings},
    )


def _norms(size: int, *names: str) -> Sizes:
    return {f"{name}_norm.weight": (size,) for name in names}


def _llama(shape: Shape) -> Blueprint:
    return Blueprint("llama", [_attention(shape) | _feed_forward(shape)])


def _refact(shape: Shape) -> Blueprint:
    """It has ALiBi."""
    return Blueprint("refact", _llama(shape).pattern)


def _qwen3(shape: Shape) -> Blueprint:
    layer = _normed_attention(shape) | _feed_forward(shape)
    return Blueprint("qwen3", [layer], {"rope.freq_base": 1e6})


def _qwen3moe(shape: Shape) -> Blueprint:
    return _with_experts(_qwen3(shape), shape, {}, {})


def _qwen35(shape: Shape) -> Blueprint:
    """Three layers of gated delta net to one of attention, whose queries carry a gate."""
    heads, width = shape.delta_value_heads, shape.width
    values = heads * DELTA_HEAD_SIZE
    mixed = values + 2 * shape.delta_key_heads * DELTA_HEAD_SIZE
    delta_net: Sizes = {
        "attn_qkv.weight": (mixed, width),
        "attn_gate.weight": (values, width),
        "ssm_conv1d.weight": (mixed, KERNEL),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads,),
        "ssm_alpha.weight": (heads, width),
        "ssm_beta.weight": (heads, width),
        "ssm_norm.weight": (DELTA_HEAD_SIZE,),
        "ssm_out.weight": (width, values),
    }
    gated = _normed_attention(shape) | {"attn_q.weight": (2 * shape.queries, width)}
    feed_forward = _feed_forward(shape, norm="post_attention")
    settings: Settings = {
        "rope.freq_base": 1e7,
        "rope.dimension_count": shape.head_size // 4,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": KERNEL,
        "ssm.inner_size": values,
        "ssm.state_size": DELTA_HEAD_SIZE,
        "ssm.time_step_rank": heads,
        "ssm.group_count": shape.delta_key_heads,
    }
    return Blueprint("qwen35", [*[delta_net | feed_forward] * 3, gated | feed_forward], settings)


def _qwen35moe(shape: Shape) -> Blueprint:
    """Every token also goes through a shared expert, which has a gate of its own."""
    shared: Sizes = {
        "ffn_gate_inp_shexp.weight": (shape.width,),
        "ffn_gate_shexp.weight": (shape.inner, shape.width),
        "ffn_up_shexp.weight": (shape.inner, shape.width),
        "ffn_down_shexp.weight": (shape.width, shape.inner),
    }
    settings = {"expert_shared_feed_forward_length": shape.inner}
    return _with_experts(_qwen35(shape), shape, shared, settings)


def _gemma2(shape: Shape) -> Blueprint:
    norms = _norms(shape.width, "post_attention", "post_ffw")
    cap = 2.0  # Low enough to matter.
    settings = {"attention.sliding_window": WINDOW, "attn_logit_softcapping": cap}
    return Blueprint("gemma2", [_attention(shape) | _feed_forward(shape) | norms], settings)


def _gemma3(shape: Shape) -> Blueprint:
    """Every sixth layer sees past the window, and has a RoPE of its own."""
    norms = _norms(shape.width, "post_attention", "post_ffw")
    settings: Settings = {
        "attention.sliding_window": WINDOW,
        "rope.freq_base": 1e6,
        "rope.scaling.type": "linear",
        "rope.scaling.factor": 8.0,
    }
    return Blueprint("gemma3", [_normed_attention(shape) | _feed_forward(shape) | norms], settings)


def _gpt_oss(shape: Shape) -> Blueprint:
    """Every second layer sees past the window. All its products have biases."""
    products = _attention(shape) | _experts(shape)
    biases = {name.replace("weight", "bias"): size[:-1] for name, size in products.items()}
    rest = _norms(shape.width, "post_attention") | {"attn_sinks.weight": (shape.heads,)}
    settings: Settings = {
        "attention.sliding_window": WINDOW,
        **_expert_settings(shape),
        "rope.freq_base": 150_000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": SHORT_CONTEXT,
    }
    return Blueprint("gpt-oss", [products | biases | rest], settings, is_tied=False)


def _phi3(shape: Shape, rotary_share: float = 1) -> Blueprint:
    """Its products are fused, and it has LongRoPE."""
    rotary = round(rotary_share * shape.head_size)
    layer = _norms(shape.width, "ffn") | {
        "attn_qkv.weight": (shape.queries + 2 * shape.keys, shape.width),
        "attn_output.weight": (shape.width, shape.queries),
        "ffn_up.weight": (2 * shape.inner, shape.width),
        "ffn_down.weight": (shape.width, shape.inner),
    }
    settings = {
        "rope.dimension_count": rotary,
        "rope.scaling.original_context_length": SHORT_CONTEXT,
        "rope.scaling.attn_factor": 1.19,
    }
    factors: Sizes = {f"rope_factors_{kind}.weight": (rotary // 2,) for kind in ("short", "long")}
    return Blueprint("phi3", [layer], settings, factors)


def _phi4_mini(shape: Shape) -> Blueprint:
    return _phi3(shape, rotary_share=0.75)


def _lfm2(shape: Shape) -> Blueprint:
    """Two layers of short convolutions to one of attention."""
    width, reach = shape.width, 3
    convolution = _feed_forward(shape) | {
        "shortconv.conv.weight": (width, reach),
        "shortconv.in_proj.weight": (3 * width, width),
        "shortconv.out_proj.weight": (width, width),
    }
    pattern = [convolution, convolution, _normed_attention(shape) | _feed_forward(shape)]
    settings: Settings = {
        "attention.head_count_kv": _kv_heads(shape, pattern),
        "rope.freq_base": 1e6,
        "shortconv.l_cache": reach,
    }
    return Blueprint("lfm2", pattern, settings, final_norm="token_embd_norm")


def _lfm2moe(shape: Shape) -> Blueprint:
    """Its router has a sigmoid, and a bias that affects only the choice."""
    bias: Sizes = {"exp_probs_b.bias": (shape.experts,)}
    return _with_experts(_lfm2(shape), shape, bias, {"expert_gating_func": 2})


def _deepseek2(shape: Shape) -> Blueprint:
    """Its values are a part of its keys, and its heads have matrices of their own."""
    latent: Sizes = {
        "attn_q_a.weight": (LATENT, shape.width),
        "attn_q_a_norm.weight": (LATENT,),
        "attn_q_b.weight": (shape.heads * (shape.head_size + ROTARY), LATENT),
        "attn_kv_a_mqa.weight": (LATENT + ROTARY, shape.width),
        "attn_kv_a_norm.weight": (LATENT,),
        "attn_k_b.weight": (shape.heads, LATENT, shape.head_size),
        "attn_v_b.weight": (shape.heads, shape.head_size, LATENT),
        "attn_output.weight": (shape.width, shape.queries),
    }
    settings = {
        "attention.key_length": LATENT + ROTARY,
        "attention.value_length": LATENT,
        "attention.key_length_mla": shape.head_size + ROTARY,
        "attention.value_length_mla": shape.head_size,
        "attention.q_lora_rank": LATENT,
        "attention.kv_lora_rank": LATENT,
        "rope.dimension_count": ROTARY,
        "leading_dense_block_count": shape.layers,
        "expert_feed_forward_length": shape.inner,
        "expert_shared_count": 0,
    }
    return Blueprint("deepseek2", [latent | _feed_forward(shape)], settings)


def _mamba(shape: Shape) -> Blueprint:
    width, inner = shape.width, shape.inner
    layer: Sizes = {
        "ssm_in.weight": (2 * inner, width),
        "ssm_conv1d.weight": (inner, KERNEL),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (RANK + 2 * STATE, inner),
        "ssm_dt.weight": (inner, RANK),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, STATE),
        "ssm_d": (inner,),
        "ssm_out.weight": (width, inner),
    }
    settings = {
        "attention.head_count": 0,
        "attention.head_count_kv": 0,
        "ssm.conv_kernel": KERNEL,
        "ssm.inner_size": inner,
        "ssm.state_size": STATE,
        "ssm.time_step_rank": RANK,
    }
    return Blueprint("mamba", [layer], settings)


def _jamba(shape: Shape) -> Blueprint:
    mamba, norms = _mamba(shape), _norms(RANK, "ssm_dt") | _norms(STATE, "ssm_b", "ssm_c")
    pattern = [mamba.pattern[0] | norms | _feed_forward(shape), *_llama(shape).pattern]
    heads: Settings = {
        "attention.head_count": shape.heads,
        "attention.head_count_kv": _kv_heads(shape, pattern),
    }
    return Blueprint("jamba", pattern, {**mamba.settings, **heads})


def _kv_heads(shape: Shape, pattern: Sequence[Sizes]) -> list[int]:
    """Some families mark their recurrent layers by giving them none."""
    layers = (pattern[number % len(pattern)] for number in range(shape.layers))
    return [shape.kv_heads if "attn_k.weight" in layer else 0 for layer in layers]


FAMILIES: dict[str, Callable[[Shape], Blueprint]] = {
    "deepseek2": _deepseek2,
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gpt-oss": _gpt_oss,
    "jamba": _jamba,
    "lfm2": _lfm2,
    "lfm2moe": _lfm2moe,
    "llama": _llama,
    "mamba": _mamba,
    "phi3": _phi3,
    "phi4-mini": _phi4_mini,
    "qwen3": _qwen3,
    "qwen35": _qwen35,
    "qwen35moe": _qwen35moe,
    "qwen3moe": _qwen3moe,
    "refact": _refact,
}
