import os
import sys
from contextlib import ExitStack, closing

import numpy as np
import pytest

from harness.servers import busy_process, eventually
from shortlist.model import waiting
from shortlist.model.context import KernelContext
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="needs two Linux cores")
def test_other_work_is_noticed_and_sleeping_changes_no_logit(tiny_model, monkeypatch):
    cores = len(os.sched_getaffinity(0))
    weights = Weights(tiny_model, own_kernels=True)
    with closing(KernelContext(weights, cells=64, sequences=1, threads=cores)) as context:

        def logits():
            context.free(0)
            return np.array(context.decode([Span(0, range(3, 20), 4)]))

        def is_crowded():
            assert np.array_equal(logits(), expected)
            return context.crowding.is_crowded

        expected = logits()
        with ExitStack() as stack:
            for _ in range(cores):
                stack.enter_context(busy_process())
            eventually(is_crowded, 20)
            assert is_crowded()
        monkeypatch.setattr(waiting, "_CROWDED_CORES", 2 * cores)
        eventually(lambda: not is_crowded(), 20)
