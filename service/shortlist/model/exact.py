"""A context whose logits depend on a sequence's own tokens and on nothing else, bit for bit.

llama.cpp picks its CPU kernels by the shape of the batch, and attention sums cells in the order
in which they lie in the cache. So rounding, and with it the sampled text, normally depends on the
traffic. These rules, with `Weights(exact=True)`, remove every such dependence:

1. Flash attention, which skips other sequences' cells, and always under 64 rows: at 64 it
   changes kernel.
2. Never a lone row or a lone output, which have kernels of their own.
3. A sequence's cells lie in position order, so cells are only ever appended.

The kernel for 64 rows and more is about twice as fast on long prompts, and is exact too if each
cell's index is its position. So the bulk of a prompt is read in a context of its own.
"""

from collections.abc import Sequence

import llama_cpp as llama
import numpy as np

from shortlist.model.context import Context, pointer_to
from shortlist.model.protocol import BulkReader, Logits, Span, State
from shortlist.model.weights import Weights, native_error

_TILED_ROWS = 64
_BULK_STEP = 128
_SHORTEST_TAIL = 32
_CELLS_BETWEEN_REVIEWS = 512


class ExactContext(Context):
    max_rows = _TILED_ROWS - 2  # One under the limit, and one for padding.
    spare_cells = 1
    spare_sequences = 2

    def __init__(self, weights: Weights, *, cells: int, sequences: int, threads: int) -> None:
        super().__init__(
            weights, cells=cells, sequences=sequences, threads=threads, flash_attention=True
        )
        self._padding = sequences
        self._tombstone = sequences + 1
        self._written = 0
        self._review_at = _CELLS_BETWEEN_REVIEWS

    def decode(self, spans: Sequence[Span]) -> Sequence[Logits]:
        rows = sum(len(span.tokens) for span in spans)
        self._append(rows)
        if not self._is_lone(rows, sum(span.outputs for span in spans)):
            return super().decode(spans)
        wants_output = any(span.outputs for span in spans)
        logits = super().decode([*spans, Span(self._padding, [0], int(wants_output))])
        super().free(self._padding)  # It took the last cell, so it leaves no hole.
        return logits[:-1]

    def free(self, sequence: int) -> None:
        if self._held.keys() <= {sequence}:
            llama.llama_memory_clear(self._memory, False)
            self._written, self._review_at = 0, _CELLS_BETWEEN_REVIEWS
        else:
            self._bury(sequence)
        super().free(sequence)

    def restore(self, sequence: int, state: State, length: int) -> None:
        self._append(state.length)
        super().restore(sequence, state, length)
        self._written -= state.length - length

    def bulk_length(self, prompt_length: int) -> int:
        # Coarse, so that prompts which differ only in a short ending draw the same line.
        return max(0, prompt_length - _SHORTEST_TAIL) // _BULK_STEP * _BULK_STEP

    def read_bulk(self, tokens: Sequence[int], state: State | None, length: int) -> BulkReader:
        return _TiledReader(self, tokens, state, length)

    def _is_lone(self, rows: int, outputs: int) -> bool:
        return rows == 1 or outputs == 1

    def _bury(self, sequence: int) -> None:
        """Keeps a sequence's cells occupied, since llama.cpp would fill the holes out of order."""
        llama.llama_memory_seq_cp(self._memory, sequence, self._tombstone, -1, -1)

    def _append(self, cells: int) -> None:
        """Finds room at the end, by compacting if it must, or if attention scans much waste."""
        full = self._written + cells > self.cells
        if full or self._written >= self._review_at:
            in_use = self.cells_in_use()
            if full or self._written > 2 * in_use:
                self._compact()
                self._written = in_use
            self._review_at = self._written + _CELLS_BETWEEN_REVIEWS
        self._written += cells

    def _compact(self) -> None:
        """Closes the holes. A round trip through host memory keeps both order and sharing."""
        super().free(self._tombstone)
        data = np.empty(llama.llama_state_get_size(self._pointer), np.uint8)
        saved = llama.llama_state_get_data(self._pointer, pointer_to(data), len(data))
        llama.llama_memory_clear(self._memory, False)
        if not (saved and llama.llama_state_set_data(self._pointer, pointer_to(data), saved)):
            raise RuntimeError(f"cannot compact the cache: {native_error()}")


class _TiledReader:
    """Lives only while it reads, so that its cache costs no memory the rest of the time."""

    def __init__(
        self, live: Context, tokens: Sequence[int], state: State | None, length: int
    ) -> None:
        self._context = Context(
            live.weights,
            cells=max(len(tokens) + _TILED_ROWS, state.length if state else 0),
            sequences=1,
            threads=live.threads,
            flash_attention=True,
        )
        self._length = len(tokens)
        self._unread = list(tokens[length:])
        if state:
            self._context.restore(0, state, length)

    def read(self, *, brief: bool) -> State | None:
        rows = _TILED_ROWS if brief else self._context.max_rows
        chunk, self._unread = self._unread[:rows], self._unread[rows:]
        # Only the last chunk can be short, so its padding comes after every real token.
        self._context.decode([Span(0, chunk + [0] * (_TILED_ROWS - len(chunk)), 0)])
        if self._unread:
            return None
        self._context.trim(0, self._length)
        return self._context.save(0)

    def close(self) -> None:
        self._context.close()
