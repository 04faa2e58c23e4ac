"""Runs a request's reader on its source."""

import asyncio
import time

from shortlist.errors import as_refusal
from shortlist.reader.guesses import Guesses
from shortlist.reader.inputs import Text
from shortlist.request import EMBEDDING, STATES, Request
from shortlist.runtime.context import CallContext
from shortlist.sandbox.calls import DescribeForm
from shortlist.types.response import Timing, Usage


async def read(request: Request, call: CallContext) -> Guesses | None:
    """None if there is no reader, or no time. A call reads once, however often it asks."""
    if request.reader and request.constraint and call.guesses is None:
        started = time.perf_counter()
        call.guesses = await call.in_time(_read(request, call))
        call.timing += Timing(prompt=time.perf_counter() - started)
    return call.guesses


async def _read(request: Request, call: CallContext) -> Guesses:
    reader, constraint, source = request.reader, request.constraint, request.source_text
    assert reader and constraint
    with as_refusal(constraint.field, "compiling it"):
        form = await call.sandbox.run(DescribeForm(constraint))
    states = embedding = None
    field = request.question.field if request.source is None else "source"
    if STATES in reader.inputs:
        states = await (model := call.team.first).states(source, field)
        call.spend(model.info.name, Usage(encoded_tokens=len(states.ends)))
    if EMBEDDING in reader.inputs:
        embedding = await call.embedding(source, field)
    return await asyncio.to_thread(Guesses, reader, form, Text(source, states, embedding))
