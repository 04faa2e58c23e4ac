"""The usual strategy: sample `n` candidates from one prompt, and return the best."""

from shortlist.engine.task import Sample
from shortlist.limits import USUAL_ANSWER_TOKENS
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.scoring.select import Selector
from shortlist.strategies.contest import run_contest
from shortlist.types.response import Result


def applies(request: Request) -> bool:
    return True


async def run(request: Request, call: CallContext) -> Result:
    selector = Selector(request)
    prepared = await call.prepare(request)
    # `top_logprobs` needs a default cap, to bound the response. The cap ignores `n`, so that a
    # candidate still replays with n=1.
    cap = request.max_tokens or (USUAL_ANSWER_TOKENS if request.top_logprobs else None)
    room = call.model.context_tokens - prepared.fitted.prompt.length
    if cap and cap > room:
        cap = None  # The answer can never reach it.
    return await run_contest(call, prepared, selector, Sample(cap, prepared.format))
