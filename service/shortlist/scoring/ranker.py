"""Scorers that use the weights which `shortlist fit` has learnt from labels."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from shortlist.constraints.kinds import Choices
from shortlist.errors import InvalidRequest, shorten
from shortlist.reader.guesses import BREAK_EVEN
from shortlist.request import Request
from shortlist.runtime.reading import read
from shortlist.scoring.features import FEATURES_VERSION, Claims, Features, Key, claims_of
from shortlist.scoring.pool import Pool, Score, ValidCandidate, canonical
from shortlist.scoring.scorer import Needs, Scorer, ScoringContext
from shortlist.types.answer import BLANKS, is_blank

Weights = Mapping[str, float]

_NEVER_SURE = 1e-6
_BLANKS = set(map(canonical, BLANKS))


class Probability(Scorer):
    """The calibrated probability that the whole answer is right. Its parts are the fields'."""

    name = "probability"
    needs = Needs.WHOLE_POOL
    option = "selection.ranker"
    is_reported = True

    async def prepare(self, context: ScoringContext) -> None:
        await super().prepare(context)
        ranker = self.request.selection.ranker
        assert ranker is not None
        if ranker.version != FEATURES_VERSION:
            problem = f"is {ranker.version}, and this server knows {FEATURES_VERSION}"
            advice = "upgrade it, or fit the task again"
            raise InvalidRequest(f"{self.option}.version", f"{problem}; {advice}")
        if not self.request.examples:
            raise InvalidRequest(self.option, "needs the examples that it was fitted with")
        owner = ranker.reader if context.prepared.is_read_alone else None
        self._weights = (owner or ranker).weights
        self._source, call = self.request.source_text, context.call
        self._guesses = await read(self.request, call)
        call.warnings += [w for w in _mismatches(self.request, context) if w not in call.warnings]

    async def score(self, pool: Pool) -> list[Score]:
        return await asyncio.to_thread(self._probabilities, pool)

    def report(self, pool: Pool) -> Pool:
        return [with_probability(entry, entry.scores[self.name]) for entry in pool]

    def _probabilities(self, pool: Pool) -> list[Score]:
        context, evidence = self.context, None
        if examples := context.prepared.examples:  # A reader that works alone needs none.
            assert examples.precedents
            nearness = examples.index.nearness(self.request.question.text)
            evidence = examples.precedents.about(self._source, nearness)
        is_complete = context.scores_options and not context.call.lost_candidates
        claims = claims_of(pool, evidence, self._guesses, is_complete=is_complete)
        return probabilities(claims, self._weights)


class Ranker(Scorer):
    """The gain in F1 to expect from an answer, or its probability if it has no fields."""

    name = "ranker"
    needs = Needs.WHOLE_POOL
    reads = frozenset({Probability.name})
    option = "selection.ranker"
    option_advice = "`shortlist fit` makes one"
    is_readable = False

    @property
    def needs_every_option(self) -> bool:
        """A ranker has an `n` of 0 if it was fitted on pools that had every option."""
        return (ranker := self.request.selection.ranker) is not None and not ranker.n

    async def score(self, pool: Pool) -> list[Score]:
        return [Score(expected_gain(entry, entry.scores[Probability.name])) for entry in pool]


def probabilities(claims: Claims, weights: Weights) -> list[Score]:
    """For each candidate, the probability that it is right, with that of each of its fields."""
    chances, scores = claim_probabilities(claims, weights), []
    for entry, keys in zip(claims.pool, claims.keys, strict=True):
        own = {key.path: chances[key] for key in keys}
        if entry.answer.leaves:
            offset, features = answer_features(keys, chances)
            whole = _softmax([offset + _dot(features, weights)], is_complete=False)
            scores.append(Score(min(*whole, *own.values()), own))
        else:
            scores.append(Score(chances[keys[0]]))
    return scores


def with_probability(entry: ValidCandidate, probability: Score) -> ValidCandidate:
    fields = [replace(f, probability=probability.parts[f.path]) for f in entry.candidate.fields]
    return entry.reporting(fields, probability=probability.value)


def expected_gain(entry: ValidCandidate, probability: Score) -> float:
    if not (leaves := entry.answer.leaves):
        return probability.value or 0.0
    given = (leaf.path for leaf in leaves if not is_blank(leaf.value))
    return math.fsum(probability.parts[path] - BREAK_EVEN for path in given)


def claim_probabilities(claims: Claims, weights: Weights) -> dict[Key, float]:
    chances: dict[Key, float] = {}
    for contest in claims.contests:
        scores = [_dot(features, weights) for features in contest.values()]
        chances.update(zip(contest, _softmax(scores, is_complete=claims.is_complete), strict=True))
    return chances


def answer_features(keys: Sequence[Key], chances: Mapping[Key, float]) -> tuple[float, Features]:
    """The log odds that an answer is right if fields were independent, and features to correct it.

    An answer is also wrong if it lacks a right value, in a list or at a path that it leaves out.
    """
    paths, given = {key.path for key in keys}, {(key.field, key.value) for key in keys}
    lacking: defaultdict[Hashable, float] = defaultdict(float)
    for (_, field, value), chance in chances.items():
        if not ((field, value) in given or field in paths or value in _BLANKS):
            lacking[field, value] = max(lacking[field, value], chance)
    product = math.prod([*(chances[key] for key in keys), *(1 - p for p in lacking.values())])
    odds = math.log((product + _NEVER_SURE) / (1 - product + _NEVER_SURE))
    return odds, {"answer: bias": 1, "answer: log odds": odds}


def _dot(features: Features, weights: Weights) -> float:
    return math.fsum(value * weights.get(name, 0.0) for name, value in features.items())


def _softmax(scores: Sequence[float], *, is_complete: bool) -> list[float]:
    """Unless the list is complete, "none of these" takes part with a score of 0."""
    everyone = [*scores, *[0.0] * (not is_complete)]
    peak = max(everyone)
    total = math.fsum(odds := [math.exp(score - peak) for score in everyone])
    return [each / total for each in odds[: len(scores)]]


def _mismatches(request: Request, context: ScoringContext) -> Iterator[str]:
    """Warns of a ranker that was fitted otherwise. Clients know these by their first two words."""
    ranker, info = request.selection.ranker, context.call.model.info
    assert ranker is not None
    if ranker.model_digest != info.digest and context.call.model is context.call.team.second:
        yield (
            f"the ranker was fitted on {shorten(ranker.model)}, and the call escalated to "
            f"{info.name}: the probabilities of such an answer may be off"
        )
    elif ranker.model_digest != info.digest:
        ours = "other weights of that name" if ranker.model == info.name else info.name
        yield (
            f"the ranker was fitted on another model, {shorten(ranker.model)}, and this server "
            f"runs {ours}: its ranking and probabilities may be off, so fit the task again"
        )
    if ranker.reader and (guesses := context.call.guesses) and not request.is_piece:
        for path in sorted(ranker.reader.fields.intersection(guesses.unread)):
            yield (
                f"the ranker was fitted on another format for {shorten(path) or 'the answer'}, so "
                "its reader cannot read that, and its probabilities may be off"
            )
    if context.prepared.examples is None:  # The reader works alone, so `n` plays no part.
        return
    n = len(request.texts) or request.samples
    if context.scores_options and isinstance(request.constraint, Choices):
        lacks_some = request.texts and {*request.constraint.options} - {*request.texts}
        n = n if lacks_some else 0
    if ranker.n != n:
        theirs, ours = (f"n={each}" if each else "every option" for each in (ranker.n, n))
        yield f"the ranker was fitted on {theirs}, not {ours}: its probabilities may be off"
