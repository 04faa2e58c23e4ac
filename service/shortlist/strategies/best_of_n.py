"""The usual strategy: sample `n` candidates from one prompt, and return the best."""

from shortlist.engine.task import Sample
from shortlist.limits import USUAL_ANSWER_TOKENS
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.scoring.select import Selector
from shortlist.strategies.contest import require_few_listed, run_contest
from shortlist.types.response import Result


def applies(request: Request) -> bool:
    return True


async def run(request: Request, call: CallContext) -> Result:
    selector = Selector(request)
    prepared = await call.prepare(request)
    # A response can list only so many tokens. A cap that depended on `n` would not replay at n=1.
    cap = request.max_tokens or (USUAL_ANSWER_TOKENS if request.top_logprobs else None)
    room = call.model.context_tokens - prepared.fitted.prompt.length
    require_few_listed(prepared, request.n * min(cap or room, room))
    reachable = cap if cap and cap <= room else None
    return await run_contest(call, prepared, selector, Sample(reachable, prepared.format))
