"""Tiny encoders with random weights: as Transformers saves them, and as GGUF files."""

import json

import gguf
import numpy as np

from harness.random_models import finish
from shortlist.model.files.encoders import EncoderConfig, encoder_tensors
from tests.support.checkpoints import as_json, safetensors_of

SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = [*SPECIALS, *"abcd[]", "sep", "##a"]
CONFIG = {
    **{"model_type": "bert", "vocab_size": len(WORDS), "max_position_embeddings": 32},
    **{"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2},
    "num_attention_heads": 2,
}
AS_RERANKER = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "score"}}
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
WORD_PIECES = json.dumps(
    {
        "version": "1.0",
        "added_tokens": [
            {"id": at, "content": each, "special": True, **_FLAGS}
            for at, each in enumerate(SPECIALS)
        ],
        "normalizer": {
            **{"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True},
            **{"strip_accents": None, "lowercase": True},
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            **{"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"},
            "max_input_chars_per_word": 100,
            "vocab": {word: at for at, word in enumerate(WORDS)},
        },
    }
)


def _weights(config):
    """By Transformers' names, each with llama.cpp's name."""
    random = np.random.default_rng(0)
    return {
        theirs: (ours, random.normal("norm.w" in ours, shape[-1] ** -0.5, shape).astype(np.float32))
        for theirs, (ours, shape) in encoder_tensors(EncoderConfig(**config)).items()
    }


def modules(*steps):
    return as_json([{"type": f"sentence_transformers.models.{step}"} for step in steps])


def encoder_files(pooling=None, **changes):
    """With `pooling`, it has the files of sentence-transformers too."""
    weights = _weights(CONFIG | (AS_RERANKER if "id2label" in changes else {}))
    files = {
        "config.json": as_json(CONFIG | changes),
        "tokenizer.json": WORD_PIECES.encode(),
        "model.safetensors": safetensors_of({f"bert.{k}": w for k, (_, w) in weights.items()}),
    }
    if pooling:
        files["modules.json"] = modules("Transformer", "Pooling", "Normalize")
        files["1_Pooling/config.json"] = as_json({"pooling_mode": pooling})
    return files


def write_encoder(path, *, pooling=None, is_reranker=False, without=()):
    """The same model as llama.cpp's converter writes it, with llama.cpp's own tokenizer."""
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_context_length(CONFIG["max_position_embeddings"])
    writer.add_embedding_length(CONFIG["hidden_size"])
    writer.add_feed_forward_length(CONFIG["intermediate_size"])
    writer.add_block_count(CONFIG["num_hidden_layers"])
    writer.add_head_count(CONFIG["num_attention_heads"])
    writer.add_layer_norm_eps(1e-12)
    writer.add_causal_attention(False)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(2)
    pieces = [word[2:] if word.startswith("##") else f"▁{word}" for word in WORDS[len(SPECIALS) :]]
    writer.add_token_list(SPECIALS + pieces)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL] * len(SPECIALS) + [kinds.NORMAL] * len(pieces))
    for token, role in enumerate(("pad", "unk", "bos", "sep")):
        getattr(writer, f"add_{role}_token_id")(token)
    writer.add_mask_token_id(0)
    for name, weight in _weights(CONFIG | (AS_RERANKER if is_reranker else {})).values():
        if name not in without:
            writer.add_tensor(name, weight)
    finish(writer)
    return path
