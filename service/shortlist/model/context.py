"""A llama.cpp context with the stock kernels: the Model for `--replay fast`, and for GPUs."""

import ctypes
import time
from collections.abc import Sequence
from itertools import count, islice

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from shortlist.errors import SetupError
from shortlist.model.backend import native_log
from shortlist.model.protocol import Logits, Span, State, StepCost
from shortlist.model.step_timer import StepTimer
from shortlist.model.waiting import Crowding
from shortlist.model.weights import Weights
from shortlist.types.response import Kernels

_BATCH = 256
_ALLOCATION_FAILED = -2


def _pointer_to(data: NDArray[np.uint8]) -> "ctypes.Array[ctypes.c_uint8]":
    return (ctypes.c_uint8 * len(data)).from_buffer(data.data)


class Context:
    max_batch_tokens = _BATCH
    kernels = Kernels()

    def __init__(self, weights: Weights, *, cells: int, sequences: int, threads: int) -> None:
        self.cells = cells
        self.sequences = sequences
        self.can_trim = weights.keeps_every_token
        # A sliding window's cells are reused only by a later decode, which makes this safe.
        self.can_roll_back = not weights.has_recurrent_layers
        self._timer = StepTimer()
        self._threads = threads
        self._crowding = Crowding(threads)
        pointer = llama.llama_init_from_model(weights.pointer, self._parameters())
        if not pointer:
            raise SetupError(f"cannot make a context of {cells} tokens: {native_log.cause()}")
        self._pointer = pointer
        memory = llama.llama_get_memory(pointer)
        if not memory:
            raise SetupError("this model cannot generate text: it keeps no state between tokens")
        self._memory = memory
        self._batch = llama.llama_batch_init(_BATCH, 0, 1)
        self._vocabulary_size = len(weights.vocabulary.pieces)
        # llama.cpp does not say how full it is, so each cell gets a serial number here.
        self._serials = count()
        self._held: dict[int, list[int]] = {}

    @property
    def step_cost(self) -> StepCost:
        return self._timer.cost

    def close(self) -> None:
        self._crowding.close()
        llama.llama_batch_free(self._batch)
        llama.llama_free(self._pointer)

    def cells_in_use(self) -> int:
        return len(set().union(*self._held.values()))

    def has_room(self, cells: int) -> bool:
        unshared = sum(map(len, self._held.values()))
        return unshared + cells <= self.cells or self.cells_in_use() + cells <= self.cells

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        batch, row, wanted = self._batch, 0, []
        for span in spans:
            start = self._extend(span.sequence, len(span.tokens))
            for offset, token in enumerate(span.tokens):
                batch.token[row] = token
                batch.pos[row] = start + offset
                batch.n_seq_id[row] = 1
                batch.seq_id[row][0] = span.sequence
                batch.logits[row] = offset >= len(span.tokens) - span.outputs
                if batch.logits[row]:
                    wanted.append(row)
                row += 1
        batch.n_tokens = row
        self._crowding.before_decode()
        started = time.perf_counter()
        try:
            self._compute()
        except MemoryError:
            for span in spans if self.can_roll_back else ():
                self.truncate(span.sequence, len(self._held[span.sequence]) - len(span.tokens))
            raise
        logits = [self._logits(place) for place in wanted]  # On a GPU, this is what waits.
        seconds = time.perf_counter() - started
        self._timer.note(row, seconds)
        self._crowding.after_decode(seconds)
        return logits

    def fork(self, source: int, target: int, length: int) -> None:
        end = length if length < len(self._held[source]) else -1
        llama.llama_memory_seq_cp(self._memory, source, target, -1, end)
        self._held[target] = self._held[source][:length]

    def truncate(self, sequence: int, length: int) -> None:
        if not llama.llama_memory_seq_rm(self._memory, sequence, length, -1):
            raise RuntimeError("this model cannot truncate a sequence")
        del self._held[sequence][length:]

    def free(self, sequence: int) -> None:
        llama.llama_memory_seq_rm(self._memory, sequence, -1, -1)
        self._held.pop(sequence, None)

    def state_bytes(self, sequence: int) -> int:
        return int(llama.llama_state_seq_get_size(self._pointer, sequence))

    def save(self, sequence: int) -> State:
        data = np.empty(self.state_bytes(sequence), np.uint8)
        if not llama.llama_state_seq_get_data(
            self._pointer, _pointer_to(data), len(data), sequence
        ):
            raise RuntimeError(f"cannot save a sequence: {native_log.cause()}")
        return State(data, len(self._held[sequence]))

    def restore(self, sequence: int, state: State, length: int) -> None:
        data = state.data
        if not llama.llama_state_seq_set_data(
            self._pointer, _pointer_to(data), len(data), sequence
        ):
            raise RuntimeError(f"cannot restore a sequence: {native_log.cause()}")
        self._extend(sequence, state.length)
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
        return params

    def _compute(self) -> None:
        if status := llama.llama_decode(self._pointer, self._batch):
            failure = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
            raise failure(f"llama_decode returned {status}: {native_log.cause()}")

    def _extend(self, sequence: int, cells: int) -> int:
        """Notes new cells, and returns the position of the first."""
        held = self._held.setdefault(sequence, [])
        held.extend(islice(self._serials, cells))
        return len(held) - cells

    def _logits(self, row: int) -> Logits:
        pointer = llama.llama_get_logits_ith(self._pointer, row)
        return np.ctypeslib.as_array(pointer, (self._vocabulary_size,))
