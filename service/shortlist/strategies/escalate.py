"""Asks a second model if the first has no valid answer, or is unsure of its best.

The caller sees one model's response and events, as if it had asked only that one. So a model's
events are held back for as long as the other's answer might still count.
"""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from shortlist.errors import InvalidRequest
from shortlist.request import Request
from shortlist.runtime.context import CallContext
from shortlist.types.response import Candidate, Delta, Event, Replay, Result
from shortlist.types.tools import ToolCallDelta

Answering = Callable[[Request, CallContext], Awaitable[Result]]
"""Runs a request on the context's model alone."""


async def run(request: Request, call: CallContext, answer: Answering) -> Result:
    held: list[Event] = []
    result = await answer(request, call.holding(held))
    if is_doubtful(result, request, call):
        # The response's seed must replay both models.
        if not request.is_plain and result.seed is not None:
            request = replace(request, seed=result.seed)
        result, held = await _second_opinion(request, call, answer, result, held)
    for event in held:
        if isinstance(event, Candidate) and call.streams:
            call.emit(_whole_delta(event))
        call.emit(event)
    return result


def is_doubtful(result: Result, request: Request, call: CallContext) -> bool:
    """Whether to escalate. Once the time budget has run out, a second model could not answer."""
    if request.escalate is None or _was_cut_short(result, call):
        return False
    return not result.best or (result.best.scores.confidence or 0.0) < request.escalate.below


def why_first_stands(first: Result, second: Result, call: CallContext) -> str:
    """The reason to keep the first model's result. It is empty if the second's replaces it."""
    if first.best and _was_cut_short(second, call):
        return "the time_budget ran out before it had finished"
    if first.best and not second.best:
        reason = second.candidates[0].invalid_reason
        return f"it had no valid answer; its first was invalid: {reason}"
    return ""


def _was_cut_short(result: Result, call: CallContext) -> bool:
    """`partial` alone does not tell: it is also set if a slow encoder or leaning was skipped."""
    return result.partial and call.is_past_deadline


async def _second_opinion(
    request: Request, call: CallContext, answer: Answering, first: Result, held: list[Event]
) -> tuple[Result, list[Event]]:
    """The result that counts, with those of its events that are still to be sent."""
    held_later: list[Event] = []
    asking = call.escalated()

    def kept(problem: object) -> Result:
        warning = f"could not escalate to {asking.model.info.name}: {problem}"
        return replace(first, warnings=(*first.warnings, warning))

    try:
        second = await answer(request, asking.holding(held_later) if first.best else asking)
    except InvalidRequest as error:
        if asking.has_emitted:
            raise
        return kept(error), held
    result, events = second, held_later
    if problem := why_first_stands(first, second, call):
        result, events = replace(kept(problem), partial=first.partial or second.partial), held
    replay = Replay.BEST_EFFORT if first.partial or second.partial else result.replay
    usage, timing = first.usage + second.usage, first.timing + second.timing
    return replace(result, replay=replay, usage=usage, timing=timing), events


def _whole_delta(candidate: Candidate) -> Delta:
    calls = (ToolCallDelta(at, **vars(call)) for at, call in enumerate(candidate.tool_calls))
    totals = candidate.scores.logprob, candidate.token_count
    return Delta(candidate.index, candidate.text, candidate.reasoning, tuple(calls), *totals)
