"""Exponentials over a row of logits."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shortlist.model.kernels.library import variants

Floats = NDArray[np.float32]

_exponentiate = variants()[0].exponentiate


class LogitSummary(NamedTuple):
    mean: float
    """Not finite if any logit is not."""
    log_sum_exp: float


def summarise(logits: Floats) -> LogitSummary:
    logits = np.ascontiguousarray(logits, np.float32)
    summary = _exponentiate(logits.ctypes.data, len(logits), 1.0, None)
    return LogitSummary(summary.mean, summary.peak + math.log(summary.total))


def relative_weights(logits: Floats, temperature: float) -> Floats:
    """The softmax, but for its divisor: the likeliest has weight 1."""
    logits = np.ascontiguousarray(logits, np.float32)
    weights = np.empty_like(logits)
    _exponentiate(logits.ctypes.data, len(logits), temperature, weights.ctypes.data)
    return weights
