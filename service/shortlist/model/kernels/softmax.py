"""A row of logits under a mask, for scoring and sampling."""

import math

import numpy as np
from numpy.typing import NDArray

from shortlist.model.kernels.library import Row, variants

TokenIds = NDArray[np.int32]

_BLOCK = 256
_kernels = variants()[0]


class Softmax:
    """It reads the logits where they lie, so they must not change while it is in use."""

    def __init__(self, logits: NDArray[np.float32], mask: bytes | None = None) -> None:
        """`mask` has a bit for each allowed token, the lowest first. By default all are."""
        self.logits = np.ascontiguousarray(logits, np.float32)
        self._peaks = np.empty(-(-len(logits) // _BLOCK), np.float32)
        size = len(self._peaks) * _BLOCK // 8
        self.mask = b"\xff" * size if mask is None else mask.ljust(size, b"\0")
        self._row = Row(self.logits.ctypes.data, self.mask, self._peaks.ctypes.data, len(logits))
        self._summary = _kernels.summarise(self._row)
        self.mean: float = self._summary.mean
        """Of all the logits. Not finite if any is not."""
        self.peak: float = self._summary.allowed_peak
        """The largest allowed logit, whose weight is 1. With no token allowed, -inf."""

    @property
    def log_total(self) -> float:
        """The log of the sum of all the exponentials."""
        return float(self._summary.peak + math.log(self._summary.total))

    @property
    def log_allowed_total(self) -> float:
        return self.peak + math.log(self._summary.allowed_total)

    def weights(self, tokens: TokenIds, temperature: float) -> NDArray[np.float32]:
        return np.exp((self.logits.take(tokens) - self.peak) / temperature, dtype=np.float32)

    def block_weights(self, temperature: float) -> NDArray[np.float64]:
        """Those of the allowed tokens, summed over each block."""
        totals = np.empty(len(self._peaks))
        _kernels.add_up(self._row, self.peak, temperature, totals.ctypes.data)
        return totals

    def block(self, number: int) -> TokenIds:
        """Its allowed tokens."""
        return self._gather(number, number + 1, -math.inf)

    def reaching(self, logit: float) -> TokenIds:
        """The allowed tokens whose logits are no less, in order."""
        return self._gather(0, len(self._peaks), logit)

    def reached_by(self, count: int) -> float:
        """A logit that at least so many allowed tokens reach, if there are so many."""
        if count > len(self._peaks):
            return -math.inf
        return float(np.partition(self._peaks, -count)[-count])

    def _gather(self, first: int, end: int, least: float) -> TokenIds:
        tokens = np.empty((end - first) * _BLOCK, np.int32)
        return tokens[: _kernels.gather(self._row, first, end, least, tokens.ctypes.data)]
