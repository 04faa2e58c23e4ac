"""Runs a request with the strategy that fits it, and hands its events to the front end."""

import asyncio
import traceback
from collections import defaultdict, deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Protocol

from shortlist.constraints.kinds import JsonSchema
from shortlist.reader.states import States
from shortlist.request import EncodeRequest, Request
from shortlist.runtime.admission import Call
from shortlist.runtime.context import CallContext
from shortlist.scoring.partials import Partials
from shortlist.scoring.select import Selector
from shortlist.strategies import (
    best_of_n,
    echo,
    escalate,
    exhaustive,
    extract,
    likeliest,
    rank,
    read,
)
from shortlist.strategies.classify import worded
from shortlist.types.response import Delta, Encoded, Event, RenderedPrompt, Result, Usage

_BACKLOG = 256
"""A client with this many unread events is slow."""


class Strategy(Protocol):
    """A strategy is a module with these two functions."""

    def applies(self, request: Request) -> bool: ...

    async def run(self, request: Request, call: CallContext) -> Result:
        """Emits `Started` and the candidates' events on the way. Raises InvalidRequest."""


STRATEGIES: list[Strategy] = [extract, echo, rank, read, exhaustive, likeliest, best_of_n]
"""The first that applies to a request runs it."""


async def events_of(call: Call, request: Request, *, stream: bool = True) -> AsyncGenerator[Event]:
    """The events of a validated request, of which the last is its Result. Closing cancels it."""
    record, outbox, team = call.record, Outbox(), call.models.team_for(request)
    record.model, request = team.model.info.name, team.dated(request)
    deadline = request.time_budget and record.arrival + request.time_budget
    context = CallContext(call, team, deadline, outbox.put, streams=stream)
    answer: escalate.Answering = next(each for each in STRATEGIES if each.applies(request)).run
    if request.escalate and not extract.applies(request):  # A document escalates piece by piece.
        answer = partial(escalate.run, answer=answer)
    partials = _partials(request) if stream and request.partials else None

    async def run() -> None:
        """Runs at its own pace, so that a slow reader holds no room in the engine."""
        try:
            outbox.put(await answer(request, context))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They could keep a mask worker alive.
            outbox.put(error)

    running = asyncio.create_task(run())
    try:
        while True:
            record.note_event(event := await outbox.get())
            yield event
            if isinstance(event, Result):
                return
            if partials and (leading := partials.after(event)):
                yield leading
    finally:
        running.cancel()


async def result_of(call: Call, request: Request) -> Result:
    async with aclosing(events_of(call, request, stream=False)) as events:
        async for _ in events:
            pass
    return call.record.results[-1]


async def prompt_of(call: Call, request: Request) -> RenderedPrompt:
    """What the model would read, or one of its prompts if it is asked in several wordings."""
    context = CallContext(call, call.models.team_for(request))
    call.record.model, request = context.model.info.name, context.team.dated(request)
    is_sampled = not Selector(request).method.needs_every_option
    if not is_sampled and (asked := await worded(request, context.model)):
        fitted = asked.as_question[-1].fitted
    else:
        fitted = (await context.prepare(request, needs_mask=is_sampled)).fitted
    return RenderedPrompt(fitted.text, fitted.prompt.length)


async def encoding_of(call: Call, request: EncodeRequest) -> Encoded:
    """Embed and Rerank need no strategy."""
    encoder = call.models.encoder_for(request)
    call.record.model = encoder.info.name
    call.record.note_encoded(encoded := await encoder.encode(request))
    return encoded


async def states_of(call: Call, text: str, name: str) -> States:
    model = call.models.generator(name)
    call.record.model = model.info.name
    states = await model.states(text, "text")
    call.record.spent[model.info.name] += Usage(encoded_tokens=len(states.ends))
    return states


def _partials(request: Request) -> Partials | None:
    """None for options and supplied texts, which are scored and so have no leader."""
    selector, schema = Selector(request), request.tools and request.tools.answer_schema
    if request.texts or selector.method.needs_every_option:
        return None
    constraint = JsonSchema(schema) if schema else request.constraint
    return Partials(selector.method.name, constraint, selector.ranking.loops_lose)


class Outbox:
    """Holds events until they are read. It merges a slow reader's deltas, and so stays small."""

    def __init__(self) -> None:
        self._queue: deque[Event | Exception | int] = deque()
        """A number stands for the oldest delta of the candidate with that index."""
        self._deltas: defaultdict[int, deque[Delta]] = defaultdict(deque)
        self._filled = asyncio.Event()

    def put(self, *items: Event | Exception) -> None:
        """A reader that has kept up is not made slow by many items that come at once."""
        is_slow = len(self._queue) >= _BACKLOG
        for item in items:
            if not isinstance(item, Delta):
                self._queue.append(item)
            elif (unread := self._deltas[item.index]) and is_slow:
                unread.append(unread.pop().then(item))
            else:
                unread.append(item)
                self._queue.append(item.index)
        self._filled.set()

    async def get(self) -> Event:
        while not self._queue:
            self._filled.clear()
            await self._filled.wait()
        item = self._queue.popleft()
        if isinstance(item, Exception):
            raise item
        return self._deltas[item].popleft() if isinstance(item, int) else item
