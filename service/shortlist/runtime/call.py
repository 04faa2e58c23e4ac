"""One call that holds a place, and whose request has arrived."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

from shortlist.constraints.constraint import Constraint
from shortlist.request import Request
from shortlist.runtime.metrics import Record
from shortlist.runtime.pipeline import Pipeline
from shortlist.sandbox.calls import Read
from shortlist.types.response import CheckedConstraint, Event, RenderedPrompt, Result, Started

_Parsed = TypeVar("_Parsed")


class Call:
    def __init__(self, pipeline: Pipeline, record: Record, data: bytes) -> None:
        self.info = pipeline.info
        self._pipeline = pipeline
        self._record = record
        self._data = data

    async def read(
        self, reader: Callable[..., _Parsed], *options: object, may_expand: bool = False
    ) -> _Parsed:
        """`reader` takes the bytes and the options, perhaps in another process."""
        return await self._pipeline.read(Read(reader, self._data, options), may_expand=may_expand)

    async def events(self, request: Request, *, stream: bool = True) -> AsyncGenerator[Event]:
        record = self._record
        events = self._pipeline.generate(request, record.tenant, record.arrival, stream=stream)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, Started):
                    record.started, record.is_generating = event, True
                elif isinstance(event, Result):
                    record.results.append(event)
                    record.is_generating = False
                yield event

    async def result(self, request: Request) -> Result:
        async for _ in self.events(request, stream=False):
            pass
        return self._record.results[-1]

    async def render_prompt(self, request: Request) -> RenderedPrompt:
        return await self._pipeline.render_prompt(request, self._record.tenant)

    async def check_constraint(
        self, constraint: Constraint, source: str | None
    ) -> CheckedConstraint:
        return await self._pipeline.check_constraint(constraint, source, self._record.tenant)
