"""Tiny GGUF files: models with random weights over bytes, and vocabularies alone."""

import gguf

from harness.architectures import FAMILIES, Shape
from harness.random_models import add_random_model, finish

TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
FIRST_BYTE = 3
KINDS = gguf.TokenType


def write_tiny_model(
    path,
    architecture,
    shape=None,
    *,
    template=None,
    pre_tokenizer=None,
    metadata=None,
    pooling=None,
    **options,
):
    shape = shape or Shape()
    blueprint = FAMILIES[architecture](shape)
    writer = gguf.GGUFWriter(path, blueprint.architecture, **options)
    _write_tokens(writer, pre_tokenizer, TOKENS)
    if template:
        writer.add_chat_template(template)
    if pooling:
        writer.add_pooling_type(gguf.PoolingType[pooling])
    for key, value in (metadata or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    add_random_model(writer, blueprint, shape, tokens=len(TOKENS), context=4096)
    finish(writer)
    return path


def write_vocabulary(path, *, pre_tokenizer=None, tokens=TOKENS):
    """A file to load with `vocab_only`. Its `tokens` are SentencePiece's, and `<x>` is special."""
    writer = gguf.GGUFWriter(path, "llama")
    _write_tokens(writer, pre_tokenizer, tokens)
    finish(writer)
    return path


def _write_tokens(writer, pre_tokenizer, tokens):
    if pre_tokenizer:
        _write_byte_pairs(writer, pre_tokenizer)
    else:
        _write_sentence_pieces(writer, tokens)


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
