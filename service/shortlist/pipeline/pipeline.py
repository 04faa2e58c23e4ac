"""What the service does, in plain types, once a model is loaded."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace

from shortlist.constraints.masks import Masks, quotes_source
from shortlist.constraints.timed import TimedMatcher
from shortlist.engine.engine import Engine
from shortlist.model.prompt import Prompter
from shortlist.pipeline.compiled import CompiledConstraints
from shortlist.pipeline.referee import Referee
from shortlist.pipeline.run import Run
from shortlist.pipeline.tasks import TaskBuilder
from shortlist.pipeline.validate import check_constraint, check_source, validated
from shortlist.sandbox.pool import Sandbox
from shortlist.types.constraint import Constraint
from shortlist.types.request import Request
from shortlist.types.response import Event, Result, ServerInfo


class Pipeline:
    def __init__(self, info: ServerInfo, prompter: Prompter, engine: Engine) -> None:
        self.info = info
        self.engine = engine
        self._tasks = TaskBuilder(prompter, info.capacity.context_tokens)
        self._sandbox = Sandbox(prompter.vocabulary)
        self._constraints = CompiledConstraints(Masks(prompter.vocabulary), self._sandbox)

    async def generate(
        self, request: Request, tenant: str, *, stream: bool
    ) -> AsyncGenerator[Event]:
        """Raises InvalidRequest before its first event. Closing it cancels the request."""
        request = validated(request)
        task = await asyncio.to_thread(self._tasks.build, request)
        referee = Referee(request, self._sandbox)
        await referee.try_expressions()
        matcher = None
        if request.constraint and not task.options:
            mask = await self._constraints.get(tenant, request.constraint, referee.quoted_source)
            matcher = TimedMatcher(mask.start.copy())
        task = replace(task, matcher=matcher, tenant=tenant, stream=stream)
        run = Run(request, task, referee, self.engine, self.info)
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
        check_constraint(constraint)
        check_source(source)
        quoted = source if quotes_source(constraint) else ""
        return (await self._constraints.get(tenant, constraint, quoted)).checked_afterwards

    def close(self) -> None:
        self.engine.close()
        self._sandbox.close()
