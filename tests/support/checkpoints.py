"""The files of tiny models, as Transformers saves them."""

import json

import gguf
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
TOKENIZER = {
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
    return safetensors_of({name: np.full(shape, value) for name, shape in shapes.items()})


def safetensors_of(weights, dtype="F32"):
    header, data = {}, bytearray()
    for name, weight in weights.items():
        start = len(data)
        data += gguf.quantize(weight.astype(np.float32), gguf.GGMLQuantizationType[dtype]).tobytes()
        header[name] = {"dtype": dtype, "shape": weight.shape, "data_offsets": [start, len(data)]}
    text = as_json(header)
    return len(text).to_bytes(8, "little") + text + data


def as_json(value):
    return json.dumps(value).encode()


def folder_of(files, path):
    """A file whose content is None is left out."""
    path.mkdir(exist_ok=True)
    for name, content in files.items():
        if content is not None:
            (path / name).parent.mkdir(exist_ok=True)
            (path / name).write_bytes(content)
    return str(path)


def metadata_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def settings(**config):
    return {
        "config.json": as_json(CONFIG | config),
        "tokenizer.json": as_json(TOKENIZER),
    }


def safetensors_model(value=1):
    """Every weight has that value."""
    return settings() | {"model.safetensors": safetensors(BODY | HEAD, value)}


def sharded_model(value=1):
    """The last shard has only the head, as in many real models."""
    places = dict.fromkeys(BODY, SHARDS[0]) | dict.fromkeys(HEAD, SHARDS[1])
    shards = {SHARDS[0]: safetensors(BODY, value), SHARDS[1]: safetensors(HEAD, value)}
    return settings() | shards | {INDEX: as_json({"weight_map": places})}
