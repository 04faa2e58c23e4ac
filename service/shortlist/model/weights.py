"""A GGUF file loaded by llama.cpp, with its metadata and its chat template."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import llama_cpp as llama

from shortlist.errors import SetupError
from shortlist.limits import MAX_TEMPERATURE, MIN_P_RANGE, REPEAT_PENALTY_RANGE, TOP_P_RANGE, Range
from shortlist.model.backend import gpus, keep_to_the_cpu, native_log, start_backend
from shortlist.model.kernels.hook import PackedWeights
from shortlist.model.tokenizer import read_vocabulary, spelling
from shortlist.model.vocabulary import Vocabulary

_NUL = "\ud802"
"""Stands in for NUL, which would end a C string. No request can contain this surrogate."""
_SAMPLING = {
    "temperature": ("temp", float, Range(0, MAX_TEMPERATURE, above=True)),
    "top_k": ("top_k", int, Range(2, 2**31 - 1)),
    "top_p": ("top_p", float, TOP_P_RANGE),
    "min_p": ("min_p", float, MIN_P_RANGE),
    "repeat_penalty": ("penalty_repeat", float, REPEAT_PENALTY_RANGE),
}
"""For each option: its key under `general.sampling`, its type, and the values that are used.

Greedy decoding is left out, since it would make all the candidates of a call alike.
"""


@dataclass(frozen=True)
class NamedFormat:
    """A chat format that is built into llama.cpp. A GGUF file may name one as its template."""

    name: str

    def __call__(self, messages: Sequence[Mapping[str, Any]], opens_a_reply: bool) -> str:
        """Lays out each message's role and content, which are all that these formats know."""
        turns = [
            llama.llama_chat_message(_encoded(each["role"]), _encoded(each["content"]))
            for each in messages
        ]
        chat = (llama.llama_chat_message * len(turns))(*turns)
        arguments = (self.name.encode(), chat, len(chat), opens_a_reply)
        text: Any = ctypes.create_string_buffer(llama.llama_chat_apply_template(*arguments, b"", 0))
        llama.llama_chat_apply_template(*arguments, text, len(text))
        return str(text.raw, errors="surrogatepass").replace(_NUL, "\0")


def template_in(text: str) -> str | NamedFormat:
    """A template is Jinja source, or the name of a format, as Mistral Small 3.1's is."""
    name = text.strip().lower()
    return NamedFormat(name) if name in format_names() else text


@cache
def format_names() -> tuple[str, ...]:
    names = (ctypes.c_char_p * llama.llama_chat_builtin_templates(None, 0))()
    llama.llama_chat_builtin_templates(names, len(names))
    return tuple(name.decode() for name in names)


def _encoded(text: str) -> bytes:
    return text.replace("\0", _NUL).encode(errors="surrogatepass")


def cpu_features() -> str:
    return str(llama.llama_print_system_info().decode())


class Weights:
    def __init__(
        self,
        path: Path,
        *,
        own_kernels: bool = False,
        is_paged: bool = False,
        gpu_layers: int = 0,
        vocab_only: bool = False,
    ) -> None:
        """Paged weights are read from the file as they are needed, and never copied."""
        with ExitStack() as owned:
            owned.enter_context(native_log.captured())
            start_backend()
            self.gpus = gpus() if gpu_layers else []
            """The GPUs that llama.cpp may use. With none, all work stays on the CPU."""
            self.is_paged = is_paged
            self.uses_own_kernels = own_kernels and not self.gpus
            self.packed = PackedWeights() if self.uses_own_kernels and not is_paged else None
            """The weights in our kernels' layout, or None if llama.cpp multiplies them all."""
            if self.packed:
                owned.callback(self.packed.close)
            params = llama.llama_model_default_params()
            params.n_gpu_layers = gpu_layers
            if not self.gpus:
                keep_to_the_cpu(params)
            params.use_extra_bufts = not (self.uses_own_kernels or is_paged)  # Its own repacking.
            params.vocab_only = vocab_only
            self._load(path, params, owned)
            self._owned = owned.pop_all()

    def close(self) -> None:
        self._owned.close()

    def _load(self, path: Path, params: llama.llama_model_params, owned: ExitStack) -> None:
        pointer = llama.llama_model_load_from_file(os.fsencode(path), params)
        if not pointer:
            raise SetupError(f"cannot load {path}: {native_log.cause()}")
        self.pointer = pointer
        owned.callback(llama.llama_model_free, pointer)
        vocab = llama.llama_model_get_vocab(pointer)
        has_own = vocab and llama.llama_vocab_type(vocab) != llama.LLAMA_VOCAB_TYPE_NONE
        if not vocab or not (has_own or (self.is_encoder and self.tokenizer_json)):
            raise SetupError(f"cannot load {path}: it has no tokenizer")
        self.vocab = vocab
        if llama.llama_model_has_encoder(pointer) or not (
            self.is_encoder or self.vocabulary.end_tokens
        ):
            kinds = "a decoder-only language model, an embedding model nor a reranker"
            raise SetupError(f"cannot use {path}: it is neither {kinds}")

    @property
    def architecture(self) -> str:
        return self.metadata("general.architecture")

    @property
    def pooling(self) -> int:
        """How the file says to reduce a text's states, as llama.cpp's number. 0 or less is not."""
        return ctypes.c_int32(int(self.metadata(f"{self.architecture}.pooling_type") or 0)).value

    @property
    def is_encoder(self) -> bool:
        """Whether the model embeds or reranks texts, and generates none."""
        return self.pooling > 0 or "bert" in self.architecture

    @property
    def tokenizer_json(self) -> str:
        """The tokenizer in Hugging Face's form, if the file carries it."""
        return self.metadata("tokenizer.huggingface.json")

    @property
    def size(self) -> int:
        """In bytes."""
        return int(llama.llama_model_size(self.pointer))

    @property
    def trained_context(self) -> int:
        return int(llama.llama_model_n_ctx_train(self.pointer))

    @property
    def has_recurrent_layers(self) -> bool:
        model = self.pointer
        return bool(llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model))

    @property
    def has_sparse_attention(self) -> bool:
        return bool(self.metadata(f"{self.architecture}.attention.indexer.top_k"))

    @property
    def keeps_every_token(self) -> bool:
        """False for recurrent, hybrid and sliding-window models, whose state forgets."""
        return not (self.has_recurrent_layers or llama.llama_model_n_swa(self.pointer))

    @property
    def chat_template(self) -> str | NamedFormat | None:
        return self._template(None)

    @property
    def tool_template(self) -> str | NamedFormat | None:
        """The template for requests with tools, if the file has a separate one."""
        return self._template(b"tool_use")

    @property
    def recommended_sampling(self) -> dict[str, float]:
        """The file's own values for sampling options. One that is out of range is ignored."""
        found = {}
        for option, (key, kind, usable) in _SAMPLING.items():
            with suppress(ValueError):
                if (value := kind(self.metadata(f"general.sampling.{key}"))) in usable:
                    found[option] = value
        return found

    @property
    def template_tokens(self) -> dict[str, str]:
        """The spellings that chat templates refer to."""
        tokens = {
            "bos_token": llama.llama_vocab_bos(self.vocab),
            "eos_token": llama.llama_vocab_eos(self.vocab),
        }
        return {name: spelling(self.vocab, token) for name, token in tokens.items()}

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return read_vocabulary(self.vocab, self._pre_tokenizer)

    @property
    def _pre_tokenizer(self) -> str:
        if self.metadata("tokenizer.ggml.model") == "gemma4":  # llama.cpp ignores `pre` for it.
            return "gemma4"
        return self.metadata("tokenizer.ggml.pre")

    def _template(self, name: bytes | None) -> str | NamedFormat | None:
        found = llama.llama_model_chat_template(self.pointer, name)
        return template_in(found.decode(errors="replace")) if found else None

    def metadata(self, key: str) -> str:
        """The key's value, or an empty string if the file lacks that key."""
        read = partial(llama.llama_model_meta_val_str, self.pointer, key.encode())
        buffer = ctypes.create_string_buffer(max(read(None, 0), 0) + 1)
        read(buffer, len(buffer))
        return buffer.value.decode(errors="replace")
