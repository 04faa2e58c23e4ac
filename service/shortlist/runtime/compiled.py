"""Compiled constraints: each is compiled once however many calls wait for it, and then kept."""

from collections.abc import Awaitable, Callable

from cachetools import TTLCache

from shortlist.constraints.constraint import Constraint
from shortlist.limits import CONSTRAINT_CACHE_BYTES
from shortlist.runtime.single_flight import SingleFlight
from shortlist.sandbox.masks import Compiled

_MOST_SOURCES = 4
_UNUSED_SECONDS = 3600

_Key = tuple[str, Constraint]
_BySource = dict[str | None, Compiled]
"""The least recently used first."""


class CompiledConstraints:
    """Used from the event loop only."""

    def __init__(
        self,
        compile: Callable[[Constraint, str | None], Awaitable[Compiled]],
        budget_bytes: int = CONSTRAINT_CACHE_BYTES,
    ) -> None:
        self._kept: TTLCache[_Key, _BySource] = TTLCache(
            budget_bytes, _UNUSED_SECONDS, getsizeof=_size
        )
        self._compile = compile
        self._underway = SingleFlight[Compiled]()

    async def get(self, tenant: str, constraint: Constraint, source: str | None) -> Compiled:
        key, source = (tenant, constraint), constraint.quoted(source)
        compiled = self._kept.get(key, {}).get(source)
        if compiled is None or compiled.worker.is_spent:
            compiled = await self._underway.run((key, source), self._compile, constraint, source)
        self.note_use(tenant, constraint)
        others = {s: each for s, each in self._kept.get(key, {}).items() if s != source}
        self._keep(key, others | {source: compiled})
        return compiled

    def note_use(self, tenant: str, constraint: Constraint) -> None:
        """A call may leave a host spent, or larger. The least recently used others make room."""
        if by_source := self._kept.pop(key := (tenant, constraint), None):
            self._keep(key, by_source)

    def _keep(self, key: _Key, by_source: _BySource) -> None:
        """A constraint that is kept already evicts only its own sources."""
        kept, latest = self._kept, _BySource()
        room = kept.maxsize if kept.pop(key, None) is None else kept.maxsize - kept.currsize
        for source, compiled in reversed(by_source.items()):
            more = {source: compiled} | latest
            if not compiled.worker.is_spent and len(more) <= _MOST_SOURCES and _size(more) <= room:
                latest = more
        if latest:
            kept[key] = latest


def _size(by_source: _BySource) -> int:
    return sum(compiled.worker.size for compiled in by_source.values())
