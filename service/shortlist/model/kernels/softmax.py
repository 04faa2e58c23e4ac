"""The softmax of one token's logits under a mask, for scoring and sampling."""

import math

import numpy as np
from numpy.typing import NDArray

from shortlist.model.kernels.library import LogitsView, variants

TokenIds = NDArray[np.int32]

_BLOCK = 256
_kernels = variants()[0]


class Softmax:
    """Reads the logits in place, so they must not change while this object is in use.

    A token's weight is exp((logit - peak) / temperature). A block is 256 consecutive tokens.
    """

    def __init__(self, logits: NDArray[np.float32], mask: bytes | None = None) -> None:
        """`mask` has one bit per token, lowest bit first. None allows every token."""
        self.logits = np.ascontiguousarray(logits, np.float32)
        self._peaks = np.empty(-(-len(logits) // _BLOCK), np.float32)
        size = len(self._peaks) * _BLOCK // 8
        self.mask = b"\xff" * size if mask is None else mask.ljust(size, b"\0")
        self._view = LogitsView(
            self.logits.ctypes.data, self.mask, self._peaks.ctypes.data, len(logits)
        )
        self._summary = _kernels.summarise(self._view)
        self.mean: float = self._summary.mean
        """The mean of all the logits. It is finite only if every logit is."""
        self.peak: float = self._summary.allowed_peak
        """The largest allowed logit, whose weight is 1. With no token allowed, -inf."""

    @property
    def log_total(self) -> float:
        """The log-sum-exp of all the logits."""
        return float(self._summary.peak + math.log(self._summary.total))

    @property
    def log_allowed_total(self) -> float:
        return self.peak + math.log(self._summary.allowed_total)

    def weights(self, tokens: TokenIds, temperature: float) -> NDArray[np.float32]:
        return np.exp((self.logits.take(tokens) - self.peak) / temperature, dtype=np.float32)

    def block_weights(self, temperature: float) -> NDArray[np.float64]:
        """The total weight of the allowed tokens in each block."""
        totals = np.empty(len(self._peaks))
        _kernels.add_up(self._view, self.peak, temperature, totals.ctypes.data)
        return totals

    def block(self, number: int) -> TokenIds:
        """The allowed tokens of one block."""
        return self._gather(number, number + 1, -math.inf)

    def reaching(self, logit: float) -> TokenIds:
        """The allowed tokens whose logits are at least `logit`, in order."""
        return self._gather(0, len(self._peaks), logit)

    def reached_by(self, count: int) -> float:
        """A lower bound on the `count`-th largest allowed logit, which may be -inf."""
        if count > len(self._peaks):
            return -math.inf
        return float(np.partition(self._peaks, -count)[-count])

    def _gather(self, first: int, end: int, least: float) -> TokenIds:
        tokens = np.empty((end - first) * _BLOCK, np.int32)
        return tokens[: _kernels.gather(self._view, first, end, least, tokens.ctypes.data)]
