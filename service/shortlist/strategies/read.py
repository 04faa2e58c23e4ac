"""A task's reader proposes the first candidates, and the model adds samples only where it pays.

If the reader can fill every field, its answers need no prompt and no sampling. If not, the model
samples the other fields, under a mask that has the read ones filled in.
"""

import secrets
from dataclasses import replace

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
from shortlist.strategies import exhaustive
from shortlist.strategies.best_of_n import sampling_phase
from shortlist.strategies.contest import Contest
from shortlist.types.constraint import Outline
from shortlist.types.response import Delta, Finish, Result, Scores

_NO_PROMPT = FittedPrompt("", Prompt(()), None, 0)


def applies(request: Request) -> bool:
    """Under another method, the reader proposes nothing, and only informs the probabilities."""
    return bool(request.reader) and isinstance(method_of(request), Ranker)


async def run(request: Request, call: CallContext) -> Result:
    if Selector(request).method.needs_every_option:
        return await _among_options(request, call)
    _, result = await contest_for(request, call)
    return result


async def contest_for(request: Request, call: CallContext) -> tuple[Contest, Result]:
    seed = secrets.randbits(32) if request.seed is None else request.seed
    seeds, first = candidate_seeds(seed, request.samples), None
    if (reading := await read(request, call)) and reading[0].best:
        guesses, outline = reading
        if guesses.is_complete:
            first = await _proposed(request, call, outline, guesses.proposals())
        else:
            first = await _filled_in(request, call, guesses, seeds)
        if first and _is_enough(guesses, request, call):
            result = await first.conclude()
            if result.best or result.partial:
                return first, result
    prepared = await call.prepare(request)
    phase = sampling_phase(prepared, call.model)
    contest = await Contest.open(call, prepared, Selector(request), phase, after=first)
    return contest, await contest.run(seeds)


async def _among_options(request: Request, call: CallContext) -> Result:
    """Each option is a candidate, whether the reader scores them alone or the model does too."""
    exhaustive.require_no_sampling(request)
    if reading := await read(request, call):
        guesses, outline = reading
        if guesses.is_complete and _is_enough(guesses, request, call):
            return await (
                await _proposed(request, call, outline, guesses.every_option())
            ).conclude()
    return await exhaustive.run(request, call)


def _is_enough(guesses: Guesses, request: Request, call: CallContext) -> bool:
    """It never is for a second model, which would otherwise repeat the first one's answer."""
    least = 1 if request.sample_below is None else request.sample_below
    return guesses.sureness >= least and call.model is call.team.first


async def _proposed(
    request: Request, call: CallContext, outline: Outline, proposals: list[Proposal]
) -> Contest:
    """A contest in which the reader's answers have been checked."""
    prepared = Prepared(
        request, None, None, outline, None, _NO_PROMPT, AnswerFormat(), outline.warnings, True
    )
    selector = Selector(request)
    phase = ScoreOptions(()) if selector.method.needs_every_option else ScoreTexts(())
    contest = await Contest.open(call, prepared, selector, phase)
    contest.start(len(proposals))
    if call.streams:
        call.emit(*(Delta(index, each.text) for index, each in enumerate(proposals)))
    await contest.check([*map(_as_branch, range(len(proposals)), proposals)], from_reader=True)
    return contest


async def _filled_in(
    request: Request, call: CallContext, guesses: Guesses, seeds: tuple[int, ...]
) -> Contest | None:
    """A contest whose samples have ended. None if the constraint forbids what was read."""
    prepared = replace(await call.prepare(request), is_read_alone=True)
    try:
        prepared = await call.narrowed(prepared, FillIn(guesses.form, guesses.best))
    except InvalidRequest:
        return None
    phase = sampling_phase(prepared, call.model)
    contest = await Contest.open(call, prepared, Selector(request), phase)
    await contest.sample(seeds)
    return contest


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
