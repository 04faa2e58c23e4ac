"""Scores over labelled items."""

import asyncio
import json
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.pools import Item
from shortlist.constraints.json_text import leaves_of
from shortlist.request import Request, Selection
from shortlist.scoring.pool import Pool, ValidCandidate
from shortlist.scoring.ranking import Ranking
from shortlist.scoring.select import method_of
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Finish, Scores
from shortlist_client.v1 import shortlist_pb2 as pb

Tallies = NDArray[np.int64]
Responses = Sequence[pb.GenerateResponse]


def entry_of(message: pb.Candidate, text: str, *, is_json: bool) -> ValidCandidate:
    """As the service held it, so that a method can be replayed."""
    own = message.scores
    scores = Scores(own.logprob, own.perplexity, own.self_certainty, own.constraint_logprob)
    candidate = Candidate(message.index, text, "", None, Finish.STOP, "", 0, scores, ())
    candidate = replace(candidate, forced_end=message.forced_end)
    if not is_json:
        return ValidCandidate(candidate, Answer.of_text(text))
    return ValidCandidate(candidate, Answer(value := json.loads(text), leaves_of(text, value)))


def ranking_by(selection: Selection, pool: Pool) -> tuple[int, ...]:
    """Replays a method that needs nothing but the pool."""
    method = method_of(Request("", selection=selection))
    sign = -1 if method.lower_is_better else 1
    scores = asyncio.run(method.score(pool)) if pool else []
    return Ranking(selection).order(pool, [sign * (score.value or 0.0) for score in scores])


def served(items: Sequence[Item], responses: Responses) -> Tallies:
    return np.array(
        [item.tally(r.best.text or None) for item, r in zip(items, responses, strict=True)]
    )


def f1(tallies: Tallies) -> float:
    right, given, wanted = tallies.sum(axis=0)
    return float(200 * right / (given + wanted))


def against(tallies: Tallies, baseline: Tallies) -> str:
    """The score, and its gain with a 95% interval from a paired bootstrap over the items."""
    low, high = interval(len(tallies), lambda some: f1(tallies[some]) - f1(baseline[some]))
    return f"{f1(tallies):.1f}, {f1(tallies) - f1(baseline):+.1f} ({low:+.1f} to {high:+.1f})"


def with_interval(tallies: Tallies) -> str:
    low, high = interval(len(tallies), lambda some: f1(tallies[some]))
    return f"{f1(tallies):.1f} ({low:.1f} to {high:.1f})"


def interval(items: int, measure: Callable[[NDArray[np.int64]], float]) -> NDArray[np.float64]:
    samples = np.random.default_rng(0).integers(items, size=(5000, items))
    return np.asarray(np.percentile([*map(measure, samples)], [2.5, 97.5]))
