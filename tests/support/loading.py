"""A model as a server loads it, but in this process."""

from contextlib import ExitStack, contextmanager

import pytest

from shortlist.model.kernels.library import variants
from shortlist.model.loading import ModelSpec, load

needs_our_products = pytest.mark.skipif(
    len(variants()) == 1, reason="this CPU gets attention alone"
)


@contextmanager
def loaded_model(path, **changes):
    settings = {"context": 1024, "express_cells": 0, "most_sequences": 2, "fewest_sequences": 2}
    settings |= {"threads": 1, "gpu_layers": 0, "replay": "auto", "memory": 1 << 40}
    with ExitStack() as owned:
        yield load(ModelSpec(str(path), **settings | changes), owned)
