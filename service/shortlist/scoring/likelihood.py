"""Scores that come from what the engine measured while each candidate was written."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from shortlist.scoring.pool import Pool, Score
from shortlist.scoring.scorer import Needs, Scorer
from shortlist.scoring.stopping import LogprobBound
from shortlist.types.response import Result


class _Measured(Scorer):
    """One of the numbers that every candidate has in its `scores`."""

    async def score(self, pool: Pool) -> list[Score]:
        return [Score(getattr(entry.candidate.scores, self.name)) for entry in pool]


class Logprob(_Measured):
    name = "logprob"
    pruning = LogprobBound


class Perplexity(_Measured):
    name = "perplexity"
    lower_is_better = True


class SelfCertainty(_Measured):
    name = "self_certainty"


class ConstraintLogprob(_Measured):
    name = "constraint_logprob"


class Repetition(_Measured):
    name = "repetition"


class TargetSurprise(Scorer):
    """How far the mean bits per token are from the caller's target."""

    name = "target_surprise"
    option = "selection.target_surprise"
    is_readable = False
    lower_is_better = True

    async def score(self, pool: Pool) -> list[Score]:
        target = self.request.selection.target_surprise or 0.0
        return [Score(abs(math.log2(e.candidate.scores.perplexity) - target)) for e in pool]


class Exhaustive(Scorer):
    """An option's probability among the valid options."""

    name = "exhaustive"
    needs = Needs.POOL
    is_readable = False
    needs_every_option = True

    async def score(self, pool: Pool) -> list[Score]:
        logprobs = [entry.candidate.scores.logprob for entry in pool]
        peak = max(logprobs)
        weights = [math.exp(logprob - peak) for logprob in logprobs]
        total = math.fsum(weights)
        return [Score(weight / total) for weight in weights]


def option_probabilities(
    options: Sequence[str], result: Result, *, is_sampled: bool
) -> dict[str, float]:
    """Gives every option a probability, which is 0 if no valid candidate chose it.

    A ranker's calibrated probabilities are used if there are any. Otherwise sampled candidates
    are counted, and scored options or texts are weighed by their logprobs. The result is empty
    if pruning or the time budget left a biased pool, or if no candidate is valid.
    """
    best = result.best
    if best is None or result.partial:
        return {}
    valid = [candidate for candidate in result.candidates if candidate.valid]
    if best.scores.probability is not None:
        known = {each.text: each.scores.probability or 0.0 for each in valid}
    elif is_sampled and best.scores.agreement is None:
        return {}
    elif is_sampled:
        known = _normalized(Counter(each.text for each in valid))
    else:
        peak = max(each.scores.logprob for each in valid)
        known = _normalized({each.text: math.exp(each.scores.logprob - peak) for each in valid})
    return {option: known.get(option, 0.0) for option in options}


def _normalized(weights: Mapping[str, float]) -> dict[str, float]:
    total = math.fsum(weights.values())
    return {option: weight / total for option, weight in weights.items()}
