"""The Model on a llama.cpp context, with either the stock kernels or our own."""

import ctypes
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from statistics import median

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from shortlist.errors import SetupError
from shortlist.model.backend import native_log
from shortlist.model.kernels.hook import Hook
from shortlist.model.kernels.library import Variant, variants
from shortlist.model.protocol import Logits, Span, State, StepCost
from shortlist.model.waiting import Crowding
from shortlist.model.weights import Weights
from shortlist.types.response import Kernels

_BATCH = 256
_ALLOCATION_FAILED = -2

# A batch's first tokens hide behind the wait for the weights, and would make all tokens look cheap.
_SMALL_BATCH, _LARGE_BATCH = range(3, 8), range(10, 33)
_REMEMBERED_STEPS = 31
_FIRST_ESTIMATE = StepCost(0.012, 0.003)
_FEWEST_TOKENS_PER_PASS, _MOST_TOKENS_PER_PASS = 1.0, 32.0


class StepTimer:
    """Estimates what a decode step costs on this machine, from the steps that run anyway.

    It draws a line through two medians, which an occasional stalled step does not move.
    """

    def __init__(self) -> None:
        self.cost = _FIRST_ESTIMATE
        self._small: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_STEPS)
        self._large: deque[tuple[int, float]] = deque(maxlen=_REMEMBERED_STEPS)

    def note(self, tokens: int, seconds: float) -> None:
        if tokens not in _SMALL_BATCH and tokens not in _LARGE_BATCH:
            return
        (self._small if tokens in _SMALL_BATCH else self._large).append((tokens, seconds))
        if self._small and self._large:
            few, quick = map(median, zip(*self._small, strict=True))
            many, slow = map(median, zip(*self._large, strict=True))
            per_token = max((slow - quick) / (many - few), quick / (few + _MOST_TOKENS_PER_PASS))
            per_token = min(per_token, quick / (few + _FEWEST_TOKENS_PER_PASS))
            self.cost = StepCost(quick - few * per_token, per_token)


def _pointer_to(data: NDArray[np.uint8]) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(data)).from_buffer(data.data)


def decode(
    context: llama.llama_context_p, batch: llama.llama_batch, hook: Hook | None, crowding: Crowding
) -> float:
    """Runs the model on the batch, and returns the seconds that it took."""
    crowding.before_decode()
    started = time.perf_counter()
    if hook:
        hook.before_decode(is_crowded=crowding.is_crowded)
    if status := llama.llama_decode(context, batch):
        failure = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise failure(f"llama_decode returned {status}: {native_log.cause()}")
    if hook:
        hook.after_decode()
    llama.llama_synchronize(context)  # A GPU is still at work.
    crowding.after_decode(seconds := time.perf_counter() - started)
    return seconds


class Context:
    """Uses the stock kernels, for `--replay fast` and for GPUs."""

    max_batch_tokens = _BATCH
    kernels = Kernels()
    hook: Hook | None = None

    def __init__(self, weights: Weights, *, cells: int, sequences: int, threads: int) -> None:
        self.cells = cells
        self.sequences = sequences
        self.can_trim = weights.keeps_every_token
        # A sliding window's cells are reused only by a later decode, which makes this safe.
        self.can_roll_back = not weights.has_recurrent_layers
        self._timer = StepTimer()
        self._threads = threads
        self.crowding = Crowding(threads)
        """Models that take turns on one thread are given one to share."""
        pointer = llama.llama_init_from_model(weights.pointer, self._parameters())
        if not pointer:
            raise SetupError(f"cannot make a context of {cells} tokens: {native_log.cause()}")
        self._pointer = pointer
        memory = llama.llama_get_memory(pointer)
        if not memory:
            raise SetupError("this model cannot generate text: it keeps no state between tokens")
        self._memory = memory
        self._batch = llama.llama_batch_init(_BATCH, 0, 1)
        self._logits_array = ctypes.c_float * len(weights.vocabulary.pieces)
        self.lengths = defaultdict[int, int](int)
        """The tokens in each sequence."""

    @property
    def step_cost(self) -> StepCost:
        return self._timer.cost

    def close(self) -> None:
        self.crowding.close()
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._pointer)

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        tokens = sum(len(span.tokens) for span in spans)
        if tokens > self.max_batch_tokens:  # The batch is a C array, which nothing else guards.
            raise ValueError(f"a batch holds {self.max_batch_tokens} tokens, not {tokens}")
        batch, index, wanted = self._batch, 0, []
        for span in spans:
            start = self.lengths[span.sequence]
            self.lengths[span.sequence] += len(span.tokens)
            for offset, token in enumerate(span.tokens):
                batch.token[index] = token
                batch.pos[index] = start + offset
                batch.n_seq_id[index] = 1
                batch.seq_id[index][0] = span.sequence
                batch.logits[index] = offset >= len(span.tokens) - span.outputs
                if batch.logits[index]:
                    wanted.append(index)
                index += 1
        batch.n_tokens = index
        try:
            seconds = decode(self._pointer, batch, self.hook, self.crowding)
        except MemoryError:
            for span in spans if self.can_roll_back else ():
                self.truncate(span.sequence, self.lengths[span.sequence] - len(span.tokens))
            raise
        self._timer.note(index, seconds)
        return self._logits(wanted)

    def fork(self, source: int, target: int, length: int) -> None:
        end = length if length < self.lengths[source] else -1
        llama.llama_memory_seq_cp(self._memory, source, target, -1, end)
        self.lengths[target] = length

    def truncate(self, sequence: int, length: int) -> None:
        if not llama.llama_memory_seq_rm(self._memory, sequence, length, -1):
            raise RuntimeError("this model cannot truncate a sequence")
        self.lengths[sequence] = length

    def free(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        self.lengths.pop(sequence, None)

    def state_bytes(self, sequence: int) -> int:
        return int(llama.llama_state_seq_get_size(self._pointer, sequence))

    def save(self, sequence: int) -> State:
        data = np.empty(self.state_bytes(sequence), np.uint8)
        if not llama.llama_state_seq_get_data(
            self._pointer, _pointer_to(data), len(data), sequence
        ):
            raise RuntimeError(f"cannot save a sequence: {native_log.cause()}")
        return State(data, self.lengths[sequence])

    def restore(self, sequence: int, state: State, length: int) -> None:
        data = state.data
        if not llama.llama_state_seq_set_data(
            self._pointer, _pointer_to(data), len(data), sequence
        ):
            raise RuntimeError(f"cannot restore a sequence: {native_log.cause()}")
        self.lengths[sequence] = state.length
        if length < state.length:
            self.truncate(sequence, length)

    def _parameters(self) -> llama.llama_context_params:
        params: llama.llama_context_params = llama.llama_context_default_params()
        params.n_ctx = max(self.cells, _BATCH)  # llama.cpp cuts the batch down to the cache.
        params.n_seq_max = self.sequences
        params.n_batch = params.n_ubatch = _BATCH
        params.n_threads = params.n_threads_batch = self._threads
        params.kv_unified = True  # Without it, a fork copies the cache instead of sharing it.
        params.swa_full = True
        params.no_perf = True
        if self.hook:
            self.hook.install(params)
        return params

    def _logits(self, indexes: Sequence[int]) -> list[Logits]:
        pointers = (llama.llama_get_logits_ith(self._pointer, index) for index in indexes)
        addresses = (ctypes.addressof(pointer.contents) for pointer in pointers)
        return [np.asarray(self._logits_array.from_address(each)) for each in addresses]


class KernelContext(Context):
    """Uses our own kernels, whose logits depend on a sequence's tokens and on nothing else.

    Weights that our kernels do not cover are left to llama.cpp. With `exact` they use only its dot
    products, which do not depend on the batch. Without, they use its fastest kernels.
    """

    def __init__(
        self,
        weights: Weights,
        *,
        cells: int,
        sequences: int,
        threads: int,
        exact: bool = True,
        variant: Variant | None = None,
    ) -> None:
        """The default variant is the fastest that this CPU can run."""
        assert weights.uses_own_kernels
        self.hook: Hook = Hook(variant or variants()[0], weights.packed, threads, exact=exact)
        super().__init__(weights, cells=cells, sequences=sequences, threads=threads)
        self.decode([Span(0, [0, 0], 2)])  # Shows the hook the model.
        self.free(0)
        self.kernels = self.hook.coverage(recurrent_layers=weights.has_recurrent_layers)

    def close(self) -> None:
        super().close()
        self.hook.close()


def new_context(
    weights: Weights, *, cells: int, sequences: int, threads: int, exact: bool
) -> Context:
    if weights.uses_own_kernels:
        return KernelContext(
            weights, cells=cells, sequences=sequences, threads=threads, exact=exact
        )
    return Context(weights, cells=cells, sequences=sequences, threads=threads)
