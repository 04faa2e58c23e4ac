"""Bounds the requests that have begun to arrive and are not yet whole: how many, and how long."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from shortlist import limits
from shortlist.errors import Overloaded, UploadFailed

_Whole = TypeVar("_Whole")


class Uploads:
    """At the limit, the oldest upload of the tenant that has most gives way to the newest.

    Refusing the newest would let stalled uploads shut out those that arrive in a moment.
    """

    def __init__(self, limit: int, *, has_deadline: bool = True) -> None:
        self._has_deadline = has_deadline
        self._limit = limit
        self._deadlines: defaultdict[str, list[asyncio.Timeout]] = defaultdict(list)

    async def receive(self, tenant: str, read: Callable[[], Awaitable[_Whole]]) -> _Whole:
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
