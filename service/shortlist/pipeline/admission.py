"""What every call passes through: access, admission, and the record of how it went."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager

from shortlist.access import Tokens
from shortlist.constraints.constraint import Constraint
from shortlist.errors import InternalError, Overloaded, ShortlistError, Unavailable, safe_traceback
from shortlist.pipeline.metrics import Metrics, Record
from shortlist.pipeline.pipeline import Pipeline
from shortlist.pipeline.request import Request
from shortlist.types.response import Event, Result, ServerInfo, Started

_log = logging.getLogger(__name__)


class Admission:
    """Used from the event loop only."""

    def __init__(self, tokens: Tokens, metrics: Metrics) -> None:
        self._tokens = tokens
        self._metrics = metrics
        self._pipeline: Pipeline | None = None
        self._why_closed = "the server is loading its model"
        self._admitted = 0
        self._empty = asyncio.Event()
        self._empty.set()

    @property
    def needs_token(self) -> bool:
        return bool(self._tokens)

    def open(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._metrics.watch(pipeline.engine)

    async def drain(self) -> None:
        """Refuses new calls, and returns when the admitted ones have ended."""
        self._pipeline, self._why_closed = None, "the server is shutting down"
        await self._empty.wait()

    @contextmanager
    def enter(self, record: Record, authorization: str | None) -> Iterator[None]:
        """Wraps a whole call. What it raises is a ShortlistError, or the caller's departure."""
        try:
            record.tenant = self._tokens.tenant(authorization)
            yield
        except ShortlistError as error:
            record.note_error(error)
            raise
        except (asyncio.CancelledError, GeneratorExit, ConnectionError):
            record.note_cancelled()
            raise
        except Exception as error:
            _log.error("fault", extra={"facts": {"id": record.id, "where": safe_traceback(error)}})
            fault = InternalError(f"a fault in the server, logged under the id {record.id}")
            record.note_error(fault)
            raise fault from error
        finally:
            self._metrics.finish(record)

    def info(self) -> ServerInfo:
        return self._ready().info

    async def generate(
        self, record: Record, request: Request, *, stream: bool
    ) -> AsyncGenerator[Event]:
        with self._place() as pipeline:
            async with aclosing(pipeline.generate(request, record.tenant, stream=stream)) as events:
                async for event in events:
                    if isinstance(event, Started):
                        record.started = event
                    elif isinstance(event, Result):
                        record.result = event
                    yield event

    async def result(self, record: Record, request: Request) -> Result:
        async for _ in self.generate(record, request, stream=False):
            pass
        assert record.result is not None
        return record.result

    async def check_constraint(
        self, record: Record, constraint: Constraint, source: str | None
    ) -> tuple[str, ...]:
        with self._place() as pipeline:
            return await pipeline.check_constraint(constraint, source, record.tenant)

    def _ready(self) -> Pipeline:
        if self._pipeline is None:
            raise Unavailable(self._why_closed)
        return self._pipeline

    @contextmanager
    def _place(self) -> Iterator[Pipeline]:
        """A call keeps its place until its reader has had everything, which bounds memory."""
        pipeline = self._ready()
        capacity = pipeline.info.capacity
        if self._admitted >= capacity.max_running + capacity.max_queued:
            limit = f"{capacity.max_running} running and {capacity.max_queued} queued"
            raise Overloaded(f"the server is at its limit of {limit}; try again later")
        self._count(+1)
        try:
            yield pipeline
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._admitted += change
        self._metrics.admitted.set(self._admitted)
        (self._empty.clear if self._admitted else self._empty.set)()
