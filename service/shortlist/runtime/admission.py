"""What every call passes through: access, admission, and the record of how it went."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from shortlist.access import Tokens, tenant_of
from shortlist.errors import (
    InternalError,
    OutOfMemory,
    Overloaded,
    ShortlistError,
    Unavailable,
    safe_traceback,
)
from shortlist.runtime.call import Call
from shortlist.runtime.metrics import Metrics, Record
from shortlist.runtime.pipeline import Pipeline
from shortlist.runtime.uploads import Uploads
from shortlist.types.response import ServerInfo

_log = logging.getLogger(__name__)
_FEWEST_UPLOADS = 16


class Admission:
    """Used from the event loop only."""

    def __init__(self, tokens: Tokens, metrics: Metrics) -> None:
        self._tokens = tokens
        self._metrics = metrics
        self._pipeline: Pipeline | None = None
        self._why_closed = "the server is loading its model"
        self._uploads = Uploads(_FEWEST_UPLOADS)
        self._admitted = 0
        self._empty = asyncio.Event()
        self._empty.set()

    def declare(self, route: str) -> None:
        self._metrics.declare(route)

    def open(self, pipeline: Pipeline) -> None:
        self._uploads = Uploads(max(_FEWEST_UPLOADS, pipeline.info.capacity.places))
        self._pipeline = pipeline
        self._metrics.watch(pipeline.engine)

    def close(self) -> None:
        """Refuses new calls. The admitted ones go on."""
        self._pipeline, self._why_closed = None, "the server is shutting down"

    async def emptied(self) -> None:
        await self._empty.wait()

    @contextmanager
    def enter(
        self, record: Record, authorization: str | None, certificate: bytes | None
    ) -> Iterator[None]:
        """Wraps a whole call. What it raises is a ShortlistError, or the caller's departure."""
        try:
            record.tenant = tenant_of(self._tokens, authorization, certificate)
            yield
        except ShortlistError as error:
            record.note_error(error)
            raise
        except (asyncio.CancelledError, GeneratorExit, ConnectionError):
            record.note_cancelled()
            raise
        except MemoryError:
            record.note_error(refusal := OutOfMemory("the server ran out of memory for this call"))
            raise refusal from None
        except Exception as error:
            _log.error("fault", extra={"facts": {"id": record.id, "where": safe_traceback(error)}})
            fault = InternalError(f"a fault in the server, logged under the id {record.id}")
            record.note_error(fault)
            raise fault from error
        finally:
            self._metrics.finish(record)

    def info(self) -> ServerInfo:
        return self._ready().info

    @asynccontextmanager
    async def admit(
        self, record: Record, receive: Callable[[], Awaitable[bytes]]
    ) -> AsyncIterator[Call]:
        """A stream keeps its place until its reader has had everything, which bounds memory."""
        self._ready()
        data = await self._uploads.receive(record.tenant, receive)
        pipeline = self._ready()
        capacity = pipeline.info.capacity
        if self._admitted >= capacity.places:
            limit = f"{capacity.max_running} running and {capacity.max_queued} queued"
            raise Overloaded(f"the server is at its limit of {limit}; try again later")
        self._count(+1)
        try:
            yield Call(pipeline, record, data)
        finally:
            self._count(-1)

    def _ready(self) -> Pipeline:
        if self._pipeline is None:
            raise Unavailable(self._why_closed)
        return self._pipeline

    def _count(self, change: int) -> None:
        self._admitted += change
        self._metrics.admitted.set(self._admitted)
        (self._empty.clear if self._admitted else self._empty.set)()
