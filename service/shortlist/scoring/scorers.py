"""Scores for the valid candidates. Higher is better, and no score changes what is valid."""

import math
from collections.abc import Callable
from statistics import fmean

from shortlist.scoring.pool import Pool, shares
from shortlist.scoring.similarity import chrf, field_similarity
from shortlist.types.request import Selection

Scorer = Callable[[Pool, Selection], list[float]]


def perplexity(pool: Pool, selection: Selection) -> list[float]:
    return [-entry.candidate.scores.perplexity for entry in pool]


def logprob(pool: Pool, selection: Selection) -> list[float]:
    return [entry.candidate.scores.logprob for entry in pool]


def self_certainty(pool: Pool, selection: Selection) -> list[float]:
    return [entry.candidate.scores.self_certainty for entry in pool]


def vote(pool: Pool, selection: Selection) -> list[float]:
    return shares(pool, selection.answer_path)


def consensus(pool: Pool, selection: Selection) -> list[float]:
    if all(entry.facts for entry in pool):
        return [fmean(field_similarity(a.facts, b.facts) for b in pool) for a in pool]
    return [fmean(row) for row in chrf([entry.candidate.text for entry in pool])]


def target_surprise(pool: Pool, selection: Selection) -> list[float]:
    assert selection.target_surprise is not None
    bits = (math.log2(entry.candidate.scores.perplexity) for entry in pool)
    return [-abs(mean - selection.target_surprise) for mean in bits]


def judges(pool: Pool, selection: Selection) -> list[float]:
    return [math.prod(entry.candidate.scores.judges.values()) for entry in pool]


def probability(pool: Pool, selection: Selection) -> list[float]:
    logprobs = logprob(pool, selection)
    peak = max(logprobs, default=0.0)
    weights = [math.exp(value - peak) for value in logprobs]
    total = math.fsum(weights)
    return [weight / total for weight in weights]
