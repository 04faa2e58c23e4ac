"""From logits to the distribution that candidates draw from."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shortlist.engine.healing import Healing
from shortlist.errors import MaskError
from shortlist.model.kernels.softmax import Softmax, TokenIds
from shortlist.model.protocol import Logits
from shortlist.request import Sampling
from shortlist.types.matcher import Matcher

_FLOOR = -1e4  # Stands in for -inf, so that scores stay finite. No temperature can draw it.


class Prediction:
    """It may write to the logits. Under `healing`, it is given that the token has the stub."""

    def __init__(self, logits: Logits, healing: Healing | None = None) -> None:
        self.logits = logits
        self.healing = healing
        self._softmax: Softmax | None = None
        """The last that was made. Under any mask, one has the totals of the whole row."""

    @property
    def certainty(self) -> float:
        softmax = self._softmax or self.under(None)
        return softmax.log_total - softmax.mean - math.log(len(self.logits))

    def suppress(self, tokens: Sequence[int]) -> None:
        self.logits.put(tokens, _FLOOR)

    def redirect(self, token: int, heir: int) -> None:
        """Gives one token's probability to another."""
        self.logits[heir] = np.logaddexp(self.logits[heir], self.logits[token])
        self.logits[token] = _FLOOR

    def logprob(self, token: int) -> float:
        return max(float(self.logits[token]), _FLOOR) - self._log_total

    def likeliest(self, count: int) -> list[int]:
        if not count:
            return []
        if self.healing:
            among = self.healing.tokens[self.healing.tokens != self.healing.token]
            return list(among[np.argsort(-self.logits[among], kind="stable")[:count]].tolist())
        if count == 1:
            return [int(self.logits.argmax())]
        tokens = np.argpartition(self.logits, -count)[-count:].tolist()
        return sorted(tokens, key=lambda token: (-self.logits[token], token))

    def under(self, matcher: Matcher | None) -> Softmax:
        """With just the tokens that may be drawn allowed. Raises MaskError."""
        if self.healing:
            mask: bytes | None = self.healing.allowed(matcher, self.logits)
        else:
            mask = matcher.allowed() if matcher else None
        if not math.isfinite((softmax := Softmax(self.logits, mask)).mean):
            np.maximum(self.logits, _FLOOR, out=self.logits)
            if not math.isfinite((softmax := Softmax(self.logits, mask)).mean):
                raise FloatingPointError("the model gave logits that are not numbers")
        self._softmax = softmax
        if softmax.peak == -math.inf:
            raise MaskError("no token can continue this text")
        return softmax

    def steps(self, token: int) -> list[int]:
        """What takes a matcher past a token that was drawn here."""
        return self.healing.steps(token) if self.healing else [token]

    def log_mass(self, tokens: Sequence[int]) -> float:
        logits = np.maximum(self.logits.take(tokens), _FLOOR)
        return min(0.0, Softmax(logits).log_total - self._log_total)

    def log_mass_allowed(self, softmax: Softmax) -> float:
        return min(0.0, softmax.log_allowed_total - self._log_total)

    @cached_property
    def _log_total(self) -> float:
        softmax = self._softmax or self.under(None)
        if self.healing:
            softmax = Softmax(self.logits.take(self.healing.tokens))
        return softmax.log_total


Weights = NDArray[np.float32]
Sums = NDArray[np.float64]

_BLOCK = 256
_COLDEST = 1e-30  # Any lower is zero in single precision.
_LIGHTEST = 1e-38


class Distribution:
    """Finds a block and then a token in it: a running sum of every weight takes much longer."""

    def __init__(self, totals: Sums, block: Callable[[int], tuple[TokenIds, Weights]]) -> None:
        self._ends = totals.cumsum()
        self._block = block
        self._seen: dict[int, tuple[TokenIds, Sums]] = {}

    @classmethod
    def whole(cls, softmax: Softmax, temperature: float) -> Self:
        def block(number: int) -> tuple[TokenIds, Weights]:
            return (tokens := softmax.block(number)), softmax.weights(tokens, temperature)

        return cls(softmax.block_weights(temperature), block)

    @classmethod
    def listed(cls, tokens: TokenIds, weights: Weights) -> Self:
        return cls(_totals(weights), lambda n: (tokens[_block(n)], weights[_block(n)]))

    def draw(self, uniform: float) -> tuple[int, float]:
        """The token at `uniform` in [0, 1), and its probability. The tokens lie in order."""
        number, rest, share = _locate(self._ends, uniform)
        if number not in self._seen:
            tokens, weights = self._block(number)
            self._seen[number] = tokens, weights.cumsum(dtype=np.float64)
        tokens, ends = self._seen[number]
        place, _, within = _locate(ends, rest)
        return int(tokens[place]), share * within


def _block(number: int) -> slice:
    return slice(number * _BLOCK, (number + 1) * _BLOCK)


def _totals(weights: Weights) -> Sums:
    return np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).astype(np.float64)


def _locate(ends: Sums, uniform: float) -> tuple[int, float, float]:
    """The weight at `uniform`, how far into it that lies, and its share. Never a weight of 0."""
    total = float(ends[-1])
    point = min(uniform * total, math.nextafter(total, 0))
    place = int(ends.searchsorted(point, side="right"))
    start = float(ends[place - 1]) if place else 0.0
    weight = float(ends[place]) - start
    return place, (point - start) / weight, weight / total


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

    def distribution(self, softmax: Softmax) -> Distribution:
        softmax, settings = self._penalised(softmax), self.settings
        if settings.temperature == 0:
            return Distribution.listed(softmax.reaching(softmax.peak)[:1], np.ones(1, np.float32))
        temperature = max(settings.temperature, _COLDEST)
        if settings.mirostat or settings.top_k or settings.top_p < 1 or settings.min_p:
            return self._truncated(softmax, temperature)
        return Distribution.whole(softmax, temperature)

    def _penalised(self, softmax: Softmax) -> Softmax:
        settings = self.settings
        if settings.repeat_penalty == 1 and not (
            settings.presence_penalty or settings.frequency_penalty
        ):
            return softmax
        scores, counts = softmax.logits.copy(), Counter(self.history)
        seen = scores[list(counts)]
        seen *= np.where(seen > 0, 1 / settings.repeat_penalty, settings.repeat_penalty)
        seen -= settings.frequency_penalty * np.array(list(counts.values()))
        scores[list(counts)] = seen - settings.presence_penalty
        return Softmax(scores, softmax.mask)

    def _truncated(self, softmax: Softmax, temperature: float) -> Distribution:
        """Only the tokens that could stay are listed. The likeliest has weight 1, and does."""
        settings, least, total = self.settings, self.settings.min_p, 0.0
        if settings.top_k:
            floor = softmax.reached_by(settings.top_k)
        else:
            if settings.mirostat or settings.top_p < 1:
                total = softmax.block_weights(temperature).sum()
            if settings.mirostat:
                least = min(1.0, total * 2 ** -max(self.mu, 0.0))
            # All that lie below the second come to less than top_p leaves out.
            lightest = max(least, (1 - settings.top_p) * total / len(softmax.logits), _LIGHTEST)
            floor = softmax.peak + temperature * math.log(lightest / 2)
        tokens = softmax.reaching(floor)
        weights = softmax.weights(tokens, temperature)
        if settings.top_k or settings.top_p < 1:
            ranked = np.sort(weights)[::-1][: settings.top_k or None]
            if settings.top_p < 1:
                ranked = _nucleus(ranked, settings.top_p * (total or _totals(ranked).sum()))
            _keep_only(ranked, weights)
        return Distribution.listed(tokens, weights * (weights >= least))


def _nucleus(ranked: Weights, mass: float) -> Weights:
    """The fewest that come to the mass."""
    totals = _totals(ranked)
    number = int(totals.cumsum().searchsorted(mass))
    ends = totals[:number].sum() + ranked[_block(number)].cumsum(dtype=np.float64)
    return ranked[: number * _BLOCK + ends.searchsorted(mass) + 1]


def _keep_only(likeliest: Weights, weights: Weights) -> None:
    """Zeroes the others. Among equals, the lowest tokens stay."""
    least = likeliest[-1]
    weights[np.flatnonzero(weights == least)[np.count_nonzero(likeliest == least) :]] = 0
    weights *= weights >= least
