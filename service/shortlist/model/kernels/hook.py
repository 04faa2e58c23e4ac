"""Owns the native objects that put the kernels into llama.cpp's graphs."""

import ctypes
from ctypes import POINTER, c_bool, c_int, c_uint64, c_void_p

import llama_cpp as llama

from shortlist.errors import SetupError
from shortlist.model.backend import buffer_name, type_name
from shortlist.model.kernels.library import Variant, function
from shortlist.types.response import Kernels


class _NoMemory(SetupError, MemoryError):
    """At start-up this error ends the command. Later it fails one call."""

    def __init__(self) -> None:
        advice = "with --replay fast, weights are paged from their file"
        super().__init__(f"the kernels ran out of memory; {advice}")


class _Status(ctypes.Structure):
    """Mirrors `Status` in hook.c."""

    _fields_ = (
        ("own_formats", c_uint64),
        ("stock_formats", c_uint64),
        ("own_attention", c_bool),
        ("stock_attention", c_bool),
        ("experts", c_bool),
        ("out_of_memory", c_bool),
        ("cache_is_empty", c_bool),
        ("is_crowded", c_bool),
    )


_new_store = function("store_new", c_void_p, c_void_p)
_free_store = function("store_free", None, c_void_p)
_new_hook = function("hook_new", POINTER(_Status), POINTER(Variant), c_void_p, c_int)
_free_hook = function("hook_free", None, POINTER(_Status))
_visit = ctypes.cast(function("hook_visit", None), llama.ggml_backend_sched_eval_callback)


class PackedWeights:
    """One model's matrices in the kernels' layout. A hook packs each matrix on first use."""

    def __init__(self) -> None:
        self.pointer = _new_store(ctypes.cast(buffer_name, c_void_p))
        if not self.pointer:
            raise _NoMemory

    def close(self) -> None:
        _free_store(self.pointer)


class Hook:
    """Replaces the matmuls and attention of one context. The hook must outlive that context."""

    def __init__(self, variant: Variant, weights: PackedWeights, threads: int) -> None:
        self._variant = variant
        self._pointer = _new_hook(variant, weights.pointer, threads)
        if not self._pointer:
            raise _NoMemory
        self._status = self._pointer.contents

    def close(self) -> None:
        _free_hook(self._pointer)

    def install(self, params: llama.llama_context_params) -> None:
        params.cb_eval = _visit
        params.cb_eval_user_data = ctypes.cast(self._pointer, c_void_p)
        params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED  # The node we replace.

    def before_decode(self, *, is_crowded: bool) -> None:
        self._status.is_crowded = is_crowded

    def after_decode(self) -> None:
        self._status.cache_is_empty = False
        if self._status.out_of_memory:
            self._status.out_of_memory = False
            raise _NoMemory

    @property
    def has_stock_matmuls(self) -> bool:
        """Whether any matmul was left to llama.cpp, apart from mixture-of-experts layers."""
        return bool(self._status.stock_formats)

    def coverage(self, *, recurrent_layers: bool) -> Kernels:
        """Which parts of the graphs so far ran on our kernels, and which on llama.cpp's."""
        status = self._status
        return Kernels(
            self._variant.name,
            own=_parts(status.own_formats, {"attention": status.own_attention}),
            stock=_parts(
                status.stock_formats,
                {
                    "attention": status.stock_attention,
                    "experts": status.experts,
                    "recurrent layers": recurrent_layers,
                },
            ),
        )


def _parts(formats: int, others: dict[str, bool]) -> tuple[str, ...]:
    names = (type_name(bit) for bit in range(formats.bit_length()) if formats >> bit & 1)
    return (*(name for name, is_present in others.items() if is_present), *sorted(names))
