"""Owns the native objects that put the kernels into llama.cpp's graphs."""

import ctypes
from collections.abc import Iterable
from ctypes import POINTER, c_bool, c_int, c_uint64, c_void_p
from functools import partial

import llama_cpp as llama

from shortlist.errors import SetupError
from shortlist.model.backend import address_of, type_name
from shortlist.model.kernels.library import Variant, function
from shortlist.types.response import Kernels


class _NoMemory(SetupError, MemoryError):
    """At start-up this error ends the command. Later it fails one call."""

    def __init__(self) -> None:
        super().__init__("the kernels ran out of memory; free some, or use a smaller file")


class _Status(ctypes.Structure):
    """Mirrors `Status` in hook.h."""

    _fields_ = (
        ("own_work", c_uint64 * 64),
        ("stock_work", c_uint64 * 64),
        ("own_attention", c_bool),
        ("stock_attention", c_bool),
        ("own_experts", c_bool),
        ("stock_experts", c_bool),
        ("varies", c_bool),
        ("out_of_memory", c_bool),
        ("cache_is_empty", c_bool),
        ("is_crowded", c_bool),
    )


_GGML = (c_void_p * 3)(*map(address_of, ("backend_buffer_name", "get_type_traits_cpu", "row_size")))
"""`Ggml` in ggml_abi.h."""

_new_store = function("store_new", c_void_p, c_void_p)
_free_store = function("store_free", None, c_void_p)
_new_hook = function(
    "hook_new", POINTER(_Status), POINTER(Variant), c_void_p, c_void_p, c_int, c_bool
)
_free_hook = function("hook_free", None, POINTER(_Status))
_visit = ctypes.cast(function("hook_visit", None), llama.ggml_backend_sched_eval_callback)


class PackedWeights:
    """One model's matrices in the kernels' layout. A hook packs each matrix on first use."""

    def __init__(self) -> None:
        self.pointer = _new_store(_GGML)
        if not self.pointer:
            raise _NoMemory

    def close(self) -> None:
        _free_store(self.pointer)


class Hook:
    """Replaces the matmuls and attention of one context. The hook must outlive that context."""

    def __init__(
        self, variant: Variant, packed: PackedWeights | None, threads: int, *, exact: bool
    ) -> None:
        """With `exact`, a matmul that our kernels do not cover runs as plain dot products."""
        self._variant = variant
        self.another = partial(Hook, variant, packed, threads, exact=exact)
        """Makes a hook with the same settings, for a second context."""
        self._pointer = _new_hook(variant, _GGML, packed and packed.pointer, threads, exact)
        if not self._pointer:
            raise _NoMemory
        self._status = self._pointer.contents
        self.address = ctypes.cast(self._pointer, c_void_p)

    def close(self) -> None:
        _free_hook(self._pointer)

    def install(self, params: llama.llama_context_params) -> None:
        params.cb_eval = _visit
        params.cb_eval_user_data = self.address
        params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_ENABLED  # The node we replace.

    def before_decode(self, *, is_crowded: bool) -> None:
        self._status.is_crowded = is_crowded

    def after_decode(self) -> None:
        self._status.cache_is_empty = False
        if self._status.out_of_memory:
            self._status.out_of_memory = False
            raise _NoMemory

    @property
    def varies(self) -> bool:
        """Whether llama.cpp has run an operation whose result may depend on the batch."""
        return bool(self._status.varies or self._status.stock_attention)

    def stock_shares(self) -> dict[str, float]:
        """For each format that llama.cpp multiplies, its share of the first graph's matmuls."""
        own, stock = _by_format(self._status.own_work), _by_format(self._status.stock_work)
        total = sum(own.values()) + sum(stock.values())
        return {name: work / total for name, work in stock.items()}

    def coverage(self, *, recurrent_layers: bool) -> Kernels:
        """Which parts of the graphs so far ran on our kernels, and which on llama.cpp's."""
        status = self._status
        own = {"attention": status.own_attention, "experts": status.own_experts}
        stock = {
            "attention": status.stock_attention,
            "experts": status.stock_experts,
            "recurrent layers": recurrent_layers,
        }
        return Kernels(
            self._variant.name, _parts(own, status.own_work), _parts(stock, status.stock_work)
        )


def _by_format(work: Iterable[int]) -> dict[str, int]:
    return {type_name(number): amount for number, amount in enumerate(work) if amount}


def _parts(others: dict[str, bool], work: Iterable[int]) -> tuple[str, ...]:
    return (*(name for name, is_present in others.items() if is_present), *sorted(_by_format(work)))
