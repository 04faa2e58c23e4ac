"""Compiled constraints: each is compiled once however many calls wait for it, and then kept."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from shortlist.constraints.constraint import Constraint
from shortlist.limits import CONSTRAINT_CACHE_BYTES
from shortlist.sandbox.hosted import Compiled

_SOURCES_A_CONSTRAINT = 4
_UNUSED_SECONDS = 3600

_Key = tuple[str, Constraint]
_BySource = dict[str, Compiled]
"""The least recently used first."""


class CompiledConstraints:
    """Used from the event loop only."""

    def __init__(
        self,
        compile: Callable[[Constraint, str], Awaitable[Compiled]],
        budget_bytes: int = CONSTRAINT_CACHE_BYTES,
    ) -> None:
        self._compile = compile
        self._kept: TTLCache[_Key, _BySource] = TTLCache(
            budget_bytes, _UNUSED_SECONDS, getsizeof=_size
        )
        self._underway: dict[tuple[_Key, str], asyncio.Future[Compiled]] = {}
        self._waiting = Counter[tuple[_Key, str]]()

    async def get(self, tenant: str, constraint: Constraint, source: str) -> Compiled:
        key, source = (tenant, constraint), constraint.quoted(source)
        compiled = self._kept.get(key, {}).get(source)
        if compiled is None or compiled.host.is_spent:
            compiled = await self._merged(key, source)
        self._keep(key, source, compiled)
        return compiled

    def drop_if_spent(self, tenant: str, constraint: Constraint) -> None:
        key = tenant, constraint
        before = self._kept.get(key, {})
        sound = {source: each for source, each in before.items() if not each.host.is_spent}
        if len(sound) < len(before):
            del self._kept[key]
            if sound:
                self._kept[key] = sound

    async def _merged(self, key: _Key, source: str) -> Compiled:
        """The work is given up when the last call that wants it has gone."""
        work = key, source
        if work not in self._underway:
            self._underway[work] = asyncio.ensure_future(self._compile(key[1], source))
        self._waiting[work] += 1
        try:
            return await asyncio.shield(self._underway[work])
        finally:
            self._waiting[work] -= 1
            if not self._waiting[work]:
                del self._waiting[work]
                self._underway.pop(work).cancel()

    def _keep(self, key: _Key, source: str, compiled: Compiled) -> None:
        """A constraint that is kept already evicts only its own sources for a new one."""
        kept, before = self._kept, self._kept.get(key, {})
        room = kept.maxsize - kept.currsize + _size(before) if before else kept.maxsize
        entries = [*((s, c) for s, c in before.items() if s != source), (source, compiled)]
        for count in range(_SOURCES_A_CONSTRAINT, 0, -1):
            if _size(latest := dict(entries[-count:])) <= room:
                kept.pop(key, None)
                kept[key] = latest
                return


def _size(by_source: _BySource) -> int:
    return sum(compiled.size for compiled in by_source.values())
