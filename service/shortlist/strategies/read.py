"""A task's reader proposes the first candidates, and the model adds samples only where it pays.

If the reader can fill every field, its answers need no prompt and no sampling. If not, the model
samples the other fields, under a mask that has the read ones filled in.
"""

import secrets
from contextlib import suppress
from dataclasses import replace
from itertools import starmap

from shortlist.engine.task import (
    AnswerFormat,
    FinishedBranch,
    Prompt,
    ScoreOptions,
    ScoreTexts,
    candidate_seeds,
)
from shortlist.errors import InvalidRequest
from shortlist.prompt.fitting import FittedPrompt
from shortlist.reader.guesses import Guesses, Proposal
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared
from shortlist.runtime.reading import read
from shortlist.sandbox.calls import FillIn
from shortlist.scoring.ranker import Ranker
from shortlist.scoring.select import Selector, method_of
from shortlist.strategies import best_of_n, exhaustive
from shortlist.strategies.contest import Contest
from shortlist.types.response import Delta, Finish, Result, Scores

_NO_PROMPT = FittedPrompt("", Prompt(()), None, 0)


def applies(request: Request) -> bool:
    """Under another method, the reader proposes nothing, and only informs the probabilities."""
    return bool(request.reader) and isinstance(method_of(request), Ranker)


async def run(request: Request, call: CallContext) -> Result:
    scores_options = Selector(request).method.needs_every_option
    if call.model is not call.team.first:
        answer = exhaustive.run if scores_options else best_of_n.run
        return await answer(unfitted(request), call)
    if scores_options:
        return await _among_options(request, call)
    _, result = await contest_for(request, call)
    return result


def unfitted(request: Request) -> Request:
    """The request for a second model. With the reader, it would repeat the first one's answer."""
    method = "exhaustive" if method_of(request).needs_every_option else None
    return replace(request, selection=replace(request.selection, ranker=None, method=method))


async def contest_for(
    request: Request, call: CallContext, cap: int | None = None
) -> tuple[Contest, Result]:
    """`cap` limits a sample's tokens in place of the request's `max_tokens`."""
    seed = secrets.randbits(32) if request.seed is None else request.seed

    async def sampled(prepared: Prepared, after: Contest | None = None) -> Contest:
        phase = best_of_n.sampling_phase(prepared, call.model, cap)
        contest = await Contest.open(call, prepared, Selector(request), phase, after)
        await contest.sample(candidate_seeds(seed, request.samples))
        return contest

    guesses, first = await read(request, call), None
    if guesses and guesses.is_complete:
        first = await _proposed(request, call, guesses, guesses.proposals())
    elif guesses and (narrowed := await _filled_in(request, call, guesses)):
        first = await sampled(narrowed)
    if guesses and first and _is_sure(guesses, request):
        result = await first.conclude()
        if result.best or result.partial:
            return first, result
    contest = await sampled(await call.prepare(request), after=first)
    return contest, await contest.conclude()


async def _among_options(request: Request, call: CallContext) -> Result:
    """Each option is a candidate, whether the reader scores them alone or the model does too."""
    exhaustive.require_no_sampling(request)
    guesses = await read(request, call)
    if not (guesses and guesses.is_complete and _is_sure(guesses, request)):
        return await exhaustive.run(request, call)
    contest = await _proposed(request, call, guesses, guesses.every_option())
    return await contest.conclude()


def _is_sure(guesses: Guesses, request: Request) -> bool:
    return request.sample_below is not None and guesses.sureness >= request.sample_below


async def _proposed(
    request: Request, call: CallContext, guesses: Guesses, proposals: list[Proposal]
) -> Contest:
    """A contest in which the reader's answers have been checked."""
    prepared = Prepared(
        request,
        tools=None,
        compiled=None,
        outline=guesses.form.outline,
        examples=None,
        fitted=_NO_PROMPT,
        format=AnswerFormat(),
        warnings=guesses.form.outline.warnings,
        is_read_alone=True,
    )
    selector = Selector(request)
    phase = ScoreOptions(()) if selector.method.needs_every_option else ScoreTexts(())
    contest = await Contest.open(call, prepared, selector, phase)
    contest.start(len(proposals))
    if call.streams:
        call.emit(*(Delta(index, each.text) for index, each in enumerate(proposals)))
    await contest.check([*starmap(_as_branch, enumerate(proposals))], from_reader=True)
    return contest


async def _filled_in(request: Request, call: CallContext, guesses: Guesses) -> Prepared | None:
    """None if nothing was read, or if the constraint forbids what was."""
    if guesses.best:
        prepared = replace(await call.prepare(request), is_read_alone=True)
        with suppress(InvalidRequest):
            return await call.narrowed(prepared, FillIn(guesses.form, guesses.best))
    return None


def _as_branch(index: int, proposal: Proposal) -> FinishedBranch:
    return FinishedBranch(
        indexes=[index],
        text=proposal.text,
        reasoning="",
        finish=Finish.STOP,
        error="",
        is_late=False,
        reasoning_tokens=0,
        reasoning_cut=False,
        tokens=(),
        overruled=(),
        scores=Scores(0, 1, 0, 0).with_logprob(proposal.logprob, 1),
    )
