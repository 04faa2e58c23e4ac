"""Writes GGUF files with random weights, for architectures that cannot trim a sequence."""

import gguf
import numpy as np

WIDTH, INNER, STATE, RANK, KERNEL, HEADS = 64, 128, 16, 4, 4, 2
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
FIRST_BYTE = 3

_ATTENTION = {f"attn_{part}.weight": (WIDTH, WIDTH) for part in ("q", "k", "v", "output")}
_FEED_FORWARD = {
    "ffn_norm.weight": (WIDTH,),
    "ffn_gate.weight": (INNER, WIDTH),
    "ffn_up.weight": (INNER, WIDTH),
    "ffn_down.weight": (WIDTH, INNER),
}
_MAMBA = {
    "ssm_in.weight": (2 * INNER, WIDTH),
    "ssm_conv1d.weight": (INNER, KERNEL),
    "ssm_conv1d.bias": (INNER,),
    "ssm_x.weight": (RANK + 2 * STATE, INNER),
    "ssm_dt.weight": (INNER, RANK),
    "ssm_dt.bias": (INNER,),
    "ssm_a": (INNER, STATE),
    "ssm_d": (INNER,),
    "ssm_out.weight": (WIDTH, INNER),
}
_JAMBA_NORMS = {
    "ssm_dt_norm.weight": (RANK,),
    "ssm_b_norm.weight": (STATE,),
    "ssm_c_norm.weight": (STATE,),
}
_GEMMA_NORMS = {"post_attention_norm.weight": (WIDTH,), "post_ffw_norm.weight": (WIDTH,)}
LAYERS = {
    "llama": [_ATTENTION | _FEED_FORWARD] * 2,
    "mamba": [_MAMBA] * 2,
    "jamba": [_MAMBA | _JAMBA_NORMS | _FEED_FORWARD, _ATTENTION | _FEED_FORWARD],
    "gemma2": [_ATTENTION | _FEED_FORWARD | _GEMMA_NORMS] * 2,
}


def write_tiny_model(path, architecture, *, template=None, **writer_options):
    layers = LAYERS[architecture]
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_block_count(len(layers))
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_head_count(0 if architecture == "mamba" else HEADS)
    writer.add_head_count_kv([HEADS if "attn_q.weight" in layer else 0 for layer in layers])
    if architecture == "gemma2":
        writer.add_sliding_window(16)
    if "ssm_a" in layers[0]:
        writer.add_ssm_conv_kernel(KERNEL)
        writer.add_ssm_inner_size(INNER)
        writer.add_ssm_state_size(STATE)
        writer.add_ssm_time_step_rank(RANK)
    _write_tokenizer(writer, template)
    shapes = {"token_embd.weight": (len(TOKENS), WIDTH), "output_norm.weight": (WIDTH,)}
    for number, layer in enumerate(layers):
        own = layer | {"attn_norm.weight": (WIDTH,)}
        shapes |= {f"blk.{number}.{name}": shape for name, shape in own.items()}
    chance = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = chance.normal("norm" in name, 0.15, shape).astype(np.float32)
        writer.add_tensor(name, -abs(values) if name.endswith("ssm_a") else values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _write_tokenizer(writer, template):
    kinds = gguf.TokenType
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([kinds.UNKNOWN, *[kinds.CONTROL] * 2, *[kinds.BYTE] * 256, kinds.NORMAL])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    if template:
        writer.add_chat_template(template)
