"""Work that is done once, however many calls wait for it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

_Outcome = TypeVar("_Outcome")


class SingleFlight(Generic[_Outcome]):
    """Used from the event loop only."""

    def __init__(self) -> None:
        self._underway: dict[Hashable, asyncio.Future[_Outcome]] = {}
        self._waiting = Counter[Hashable]()

    async def run(
        self, key: Hashable, work: Callable[..., Awaitable[_Outcome]], *arguments: object
    ) -> _Outcome:
        """The work is given up when the last call that wants it has gone."""
        if key not in self._underway:
            self._underway[key] = asyncio.ensure_future(work(*arguments))
        self._waiting[key] += 1
        try:
            return await asyncio.shield(self._underway[key])
        finally:
            self._waiting[key] -= 1
            if not self._waiting[key]:
                del self._waiting[key]
                self._underway.pop(key).cancel()
