"""Asks a second model if the first has no valid answer, or is unsure of its best.

The caller sees one model's response and events, as if it had asked only that one. So a model's
events are held back for as long as the other's answer might still count.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from shortlist.errors import ContextExceeded, TemplateFailed
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.types.response import Candidate, Delta, Event, Replay, Result
from shortlist.types.tools import ToolCallDelta

Answering = Callable[[Request, CallContext], Awaitable[Result]]
"""Runs a request on the context's model alone."""


async def run(request: Request, call: CallContext, answer: Answering) -> Result:
    held: list[Event] = []
    result = await answer(request, call.holding(held))
    if is_doubtful(result, request):
        if not request.is_plain:  # The response's seed must replay both models.
            request = replace(request, seed=result.seed)
        result, held = await _second_opinion(request, call, answer, result, held)
    for event in held:
        if isinstance(event, Candidate) and call.streams:
            call.emit(_whole_delta(event))
        call.emit(event)
    return result


def is_doubtful(result: Result, request: Request) -> bool:
    """Whether to escalate. Once the time budget has run out, a second model could not answer."""
    if request.escalate is None or result.partial:
        return False
    return not result.best or (result.best.scores.confidence or 0.0) < request.escalate.below


async def _second_opinion(
    request: Request, call: CallContext, answer: Answering, first: Result, held: list[Event]
) -> tuple[Result, list[Event]]:
    """The result that counts, with those of its events that are still to be sent."""
    held_later: list[Event] = []
    asking = call.escalated()
    name = asking.model.info.name
    try:
        second = await answer(request, asking.holding(held_later) if first.best else asking)
    except (ContextExceeded, TemplateFailed) as error:
        warning = f"could not escalate to {name}: {error}"
        return replace(first, warnings=(*first.warnings, warning)), held
    usage, timing = first.usage + second.usage, first.timing + second.timing
    if second.best or not first.best:
        return replace(second, usage=usage, timing=timing), held_later
    reason = second.candidates[0].invalid_reason
    warning = f"escalated to {name}, which had no valid answer; its first was invalid: {reason}"
    kept = replace(first, warnings=(*first.warnings, warning), usage=usage, timing=timing)
    return replace(kept, partial=True, replay=Replay.BEST_EFFORT) if second.partial else kept, held


def _whole_delta(candidate: Candidate) -> Delta:
    calls = (ToolCallDelta(at, **vars(call)) for at, call in enumerate(candidate.tool_calls))
    totals = candidate.scores.logprob, candidate.token_count
    return Delta(candidate.index, candidate.text, candidate.reasoning, tuple(calls), *totals)
