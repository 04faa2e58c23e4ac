"""Calibrated probabilities from fitted weights, and the score that RANKER makes of them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from shortlist.scoring.features import Claims, Features, Key
from shortlist.scoring.pool import Pool, ValidCandidate, canonical
from shortlist.types.facts import BLANKS, is_blank
from shortlist.types.request import Selection

Weights = Mapping[str, float]

_BREAK_EVEN = 0.4
"""Giving a value raises F1 if its probability is over half that F1."""
_NEVER_SURE = 1e-6
_BLANKS = set(map(canonical, BLANKS))


def with_probability(claims: Claims, weights: Weights) -> list[ValidCandidate]:
    chances = claim_probabilities(claims, weights)
    annotated = []
    for entry, keys in zip(claims.pool, claims.keys, strict=True):
        own = [chances[key] for key in keys]
        whole, fields = own[0], entry.candidate.fields
        if fields:
            offset, features = answer_features(keys, chances)
            whole = min(*_shares([offset + _dot(features, weights)], is_complete=False), *own)
            fields = tuple(replace(f, probability=p) for f, p in zip(fields, own, strict=True))
        scores = replace(entry.candidate.scores, probability=whole)
        candidate = replace(entry.candidate, scores=scores, fields=fields)
        annotated.append(ValidCandidate(candidate, entry.answer))
    return annotated


def claim_probabilities(claims: Claims, weights: Weights) -> dict[Key, float]:
    chances: dict[Key, float] = {}
    for contest in claims.contests:
        scores = [_dot(features, weights) for features in contest.values()]
        chances.update(zip(contest, _shares(scores, is_complete=claims.is_complete), strict=True))
    return chances


def answer_features(keys: Sequence[Key], chances: Mapping[Key, float]) -> tuple[float, Features]:
    """The log odds that an answer is right if fields were independent, and what corrects them.

    It is also wrong if it lacks a right value, in a list or at a path that it leaves out.
    """
    paths, given = {key.path for key in keys}, {(key.field, key.value) for key in keys}
    lacking: defaultdict[Hashable, float] = defaultdict(float)
    for (_, field, value), chance in chances.items():
        if not ((field, value) in given or field in paths or value in _BLANKS):
            lacking[field, value] = max(lacking[field, value], chance)
    product = math.prod([*(chances[key] for key in keys), *(1 - p for p in lacking.values())])
    odds = math.log((product + _NEVER_SURE) / (1 - product + _NEVER_SURE))
    return odds, {"answer: bias": 1, "answer: log odds": odds}


def expected_gain(pool: Pool, selection: Selection) -> list[float]:
    def gain(entry: ValidCandidate) -> float:
        if not entry.answer.leaves:
            return entry.candidate.scores.probability or 0.0
        pairs = zip(entry.candidate.fields, entry.answer.leaves, strict=True)
        return math.fsum(
            (field.probability or 0.0) - _BREAK_EVEN
            for field, leaf in pairs
            if not is_blank(leaf.value)
        )

    return list(map(gain, pool))


def _dot(features: Features, weights: Weights) -> float:
    return math.fsum(value * weights.get(name, 0.0) for name, value in features.items())


def _shares(scores: Sequence[float], *, is_complete: bool) -> list[float]:
    """A softmax. Unless the list is complete, "none of these" takes part with a score of 0."""
    everyone = [*scores, *[0.0] * (not is_complete)]
    peak = max(everyone)
    total = math.fsum(odds := [math.exp(score - peak) for score in everyone])
    return [each / total for each in odds[: len(scores)]]
