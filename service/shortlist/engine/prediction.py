"""The raw model's distribution over the next token, which all scores come from."""

import math
from collections.abc import Sequence

import numpy as np

from shortlist.engine.healing import Healing
from shortlist.engine.masks import TokenIds, tokens_in
from shortlist.model.kernels.softmax import summarise
from shortlist.model.protocol import Logits
from shortlist.types.matcher import Matcher

_FLOOR = -1e4  # Stands in for -inf, so that scores stay finite. No temperature can draw it.


class Prediction:
    """It may write to the logits. Under `healing`, it is given that the token has the stub."""

    def __init__(self, logits: Logits, healing: Healing | None = None) -> None:
        summary = summarise(logits)
        if not math.isfinite(summary.mean):
            logits = np.maximum(logits, _FLOOR)
            if not math.isfinite((summary := summarise(logits)).mean):
                raise FloatingPointError("the model gave logits that are not numbers")
        self.logits = logits
        self.healing = healing
        self.certainty = summary.log_sum_exp - summary.mean - math.log(len(logits))
        self._log_total = (
            summarise(logits.take(healing.tokens)) if healing else summary
        ).log_sum_exp

    def suppress(self, tokens: Sequence[int]) -> None:
        self.logits.put(tokens, _FLOOR)

    def redirect(self, token: int, heir: int) -> None:
        """Gives one token's probability to another."""
        self.logits[heir] = np.logaddexp(self.logits[heir], self.logits[token])
        self.logits[token] = _FLOOR

    def logprob(self, token: int) -> float:
        return float(self.logits[token]) - self._log_total

    def likeliest(self, count: int) -> list[int]:
        if not count:
            return []
        if self.healing:
            among = self.healing.tokens
            return list(among[np.argsort(-self.logits[among], kind="stable")[:count]].tolist())
        if count == 1:
            return [int(self.logits.argmax())]
        tokens = np.argpartition(self.logits, -count)[-count:].tolist()
        return sorted(tokens, key=lambda token: (-self.logits[token], token))

    def allowed(self, matcher: Matcher) -> TokenIds:
        if self.healing:
            return self.healing.allowed(matcher, self.logits)
        return tokens_in(matcher.allowed(), len(self.logits))

    def steps(self, token: int) -> list[int]:
        """What takes a matcher past a token that was drawn here."""
        return self.healing.steps(token) if self.healing else [token]

    def log_mass(self, tokens: TokenIds) -> float:
        return min(0.0, summarise(self.logits.take(tokens)).log_sum_exp - self._log_total)
