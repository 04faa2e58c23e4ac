"""Compiled constraints: tried in the sandbox first, and kept for the next request."""

import asyncio
from collections import OrderedDict

from shortlist.constraints.masks import Mask, Masks, runs_on_kbnf
from shortlist.errors import InvalidRequest
from shortlist.limits import COMPILE_SECONDS, KBNF_COMPILE_SECONDS
from shortlist.sandbox.errands import TryConstraint
from shortlist.sandbox.pool import Sandbox, TooCostly
from shortlist.types.constraint import Constraint

_CAPACITY = 32


class CompiledConstraints:
    def __init__(self, masks: Masks, sandbox: Sandbox) -> None:
        self._masks = masks
        self._sandbox = sandbox
        self._recent: OrderedDict[tuple[str, Constraint, str], Mask] = OrderedDict()

    async def get(self, tenant: str, constraint: Constraint, source: str) -> Mask:
        key = tenant, constraint, source
        mask = self._recent.pop(key, None) or await self._compile(constraint, source)
        self._recent[key] = mask
        if len(self._recent) > _CAPACITY:
            self._recent.popitem(last=False)
        return mask

    async def _compile(self, constraint: Constraint, source: str) -> Mask:
        seconds = KBNF_COMPILE_SECONDS if runs_on_kbnf(constraint) else COMPILE_SECONDS
        try:
            await self._sandbox.run(TryConstraint(constraint, source), seconds)
        except TooCostly as error:
            raise InvalidRequest(f"constraint.{constraint.kind}", f"compiling it {error}") from None
        return await asyncio.to_thread(self._masks.compile, constraint, source)
