"""The raw model's distribution over the next token, which all scores come from."""

import math

import numpy as np
from numpy.typing import NDArray

from shortlist.model.kernels.softmax import summarise
from shortlist.model.protocol import Logits

TokenIds = NDArray[np.intp]
_FLOOR = -1e4  # Stands in for the -inf of a suppressed token, so that scores stay finite.


class Prediction:
    def __init__(self, logits: Logits) -> None:
        summary = summarise(logits)
        if not math.isfinite(summary.mean):
            logits = np.maximum(logits, _FLOOR)
            if not math.isfinite((summary := summarise(logits)).mean):
                raise FloatingPointError("the model gave logits that are not numbers")
        self.logits = logits
        self._log_total = summary.log_sum_exp
        self.certainty = self._log_total - summary.mean - math.log(len(logits))

    def logprob(self, token: int) -> float:
        return float(self.logits[token]) - self._log_total

    def likeliest(self, count: int) -> list[int]:
        if not count:
            return []
        tokens = np.argpartition(self.logits, -count)[-count:].tolist()
        return sorted(tokens, key=lambda token: (-self.logits[token], token))

    def log_mass(self, tokens: TokenIds) -> float:
        return min(0.0, summarise(self.logits.take(tokens)).log_sum_exp - self._log_total)
