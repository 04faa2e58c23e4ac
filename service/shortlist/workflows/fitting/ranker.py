"""Learns a ranker's weights from labelled pools, and cross-validates them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import starmap
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array

from shortlist.limits import MAX_RANKER_WEIGHTS, MAX_WEIGHT
from shortlist.prompt.examples import ExampleIndex
from shortlist.prompt.precedents import Evidence, Precedents
from shortlist.reader.guesses import Guesses
from shortlist.scoring.features import (
    AT_FACE_VALUE,
    IF_NEVER_SEEN,
    NEVER_NEGATIVE,
    Claims,
    Features,
    Key,
    claims_of,
    keys_of,
)
from shortlist.scoring.ranker import (
    Weights,
    answer_features,
    claim_probabilities,
    expected_gain,
    probabilities,
    with_probability,
)
from shortlist.scoring.ranking import Ranking
from shortlist.types.answer import Example, facts_of
from shortlist.workflows.evaluate import Study
from shortlist.workflows.grades import Comparer, Grade, grade, ranked_first
from shortlist.workflows.labels import Label
from shortlist_client.v1 import shortlist_pb2 as pb

_Vector = NDArray[np.float64]

FOLDS = 10
_CLAIM_PENALTY = 0.5
_ANSWER_PENALTY = 4.0
_READ_ANSWER_PENALTY = 10.0
_READ_ANSWER_BIAS = 0.5
"""A reader's mistake often spoils two fields, so whole answers are right more often than the
product of their fields' probabilities says."""
_READ_LIST_BIAS = -0.5
"""Answers with a list are right less often: every candidate may have missed the same item."""
_ANSWER_WEIGHTS = 2
_MOST_CLAIM_WEIGHTS = MAX_RANKER_WEIGHTS - _ANSWER_WEIGHTS - len(IF_NEVER_SEEN)
_DIGITS = 4


@dataclass(frozen=True)
class Contest:
    """Rows of features that exclude each other: one observation of a conditional logit."""

    rows: Sequence[Features]
    right: Sequence[float]
    """How far each row is right. They sum to at most 1, and the rest goes to "none of these"."""
    is_complete: bool = False
    """Whether "none of these" is out of the question."""
    offset: float = 0.0
    """Added to each row's score."""


def fitted(
    contests: Sequence[Contest], penalty: float, prior: Weights = AT_FACE_VALUE
) -> dict[str, float]:
    """Fits a conditional logit. An L2 penalty pulls each weight to its `prior`, or else to 0."""
    contests = [each for each in contests if sum(each.right) or not each.is_complete]
    if not contests:
        return {}
    rows = [row for contest in contests for row in contest.rows]
    names = sorted({name for row in rows for name in row})
    columns = {name: column for column, name in enumerate(names)}
    cells = [(x, at, columns[name]) for at, row in enumerate(rows) for name, x in row.items()]
    values, *places = zip(*cells, strict=True)
    matrix = csr_array((np.array(values, float), (places[0], places[1])))
    sizes = np.array([len(contest.rows) for contest in contests])
    right = np.concatenate([contest.right for contest in contests])
    offsets = np.repeat([contest.offset for contest in contests], sizes)
    none_of_these = np.array([-np.inf if each.is_complete else 0.0 for each in contests])

    usual = np.array([prior.get(name, 0.0) for name in names])

    def loss(weights: _Vector) -> tuple[float, _Vector]:
        scores = matrix @ weights + offsets
        totals = np.logaddexp(np.logaddexp.reduceat(scores, sizes.cumsum() - sizes), none_of_these)
        chances = np.exp(scores - np.repeat(totals, sizes))
        value = totals.sum() - right @ scores + penalty * np.square(weights - usual).sum() / 2
        return value, matrix.T @ (chances - right) + penalty * (weights - usual)

    bounds = [(0 if name in NEVER_NEGATIVE else -MAX_WEIGHT, MAX_WEIGHT) for name in names]
    found = minimize(loss, usual, jac=True, method="L-BFGS-B", bounds=bounds)
    return dict(zip(names, found.x.tolist(), strict=True))


@dataclass(frozen=True)
class Trial:
    """One label's pool, as a ranker sees it."""

    label: Label
    claims: Claims
    plain_ranking: Sequence[int]
    comparer: Comparer
    has_reader: bool

    @cached_property
    def contests(self) -> list[Contest]:
        """In a list, a value can be right in one candidate and one too many in another."""
        verdicts: defaultdict[Key, list[bool]] = defaultdict(list)
        for entry, keys in zip(self.claims.pool, self.claims.keys, strict=True):
            graded = grade(self.comparer, self.label, entry)
            for key in keys:
                verdicts[key].append(graded.is_right_at(key.path))
        contests = []
        for rows in self.claims.contests:
            right = [fmean(verdicts[key]) for key in rows]
            shares = [each / max(sum(right), 1) for each in right]  # Both "" and null are blank.
            contests.append(Contest(list(rows.values()), shares, self.claims.is_complete))
        return contests

    def winner(self, weights: Weights, *, is_plain: bool = False) -> Grade:
        """What the server would return."""
        scored = list(zip(self.claims.pool, probabilities(self.claims, weights), strict=True))
        pool = list(starmap(with_probability, scored))
        ranking = Ranking().order(pool, list(starmap(expected_gain, scored)))
        chosen = ranked_first(pool, self.plain_ranking if is_plain else ranking)
        return grade(self.comparer, self.label, chosen)


def trials(
    study: Study,
    answered: Sequence[tuple[Label, pb.GenerateResponse, Guesses | None]],
    examples: Sequence[Example],
    left_out: Collection[str] = (),
) -> list[Trial]:
    """Builds trials from responses to requests that had these examples, minus `left_out`."""
    examples = [example for example in examples if example.input not in left_out]
    index, precedents = ExampleIndex(examples), Precedents(examples)

    def evidence(label: Label) -> Evidence:
        return precedents.about(label.example.input, index.nearness(label.message))

    return [trial_of(study, *each, evidence(each[0])) for each in answered]


def trial_of(
    study: Study,
    label: Label,
    response: pb.GenerateResponse,
    guesses: Guesses | None,
    evidence: Evidence | None,
) -> Trial:
    pool = study.pool(label, response)
    claims = claims_of(pool, evidence, guesses, is_complete=study.scores_options)
    return Trial(label, claims, response.ranking, study.comparer, guesses is not None)


class Learner:
    """Each tenth of the trials is judged by weights that were fitted to the others."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self.trials = trials
        self._folds = [place % FOLDS for place in range(len(trials))]
        self._claim_weights = [self._for_claims(fold) for fold in range(FOLDS)]

    def cross_validated(self, *, is_plain: bool = False) -> list[Grade]:
        contests = self._answer_contests(is_plain)
        weights = [
            own | self._for_answers([c for at, c in contests if at != fold])
            for fold, own in enumerate(self._claim_weights)
        ]
        pairs = zip(self.trials, self._folds, strict=True)
        return [trial.winner(weights[fold], is_plain=is_plain) for trial, fold in pairs]

    def weights(self, *, is_plain: bool = False) -> dict[str, float]:
        """The final weights, fitted to all the trials."""
        answers = self._for_answers([contest for _, contest in self._answer_contests(is_plain)])
        weights = self._for_claims(None) | answers
        return {name: round(weights[name], _DIGITS) for name in sorted(weights)}

    def _for_claims(self, held_out: int | None) -> dict[str, float]:
        kept = (t for t, fold in zip(self.trials, self._folds, strict=True) if fold != held_out)
        weights = fitted([contest for t in kept for contest in t.contests], _CLAIM_PENALTY)
        largest = sorted(weights, key=lambda name: -abs(weights[name]))
        return {name: weights[name] for name in largest[:_MOST_CLAIM_WEIGHTS]}

    def _answer_contests(self, is_plain: bool) -> list[tuple[int, Contest]]:
        """Winners are right more often than their rivals, so only they calibrate whole answers."""
        contests = []
        for trial, fold in zip(self.trials, self._folds, strict=True):
            winner = trial.winner(weights := self._claim_weights[fold], is_plain=is_plain)
            if winner.entry and winner.entry.answer.leaves:
                chances = claim_probabilities(trial.claims, weights)
                offset, features = answer_features(keys_of(winner.entry), chances)
                contests.append((fold, Contest([features], [winner.is_right], offset=offset)))
        return contests

    def _for_answers(self, contests: Sequence[Contest]) -> dict[str, float]:
        if not self.trials[0].has_reader:
            return fitted(contests, _ANSWER_PENALTY)
        bias = _READ_LIST_BIAS if self._has_lists else _READ_ANSWER_BIAS
        return fitted(contests, _READ_ANSWER_PENALTY, {"answer: bias": bias})

    @cached_property
    def _has_lists(self) -> bool:
        facts = (fact for each in self.trials for fact in facts_of(each.label.example.answer))
        return any(fact.path != fact.field for fact in facts)
