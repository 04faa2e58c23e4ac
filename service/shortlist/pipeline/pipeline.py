"""What the service does, in plain types, once a model is loaded."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from shortlist.chat.renderer import ChatRenderer
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint
from shortlist.engine.engine import Engine
from shortlist.pipeline.compiled import CompiledConstraints
from shortlist.pipeline.prepare import TaskBuilder
from shortlist.pipeline.request import Request
from shortlist.pipeline.run import Run
from shortlist.pipeline.select import Selector
from shortlist.pipeline.validate import check_source, validated
from shortlist.pipeline.verify import Verifier
from shortlist.sandbox.pool import Sandbox
from shortlist.types.response import Event, Result, ServerInfo


class Pipeline:
    def __init__(self, info: ServerInfo, renderer: ChatRenderer, engine: Engine) -> None:
        self.info = info
        self.engine = engine
        self._tasks = TaskBuilder(renderer, info.capacity.context_tokens)
        self._sandbox = Sandbox(renderer.vocabulary)
        self._constraints = CompiledConstraints(Libraries(renderer.vocabulary), self._sandbox)

    async def generate(
        self, request: Request, tenant: str, *, stream: bool
    ) -> AsyncGenerator[Event]:
        """Raises InvalidRequest before its first event. Closing it cancels the request."""
        request = validated(request)
        task = await asyncio.to_thread(self._tasks.build, request)
        verifier, selector = Verifier(request, self._sandbox), Selector(request, self._sandbox)
        for expression in filter(None, [*verifier.checks, selector.expression]):
            await expression.compile()
        matcher = None
        if request.constraint and not task.options:
            mask = await self._constraints.get(tenant, request.constraint, request.source or "")
            matcher = mask.start.copy()
        task = replace(task, matcher=matcher, tenant=tenant, stream=stream)
        run = Run(request, task, verifier, selector, self.engine, self.info)
        following = asyncio.create_task(run.follow())
        try:
            while not isinstance(event := await run.outbox.get(), Result):
                yield event
            yield event
        finally:
            following.cancel()

    async def check_constraint(
        self, constraint: Constraint, source: str | None, tenant: str
    ) -> tuple[str, ...]:
        """The keywords that only the verdict enforces."""
        source = "any source" if source is None else source
        constraint.validate()
        check_source(source)
        return (await self._constraints.get(tenant, constraint, source)).checked_afterwards

    def close(self) -> None:
        self.engine.close()
        self._sandbox.close()
