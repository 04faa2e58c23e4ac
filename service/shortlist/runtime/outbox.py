"""Holds one request's events until its reader takes them."""

import asyncio
from collections import defaultdict, deque

from shortlist.types.response import Delta, Event

_BACKLOG = 256
"""A reader with so many unread events is slow."""


class Outbox:
    """Never makes the writer wait. It merges a slow reader's deltas, so it stays small."""

    def __init__(self) -> None:
        self._queue: deque[Event | Exception | int] = deque()
        """A number stands for that candidate's oldest delta."""
        self._deltas: defaultdict[int, deque[Delta]] = defaultdict(deque)
        self._filled = asyncio.Event()

    def put(self, *items: Event | Exception) -> None:
        """However many come at once, they do not make a reader slow that has kept up so far."""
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
