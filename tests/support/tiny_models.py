"""Writes GGUF files with random weights, in the shapes of models that we cannot download."""

from dataclasses import dataclass

import gguf
import numpy as np

STATE, RANK, KERNEL, EXPERTS, WINDOW, SHORT_CONTEXT = 16, 4, 4, 4, 16, 512
LATENT, ROTARY = 512, 64
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
FIRST_BYTE = 3
KINDS = gguf.TokenType


@dataclass(frozen=True)
class Shape:
    width: int = 64
    heads: int = 2
    kv_heads: int = 2
    head_size: int = 32

    @property
    def inner(self):
        return 2 * self.width


def _layers(architecture, shape):
    width, inner = shape.width, shape.inner
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size
    attention = {
        "attn_q.weight": (queries, width),
        "attn_k.weight": (keys, width),
        "attn_v.weight": (keys, width),
        "attn_output.weight": (width, queries),
    }
    ungated = {"ffn_norm.weight": (width,), "ffn_down.weight": (width, inner)}
    feed_forward = ungated | {"ffn_gate.weight": (inner, width), "ffn_up.weight": (inner, width)}
    mamba = {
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
    jamba_norms = {
        "ssm_dt_norm.weight": (RANK,),
        "ssm_b_norm.weight": (STATE,),
        "ssm_c_norm.weight": (STATE,),
    }
    gemma_norms = {"post_attention_norm.weight": (width,), "post_ffw_norm.weight": (width,)}
    gpt_oss = {
        "post_attention_norm.weight": (width,),
        "attn_sinks.weight": (shape.heads,),
        "attn_output.bias": (width,),
        "ffn_gate_inp.weight": (EXPERTS, width),
        "ffn_gate_inp.bias": (EXPERTS,),
    }
    for part, size in {
        "gate": (inner, width),
        "up": (inner, width),
        "down": (width, inner),
    }.items():
        gpt_oss[f"ffn_{part}_exps.weight"] = (EXPERTS, *size)
        gpt_oss[f"ffn_{part}_exps.bias"] = (EXPERTS, size[0])
    latent = {  # Its values are a part of its keys, and its heads have matrices of their own.
        "attn_q_a.weight": (LATENT, width),
        "attn_q_a_norm.weight": (LATENT,),
        "attn_q_b.weight": (shape.heads * (shape.head_size + ROTARY), LATENT),
        "attn_kv_a_mqa.weight": (LATENT + ROTARY, width),
        "attn_kv_a_norm.weight": (LATENT,),
        "attn_k_b.weight": (shape.heads, LATENT, shape.head_size),
        "attn_v_b.weight": (shape.heads, shape.head_size, LATENT),
        "attn_output.weight": (width, queries),
    }
    return {
        "deepseek2": [latent | feed_forward] * 2,
        "llama": [attention | feed_forward] * 2,
        "refact": [attention | feed_forward] * 2,  # ALiBi.
        "phi3": [attention | ungated | {"ffn_up.weight": (2 * inner, width)}] * 2,
        "gemma2": [attention | feed_forward | gemma_norms] * 2,
        "gpt-oss": [attention | gpt_oss] * 2,
        "mamba": [mamba] * 2,
        "jamba": [mamba | jamba_norms | feed_forward, attention | feed_forward],
    }[architecture]


def write_tiny_model(
    path, architecture, shape=None, *, template=None, pre_tokenizer=None, **writer_options
):
    shape = shape or Shape()
    layers = _layers(architecture, shape)
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    _write_settings(writer, architecture, shape, layers)
    if pre_tokenizer:
        _write_byte_pairs(writer, pre_tokenizer)
    else:
        _write_sentence_pieces(writer, TOKENS)
    if template:
        writer.add_chat_template(template)
    sizes = {"token_embd.weight": (len(TOKENS), shape.width), "output_norm.weight": (shape.width,)}
    if architecture == "gpt-oss":
        sizes["output.weight"] = sizes["token_embd.weight"]
    for number, layer in enumerate(layers):
        own = layer | {"attn_norm.weight": (shape.width,)}
        sizes |= {f"blk.{number}.{name}": size for name, size in own.items()}
    chance = np.random.default_rng(0)
    for name, size in sizes.items():
        mean = 3 if "sinks" in name else "norm" in name
        values = chance.normal(mean, 1.2 / shape.width**0.5, size).astype(np.float32)
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    if architecture == "phi3":
        for name, factor in {"short": 1, "long": 8}.items():
            factors = np.full(shape.head_size // 2, factor, np.float32)
            writer.add_tensor(f"rope_factors_{name}.weight", factors)
    return _finish(writer, path)


def write_vocabulary(path, *, pre_tokenizer=None, tokens=TOKENS):
    """A file to load with `vocab_only`. Its `tokens` are SentencePiece's, and `<x>` is special."""
    writer = gguf.GGUFWriter(path, "llama")
    if pre_tokenizer:
        _write_byte_pairs(writer, pre_tokenizer)
    else:
        _write_sentence_pieces(writer, tokens)
    return _finish(writer, path)


def _finish(writer, path):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _write_settings(writer, architecture, shape, layers):
    writer.add_context_length(4096)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.inner)
    writer.add_block_count(len(layers))
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(0 if architecture == "mamba" else shape.heads)
    writer.add_head_count_kv([shape.kv_heads * ("ssm_a" not in layer) for layer in layers])
    is_latent = architecture == "deepseek2"
    writer.add_key_length(LATENT + ROTARY if is_latent else shape.head_size)
    writer.add_value_length(LATENT if is_latent else shape.head_size)
    if is_latent:
        writer.add_key_length_mla(shape.head_size + ROTARY)
        writer.add_value_length_mla(shape.head_size)
        writer.add_q_lora_rank(LATENT)
        writer.add_kv_lora_rank(LATENT)
        writer.add_rope_dimension_count(ROTARY)
        writer.add_leading_dense_block_count(len(layers))
        writer.add_expert_feed_forward_length(shape.inner)
        writer.add_expert_shared_count(0)
    if architecture in ("gemma2", "gpt-oss"):
        writer.add_sliding_window(WINDOW)
    if architecture == "gemma2":
        writer.add_attn_logit_softcapping(2.0)  # Low enough to matter.
    if architecture == "gpt-oss":
        writer.add_expert_count(EXPERTS)
        writer.add_expert_used_count(2)
        writer.add_expert_feed_forward_length(shape.inner)
    if architecture == "phi3":
        writer.add_rope_scaling_orig_ctx_len(SHORT_CONTEXT)
    if "ssm_a" in layers[0]:
        writer.add_ssm_conv_kernel(KERNEL)
        writer.add_ssm_inner_size(shape.inner)
        writer.add_ssm_state_size(STATE)
        writer.add_ssm_time_step_rank(RANK)


def _write_sentence_pieces(writer, tokens):
    def kind(token):
        if token.startswith("<0x"):
            return KINDS.BYTE
        return KINDS.CONTROL if token.endswith(">") else KINDS.NORMAL

    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([KINDS.UNKNOWN, *map(kind, tokens[1:])])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)


def _write_byte_pairs(writer, pre_tokenizer):
    """As many tokens as TOKENS. The first is as long as a real vocabulary's longest."""
    unprintable = iter(range(256, 512))
    is_printable = [chr(byte).isprintable() and chr(byte) != " " for byte in range(256)]
    alphabet = [chr(byte if is_printable[byte] else next(unprintable)) for byte in range(256)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([f"<{'x' * 126}>", "<s>", "</s>", *alphabet, "aa"])
    writer.add_token_merges(["a a"])
    writer.add_token_types([KINDS.CONTROL] * FIRST_BYTE + [KINDS.NORMAL] * 257)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
