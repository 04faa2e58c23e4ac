"""Logistic regression in which a group's rows exclude each other: a conditional logit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.sparse import csr_array

from shortlist.limits import MAX_WEIGHT
from shortlist.scoring.features import NEVER_NEGATIVE, Features

_Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Contest:
    rows: Sequence[Features]
    right: Sequence[float]
    """How far each row is right. They sum to at most 1, and the rest goes to "none of these"."""
    is_complete: bool = False
    """Whether "none of these" is out of the question."""
    offset: float = 0.0
    """Added to each row's score."""


def fitted(contests: Sequence[Contest], penalty: float) -> dict[str, float]:
    """The weights of highest likelihood, less `penalty` times half their squared length."""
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

    def loss(weights: _Vector) -> tuple[float, _Vector]:
        scores = matrix @ weights + offsets
        totals = np.logaddexp(np.logaddexp.reduceat(scores, sizes.cumsum() - sizes), none_of_these)
        chances = np.exp(scores - np.repeat(totals, sizes))
        value = totals.sum() - right @ scores + penalty * weights @ weights / 2
        return value, matrix.T @ (chances - right) + penalty * weights

    bounds = [(0 if name in NEVER_NEGATIVE else -MAX_WEIGHT, MAX_WEIGHT) for name in names]
    found = minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B", bounds=bounds)
    return dict(zip(names, found.x.tolist(), strict=True))
