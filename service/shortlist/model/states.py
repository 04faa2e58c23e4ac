"""Reads a generating model's hidden states, on a small llama.cpp context of its own.

A stored reader depends on which layers these are, so changing them needs a new READER_VERSION.
"""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_void_p
from itertools import accumulate

import llama_cpp as llama
import numpy as np

from shortlist.errors import InvalidRequest
from shortlist.limits import STATE_WINDOW_TOKENS
from shortlist.model.backend import address_of, native_log
from shortlist.model.context import Context, decode
from shortlist.model.encoder import batch_of
from shortlist.model.kernels.library import function
from shortlist.model.protocol import EncoderInput, Vector
from shortlist.model.weights import Weights

_DEPTHS = (1 / 4, 3 / 8, 15 / 32)
"""Where the layers are, as shares of the model's depth. Later ones tag words no better."""
_SEQUENCES = 16

_visit = ctypes.cast(function("tap_visit", None), llama.ggml_backend_sched_eval_callback)


class _Tap(ctypes.Structure):
    """Mirrors `Tap` in tap.c."""

    _fields_ = (
        ("hook", c_void_p),
        ("copy_out", c_void_p),
        ("names", POINTER(c_char_p)),
        ("outputs", c_void_p),
        ("width", c_int64),
        ("tokens", c_int64),
        ("wanted", c_int),
        ("copied", c_int),
        ("skips_the_rest", c_bool),
    )


class StateContext:
    """An Encoder whose output has a row per token. It takes no memory until it is first used."""

    batch_tokens = STATE_WINDOW_TOKENS

    def __init__(self, weights: Weights, beside: Context, threads: int) -> None:
        """It has the same kernels as the context that generates, and so is just as exact."""
        self._weights, self._beside, self._threads = weights, beside, threads
        self._pointer: llama.llama_context_p | None = None
        self._hook = beside.hook and beside.hook.another()
        # llama.cpp would reorder the tokens of several recurrent sequences.
        self._sequences = 1 if weights.has_recurrent_layers else _SEQUENCES
        depth = llama.llama_model_n_layer(weights.pointer)
        names = [b"l_out-%d" % n for n in sorted({int(share * depth) for share in _DEPTHS})]
        self._tap = _Tap(
            hook=self._hook and self._hook.address,
            copy_out=address_of("backend_tensor_get"),
            names=(c_char_p * len(names))(*names),
            width=llama.llama_model_n_embd(weights.pointer),
            wanted=len(names),
            # With a GPU the graph is in parts, and a later one would run on unwritten inputs.
            skips_the_rest=not weights.gpus,
        )

    def close(self) -> None:
        if self._pointer:
            llama.llama_free(self._pointer)
        if self._hook:
            self._hook.close()

    def encode(self, inputs: Sequence[EncoderInput]) -> list[Vector]:
        groups = (
            inputs[at : at + self._sequences] for at in range(0, len(inputs), self._sequences)
        )
        return [states for group in groups for states in self._encode(group)]

    def _encode(self, inputs: Sequence[EncoderInput]) -> list[Vector]:
        *starts, tokens = accumulate(len(each.tokens) for each in inputs)
        if tokens > self.batch_tokens:  # llama.cpp would abort.
            raise ValueError(f"a batch holds {self.batch_tokens} tokens, not {tokens}")
        self._pointer, tap = self._pointer or self._open(), self._tap
        layers = np.empty((tap.wanted, tokens, tap.width), np.float32)
        tap.outputs, tap.tokens, tap.copied = layers.ctypes.data, tokens, 0
        llama.llama_memory_clear(llama.llama_get_memory(self._pointer), False)
        with batch_of(inputs, has_outputs=False) as batch:
            decode(self._pointer, batch, self._hook, self._beside.crowding)
        if tap.copied < tap.wanted:
            raise InvalidRequest("model", "has an architecture whose states cannot be read")
        # A tagger does better if each state has the same spread.
        sizes = np.sqrt(np.square(layers).mean(axis=2, keepdims=True))
        return np.split((layers / np.maximum(sizes, 1e-6)).mean(axis=0), starts)

    def _open(self) -> llama.llama_context_p:
        params: llama.llama_context_params = llama.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self.batch_tokens
        params.n_seq_max = params.n_outputs_max = self._sequences
        params.n_threads = params.n_threads_batch = self._threads
        params.kv_unified = params.swa_full = params.no_perf = True
        if self._hook:
            self._hook.install(params)
        params.cb_eval, params.cb_eval_user_data = _visit, c_void_p(ctypes.addressof(self._tap))
        pointer = llama.llama_init_from_model(self._weights.pointer, params)
        if not pointer:
            raise MemoryError(f"cannot make a context for states: {native_log.cause()}")
        return llama.llama_context_p(pointer)
