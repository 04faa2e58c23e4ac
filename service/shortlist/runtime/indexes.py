"""Indexes of examples. Each is its tenant's own, so that no call's time tells of another's data."""

import pickle
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cachetools import TTLCache

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.examples import ExampleReader
from shortlist.errors import InvalidRequest
from shortlist.limits import EXAMPLE_CACHE_BYTES
from shortlist.prompt.examples import ExampleIndex
from shortlist.request import Request
from shortlist.runtime.single_flight import SingleFlight
from shortlist.scoring.precedents import Precedents
from shortlist.types.request import AllExamples

_UNUSED_SECONDS = 3600


@dataclass(frozen=True)
class Indexed:
    index: ExampleIndex
    precedents: Precedents | None
    size: int
    """In bytes, with the call that is its key."""


@dataclass(frozen=True)
class IndexExamples:
    """A call for the sandbox. Raises InvalidRequest."""

    constraint: Constraint | None
    examples: AllExamples
    for_ranker: bool

    @property
    def warm_up(self) -> "IndexExamples":
        return IndexExamples(self.constraint and self.constraint.example(), (("1", "1"),), True)

    def run(self, libraries: Libraries) -> Indexed:
        reader, examples = ExampleReader(self.constraint), []
        for place, (input, output) in enumerate(self.examples):
            try:
                examples.append(reader.read(input, output))
            except InvalidRequest as error:
                raise InvalidRequest(f"examples[{place}].{error.field}", error.problem) from None
        parts = ExampleIndex(examples), Precedents(examples) if self.for_ranker else None
        return Indexed(*parts, len(pickle.dumps(parts)) + len(pickle.dumps(self)))


class ExampleIndexes:
    """Used from the event loop only."""

    def __init__(self, build: Callable[[IndexExamples], Awaitable[Indexed]]) -> None:
        self._build = build
        self._underway = SingleFlight[Indexed]()
        self._kept: TTLCache[tuple[str, IndexExamples], Indexed] = TTLCache(
            EXAMPLE_CACHE_BYTES, _UNUSED_SECONDS, getsizeof=lambda indexed: indexed.size
        )

    async def get(self, tenant: str, request: Request) -> Indexed:
        call = IndexExamples(request.constraint, request.examples, bool(request.selection.ranker))
        key = tenant, call
        indexed = self._kept.get(key) or await self._underway.run(key, self._build, call)
        if indexed.size <= self._kept.maxsize:
            self._kept[key] = indexed
        return indexed
