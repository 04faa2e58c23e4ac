"""The files of a tiny Llama model, as Transformers saves them."""

import json

import numpy as np

WIDTH = 32
INDEX = "model.safetensors.index.json"
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
CONFIG = {
    "model_type": "llama",
    "vocab_size": 2,
    "max_position_embeddings": 64,
    "hidden_size": WIDTH,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-5,
    "eos_token_id": 1,
}
_TOKENIZER = {
    "model": {"type": "BPE", "vocab": {"a": 0, "aa": 1}, "merges": ["a a"]},
    "pre_tokenizer": {"type": "ByteLevel"},
}
_LAYER = {
    "input_layernorm": [WIDTH],
    "post_attention_layernorm": [WIDTH],
    "self_attn.q_proj": [WIDTH, WIDTH],
    "self_attn.k_proj": [16, WIDTH],
    "self_attn.v_proj": [16, WIDTH],
    "self_attn.o_proj": [WIDTH, WIDTH],
    "mlp.gate_proj": [64, WIDTH],
    "mlp.up_proj": [64, WIDTH],
    "mlp.down_proj": [WIDTH, 64],
}
BODY = {
    "model.embed_tokens.weight": [2, WIDTH],
    **{f"model.layers.0.{name}.weight": shape for name, shape in _LAYER.items()},
    "model.norm.weight": [WIDTH],
}
HEAD = {"lm_head.weight": [2, WIDTH]}


def safetensors(shapes, value=1):
    header, data = {}, b""
    for name, shape in shapes.items():
        start, data = len(data), data + np.full(shape, value, np.float32).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(data)]}
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def settings(**config):
    return {
        "config.json": json.dumps(CONFIG | config).encode(),
        "tokenizer.json": json.dumps(_TOKENIZER).encode(),
    }


def safetensors_model(value=1):
    """Every weight has that value."""
    return settings() | {"model.safetensors": safetensors(BODY | HEAD, value)}


def sharded_model(value=1):
    """The last shard has only the head, as in many real models."""
    places = dict.fromkeys(BODY, SHARDS[0]) | dict.fromkeys(HEAD, SHARDS[1])
    shards = {SHARDS[0]: safetensors(BODY, value), SHARDS[1]: safetensors(HEAD, value)}
    return settings() | shards | {INDEX: json.dumps({"weight_map": places}).encode()}
