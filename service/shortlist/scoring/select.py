"""Runs a request's scorers, and ranks the pool by the one that is its method.

Scorers run in two stages. Most that need only the candidate run as soon as it ends, so that `fill`
and the stream learn at once whether it is valid. The others wait until all candidates have ended.
"""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shortlist.constraints.kinds import Choices
from shortlist.engine.task import StoppingRule
from shortlist.errors import InvalidRequest
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared
from shortlist.scoring import agreement, expression, judges, likelihood, ranker, relevance
from shortlist.scoring.confidence import with_confidence
from shortlist.scoring.pool import Pool, Score, ValidCandidate
from shortlist.scoring.ranking import Ranking
from shortlist.scoring.scorer import Needs, Readable, Scorer, ScoringContext
from shortlist.scoring.stopping import EnoughValid, LikelyOptions
from shortlist.types.response import Candidate

SCORERS: list[type[Scorer]] = [
    expression.Expression,
    judges.Judges,
    relevance.Relevance,
    ranker.Ranker,
    ranker.Probability,
    agreement.Vote,
    likelihood.TargetSurprise,
    likelihood.Exhaustive,
    likelihood.Logprob,
    likelihood.Perplexity,
    likelihood.SelfCertainty,
    likelihood.ConstraintLogprob,
    likelihood.Repetition,
    agreement.Agreement,
    agreement.Consensus,
]
"""Order matters only for those with an `option`: the first that is set is the default method."""

DEFAULT_METHODS = {
    **dict.fromkeys(("none", "tools"), "perplexity"),
    **dict.fromkeys(("json_schema", "template"), "logprob"),
    **dict.fromkeys(("choices", "regex", "lark", "gbnf", "kbnf"), "vote"),
}
"""For sampled candidates, by kind of constraint.

docs/quality.md measures those for schemas, choices, a regex and tools. The rest are by analogy.
"""


class Selected(NamedTuple):
    candidates: list[Candidate]
    """The candidates of the pool with all their scores. A scorer may have made some invalid."""
    ranking: tuple[int, ...]


def method_of(request: Request) -> Scorer:
    """The scorer to rank by: the one that is named, or else the one that the options imply."""
    scorers = {each.name: each(request) for each in SCORERS}
    implied = (name for name, scorer in scorers.items() if scorer.has_option)
    usual = DEFAULT_METHODS[request.format.kind if request.format else "none"]
    if request.selection.prune:
        usual = "logprob"
    elif isinstance(choices := request.constraint, Choices) and request.is_plain:
        may_be_cut = any(stop in option for stop in request.stop for option in choices.options)
        usual = usual if may_be_cut or request.selection.fill else "exhaustive"
    default = next(implied, usual)
    return scorers[request.selection.method or default]


class Selector:
    """Serves one request. Making it refuses the options that do not go together."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._scorers = {each.name: each(request) for each in SCORERS}
        self.method = method = self._scorers[method_of(request).name]
        self._require_compatible()
        self._running: list[Scorer] = []
        """The scorers that this request runs, each after those that it reads."""
        self._waiting: list[Scorer] = []
        """Those of them that belong to the second stage."""
        is_named = request.selection.method is not None
        self.ranking = Ranking(
            request.selection,
            # Choices are the caller's own texts, however much they repeat.
            loops_lose=not (is_named or isinstance(request.constraint, Choices)),
            votes_on_calling=bool(request.tools) and not is_named and method.name == "perplexity",
        )

    @property
    def is_chosen(self) -> bool:
        """Whether the caller named the method, or set an option that implies it."""
        return self._request.selection.method is not None or self.method.has_option

    async def prepare(self, call: CallContext, prepared: Prepared) -> None:
        """Prepares the checks, the method, the reported scorers, and all that they read."""
        request, scorers = self._request, self._scorers.values()
        readable = {
            s.name: Readable(s.needs, s.parts, self._problem(s)) for s in scorers if s.is_readable
        }
        context = ScoringContext(call, prepared, self.method.needs_every_option, readable)
        checks = [expression.Check(request, place) for place in range(len(request.checks))]
        reported = [s for s in scorers if s.is_reported and not self._problem(s)]
        for scorer in [*checks, self.method, *reported]:
            await self._add(scorer, context)
        for scorer in self._running:
            if self._waits(scorer):
                self._waiting.append(scorer)

    @property
    def options_to_keep(self) -> int | None:
        """How many of the best options must be scored to their end. None is all of them.

        A check could reject the best ones, and a named method or a ranker asks for them all.
        """
        request, selection = self._request, self._request.selection
        needs_all = request.checks or selection.method or selection.ranker
        return None if needs_all else selection.top or 1

    def stopping_rule(self) -> StoppingRule | None:
        selection, choices = self._request.selection, self._request.constraint
        if self.method.needs_every_option and isinstance(choices, Choices):
            top = self.options_to_keep
            return LikelyOptions(top, [0.0] * len(choices.options)) if top else None
        rule = EnoughValid if selection.fill else self.method.pruning if selection.prune else None
        return rule(self.ranking) if rule else None

    @property
    def may_reject_later(self) -> bool:
        """Whether a candidate that passes `screen` may still be rejected by `select`."""
        return any(scorer.may_reject for scorer in self._waiting)

    async def screen(self, ended: Pool) -> dict[int, Candidate]:
        """The first stage. Returns the candidates that it rejects, by index."""
        valid, reasons = ended, dict[int, str]()
        for scorer in self._running:
            for entry in valid:
                if problem := await scorer.problem_with(entry):
                    reasons[entry.candidate.index] = problem
            valid = _without(valid, reasons)
            if scorer not in self._waiting:
                valid = await _score(valid, [scorer], reasons)
        return {each.index: each for each in self._rejected(ended, reasons)}

    async def select(self, pool: Pool) -> Selected:
        """The second stage, for all the candidates that passed the first."""
        reasons: dict[int, str] = {}
        valid = await _score(pool, self._waiting, reasons)
        if reasons:  # Scores that depend on the pool have counted candidates that are now out.
            await _score(valid, (s for s in self._waiting if not s.may_reject), reasons)
        candidates, ranking = await asyncio.to_thread(self._ranked, valid)
        return Selected([*candidates, *self._rejected(pool, reasons)], ranking)

    def _rejected(self, pool: Pool, reasons: dict[int, str]) -> Iterator[Candidate]:
        """A rejected candidate keeps its own scores, which show the caller why it failed."""
        for entry in (entry for entry in pool if entry.candidate.index in reasons):
            for scorer in self._running:
                if scorer.needs is Needs.CANDIDATE and scorer.name in entry.scores:
                    [entry] = scorer.report([entry])
            yield entry.candidate.rejected(reasons[entry.candidate.index])

    def _ranked(self, pool: Pool) -> Selected:
        for scorer in self._running:
            pool = scorer.report(pool)
        sign = -1 if self.method.lower_is_better else 1
        values = [entry.scores[self.method.name].value for entry in pool]
        scores = [None if value is None else sign * value for value in values]
        scored = (entry.reporting(score=score) for entry, score in zip(pool, scores, strict=True))
        is_option = self.method.needs_every_option
        return Selected(
            [with_confidence(e, self._request, is_option=is_option).candidate for e in scored],
            self.ranking.order(pool, [-math.inf if score is None else score for score in scores]),
        )

    async def _add(self, scorer: Scorer, context: ScoringContext) -> None:
        if scorer not in self._running:
            await scorer.prepare(context)
            for name in sorted(scorer.reads):
                await self._add(self._scorers[name], context)
            self._running.append(scorer)

    def _waits(self, scorer: Scorer) -> bool:
        reads_a_waiting_score = any(other.name in scorer.reads for other in self._waiting)
        if scorer.needs is not Needs.CANDIDATE or reads_a_waiting_score:
            return True
        # One job for the whole pool costs least. But an early stop needs each verdict at once,
        # and under a time budget one slow candidate could leave no time for that job.
        decides_validity = any(s.may_reject and scorer.name in s.reads for s in self._running)
        request = self._request
        is_urgent = request.time_budget or (request.selection.early_stop and decides_validity)
        return scorer.uses_model and not is_urgent

    def _problem(self, scorer: Scorer) -> str:
        """Why this request cannot run the scorer, or one that it reads. Empty if it can."""
        if scorer.option and scorer.requires_option and not scorer.has_option:
            return f"needs {scorer.option} to be set"
        if scorer.needs is Needs.WHOLE_POOL and (field := self._request.selection.early_stop):
            return f"needs the whole pool, so it cannot go with {field}"
        return next(filter(None, (self._problem(self._scorers[name]) for name in scorer.reads)), "")

    def _require_compatible(self) -> None:
        method, scorers, selection = self.method, self._scorers.values(), self._request.selection
        name = method.name.upper()
        if method.option and method.requires_option and not method.has_option:
            advice = method.option_advice and f": {method.option_advice}"
            raise InvalidRequest(method.option, f"is required by {name}{advice}")
        used = {method.option, *(scorer.option for scorer in scorers if scorer.is_reported)}
        for scorer in (scorer for scorer in scorers if scorer.has_option or scorer is method):
            if scorer.option not in used:
                raise InvalidRequest(scorer.option, f"is for {scorer.name.upper()}, not {name}")
            if problem := self._problem(scorer):
                field = selection.early_stop or "selection.method"
                raise InvalidRequest(field, f"{scorer.name.upper()} {problem}")
        if selection.prune and not method.pruning:
            others = " and ".join(sorted(s.name.upper() for s in scorers if s.pruning))
            raise InvalidRequest("selection.prune", f"works with {others}, not {name}")
        if method.needs_every_option and not isinstance(self._request.constraint, Choices):
            raise InvalidRequest("selection.method", f"{name} needs choices as the constraint")


async def _score(pool: Pool, scorers: Iterable[Scorer], reasons: dict[int, str]) -> Pool:
    """Runs each scorer on the candidates that none before it has rejected, and returns those."""
    for scorer in scorers:
        scores: Sequence[Score] = await scorer.score(pool) if pool else ()
        for entry, score in zip(pool, scores, strict=True):
            entry.scores[scorer.name] = score
            if score.rejection:
                reasons[entry.candidate.index] = score.rejection
        pool = _without(pool, reasons)
    return pool


def _without(pool: Pool, reasons: dict[int, str]) -> list[ValidCandidate]:
    return [entry for entry in pool if entry.candidate.index not in reasons]
