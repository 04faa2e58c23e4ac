"""The features that a ranker sees for each value in a pool, when fitting and when serving.

A fitted ranker is a weight per feature name, and users store it. So a change to what a feature
means, here or in prompt/precedents.py, needs a new name or a new FEATURES_VERSION beside the old.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shortlist.errors import shorten
from shortlist.prompt.precedents import NO_FIELD, Evidence
from shortlist.scoring.pool import Pool, ValidCandidate, canonical
from shortlist.types.answer import Span, facts_of, is_blank, spelling

FEATURES_VERSION = 1
NEVER_NEGATIVE = {"blank: votes", "given: votes", "given: log votes", "given: known"}
"""A label is left out of its own examples, so its value is a little rarer there. A negative
weight could learn only that."""

_FLOOR = 0.01  # The tagger is never believed beyond this.
_WIDEST_GAP = 10.0

Features = Mapping[str, float]


class Key(NamedTuple):
    path: str
    field: str
    value: Hashable


@dataclass(frozen=True)
class Claims:
    """The claims of a pool. A claim is one of the different values that it gives at a path."""

    pool: Pool
    keys: list[list[Key]]
    """The claims of each candidate, in the order of its values."""
    contests: list[dict[Key, Features]]
    """Groups of claims of which at most one is right. List items do not exclude each other."""
    is_complete: bool
    """Whether one claim per contest must be right, because the pool has every possible answer."""


class _Reading(NamedTuple):
    value: object
    logprob: float
    gap: float
    """How far its candidate's logprob is below the pool's best."""


def claims_of(pool: Pool, evidence: Evidence, *, is_complete: bool) -> Claims:
    best = max((entry.candidate.scores.logprob for entry in pool), default=0.0)
    each = [dict(_readings(entry, best)) for entry in pool]
    readings: defaultdict[Key, list[_Reading]] = defaultdict(list)
    for key, reading in (pair for own in each for pair in own.items()):
        readings[key].append(reading)
    contests: defaultdict[Hashable, dict[Key, Features]] = defaultdict(dict)
    for key, all_of_it in readings.items():
        reading = min(all_of_it, key=lambda reading: reading.gap)
        features = _from_model(reading, len(all_of_it) / len(pool))
        features |= _from_examples(key.field, reading.value, evidence)
        kind = "blank" if is_blank(reading.value) else "given"
        named = {f"{kind}: {name}": float(value) for name, value in features.items()}
        contests[key.path if key.path == key.field else key][key] = named
    return Claims(pool, [list(own) for own in each], list(contests.values()), is_complete)


def keys_of(entry: ValidCandidate) -> list[Key]:
    return [Key(path, field, canonical(value)) for path, field, value in facts_of(entry.answer)]


def _readings(entry: ValidCandidate, best: float) -> Iterator[tuple[Key, _Reading]]:
    whole = entry.candidate.scores.logprob
    logprobs = [field.logprob for field in entry.candidate.fields] or [whole]
    for key, fact, logprob in zip(keys_of(entry), facts_of(entry.answer), logprobs, strict=True):
        yield key, _Reading(fact.value, logprob, best - whole)


def _from_model(reading: _Reading, agreement: float) -> dict[str, float]:
    return {
        "bias": 1,
        "probability": math.exp(reading.logprob),
        "gap": min(reading.gap, _WIDEST_GAP) / 3,
        "log gap": math.log1p(reading.gap),
        "agreement": agreement,
    }


def _from_examples(field: str, value: object, evidence: Evidence) -> dict[str, float]:
    votes = evidence.votes_for(field, value)
    features = {f"field {shorten(field)}": 1, "votes": votes.sum()}
    if is_blank(value):
        return features | {"likeliest word": _logit(evidence.tags[field].max(initial=0))}
    features["known"] = len(votes) > 0
    features["log votes"] = math.log1p(votes.sum() / _FLOOR) / 3
    spans = evidence.sentence.find(value)
    if len(votes) and not (spans and field):  # A label, for which the model may have a bias.
        features[f"label {shorten(field)}={shorten(spelling(value))}"] = 1
    if spans:
        span = max(spans, key=lambda span: evidence.tags[field][slice(*span)].sum())
        features |= _from_words(field, span, evidence)
    return features


def _from_words(field: str, span: Span, evidence: Evidence) -> dict[str, float]:
    """Whether the value's words, and only those, look like the field's."""
    (start, end), own, unused = span, evidence.tags[field], evidence.tags[NO_FIELD]
    ends, padded = [start, end - 1], np.pad(own, 1)
    return {
        "quoted": 1,
        "log length": math.log(end - start),
        "words": float(np.clip(sum(map(_logit, own[start:end])) / 2, -_WIDEST_GAP, _WIDEST_GAP)),
        "weaker end": _logit(own[ends].min()),
        "idler end": _logit(unused[ends].max()),
        "next word": _logit(padded[[start, end + 1]].max()) - _logit(0),
        "other word": _logit(np.delete(own, slice(*span)).max(initial=0)) - _logit(0),
    }


def _logit(probability: float) -> float:
    """Scaled to about the range of the other features, so that one penalty suits them all."""
    return math.log((probability + _FLOOR) / (1 - probability + _FLOOR)) / 3
