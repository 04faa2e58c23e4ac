"""The Encoder on a llama.cpp context: an embedding model, or a reranker.

llama.cpp computes each token's state, and a reranker's head. Two steps are done here instead.
llama.cpp's mean of the states would round by a text's place in the batch. And it cannot mark the
second text of a pair, without which BERT's rerankers give other scores.
"""

import ctypes
import math
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np
from tokenizers import Tokenizer

from shortlist.errors import SetupError
from shortlist.model.backend import native_log
from shortlist.model.context import decode
from shortlist.model.files.names import NORMALIZES, SIGMOID
from shortlist.model.framing import Framing
from shortlist.model.kernels.hook import Hook
from shortlist.model.kernels.library import variants
from shortlist.model.protocol import EncoderInput, Vector
from shortlist.model.tensors import find_tensors
from shortlist.model.waiting import Crowding
from shortlist.model.weights import Weights
from shortlist.types.response import Kernels

_BATCH = 256  # Also llama.cpp's limit on the sequences in a batch.
_WORDS, _SEGMENTS = "token_embd.weight", "token_types.weight"
_DENSE, _OUTPUT = "cls.weight", "cls.output.weight"

_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)


class EncoderContext:
    """On our kernels, an input's result depends on nothing else in its batch."""

    batch_tokens = _BATCH

    def __init__(self, weights: Weights, path: Path, *, max_tokens: int, threads: int) -> None:
        self._weights = weights
        self.crowding = Crowding(threads)
        self._tensors = find_tensors(path, _WORDS, _SEGMENTS, _DENSE, _OUTPUT)
        last_layer = _DENSE if weights.architecture == "jina-bert-v2" else _OUTPUT
        self.is_reranker = last_layer in self._tensors
        _require_whole_head(weights, path, {*self._tensors}, is_reranker=self.is_reranker)
        self._width = int(llama.llama_model_n_embd(weights.pointer))
        self.dimensions = 0 if self.is_reranker else llama.llama_model_n_embd_out(weights.pointer)
        self.framing = _framing(weights, max_tokens, is_reranker=self.is_reranker)
        if self.framing.room < 2:
            raise SetupError(f"{path} has no room for a text in {max_tokens} tokens")
        self._pooling = weights.pooling
        self._normalizes = weights.metadata(NORMALIZES) != "false"
        self._has_sigmoid = weights.metadata(SIGMOID) == "true"
        self._capacity, self._largest_batch = max(_BATCH, max_tokens), 0
        self.hook = None
        if weights.uses_own_kernels:
            self.hook = Hook(variants()[0], weights.packed, threads, exact=True)
        pointer = llama.llama_init_from_model(weights.pointer, self._parameters(threads))
        if not pointer:
            raise SetupError(f"cannot make a context for {path}: {native_log.cause()}")
        self._pointer = pointer

    @property
    def kernels(self) -> Kernels:
        """What has computed the inputs so far."""
        return self.hook.coverage(recurrent_layers=False) if self.hook else Kernels()

    def close(self) -> None:
        self.crowding.close()
        llama.llama_free(self._pointer)
        if self.hook:
            self.hook.close()

    def encode(self, inputs: Sequence[EncoderInput]) -> list[Vector]:
        ends = [0, *accumulate(len(each.tokens) for each in inputs)]
        if ends[-1] > self._capacity:  # llama.cpp would abort.
            raise ValueError(f"a batch holds {self._capacity} tokens, not {ends[-1]}")
        self._compute(inputs)
        if self.is_reranker:
            return [self._score(sequence) for sequence in range(len(inputs))]
        pointer = llama.llama_get_embeddings(self._pointer)
        states = np.ctypeslib.as_array(pointer, (ends[-1], self.dimensions))
        return [self._pooled(states[start:end]) for start, end in pairwise(ends)]

    def _compute(self, inputs: Sequence[EncoderInput]) -> None:
        embeddings = self._marked(inputs) if self.framing.marks_second_segment else None
        if memory := llama.llama_get_memory(self._pointer):  # A decoder that embeds, as Qwen3's.
            llama.llama_memory_clear(memory, False)
        with batch_of(inputs, embeddings, has_outputs=True) as batch:
            decode(self._pointer, batch, self.hook, self.crowding)
        if batch.n_tokens > self._largest_batch and not (memory or self._weights.gpus):
            self._largest_batch = batch.n_tokens
            self._release_logits()

    def _marked(self, inputs: Sequence[EncoderInput]) -> Vector:
        """The tokens' embeddings. llama.cpp adds the first segment's embedding to them all."""
        first, second = self._tensors[_SEGMENTS].rows([0, 1], self._width)
        embeddings = [self._tensors[_WORDS].rows(each.tokens, self._width) for each in inputs]
        for rows, each in zip(embeddings, inputs, strict=True):
            rows[len(rows) - each.second_segment :] += second - first
        return np.concatenate(embeddings)

    def _release_logits(self) -> None:
        """llama.cpp has zeroed room for each token's logits, up to 1 MB, and never uses it."""
        start = ctypes.addressof(llama.llama_get_logits(self._pointer).contents)
        size = 4 * self._largest_batch * llama.llama_vocab_n_tokens(self._weights.vocab)
        first, end = start + -start % mmap.PAGESIZE, start + size
        _madvise(first, max(0, end - end % mmap.PAGESIZE - first), mmap.MADV_DONTNEED)

    def _score(self, sequence: int) -> Vector:
        score = llama.llama_get_embeddings_seq(self._pointer, sequence)[0]
        chance = math.exp(-np.logaddexp(0, -score))
        return np.array([chance if self._has_sigmoid else score], np.float32)

    def _pooled(self, states: Vector) -> Vector:
        match self._pooling:
            case llama.LLAMA_POOLING_TYPE_CLS:
                states = states[:1]
            case llama.LLAMA_POOLING_TYPE_LAST:
                states = states[-1:]
        mean = states.mean(axis=0, dtype=np.float64)
        length = math.sqrt(np.square(mean).sum()) if self._normalizes else 1
        return np.asarray(mean / (length or 1), np.float32)

    def _parameters(self, threads: int) -> llama.llama_context_params:
        params: llama.llama_context_params = llama.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self._capacity
        params.n_seq_max = _BATCH
        params.n_threads = params.n_threads_batch = threads
        params.embeddings = params.kv_unified = params.no_perf = True
        rank, none = llama.LLAMA_POOLING_TYPE_RANK, llama.LLAMA_POOLING_TYPE_NONE
        params.pooling_type = rank if self.is_reranker else none
        if self.hook:
            self.hook.install(params)
        return params


@contextmanager
def batch_of(
    inputs: Sequence[EncoderInput], embeddings: Vector | None = None, *, has_outputs: bool
) -> Iterator[llama.llama_batch]:
    """A batch with a sequence per input. `embeddings` take the place of the tokens' own."""
    lengths = [len(each.tokens) for each in inputs]
    tokens = np.concatenate([each.tokens for each in inputs], dtype=np.int32)
    numbers = np.arange(len(inputs), dtype=np.int32)
    addresses = numbers.ctypes.data + numbers.itemsize * np.arange(len(inputs))
    arrays: dict[str, Any] = {  # They are the fields of llama_batch, and must outlive its use.
        "pos": np.concatenate([np.arange(length, dtype=np.int32) for length in lengths]),
        "n_seq_id": np.ones(len(tokens), np.int32),
        "seq_id": np.repeat(addresses, lengths),
        "logits": np.full(len(tokens), has_outputs, np.int8),
    }
    arrays |= {"token": tokens} if embeddings is None else {"embd": embeddings}
    batch = llama.llama_batch(len(tokens))
    for name, array in arrays.items():
        setattr(batch, name, array.ctypes.data_as(type(getattr(batch, name))))
    yield batch


def _require_whole_head(
    weights: Weights, path: Path, tensors: set[str], *, is_reranker: bool
) -> None:
    """Refuses a reranker whose scores would not be the model's own."""
    lacks_pooler = weights.architecture == "bert" and _OUTPUT in tensors and _DENSE not in tensors
    lacks_head = weights.pooling == llama.LLAMA_POOLING_TYPE_RANK and not is_reranker
    if lacks_pooler or lacks_head:
        raise SetupError(
            f"{path} lacks a layer of the reranker's head, so its scores would be wrong. "
            "llama.cpp's converter drops that layer, so give --model the safetensors instead"
        )
    labels = llama.llama_model_n_cls_out(weights.pointer)
    if _OUTPUT in tensors and labels > 1 and not _rerank_template(weights):
        raise SetupError(f"{path} is a classifier with {labels} labels, and a reranker has one")


def _rerank_template(weights: Weights) -> str:
    """A decoder that reranks has a prompt, with `{query}` and `{document}` in it."""
    return weights.metadata("tokenizer.chat_template.rerank")


def _framing(weights: Weights, max_tokens: int, *, is_reranker: bool) -> Framing:
    has_segments = int(weights.metadata("tokenizer.ggml.token_type_count") or 0) > 1
    if source := weights.tokenizer_json:
        return _from_json(source, max_tokens, is_reranker=is_reranker, has_segments=has_segments)
    vocab, tokenize = weights.vocab, weights.vocabulary.tokenize
    template = re.fullmatch("(.*){query}(.*){document}(.*)", _rerank_template(weights), re.DOTALL)
    if is_reranker and template:
        before, between, after = (tokenize(part, parse_control=True) for part in template.groups())
        return Framing(tokenize, max_tokens, before, after, between)
    start, end, separator = (
        [token(vocab)] if token(vocab) >= 0 else []
        for token in (llama.llama_vocab_bos, llama.llama_vocab_eos, llama.llama_vocab_sep)
    )
    if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_WPM:
        between = separator if is_reranker else []
        return Framing(
            tokenize, max_tokens, start, separator, between, is_reranker and has_segments
        )
    before = start if llama.llama_vocab_get_add_bos(vocab) else []
    after = end if llama.llama_vocab_get_add_eos(vocab) else []
    between = after + (separator if llama.llama_vocab_get_add_sep(vocab) else [])
    return Framing(tokenize, max_tokens, before, after, between if is_reranker else [])


def _from_json(source: str, max_tokens: int, *, is_reranker: bool, has_segments: bool) -> Framing:
    """Finds the special tokens by seeing where the tokenizer puts them around a word."""
    try:
        editable = Tokenizer.from_str(source)
        editable.padding = editable.truncation = None
        tokenizer = editable.compile()
    except ValueError as error:
        raise SetupError(f"cannot read the encoder's tokenizer: {error}") from error

    def tokenize(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False, encode_special_tokens=True).ids

    word, framed = tokenize("a"), tokenizer.encode(("a", "a") if is_reranker else "a")
    parts, rest = [], framed.ids
    while word and word[0] in rest:
        parts.append(rest[: (at := rest.index(word[0]))])
        rest = rest[at + len(word) :]
    if len(parts) != 1 + is_reranker:
        raise SetupError("cannot tell which special tokens the encoder's tokenizer adds")
    between = parts[1] if is_reranker else []
    marks = is_reranker and has_segments and any(framed.type_ids)
    return Framing(tokenize, max_tokens, parts[0], rest, between, marks)
