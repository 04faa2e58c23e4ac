"""The raw model's distribution over the next token, which all scores come from."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shortlist.engine.healing import Healing
from shortlist.errors import MaskError
from shortlist.model.kernels.softmax import Softmax
from shortlist.model.protocol import Logits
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
