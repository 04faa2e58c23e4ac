"""Checks at start-up that this model, on this hardware, really replays bit for bit."""

import random
from collections.abc import Sequence
from contextlib import closing

from shortlist.model.exact import ExactContext
from shortlist.model.protocol import Model, Span, State
from shortlist.model.weights import Weights

_PREFIX = 48
_NEIGHBOURS = 12  # Copies of the prefix that take the cache past 512 cells, where kernels change.


def replays_exactly(weights: Weights, threads: int) -> bool:
    """Evaluates the same tokens alone and in a crowd, and compares the logits."""
    if not weights.keeps_every_token or weights.on_gpu:
        # llama.cpp splits batches and reuses cells for these in ways that no short probe can cover.
        return False
    tokens = random.Random(0).choices(range(len(weights.vocabulary.pieces)), k=72)
    context = ExactContext(weights, cells=1024, sequences=_NEIGHBOURS + 1, threads=threads)
    with closing(context):
        return _alone(context, tokens) == _in_a_crowd(context, tokens)


def _alone(model: Model, tokens: list[int]) -> list[bytes]:
    model.restore(0, _read(model, tokens[:_PREFIX]), _PREFIX)
    logits = [model.decode([Span(0, [token], 1)])[0].tobytes() for token in tokens[-4:]]
    model.free(0)
    return logits


def _in_a_crowd(model: Model, tokens: list[int]) -> list[bytes]:
    state = _read(model, tokens)
    for sequence in range(_NEIGHBOURS + 1):  # So that 0 has cells at both ends of the cache.
        model.restore(sequence, state, _PREFIX)
    model.free(_NEIGHBOURS // 2)
    crowd = [Span(1, tokens[: model.max_rows - 3], 2), Span(0, tokens[-4:-1], 3)]
    logits = [row.tobytes() for row in model.decode(crowd)[2:]]
    return [*logits, model.decode([Span(0, tokens[-1:], 1)])[0].tobytes()]


def _read(model: Model, tokens: Sequence[int]) -> State:
    with closing(model.read_bulk(tokens, None, 0)) as reader:
        while (state := reader.read(brief=False)) is None:
            pass
        return state
