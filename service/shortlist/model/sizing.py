"""How many sequences a model can afford, when each has a recurrent state of its own."""

from contextlib import closing

from shortlist.model.kernel_context import context_class
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights

_SHARE_OF_WEIGHTS = 0.5
_ALWAYS_AFFORDABLE_BYTES = 128 << 20


def affordable_sequences(weights: Weights, threads: int, *, fewest: int, most: int) -> int:
    if fewest == most or not weights.has_recurrent_layers:
        return most
    budget = max(_ALWAYS_AFFORDABLE_BYTES, int(_SHARE_OF_WEIGHTS * weights.size))
    return max(fewest, min(most, budget // _state_bytes(weights, threads)))


def _state_bytes(weights: Weights, threads: int) -> int:
    """Measured, since each architecture has its own formula."""
    with closing(context_class(weights)(weights, cells=1, sequences=1, threads=threads)) as model:
        model.decode([Span(0, [0], 0)])
        return model.state_bytes(0)
