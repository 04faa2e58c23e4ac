"""Compiled constraints: tried in the sandbox first, and kept for the next request."""

import asyncio
from collections import OrderedDict

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint, Mask
from shortlist.errors import InvalidRequest
from shortlist.sandbox.calls import TryConstraint
from shortlist.sandbox.pool import LimitExceeded, Sandbox

_CAPACITY = 32


class CompiledConstraints:
    def __init__(self, libraries: Libraries, sandbox: Sandbox) -> None:
        self._libraries = libraries
        self._sandbox = sandbox
        self._recent: OrderedDict[tuple[str, Constraint, str], Mask] = OrderedDict()

    async def get(self, tenant: str, constraint: Constraint, source: str) -> Mask:
        source = source if constraint.quotes_source else ""
        key = tenant, constraint, source
        mask = self._recent.pop(key, None) or await self._compile(constraint, source)
        self._recent[key] = mask
        if len(self._recent) > _CAPACITY:
            self._recent.popitem(last=False)
        return mask

    async def _compile(self, constraint: Constraint, source: str) -> Mask:
        try:
            await self._sandbox.run(TryConstraint(constraint, source), constraint.compile_seconds)
        except LimitExceeded as error:
            raise InvalidRequest(constraint.field, f"compiling it {error}") from None
        return await asyncio.to_thread(constraint.compile, self._libraries, source)
