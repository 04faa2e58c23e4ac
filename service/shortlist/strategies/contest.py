"""The path that all strategies share: propose candidates, check them, score them, select one."""

import hashlib
import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

from shortlist.constraints.kinds import Choices
from shortlist.constraints.tools.constraint import ToolCalls
from shortlist.constraints.tools.reader import CallReader
from shortlist.engine.task import FinishedBranch, Sample, ScoreOptions, ScoreTexts, candidate_seeds
from shortlist.limits import MAX_LISTED_TOKENS, require_at_most
from shortlist.request import Request
from shortlist.runtime.context import CallContext, Proposal
from shortlist.runtime.model import Prepared
from shortlist.scoring.likelihood import option_probabilities
from shortlist.scoring.pool import ValidCandidate
from shortlist.scoring.select import Selected, Selector
from shortlist.strategies.verify import Verifier
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Replay, Result

_Seeds = Sequence[int | None]


async def run_contest(
    call: CallContext, prepared: Prepared, selector: Selector, phase: Proposal
) -> Result:
    """Runs the phase after the prompt and any reasoning, and ranks the candidates that it gives."""
    request = prepared.request
    seed = secrets.randbits(32) if request.seed is None else request.seed
    draws = request.samples if isinstance(phase, Sample) else 1 if request.reasoning else 0
    contest = await Contest.open(call, prepared, selector, phase)
    return await contest.run(candidate_seeds(seed, draws) if draws else ())


def limit_top_logprobs(request: Request, tokens: int) -> None:
    """Refuses a request whose `top_logprobs` at this many tokens would make a huge response."""
    unit = "tokens to list, with n and max_tokens"
    require_at_most("top_logprobs", tokens * request.top_logprobs, MAX_LISTED_TOKENS, unit)


class Contest:
    """The candidates of one call. It may be run again for more, or another may take it over."""

    def __init__(
        self, call: CallContext, prepared: Prepared, selector: Selector, phase: Proposal
    ) -> None:
        self._call = call
        self.prepared = prepared
        self._request = prepared.request
        self._selector = selector
        self._phase = phase
        self._is_sampled = isinstance(phase, Sample)
        self.verifier = Verifier(call, prepared, phase)
        self._splitter = prepared.tools and _CallSplitter(prepared, prepared.tools)
        self._seeds: list[int | None] = []
        """Of every candidate so far, by index."""
        self._first = 0
        """The index of the running job's first candidate. The engine counts from 0."""
        self._candidates: dict[int, Candidate] = {}
        self._pool: dict[int, ValidCandidate] = {}

    @classmethod
    async def open(
        cls,
        call: CallContext,
        prepared: Prepared,
        selector: Selector,
        phase: Proposal,
        after: "Contest | None" = None,
    ) -> Self:
        """Makes the last refusals, before anything is generated. It takes over from `after`."""
        contest = cls(call, prepared, selector, phase)
        if after:
            contest._seeds, contest._candidates = after._seeds, after._candidates
            contest._pool = after._pool
        limit_top_logprobs(prepared.request, contest.most_tokens)
        await selector.prepare(call, prepared)
        return contest

    @property
    def most_tokens(self) -> int:
        """The most tokens that the candidates of the first run can have, with an echoed prompt."""
        request, prompt = self._request, self.prepared.fitted.prompt
        match self._phase:
            case Sample(cap):
                tokens = request.samples * (cap or self._call.model.context_tokens - prompt.length)
            case ScoreOptions(given) | ScoreTexts(given):
                tokens = sum(each.length for each in given)
        return tokens + prompt.length * request.echo

    async def run(self, seeds: Sequence[int]) -> Result:
        await self.sample(seeds)
        return await self.conclude()

    async def sample(self, seeds: Sequence[int]) -> None:
        """Samples a candidate per seed, or decodes greedily if there are no seeds.

        Options and texts need a seed only for their reasoning, which they share.
        """
        call = self._call
        self._first = len(self._candidates)
        rule = None if self._first else self._selector.stopping_rule()
        async with call.propose(self.prepared, self._phase, seeds, rule, self._on_deltas) as job:
            self.start(job.n, tuple(seeds) if self._is_sampled else tuple(seeds) * job.n)
            while ended := await job.next_ended():
                for candidate, answer in await self.check(ended):
                    job.tell(candidate, answer)

    def start(self, n: int, seeds: tuple[int, ...] = ()) -> None:
        """With `check` and `conclude`, for a strategy that comes by its branches otherwise."""
        self._seeds += seeds or [None] * n
        if not self._first:
            self._call.emit(self._call.started(n, seeds))

    async def check(
        self, ended: Sequence[FinishedBranch], *, from_reader: bool = False
    ) -> list[tuple[Candidate, Answer | None]]:
        """Decides the validity of branches that have ended. A branch's candidates are all alike."""
        ended = [replace(b, indexes=[self._first + at for at in b.indexes]) for b in ended]
        verified = await self.verifier.verify(ended)
        valid = {own.index: ValidCandidate(own, answer) for own, answer in verified if answer}
        rejected = await self._selector.screen(list(valid.values()))
        verdicts = []
        for branch, (first, answer) in zip(ended, verified, strict=True):
            if first.index in rejected:
                first, answer = rejected[first.index], None
            for index in branch.indexes:
                candidate = replace(
                    first, index=index, seed=self._seeds[index], from_reader=from_reader
                )
                self._candidates[index] = candidate
                verdicts.append((candidate, answer))
                if answer:
                    scores = dict(valid[first.index].scores)
                    self._pool[index] = ValidCandidate(candidate, answer, scores)
                if answer and self._splitter and self._call.streams:
                    self._call.emit(*self._splitter.deltas(Delta(index), self._seeds, last=True))
                if not (answer and self._selector.may_reject_later):
                    self._announce(candidate)
        return verdicts

    async def conclude(self) -> Result:
        selector = self._selector
        pool = [entry for _, entry in sorted(self._pool.items())]
        selected = await selector.select(pool)
        self._candidates |= {each.index: each for each in selected.candidates}
        for own in (entry.candidate for entry in pool if selector.may_reject_later):
            final = self._candidates[own.index]
            self._announce(own if final.valid else final)
        self._pool = {at: entry for at, entry in self._pool.items() if self._candidates[at].valid}
        candidates = [self._for_caller(each) for _, each in sorted(self._candidates.items())]
        return self._result(candidates, selected)

    def ranked(self, result: Result) -> list[ValidCandidate]:
        """The candidates in the result's ranking, each with its answer."""
        return [replace(self._pool[at], candidate=result.candidates[at]) for at in result.ranking]

    def _on_deltas(self, *deltas: Delta) -> None:
        if self._first:
            deltas = tuple(replace(each, index=self._first + each.index) for each in deltas)
        if splitter := self._splitter:
            deltas = tuple(each for one in deltas for each in splitter.deltas(one, self._seeds))
        self._call.emit(*deltas)

    def _announce(self, candidate: Candidate) -> None:
        """Sends the `finished` event. Fields and other models' scores are only in the result."""
        scores = replace(candidate.scores, judges={}, relevance=None)
        self._call.emit(self._for_caller(replace(candidate, scores=scores, fields=())))

    def _for_caller(self, candidate: Candidate) -> Candidate:
        """Splits off the tool calls, and drops the tokens unless the caller asked for them."""
        if self._splitter and candidate.valid:
            answer = self._pool[candidate.index].answer
            candidate = self._splitter.candidate(candidate, answer, self._seeds)
        return candidate if self._request.token_logprobs else replace(candidate, tokens=())

    def _result(self, candidates: Sequence[Candidate], selected: Selected) -> Result:
        call, team = self._call, self._call.team
        result = Result(
            candidates=tuple(candidates),
            ranking=selected.ranking,
            seed=self._seeds[self._first],
            method=self._selector.method.name,
            model=call.model.info.name,
            fingerprint=team.fingerprint,
            replay=Replay.BEST_EFFORT if call.ran_out_of_time else team.replay,
            usage=call.usage,
            timing=call.timing,
            partial=call.ran_out_of_time,
            date=self._request.date,
        )
        if isinstance(choices := self._request.constraint, Choices):
            chances = option_probabilities(choices.options, result, is_sampled=self._is_sampled)
            result = replace(result, probabilities=chances)
        of_best = result.best.warnings if result.best else ()
        warnings = (*self.prepared.warnings, *call.warnings, *of_best, *self._shortfall(result))
        return replace(result, warnings=warnings)

    def _shortfall(self, result: Result) -> Iterator[str]:
        """Warns of a ranking that is shorter than the caller asked for."""
        selection, n, ranked = self._request.selection, len(result.candidates), len(result.ranking)
        if result.partial:
            seconds = self._request.time_budget
            yield f"the time_budget of {seconds:g} s ran out, so the result is partial"
        elif selection.top and 0 < ranked < min(selection.top, n) and not selection.prune:
            valid = sum(candidate.valid for candidate in result.candidates)
            text = f"only {ranked} of the top {selection.top} are ranked: {valid} of {n} are valid"
            if valid > ranked:
                text += f", and {valid - ranked} of those repeat another"
            if self._is_sampled:
                with_fill = "" if selection.fill else ", with `fill` to sample only as needed"
                text += f"; raise `n`{with_fill}"
            yield text


class _CallSplitter:
    """The model writes text and tool calls as one string. A caller gets them apart."""

    def __init__(self, prepared: Prepared, tools: ToolCalls) -> None:
        new_reader = partial(tools.reader, prepared.outline.argument_types)
        self._readers = defaultdict[int, CallReader](new_reader)
        self._prompt = hashlib.sha256(prepared.fitted.text.encode()).hexdigest()

    def deltas(self, delta: Delta, seeds: _Seeds, *, last: bool = False) -> Iterator[Delta]:
        """Yields nothing while the new text is notation, or may yet turn out to be."""
        index = delta.index
        text, parts = self._readers[index].feed(delta.text, last=last)
        calls = (replace(c, id=self._id(seeds, index, c.index)) if c.name else c for c in parts)
        split = Delta(index).then(replace(delta, text=text, tool_calls=tuple(calls)))
        if split != Delta(index):
            yield split

    def candidate(self, candidate: Candidate, answer: Answer, seeds: _Seeds) -> Candidate:
        calls = (
            replace(call, id=self._id(seeds, candidate.index, place))
            for place, call in enumerate(answer.tool_calls)
        )
        return replace(candidate, text=answer.shown(candidate.text), tool_calls=tuple(calls))

    def _id(self, seeds: _Seeds, index: int, place: int) -> str:
        """An id replays, and yet differs from turn to turn of a conversation with one seed."""
        key = f"{self._prompt} {index if seeds[index] is None else seeds[index]} {place}"
        return f"call_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
