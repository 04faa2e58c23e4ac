"""Trains a reader's linear models: the tagger and the classifiers.

Both maximize the likelihood of the labels under a Gaussian prior, which is all that keeps a few
dozen labels from overfitting thousands of inputs. A separate weight for each tag does worse than
the priors here, in which fields share how values start and end.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from shortlist.model.protocol import Vector
from shortlist.reader.inputs import Scores
from shortlist.reader.lattice import COLUMNS_PER_FIELD, Lattice
from shortlist.reader.states import HALF_FLOAT

Kept = NDArray[np.bool_]
"""For each label, whether to train on it."""

_PRIOR_VARIANCE = 50.0
_SHARED_BY_FIELDS, _OWN_TO_A_FIELD = (1.0, 2.0, 2.0), (1.0, 0.25, 0.25)
"""The prior's variance for a tagger's three scores. Values start and end alike in all fields."""
_STOPPING = {"ftol": 1e-4, "maxiter": 100}


class Block(NamedTuple):
    """Some of a model's inputs, with a row per word or per label."""

    rows: Vector
    weight: float = 1.0
    is_uneven: bool = True
    """Whether its columns are on different scales, as a model's states are."""


class _Inputs:
    """The inputs, centred and rescaled once for all the folds. No answer is used for that."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        rows = np.hstack([each.rows for each in blocks])
        self._mean, scales = rows.mean(axis=0), np.concatenate([*map(_scales, blocks)])
        rows -= self._mean
        rows *= scales
        self._scales, self._axes = scales, None
        if len(rows) < rows.shape[1]:  # The best weights lie in the rows' span, which is smaller.
            axes, triangle = np.linalg.qr(rows.T)
            self._axes, rows = axes, triangle.T
        self._rows = np.hstack([rows, np.ones((len(rows), 1), np.float32)])

    def fit(
        self, kept: Kept, covariance: Scores, loss: Callable[[Scores], tuple[float, Scores]]
    ) -> tuple[bytes, Scores]:
        """Returns the matrix to store, and the scores of the rows that were not kept.

        `covariance` is the prior's, between columns. `loss` gives its gradient too.
        """
        rows, mixing = self._rows[kept], np.linalg.cholesky(_PRIOR_VARIANCE * covariance).T
        shape = rows.shape[1], len(mixing)

        def penalized(free: Scores) -> tuple[float, Scores]:
            value, gradient = loss(rows @ free.reshape(shape).astype(np.float32) @ mixing)
            gradient = rows.T @ (gradient @ mixing.T).astype(np.float32)
            return value + float(free @ free) / 2, gradient.ravel() + free

        start = np.zeros(shape).ravel()
        # NumPy and SciPy each have their own threads, which would spin against each other.
        with threadpool_limits(1):
            found = minimize(penalized, start, jac=True, method="L-BFGS-B", options=_STOPPING)  # type: ignore[call-overload]
        weights = found.x.reshape(shape) @ mixing
        scaled = weights[:-1] if self._axes is None else self._axes @ weights[:-1]
        stored = _rounded(self._scales[:, None] * scaled)
        biases = _rounded(weights[-1] - self._mean @ stored)
        return np.vstack([stored, biases], dtype=HALF_FLOAT).tobytes(), self._rows[~kept] @ weights


def _scales(block: Block) -> Vector:
    """Gives the block's rows a mean square length of its weight squared."""
    spreads = block.rows.std(axis=0)
    if not spreads.any():
        return np.zeros(len(spreads), np.float32)
    scales = 1 / (spreads + spreads.mean() / 10) if block.is_uneven else np.ones_like(spreads)
    return np.asarray(block.weight * scales / np.linalg.norm(scales * spreads), np.float32)


def _rounded(values: Scores) -> NDArray[np.float16]:
    most = float(np.finfo(HALF_FLOAT).max)
    return np.asarray(np.clip(values, -most, most), HALF_FLOAT)


class TaggerTrainer:
    def __init__(self, word_rows: Sequence[Vector], marks: Sequence[Scores]) -> None:
        """Each has an entry per label. `marks` are 1 where a lattice's marginals should be."""
        own, following = np.hsplit(np.vstack(word_rows), 2)
        self._inputs = _Inputs([Block(own), Block(following, 0.7)])
        self._marks, self._lengths = np.vstack(marks), np.array([len(each) for each in marks])
        fields = self._marks.shape[1] // COLUMNS_PER_FIELD
        shared = np.kron(np.diag(_SHARED_BY_FIELDS), np.ones((fields, fields)))
        self._covariance = np.add(shared, np.kron(np.diag(_OWN_TO_A_FIELD), np.eye(fields)))

    def weights(self, kept: Kept) -> bytes:
        marks, lengths = self._marks[words := np.repeat(kept, self._lengths)], self._lengths[kept]

        def loss(scores: Scores) -> tuple[float, Scores]:
            lattice = Lattice(scores, lengths.tolist())
            return lattice.log_totals.sum() - (scores * marks).sum(), lattice.marginals() - marks

        return self._inputs.fit(words, self._covariance, loss)[0]


class ClassifierTrainer:
    def __init__(self, blocks: Sequence[Block], classes: Sequence[int], values: int) -> None:
        self._inputs = _Inputs(blocks)
        self._classes, self._values = np.array(classes), values

    def weights(self, kept: Kept) -> tuple[bytes, int]:
        """Also returns how many of the other labels it gets right."""
        marks = np.eye(self._values)[self._classes[kept]]

        def loss(scores: Scores) -> tuple[float, Scores]:
            logprobs = log_softmax(scores, axis=1)
            return -(logprobs * marks).sum(), np.exp(logprobs) - marks

        weights, others = self._inputs.fit(kept, np.eye(self._values), loss)
        return weights, int((others.argmax(axis=1) == self._classes[~kept]).sum())
