"""Each method scores the valid candidates. Higher is better."""

import math
from collections.abc import Callable
from statistics import fmean

from shortlist.selection.likeness import chrf, field_likeness
from shortlist.selection.pool import Pool, shares
from shortlist.types.request import Method, Selection

DEFAULT_METHODS = {
    "none": Method.PERPLEXITY,
    "json_schema": Method.LOGPROB,
    "template": Method.LOGPROB,
    "choices": Method.VOTE,
    "regex": Method.VOTE,
    "lark": Method.VOTE,
    "gbnf": Method.VOTE,
    "kbnf": Method.VOTE,
}
"""By kind of constraint. docs/selection.md has the measurements behind them."""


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
        return [fmean(field_likeness(a.facts, b.facts) for b in pool) for a in pool]
    return [fmean(row) for row in chrf([entry.candidate.text for entry in pool])]


def target_surprise(pool: Pool, selection: Selection) -> list[float]:
    assert selection.target_surprise is not None
    bits = (math.log2(entry.candidate.scores.perplexity) for entry in pool)
    return [-abs(mean - selection.target_surprise) for mean in bits]


def probability(pool: Pool, selection: Selection) -> list[float]:
    logprobs = logprob(pool, selection)
    peak = max(logprobs, default=0.0)
    weights = [math.exp(value - peak) for value in logprobs]
    total = math.fsum(weights)
    return [weight / total for weight in weights]


SCORERS: dict[Method, Callable[[Pool, Selection], list[float]]] = {
    Method.PERPLEXITY: perplexity,
    Method.LOGPROB: logprob,
    Method.SELF_CERTAINTY: self_certainty,
    Method.VOTE: vote,
    Method.CONSENSUS: consensus,
    Method.TARGET_SURPRISE: target_surprise,
    Method.EXHAUSTIVE: probability,
}
"""EXPRESSION is the caller's own function, and runs in the sandbox."""
