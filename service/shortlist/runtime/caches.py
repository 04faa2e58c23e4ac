"""Keeps what is slow to make: compiled constraints, indexes of examples, leanings and embeddings.

Each tenant has entries of its own, so that no call's speed reveals another tenant's data. Only the
event loop uses these caches.
"""

import asyncio
import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

import numpy as np
from cachetools import TTLCache
from numpy.typing import NDArray

from shortlist.constraints.constraint import Constraint
from shortlist.limits import CONSTRAINT_CACHE_BYTES, EMBEDDING_CACHE_BYTES, EXAMPLE_CACHE_BYTES
from shortlist.prompt.examples import Indexed, IndexExamples
from shortlist.sandbox.masks import Compiled

_MOST_SOURCES = 4
_MOST_LEANINGS = 1024  # Of at most 16 KB each.
_UNUSED_SECONDS = 3600
_ENTRY_BYTES = 400  # A key, and the cache's own records.

Matrix = NDArray[np.float32]
Logprobs = NDArray[np.float64]
Leanings = Sequence[Logprobs]
"""For each wording, the logprob of each option when there is no text to classify."""

_Outcome = TypeVar("_Outcome")
_Key = tuple[str, Constraint]
_BySource = dict[str | None, Compiled]
"""A constraint that quotes its source is compiled once per source. The latest used is last."""


class _SingleFlight(Generic[_Outcome]):
    """Does a piece of work once, however many calls wait for it, until the last has gone."""

    def __init__(self) -> None:
        self._underway: dict[Hashable, asyncio.Future[_Outcome]] = {}
        self._waiting = Counter[Hashable]()

    async def run(
        self, key: Hashable, work: Callable[..., Awaitable[_Outcome]], *arguments: object
    ) -> _Outcome:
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


class CompiledConstraints:
    def __init__(
        self,
        compile: Callable[[Constraint, str | None, str], Awaitable[Compiled]],
        budget_bytes: int = CONSTRAINT_CACHE_BYTES,
    ) -> None:
        self._kept: TTLCache[_Key, _BySource] = TTLCache(
            budget_bytes, _UNUSED_SECONDS, getsizeof=_size
        )
        self._compile = compile
        self._underway = _SingleFlight[Compiled]()

    async def get(self, tenant: str, constraint: Constraint, source: str | None) -> Compiled:
        key, source = (tenant, constraint), constraint.quoted(source)
        compiled = self._kept.get(key, {}).get(source)
        if compiled is None or compiled.worker.is_spent:
            arguments = constraint, source, tenant
            compiled = await self._underway.run((key, source), self._compile, *arguments)
        self.note_use(tenant, constraint)
        others = {s: each for s, each in self._kept.get(key, {}).items() if s != source}
        self._keep(key, others | {source: compiled})
        return compiled

    def note_use(self, tenant: str, constraint: Constraint) -> None:
        """Measures an entry again, since a call may leave its mask worker larger, or spent."""
        if by_source := self._kept.pop(key := (tenant, constraint), None):
            self._keep(key, by_source)

    def _keep(self, key: _Key, by_source: _BySource) -> None:
        """A new source of a known constraint evicts only that constraint's other sources."""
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


class ExampleIndexes:
    def __init__(self, build: Callable[[IndexExamples], Awaitable[Indexed]]) -> None:
        self._build = build
        self._underway = _SingleFlight[Indexed]()
        self._kept: TTLCache[tuple[str, IndexExamples], Indexed] = TTLCache(
            EXAMPLE_CACHE_BYTES, _UNUSED_SECONDS, getsizeof=lambda indexed: indexed.size
        )

    async def get(self, tenant: str, call: IndexExamples) -> Indexed:
        key = tenant, call
        indexed = self._kept.get(key) or await self._underway.run(key, self._build, call)
        if indexed.size <= self._kept.maxsize:
            self._kept[key] = indexed
        return indexed


class Measurements(Generic[_Outcome]):
    """Results of running a model, which a tenant's calls share."""

    def __init__(self, budget: int, size: Callable[[_Outcome], int]) -> None:
        self._underway = _SingleFlight[_Outcome]()
        self._kept: TTLCache[tuple[str, Hashable], _Outcome] = TTLCache(
            budget, _UNUSED_SECONDS, getsizeof=size
        )
        self._lasting: dict[str, asyncio.Task[None]] = {}

    async def get(
        self, tenant: str, key: Hashable, measure: Callable[[], Awaitable[_Outcome]]
    ) -> _Outcome:
        """One measurement per tenant goes on after its callers have left.

        Otherwise, calls with too little time for it would never find it done.
        """
        get = partial(self._get, (tenant, key), measure)
        if (tenant, key) not in self._kept and tenant not in self._lasting:
            self._lasting[tenant] = asyncio.create_task(self._see_through(tenant, get))
        return await get()

    async def _see_through(self, tenant: str, get: Callable[[], Awaitable[object]]) -> None:
        try:
            with suppress(Exception):  # Any caller that still waits is told of it.
                await get()
        finally:
            del self._lasting[tenant]

    async def _get(
        self, key: tuple[str, Hashable], measure: Callable[[], Awaitable[_Outcome]]
    ) -> _Outcome:
        if (outcome := self._kept.get(key)) is None:
            outcome = await self._underway.run(key, measure)
        with suppress(ValueError):  # It is larger than the whole budget.
            self._kept[key] = outcome
        return outcome


def known_leanings() -> Measurements[Leanings]:
    return Measurements(_MOST_LEANINGS, lambda leanings: 1)


class KnownEmbeddings:
    """The embeddings of examples and of options.

    A whole list is found at once. A list that differs from an earlier one by a few texts, as those
    of a fit do, needs only those embedded. Texts are kept by their hashes, since they may be long.
    """

    def __init__(self) -> None:
        self._lists = Measurements[Matrix](EMBEDDING_CACHE_BYTES, lambda matrix: matrix.nbytes)
        self._rows: TTLCache[tuple[str, bytes], bytes] = TTLCache(
            EMBEDDING_CACHE_BYTES, _UNUSED_SECONDS, getsizeof=lambda row: len(row) + _ENTRY_BYTES
        )

    async def get(
        self, tenant: str, texts: Sequence[str], embed: Callable[[list[str]], Awaitable[Matrix]]
    ) -> Matrix:
        """Returns a row per text."""

        async def measure() -> Matrix:
            keys = [(tenant, digest) for digest in await asyncio.to_thread(_digests, texts)]
            rows = {key: row for key in keys if (row := self._rows.get(key))}
            if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in rows}:
                made = dict(zip(new, map(bytes, await embed([*new.values()])), strict=True))
                self._rows.update(made)
                rows |= made
            data = b"".join(map(rows.__getitem__, keys))
            return np.frombuffer(data, np.float32).reshape(len(keys), -1)

        whole = await asyncio.to_thread(lambda: hashlib.sha256(json.dumps(texts).encode()).digest())
        return await self._lists.get(tenant, whole, measure)


def _digests(texts: Sequence[str]) -> list[bytes]:
    return [hashlib.sha256(text.encode()).digest() for text in texts]
