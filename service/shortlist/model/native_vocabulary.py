"""Reads a model's tokens from llama.cpp."""

import ctypes

import llama_cpp as llama

from shortlist.model.tokenizer import NativeTokenizer
from shortlist.model.vocabulary import Vocabulary

_HIDDEN = llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN


def read_vocabulary(vocab: llama.llama_vocab_p, pre_tokenizer: str) -> Vocabulary:
    tokens = range(llama.llama_vocab_n_tokens(vocab))
    ends = tuple(token for token in tokens if llama.llama_vocab_is_eog(vocab, token))
    attributes = [llama.llama_vocab_get_attr(vocab, token) for token in tokens]
    controls = {token for token in tokens if attributes[token] & _HIDDEN} | {*ends}
    added = {t for t in tokens if attributes[t] & llama.LLAMA_TOKEN_ATTR_USER_DEFINED}
    buffer = ctypes.create_string_buffer(1 << 16)

    def piece(token: int) -> bytes:
        size = llama.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, False)
        return ctypes.string_at(buffer, size)

    def by_spelling(some: set[int]) -> dict[str, int]:
        return {text: token for token in some if (text := spelling(vocab, token))}

    pieces = [b"" if token in controls else piece(token) for token in tokens]
    tokenizer = NativeTokenizer(vocab, pre_tokenizer, pieces, [*by_spelling(controls | added)])
    return Vocabulary(
        pieces=pieces,
        end_tokens=ends,
        tokenize=tokenizer,
        controls=by_spelling(controls),
        added=by_spelling(added - controls),
        suppressed=_suppressed(vocab),
        bos=llama.llama_vocab_bos(vocab) if llama.llama_vocab_get_add_bos(vocab) else None,
        screen=tokenizer.screen,
        overflow=tokenizer.overflow,
    )


def spelling(vocab: llama.llama_vocab_p, token: int) -> str:
    """Empty for the token that stands for none."""
    return str(llama.llama_vocab_get_text(vocab, token), errors="replace") if token >= 0 else ""


def _suppressed(vocab: llama.llama_vocab_p) -> tuple[int, ...]:
    count = ctypes.c_int32()
    tokens = llama.llama_vocab_get_suppress_tokens(vocab, ctypes.pointer(count))
    return tuple(tokens[: count.value]) if tokens else ()
