"""`echo` over HTTP: the result also lists the tokens of the raw prompt, with their logprobs."""

from dataclasses import replace

from shortlist.engine.task import Given, Prompt, ScoreTexts
from shortlist.errors import InvalidRequest
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.scoring.select import Selector
from shortlist.strategies import best_of_n, exhaustive, likeliest
from shortlist.strategies.contest import limit_top_logprobs
from shortlist.types.response import (
    Candidate,
    Finish,
    Result,
    Scores,
    Timing,
    Token,
    Usage,
)


def applies(request: Request) -> bool:
    return request.echo


async def run(request: Request, call: CallContext) -> Result:
    method, vocabulary = Selector(request).method, call.model.vocabulary
    prepared = await call.prepare(request, needs_mask=not method.needs_every_option)
    limit_top_logprobs(request, len(ids := prepared.fitted.prompt.whole))
    tokens = tuple(Token(id, vocabulary.pieces[id], 0.0, name=vocabulary.name(id)) for id in ids)
    if request.token_logprobs and len(ids) > 1:
        rest = ScoreTexts([Given(ids[1:], endings=())], reads_past_end=True)
        [branch] = await call.score(Prompt(ids[:1]), rest, top_logprobs=request.top_logprobs)
        if branch.is_late:
            raise InvalidRequest("time_budget", "ran out before the whole prompt was scored")
        tokens = (tokens[0], *branch.tokens)
    if request.max_tokens == 0:
        return _without_answers(request, call, method.name, tokens)
    answer = likeliest.run if likeliest.applies(request) else best_of_n.run
    answer = exhaustive.run if method.needs_every_option else answer
    return replace(await answer(request, call), prompt=tokens)


def _without_answers(
    request: Request, call: CallContext, method: str, prompt: tuple[Token, ...]
) -> Result:
    """The result of a request for no tokens. Each candidate is empty, and ends at its limit."""
    model, team = call.model.info.name, call.team
    call.spend(model, Usage(prompt_tokens=len(prompt)))
    scores = Scores(logprob=0.0, perplexity=1.0, self_certainty=0.0, constraint_logprob=0.0)
    empty = Candidate(0, "", "", None, Finish.LENGTH, "", 0, scores, ())
    candidates = tuple(replace(empty, index=index) for index in range(request.samples))
    call.emit(call.started(request.samples, ()), *candidates)
    return Result(
        candidates=candidates,
        ranking=tuple(range(request.samples)),
        seed=None,
        method=method,
        model=model,
        fingerprint=team.fingerprint,
        replay=team.replay,
        usage=call.usage,
        timing=Timing(),
        prompt=prompt,
    )
