"""How far one set of kernels takes a model's predictions from another's."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from shortlist.model.context import Context, KernelContext
from shortlist.model.protocol import Logits, Span
from shortlist.model.weights import Weights

SCORED = 512
_ROWS = 128

Logprobs = NDArray[np.float64]  # Single precision would hide the error of F16.


def logprobs(path: Path, prompts: Sequence[Sequence[int]], *, ours: bool) -> list[Logprobs]:
    """For each prompt, the distributions after its last few hundred tokens."""
    threads, cells = psutil.cpu_count() or 1, max(map(len, prompts))
    kind = KernelContext if ours else Context
    with (
        closing(Weights(path, own_kernels=ours)) as weights,
        closing(kind(weights, cells=cells, sequences=1, threads=threads)) as model,
    ):
        return [_read(model, prompt) for prompt in prompts]


def _read(model: Context, prompt: Sequence[int]) -> Logprobs:
    logits: list[Logits] = []
    for start in range(0, len(prompt), _ROWS):
        rows = prompt[start : start + _ROWS]
        outputs = len(rows) if start >= len(prompt) - SCORED else 0
        logits += map(np.copy, model.decode([Span(0, rows, outputs)]))
    model.free(0)
    shifted = np.array(logits, np.float64) - np.max(logits, axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


def mean_kl(truth: Sequence[Logprobs], other: Sequence[Logprobs]) -> float:
    p, q = np.concatenate(truth), np.concatenate(other)
    return float((np.exp(p) * (p - q)).sum(axis=1).mean())
