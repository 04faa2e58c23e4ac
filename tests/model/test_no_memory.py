from contextlib import closing

import numpy as np
import pytest

from shortlist.model.context import KernelContext
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights


@pytest.mark.parametrize("starved", ["our kernels", "llama.cpp"])
def test_a_step_that_finds_no_memory_is_taken_back(tiny_model, starved, monkeypatch):
    with (
        closing(Weights(tiny_model, own_kernels=True)) as weights,
        closing(KernelContext(weights, cells=64, sequences=2, threads=1)) as context,
    ):
        context.decode([Span(0, range(3, 9), 1)])
        context.fork(0, 1, 6)
        expected = np.array(context.decode([Span(0, [9], 1)]))
        if starved == "our kernels":
            context.hook._status.out_of_memory = True
        else:
            monkeypatch.setattr("llama_cpp.llama_decode", lambda *_: -2)
        with pytest.raises(MemoryError):
            context.decode([Span(1, [30], 1)])
        monkeypatch.undo()
        assert [context.lengths[sequence] for sequence in range(3)] == [7, 6, 0]
        assert np.array_equal(context.decode([Span(1, [9], 1)]), expected)
