"""What exact replay costs in each format that our kernels leave to llama.cpp."""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import psutil
from gguf import GGMLQuantizationType as Format

from benchmarks.formats import write_random
from benchmarks.report import print_machine, print_table
from harness.architectures import Shape
from shortlist.model.context import KernelContext
from shortlist.model.protocol import Span
from shortlist.model.weights import Weights

_FORMATS = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 TQ2_0 Q1_0 NVFP4"
_SHAPE = Shape(2048, 16, 4, 128, layers=2, expansion=4)
_BATCHES = (1, 8, 256)
_REPEATS = 5


def seconds(model: KernelContext, tokens: int) -> float:
    span = Span(0, random.choices(range(1000), k=tokens), 1)
    started = time.perf_counter()
    model.decode([span])
    elapsed = time.perf_counter() - started
    model.free(0)
    return elapsed


def price(name: str) -> list[str]:
    sizes = {"cells": max(_BATCHES), "sequences": 1, "threads": psutil.cpu_count() or 1}
    with tempfile.TemporaryDirectory() as folder:
        path = write_random(Path(folder, "m.gguf"), "llama", _SHAPE, Format[name], Format[name])
        with (
            closing(Weights(path, own_kernels=True)) as weights,
            closing(KernelContext(weights, **sizes, exact=True, variant=None)) as exact,
            closing(KernelContext(weights, **sizes, exact=False, variant=None)) as fast,
        ):
            ratios = (
                median(seconds(exact, tokens) / seconds(fast, tokens) for _ in range(_REPEATS))
                for tokens in _BATCHES
            )
            return [name, *(f"{ratio:.2f}" for ratio in ratios)]


if __name__ == "__main__":
    print_machine()
    headings = ("Exact over fast, by batch tokens", *map(str, _BATCHES))
    print_table(headings, map(price, _FORMATS.split()))
