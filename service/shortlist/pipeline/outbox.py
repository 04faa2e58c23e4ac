"""Holds one request's events until its reader takes them."""

import asyncio
from collections import deque

from shortlist.types.response import Delta, Event


class Outbox:
    """Never makes the writer wait. It holds at most one delta a candidate, so it stays small."""

    def __init__(self) -> None:
        self._queue: deque[Event | Exception | int] = deque()
        """A number stands for that candidate's delta."""
        self._deltas: dict[int, Delta] = {}
        self._filled = asyncio.Event()

    def put(self, item: Event | Exception) -> None:
        if not isinstance(item, Delta):
            self._queue.append(item)
        elif unread := self._deltas.get(item.index):
            merged = Delta(item.index, unread.text + item.text, unread.reasoning + item.reasoning)
            self._deltas[item.index] = merged
        else:
            self._deltas[item.index] = item
            self._queue.append(item.index)
        self._filled.set()

    async def get(self) -> Event:
        while not self._queue:
            self._filled.clear()
            await self._filled.wait()
        item = self._queue.popleft()
        if isinstance(item, Exception):
            raise item
        return self._deltas.pop(item) if isinstance(item, int) else item
