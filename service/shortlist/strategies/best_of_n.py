"""The usual strategy: sample `n` candidates from one prompt, and return the best."""

from shortlist.engine.task import Sample
from shortlist.limits import USUAL_ANSWER_TOKENS
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared, ServedModel
from shortlist.scoring.select import Selector
from shortlist.strategies.contest import run_contest
from shortlist.types.response import Result


def applies(request: Request) -> bool:
    return True


async def run(request: Request, call: CallContext) -> Result:
    selector = Selector(request)
    prepared = await call.prepare(request)
    return await run_contest(call, prepared, selector, sampling_phase(prepared, call.model))


def sampling_phase(prepared: Prepared, model: ServedModel, own_cap: int | None = None) -> Sample:
    """`own_cap` limits a sample's tokens in place of the request's `max_tokens`."""
    request, room = prepared.request, model.context_tokens - prepared.fitted.prompt.length
    cap = request.max_tokens if request.max_tokens and request.max_tokens <= room else None
    if cap is None and request.top_logprobs and room > USUAL_ANSWER_TOKENS:
        # This bounds the response. It ignores `n`, so that a candidate still replays with n=1.
        cap = USUAL_ANSWER_TOKENS
    return Sample(own_cap or cap, prepared.format)
