"""What the service does, in plain types, once a model is loaded."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices, JsonSchema, Tools
from shortlist.engine.engine import Engine
from shortlist.engine.task import ScoreEndings
from shortlist.errors import TemplateFailed
from shortlist.limits import DEFAULT_SHOTS
from shortlist.prompt.judging import JudgePrompts
from shortlist.prompt.renderer import ChatRenderer
from shortlist.request import Request
from shortlist.runtime.compiled import CompiledConstraints
from shortlist.runtime.echo import echoed, without_generating
from shortlist.runtime.indexes import ExampleIndexes, Indexed
from shortlist.runtime.judges import Judges
from shortlist.runtime.prepare import RenderedTask, TaskBuilder
from shortlist.runtime.run import Run
from shortlist.runtime.select import Selector
from shortlist.runtime.tool_calls import CallSplitter
from shortlist.runtime.verify import Verifier
from shortlist.runtime.warnings import about_examples, about_ranker
from shortlist.sandbox.calls import Read
from shortlist.sandbox.masks import Compiled, RemoteMatcher
from shortlist.sandbox.sandbox import Sandbox
from shortlist.scoring.methods import Source
from shortlist.scoring.partials import Partials
from shortlist.types.outline import Outline
from shortlist.types.request import Examples, size
from shortlist.types.response import (
    CheckedConstraint,
    Event,
    RenderedPrompt,
    Result,
    ServerInfo,
    Token,
)

_Parsed = TypeVar("_Parsed")

_SMALL_BYTES = 16 << 10
"""However it is made up, a request of this size takes a few milliseconds to read."""
_LONG_CHARACTERS = 1 << 16


class _Prepared(NamedTuple):
    task: RenderedTask
    compiled: Compiled | None
    indexed: Indexed | None
    outline: Outline
    warnings: tuple[str, ...]


class Pipeline:
    def __init__(self, info: ServerInfo, renderer: ChatRenderer, engine: Engine) -> None:
        self.info = info
        self.engine = engine
        self._tasks = TaskBuilder(renderer, info.capacity.context_tokens)
        self._judge_prompts = JudgePrompts(renderer)
        self._vocabulary = renderer.vocabulary
        self._tool_format = renderer.tool_format
        self._sandbox = Sandbox(renderer.vocabulary)
        self._constraints = CompiledConstraints(self._sandbox.compile)
        self._indexes = ExampleIndexes(self._sandbox.index)
        self._slow_thread = ThreadPoolExecutor(1, "slow")
        """Long prompts and slow first masks wait for this one, and leave the others free."""

    async def read(self, call: Read[_Parsed], *, may_expand: bool = False) -> _Parsed:
        """A parser holds the GIL, so on a thread it would still hold up every other call."""
        if may_expand or len(call.data) > _SMALL_BYTES:
            return await self._sandbox.read(call)
        return call.run()

    async def generate(
        self, request: Request, tenant: str, arrival: float, *, stream: bool
    ) -> AsyncGenerator[Event]:
        """Takes a validated request. Closing it cancels the request."""
        request = self._for_the_model(request)
        task, compiled, indexed, outline, warnings = await self._prepare(request, tenant)
        route, context = self._sandbox.verdicts(), self.info.capacity.context_tokens
        deadline = request.time_budget and arrival + request.time_budget
        judges = Judges(request.judges, self._judge_prompts, self.engine, context, tenant, deadline)
        await judges.require_askable()
        verifier, selector = Verifier(request, route), Selector(request, route, indexed, judges)
        for expression in filter(None, [*verifier.checks, selector.expression]):
            await expression.compile(outline.output)
        if compiled:
            worker = compiled.worker
            masked = replace(
                task.format, matcher=RemoteMatcher(worker), has_untried_masks=not worker.has_served
            )
            assert not isinstance(task.answer, ScoreEndings)
            task = replace(task, phases=[*task.phases[:-1], replace(task.answer, format=masked)])
        task = replace(task, cache_key=tenant, stream=stream)
        prompt: tuple[Token, ...] = ()
        if request.echo:
            prompt = await echoed(request, task, self._vocabulary, self.engine, deadline)
        if request.max_tokens == 0:
            for ending in without_generating(request, task, prompt, self.info):
                yield ending
            return
        calls = None
        if isinstance(request.constraint, Tools):
            calls = CallSplitter(partial(request.constraint.reader, outline.argument_types), task)
        run = Run(request, task, verifier, selector, self.info, warnings, calls)
        threads = self._slow_thread if compiled and compiled.is_slow else None
        following = asyncio.create_task(run.follow(self.engine, deadline, threads))
        partials = _partials(request) if stream and request.partials else None
        try:
            while not isinstance(event := await run.outbox.get(), Result):
                yield event
                if partials and (leading := partials.after(event)):
                    yield leading
            if compiled:
                compiled.worker.has_served = True
            yield replace(event, prompt=prompt)
        finally:
            following.cancel()
            judges.cancel()
            if request.constraint:
                self._constraints.note_use(tenant, request.constraint)

    async def render_prompt(self, request: Request, tenant: str) -> RenderedPrompt:
        task = (await self._prepare(self._for_the_model(request), tenant)).task
        return RenderedPrompt(task.prompt_text, task.prompt.length)

    async def check_constraint(
        self, constraint: Constraint, source: str | None, tenant: str
    ) -> CheckedConstraint:
        constraint = constraint.in_format(self._tool_format)
        compiled = await self._constraints.get(tenant, constraint, source)
        return CheckedConstraint(compiled.checked_afterwards, compiled.outline.warnings)

    def _for_the_model(self, request: Request) -> Request:
        constraint = request.constraint and request.constraint.in_format(self._tool_format)
        return replace(request, constraint=constraint)

    async def _prepare(self, request: Request, tenant: str) -> _Prepared:
        try:
            return await self._prepare_as_it_is(request, tenant)
        except TemplateFailed:  # Some know only the commonest of schemas.
            if not isinstance(tools := request.constraint, Tools):
                raise
            plain = tools.in_format(replace(tools.format, lists_tools=False))
            return await self._prepare_as_it_is(replace(request, constraint=plain), tenant)

    async def _prepare_as_it_is(self, request: Request, tenant: str) -> _Prepared:
        compiled, constraint = None, request.constraint
        if constraint and request.origin is not Source.ENUMERATED:
            compiled = await self._constraints.get(tenant, constraint, request.source)
        outline = (
            compiled.outline if compiled else constraint.outline() if constraint else Outline()
        )
        indexed = await self._indexes.get(tenant, request) if request.examples else None
        nearest: Examples = ()
        if indexed:
            shots = DEFAULT_SHOTS if request.shots is None else request.shots
            nearest = await asyncio.to_thread(indexed.index.nearest, request.question[1], shots)
        is_long = _characters(request, nearest) + len(outline.description) > _LONG_CHARACTERS
        task, shown = await asyncio.get_running_loop().run_in_executor(
            self._slow_thread if is_long else None,
            partial(self._tasks.build, request, outline.description, nearest),
        )
        warnings = (*about_examples(shown, len(nearest)), *about_ranker(request, self.info))
        return _Prepared(task, compiled, indexed, outline, outline.warnings + warnings)

    def close(self) -> None:
        self.engine.close()
        self._sandbox.close()
        self._slow_thread.shutdown()


def _partials(request: Request) -> Partials | None:
    if request.origin is not Source.SAMPLED:
        return None
    constraint = request.constraint
    if isinstance(constraint, Tools):
        constraint = JsonSchema(constraint.answer_schema) if constraint.answer_schema else None
    method = request.selection.method
    assert method
    return Partials(method.name.lower(), constraint, request.selection.loops_lose)


def _characters(request: Request, examples: Examples) -> int:
    """How much there is to tokenize."""
    texts = [*request.texts, *chain(*examples)]
    if isinstance(constraint := request.constraint, Choices):
        texts += constraint.options
    elif isinstance(constraint, Tools):
        texts += (tool.description + tool.parameters for tool in constraint.tools)
    return request.characters + sum(map(size, texts))
