"""From logits to the distribution that candidates draw from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shortlist.engine.masks import TokenIds
from shortlist.model.kernels.softmax import relative_weights
from shortlist.model.protocol import Logits
from shortlist.types.request import Sampling

Weights = NDArray[np.float32]

_BLOCK = 256
_COLDEST = 1e-30  # Any lower is zero in single precision.


class Distribution:
    """Finds a block and then a token in it: a running sum of every weight takes much longer."""

    def __init__(self, tokens: TokenIds | None, weights: Weights) -> None:
        """With no `tokens`, the weights cover the whole vocabulary."""
        self._tokens = tokens
        self._weights = weights
        self._blocks = _ends(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))

    def draw(self, uniform: float) -> tuple[int, float]:
        """The token at `uniform` in [0, 1), and its probability."""
        block, rest, total = _locate(self._blocks, uniform)
        start = block * _BLOCK
        place = start + _locate(_ends(self._weights[start : start + _BLOCK]), rest)[0]
        token = place if self._tokens is None else int(self._tokens[place])
        return token, float(self._weights[place]) / total


def _ends(weights: Weights) -> NDArray[np.float64]:
    return np.add.accumulate(weights, dtype=np.float64)


def _locate(ends: NDArray[np.float64], uniform: float) -> tuple[int, float, float]:
    """The weight at `uniform`, how far into it that lies, and the total. Never a weight of 0."""
    total = float(ends[-1])
    point = min(uniform * total, math.nextafter(total, 0))
    place = int(ends.searchsorted(point, side="right"))
    start = float(ends[place - 1]) if place else 0.0
    return place, (point - start) / (float(ends[place]) - start), total


@dataclass(frozen=True)
class Sampler:
    """All that sampling remembers follows from the tokens so far, so a branch can share it."""

    settings: Sampling
    history: tuple[int, ...] = ()
    mu: float = 0.0
    """Mirostat's ceiling on surprise, in bits."""

    @classmethod
    def start(cls, settings: Sampling) -> Self:
        return cls(settings, mu=2 * settings.mirostat.tau if settings.mirostat else 0.0)

    def after_forced(self, tokens: Sequence[int]) -> Self:
        return replace(self, history=(*self.history, *tokens))

    def after_draw(self, token: int, probability: float) -> Self:
        mu = self.mu
        if mirostat := self.settings.mirostat:
            mu -= mirostat.eta * (-math.log2(probability) - mirostat.tau)
        return replace(self, history=(*self.history, token), mu=mu)

    def distribution(self, logits: Logits, allowed: TokenIds | None) -> Distribution:
        scores = self._penalise(logits)
        if allowed is not None:
            scores = scores.take(allowed)
        if self.settings.temperature == 0:
            best = np.argmax(scores, keepdims=True)
            return Distribution(best if allowed is None else allowed[best], np.ones(1, np.float32))
        weights = relative_weights(scores, max(self.settings.temperature, _COLDEST))
        return Distribution(allowed, self._truncate(weights))

    def _penalise(self, scores: Weights) -> Weights:
        settings = self.settings
        if settings.repeat_penalty != 1 or settings.presence_penalty or settings.frequency_penalty:
            scores, counts = scores.copy(), Counter(self.history)
            seen = scores[list(counts)]
            seen *= np.where(seen > 0, 1 / settings.repeat_penalty, settings.repeat_penalty)
            seen -= settings.frequency_penalty * np.array(list(counts.values()))
            scores[list(counts)] = seen - settings.presence_penalty
        return scores

    def _truncate(self, weights: Weights) -> Weights:
        """Zeroes the tokens that the settings rule out. The likeliest has weight 1, and stays."""
        settings = self.settings
        if settings.mirostat:
            weights[weights < min(1.0, weights.sum() * 2 ** -max(self.mu, 0.0))] = 0
        if 0 < settings.top_k < len(weights):
            _keep_likeliest(weights, settings.top_k)
        if settings.top_p < 1:
            mass = np.cumsum(np.sort(weights)[::-1], dtype=np.float64)
            _keep_likeliest(weights, int(np.searchsorted(mass, settings.top_p * mass[-1])) + 1)
        if settings.min_p:
            weights[weights < settings.min_p] = 0
        return weights


def _keep_likeliest(weights: Weights, count: int) -> None:
    """Among equals, the lowest tokens stay."""
    least = np.partition(weights, -count)[-count]
    room_for_equals = count - np.count_nonzero(weights > least)
    weights[np.flatnonzero(weights == least)[room_for_equals:]] = 0
    weights[weights < least] = 0
