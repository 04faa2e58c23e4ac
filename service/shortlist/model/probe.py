"""Checks at start-up that this model, on this hardware, really replays bit for bit."""

import random
from contextlib import closing

from shortlist.model.kernel_context import KernelContext
from shortlist.model.protocol import Model, Span
from shortlist.model.weights import Weights

_PREFIX = 24
_OUTPUTS = 5  # For each copy. On Arm, stock F16 products change kernel at 8 rows.
_COPIES = (2, 3)  # Sequences that take the cache past 512 cells, where stock kernels change.


def replays_exactly(weights: Weights, threads: int) -> bool:
    """Evaluates the same tokens alone and in a crowd, and compares the logits."""
    if not weights.packed or weights.has_recurrent_layers:
        # llama.cpp splits batches and picks kernels for these in ways that no short probe covers.
        return False
    with closing(KernelContext(weights, cells=1024, sequences=4, threads=threads)) as model:
        if "attention" in model.kernels.stock:
            return False  # It depends on the order of the cells, though perhaps only when many.
        tokens = random.Random(0).choices(range(len(weights.vocabulary.pieces)), k=model.max_rows)
        return _alone(model, tokens) == _in_a_crowd(model, tokens)


def _alone(model: Model, tokens: list[int]) -> list[bytes]:
    model.decode([Span(0, tokens[:_PREFIX], 0)])
    logits = [model.decode([Span(0, [token], 1)])[0].tobytes() for token in tokens[-4:]]
    model.free(0)
    return logits


def _in_a_crowd(model: Model, tokens: list[int]) -> list[bytes]:
    """In a full batch and in small ones, with the sequence's cells apart and out of order."""
    half = _PREFIX // 2
    model.decode([Span(1, tokens[half:], 0), Span(0, tokens[:half], 0)])
    state = model.save(1)
    for sequence in _COPIES:
        model.restore(sequence, state, state.length)
    model.decode([Span(0, tokens[half:_PREFIX], 0)])
    model.free(1)
    crowd = [Span(sequence, tokens[:_OUTPUTS], _OUTPUTS) for sequence in _COPIES]
    return [row.tobytes() for row in model.decode([*crowd, Span(0, tokens[-4:], 4)])[-4:]]
