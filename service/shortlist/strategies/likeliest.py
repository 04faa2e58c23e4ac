"""The plain call: decode greedily, and sample a few candidates only if that answer is invalid.

One random draw is a worse answer than the greedy one, as docs/quality.md shows.
"""

import zlib

from shortlist.engine.task import candidate_seeds
from shortlist.limits import FALLBACK_SAMPLES, MAX_LISTED_TOKENS
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.scoring.select import Selector
from shortlist.strategies.best_of_n import sampling_phase
from shortlist.strategies.contest import Contest
from shortlist.types.response import Result


def applies(request: Request) -> bool:
    return request.is_plain


async def run(request: Request, call: CallContext) -> Result:
    selector = Selector(request)
    prepared = await call.prepare(request)
    contest = await Contest.open(call, prepared, selector, sampling_phase(prepared, call.model))
    greedy = await contest.run(seeds=())
    # If the model means 120 and the schema ends at 20, a sample could only be valid and wrong.
    is_settled = greedy.best or greedy.partial or contest.verifier.has_found_conflict
    listed = (1 + FALLBACK_SAMPLES) * contest.most_tokens * request.top_logprobs
    if is_settled or not request.may_fall_back or listed > MAX_LISTED_TOKENS:
        return greedy
    seed = zlib.crc32(prepared.fitted.text.encode())
    return await contest.run(candidate_seeds(seed, FALLBACK_SAMPLES))
