"""The features that a ranker sees for each value in a pool, when fitting and when serving.

A fitted ranker is a weight per feature name, and users store it. So a change to what a feature
means, here or in prompt/precedents.py, needs a new name or a new FEATURES_VERSION beside the old.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shortlist.errors import shorten
from shortlist.prompt.precedents import NO_FIELD, Evidence
from shortlist.reader.guesses import Guesses
from shortlist.scoring.pool import Pool, ValidCandidate, canonical
from shortlist.types.answer import Span, facts_of, is_blank, spelling

FEATURES_VERSION = 1
NEVER_NEGATIVE = {"blank: votes", "given: votes", "given: log votes", "given: known"}
"""A label is left out of its own examples, so its value is a little rarer there. A negative
weight could learn only that."""
AT_FACE_VALUE = {"blank: reader": 3.0, "given: reader": 3.0}
"""With these weights alone, a claim gets the reader's own probability. A fit starts from them."""
IF_NEVER_SEEN = AT_FACE_VALUE | {"blank: gap": -1.0, "given: gap": -1.0}
"""For a reader's fit that saw no blank or no sample. A later call may have either."""

_READERS_FLOOR = 1e-4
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
    """What the model thought of a claim in one candidate."""

    logprob: float
    gap: float
    """How far its candidate's logprob is below the pool's best."""


def claims_of(
    pool: Pool, evidence: Evidence | None, guesses: Guesses | None = None, *, is_complete: bool
) -> Claims:
    keys = [keys_of(entry) for entry in pool]
    rivals: defaultdict[Hashable, dict[Key, object]] = defaultdict(dict)
    for entry, own in zip(pool, keys, strict=True):
        for key, fact in zip(own, facts_of(entry.answer), strict=True):
            rivals[key.path if key.path == key.field else key].setdefault(key, fact.value)
    written = [entry for entry in pool if not entry.candidate.from_reader]
    readings = _readings(written)

    def contest(values: Mapping[Key, object]) -> Iterator[tuple[Key, Features]]:
        odds = _readers_odds(values, guesses, is_complete) if guesses else {}
        for key, value in values.items():
            features = {"bias": 1.0, f"field {shorten(key.field)}": 1.0}
            features |= _from_model(readings[key], len(written)) if key in readings else {}
            features |= _from_examples(key.field, value, evidence) if evidence else {}
            features |= {"reader": odds[key]} if key in odds else {}
            kind = "blank" if is_blank(value) else "given"
            yield key, {f"{kind}: {name}": float(each) for name, each in features.items()}

    return Claims(pool, keys, [dict(contest(each)) for each in rivals.values()], is_complete)


def keys_of(entry: ValidCandidate) -> list[Key]:
    return [Key(path, field, canonical(value)) for path, field, value in facts_of(entry.answer)]


def _readings(pool: Pool) -> dict[Key, list[_Reading]]:
    best = max((entry.candidate.scores.logprob for entry in pool), default=0.0)
    readings: dict[Key, list[_Reading]] = {}
    for entry in pool:
        whole = entry.candidate.scores.logprob
        logprobs = [field.logprob for field in entry.candidate.fields] or [whole]
        for key, logprob in zip(keys_of(entry), logprobs, strict=True):
            readings.setdefault(key, []).append(_Reading(logprob, best - whole))
    return readings


def _readers_odds(
    rivals: Mapping[Key, object], guesses: Guesses, is_complete: bool
) -> dict[Key, float]:
    """Each claim's log odds against "none of these", scaled as `_logit` is. Empty if unread."""
    found = ((key, guesses.chance(key.field, value)) for key, value in rivals.items())
    chances = {key: chance for key, chance in found if chance is not None}
    none = 1 if is_complete else max(0, 1 - math.fsum(chances.values())) + _READERS_FLOOR
    return {key: math.log((p + _READERS_FLOOR) / none) / 3 for key, p in chances.items()}


def _from_model(readings: Sequence[_Reading], candidates: int) -> dict[str, float]:
    reading = min(readings, key=lambda each: each.gap)
    return {
        "probability": math.exp(reading.logprob),
        "gap": min(reading.gap, _WIDEST_GAP) / 3,
        "log gap": math.log1p(reading.gap),
        "agreement": len(readings) / candidates,
    }


def _from_examples(field: str, value: object, evidence: Evidence) -> dict[str, float]:
    votes = evidence.votes_for(field, value)
    features = {"votes": votes.sum()}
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
