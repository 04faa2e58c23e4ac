"""What every call passes through: authentication, the upload, and a place in the queue."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from shortlist import limits
from shortlist.access import Tokens, tenant_of
from shortlist.errors import (
    InternalError,
    OutOfMemory,
    Overloaded,
    ShortlistError,
    Unavailable,
    UploadFailed,
    safe_traceback,
)
from shortlist.runtime.metrics import Metrics, Record
from shortlist.runtime.registry import Registry
from shortlist.sandbox.calls import Read

_log = logging.getLogger(__name__)
_Parsed = TypeVar("_Parsed")

_FEWEST_UPLOADS = 16
_SMALL_BYTES = 16 << 10
"""However it is made up, a request of this size takes only a few milliseconds to parse."""


class Queue:
    """The calls that hold a place, and the order in which their work gets room in the engine."""

    def __init__(self) -> None:
        self.calls = 0
        self._tickets = count()

    def ticket(self) -> int:
        """A lower ticket goes first."""
        return next(self._tickets)


@dataclass(frozen=True)
class Call:
    """A call whose request has arrived."""

    models: Registry
    record: Record
    queue: Queue
    ticket: int
    data: bytes

    async def read(
        self, parse: Callable[..., _Parsed], *options: object, may_expand: bool = False
    ) -> _Parsed:
        """Runs `parse(data, *options)`, in a worker process unless the request is small.

        A parser holds the GIL, so on a thread it would still hold up every other call.
        """
        read = Read(parse, self.data, options)
        if may_expand or len(self.data) > _SMALL_BYTES:
            return await self.models.sandbox.read(read)
        return read.run()


class Uploads:
    """Limits the requests that are still arriving: how many there are, and how long they take.

    At the limit, the oldest upload of the tenant that has most gives way to the newest. Refusing
    the newest would let stalled uploads shut out requests that would arrive in a moment.
    """

    def __init__(self, limit: int, *, has_deadline: bool = True) -> None:
        self._has_deadline = has_deadline
        self._limit = limit
        self._deadlines: defaultdict[str, list[asyncio.Timeout]] = defaultdict(list)

    async def receive(self, tenant: str, read: Callable[[], Awaitable[_Parsed]]) -> _Parsed:
        own, seconds = self._deadlines[tenant], limits.UPLOAD_SECONDS
        deadline = asyncio.timeout(seconds if self._has_deadline else None)
        try:
            async with deadline:
                self._make_room()
                own.append(deadline)
                return await read()
        except TimeoutError:
            if deadline in own:
                raise UploadFailed(f"the request did not arrive within {seconds:g} s") from None
            limit = f"the server is at its limit of {self._limit} requests that are still arriving"
            raise Overloaded(f"{limit}, and this was the slowest") from None
        finally:
            if deadline in own:
                own.remove(deadline)

    def _make_room(self) -> None:
        if sum(map(len, self._deadlines.values())) >= self._limit:
            oldest = max(self._deadlines.values(), key=len).pop(0)
            if not oldest.expired():
                oldest.reschedule(0)


class Admission:
    """Only the event loop uses it."""

    def __init__(self, tokens: Tokens, metrics: Metrics) -> None:
        self._tokens = tokens
        self._metrics = metrics
        self._models: Registry | None = None
        self._why_closed = "the server is loading its model"
        self._uploads = Uploads(_FEWEST_UPLOADS)
        self._queue = Queue()
        self._empty = asyncio.Event()
        self._empty.set()

    def declare(self, route: str) -> None:
        self._metrics.declare(route)

    def open(self, models: Registry) -> None:
        self._uploads = Uploads(max(_FEWEST_UPLOADS, models.running_places + models.max_queued))
        self._models = models
        self._metrics.watch({each.info.name: each.stats for each in models.models})

    def close(self) -> None:
        """Refuses new calls. The admitted ones go on."""
        self._models, self._why_closed = None, "the server is shutting down"

    async def emptied(self) -> None:
        await self._empty.wait()

    @contextmanager
    def enter(
        self, record: Record, authorization: str | None, certificate: bytes | None
    ) -> Iterator[None]:
        """Wraps a whole call. Any failure leaves it as a ShortlistError, unless the caller left."""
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

    def ready(self) -> Registry:
        """Raises Unavailable while the server loads or drains."""
        if self._models is None:
            raise Unavailable(self._why_closed)
        return self._models

    async def receive(self, record: Record, read: Callable[[], Awaitable[bytes]]) -> Call:
        """For a call that is answered at once, and so needs no place in the queue."""
        self.ready()
        data = await self._uploads.receive(record.tenant, read)
        return Call(self.ready(), record, self._queue, self._queue.ticket(), data)

    @asynccontextmanager
    async def admit(
        self, record: Record, receive: Callable[[], Awaitable[bytes]]
    ) -> AsyncIterator[Call]:
        """A stream keeps its place until its reader has had everything, which bounds memory."""
        call = await self.receive(record, receive)
        running, queued = call.models.running_places, call.models.max_queued
        if self._queue.calls >= running + queued:
            limit = f"{running} running and {queued} queued"
            raise Overloaded(f"the server is at its limit of {limit}; try again later")
        self._count(+1)
        try:
            yield call
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        self._queue.calls += change
        self._metrics.admitted.set(self._queue.calls)
        (self._empty.clear if self._queue.calls else self._empty.set)()
