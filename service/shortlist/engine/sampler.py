"""From one position's logits to the model's probabilities, and to the distribution to draw from."""

import copy
import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.repeats import ListMask
from shortlist.engine.healing import Healing
from shortlist.errors import MaskError
from shortlist.limits import DEFAULT_TEMPERATURE
from shortlist.model.kernels.softmax import Softmax, TokenIds
from shortlist.model.protocol import Logits
from shortlist.request import KEEPS_EVERY_TOKEN, Mirostat, Sampling
from shortlist.types.constraint import Matcher, allows, without

Weights = NDArray[np.float32]
Sums = NDArray[np.float64]

_BLOCK = 256
_COLDEST = 1e-30  # Any lower is zero in single precision.
_LIGHTEST = 1e-38
_FLOOR = -1e4  # Stands in for -inf, so that scores stay finite. No temperature can draw it.


class Prediction:
    """The raw model's distribution over the next token, which all scores come from.

    It may write to the logits. Under `healing`, it assumes a token that starts with the stub.
    """

    def __init__(self, logits: Logits, healing: Healing | None = None) -> None:
        self.logits = logits
        self.healing = healing
        self.last_resort: int | None = None
        """A token that is not drawn if the mask forbids the one that the model likes best."""
        self.list_to_end: int | None = None
        """The place of a list in which a draw takes the ending that stands for each comma."""
        self._softmax: Softmax | None = None
        """The latest softmax. Whatever its mask, it also has the totals of all the logits."""
        self._list: ListMask | None = None
        """That softmax's mask, if it is inside a list without repeats."""

    @property
    def certainty(self) -> float:
        softmax = self._softmax or self.under(None)
        return softmax.log_total - softmax.mean - math.log(len(self.logits))

    @property
    def repeating_list(self) -> int | None:
        """The list's place, if the model prefers a repeat to all the allowed tokens together."""
        if not (self._softmax and self._list and self._list.repeats.tokens):
            return None
        best = self.logits.take([*self._list.repeats.tokens]).max()
        return self._list.place if best > self._softmax.log_allowed_total else None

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
        """The softmax over the tokens that may be drawn. Raises MaskError if there are none."""
        if self.healing:
            mask: bytes | None = self.healing.allowed(matcher, self.logits)
        else:
            mask = matcher.allowed() if matcher else None
        if not math.isfinite((softmax := Softmax(self.logits, mask)).mean):
            np.maximum(self.logits, _FLOOR, out=self.logits)
            if not math.isfinite((softmax := Softmax(self.logits, mask)).mean):
                raise FloatingPointError("the model gave logits that are not numbers")
        self._softmax, self._list = softmax, mask if isinstance(mask, ListMask) else None
        if softmax.peak == -math.inf:
            raise MaskError("no token can continue this text")
        return softmax

    def to_draw_from(self, allowed: Softmax) -> Softmax:
        """Ends a list, or leaves out the last resort if there is anything else, as they apply."""
        if self._list and self._list.place in (self.list_to_end, self.repeating_list):
            logits, endings = self.logits.copy(), self._list.repeats.endings
            for comma, ending in endings.items():
                logits[ending] = np.logaddexp(logits[ending], logits[comma])
            return Softmax(logits, without(allowed.mask, endings))
        if self.last_resort is None or allows(allowed.mask, self.likeliest(1)[0]):
            return allowed
        others = Softmax(self.logits, without(allowed.mask, [self.last_resort]))
        return allowed if others.peak == -math.inf else others

    def steps(self, token: int) -> list[int]:
        """The tokens that advance a matcher past a token that was drawn here."""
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


class Distribution:
    """Draws a block and then a token in it, which is much faster than one running sum."""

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
        """The token at `uniform` in [0, 1), and its probability. Tokens are ordered by id."""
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
    """The index of the nonzero weight at `uniform`, how far into it that lies, and its share."""
    total = float(ends[-1])
    point = min(uniform * total, math.nextafter(total, 0))
    place = int(ends.searchsorted(point, side="right"))
    start = float(ends[place - 1]) if place else 0.0
    weight = float(ends[place]) - start
    return place, (point - start) / weight, weight / total


@dataclass(frozen=True)
class SamplerSettings:
    """A request's Sampling with every gap filled. But for temperature, the defaults do nothing."""

    temperature: float = DEFAULT_TEMPERATURE
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    mirostat: Mirostat | None = None

    @classmethod
    def of(
        cls, asked: Sampling | None, recommended: Mapping[str, Any], *, has_format: bool = False
    ) -> Self:
        """Each field is the caller's, or else what the model recommends.

        A format has to repeat its quotes and its nulls, so a recommended penalty is not for it.
        """
        given = {k: v for k, v in vars(asked or Sampling()).items() if v is not None}
        unused = [*KEEPS_EVERY_TOKEN] if "mirostat" in given else []
        if has_format:
            unused.append("repeat_penalty")
        return cls(**{k: v for k, v in recommended.items() if k not in unused} | given)


class Sampler:
    """The sampling settings, and what they remember of one branch's tokens so far."""

    def __init__(self, settings: SamplerSettings) -> None:
        self.settings = settings
        self._mu = 2 * settings.mirostat.tau if settings.mirostat else 0.0
        """Mirostat's ceiling on surprise, in bits."""
        self._penalises = bool(
            settings.repeat_penalty != 1 or settings.presence_penalty or settings.frequency_penalty
        )
        self._seen, self._counts = array("q"), array("q")
        self._places: dict[int, int] = {}
        """Each token's place in `_seen` and `_counts`. Kept only under a penalty."""

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._seen, twin._counts, twin._places = self._seen[:], self._counts[:], {**self._places}
        return twin

    def count(self, tokens: Sequence[int]) -> None:
        for token in tokens if self._penalises else ():
            if (place := self._places.setdefault(token, len(self._seen))) == len(self._seen):
                self._seen.append(token)
                self._counts.append(0)
            self._counts[place] += 1

    def note_draw(self, token: int, probability: float) -> None:
        if mirostat := self.settings.mirostat:
            self._mu -= mirostat.eta * (-math.log2(probability) - mirostat.tau)
        self.count([token])

    def distribution(self, softmax: Softmax) -> Distribution:
        softmax, settings = self._penalised(softmax), self.settings
        if settings.temperature == 0:
            return Distribution.listed(softmax.reaching(softmax.peak)[:1], np.ones(1, np.float32))
        temperature = max(settings.temperature, _COLDEST)
        if settings.mirostat or settings.top_k or settings.top_p < 1 or settings.min_p:
            return self._truncated(softmax, temperature)
        return Distribution.whole(softmax, temperature)

    def _penalised(self, softmax: Softmax) -> Softmax:
        if not self._seen:
            return softmax
        settings, scores, tokens = self.settings, softmax.logits.copy(), np.array(self._seen)
        seen = scores[tokens]
        seen *= np.where(seen > 0, 1 / settings.repeat_penalty, settings.repeat_penalty)
        seen -= settings.frequency_penalty * np.array(self._counts)
        scores[tokens] = seen - settings.presence_penalty
        return Softmax(scores, softmax.mask)

    def _truncated(self, softmax: Softmax, temperature: float) -> Distribution:
        """Lists only the tokens that could survive truncation. The likeliest has weight 1."""
        settings, least, total = self.settings, self.settings.min_p, 0.0
        if settings.top_k:
            floor = softmax.reached_by(settings.top_k)
        else:
            if settings.mirostat or settings.top_p < 1:
                total = softmax.block_weights(temperature).sum()
            if settings.mirostat:
                least = min(1.0, total * 2 ** -max(self._mu, 0.0))
            # All the tokens below the second bound together weigh less than top_p cuts off.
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
    """The fewest leading weights that add up to the mass."""
    totals = _totals(ranked)
    number = int(totals.cumsum().searchsorted(mass))
    ends = totals[:number].sum() + ranked[_block(number)].cumsum(dtype=np.float64)
    return ranked[: number * _BLOCK + ends.searchsorted(mass) + 1]


def _keep_only(likeliest: Weights, weights: Weights) -> None:
    """Zeroes all but the likeliest weights. Among equal weights, the lowest token ids stay."""
    least = likeliest[-1]
    weights[np.flatnonzero(weights == least)[np.count_nonzero(likeliest == least) :]] = 0
    weights *= weights >= least
