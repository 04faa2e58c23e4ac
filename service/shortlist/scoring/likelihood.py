"""Scorers that read what the engine measured while a candidate was written."""

import math

from shortlist.scoring.pool import Pool, Score
from shortlist.scoring.scorer import Needs, Scorer
from shortlist.scoring.stopping import LogprobBound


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
