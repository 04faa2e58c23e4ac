"""A model that is loaded and serving, with all that its calls share."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import TypeVar

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.tools.constraint import ToolCalls, Tools
from shortlist.engine.encoding import EncoderEngine
from shortlist.engine.engine import Engine, EngineStats
from shortlist.engine.task import AnswerFormat
from shortlist.errors import TemplateFailed
from shortlist.limits import DEFAULT_SHOTS
from shortlist.prompt.examples import Indexed, IndexExamples, Nearness
from shortlist.prompt.fitting import FittedPrompt, PromptFitter, blaming
from shortlist.prompt.judging import JudgePrompts
from shortlist.prompt.renderer import ChatRenderer
from shortlist.reader.states import States, Windows
from shortlist.request import Examples, Request, characters_in
from shortlist.runtime.caches import CompiledConstraints, ExampleIndexes, known_leanings
from shortlist.sandbox.masks import Compiled
from shortlist.sandbox.sandbox import Sandbox
from shortlist.types.constraint import Outline
from shortlist.types.response import CheckedConstraint, ModelInfo

_Outcome = TypeVar("_Outcome")
Cosines = Callable[[str, Sequence[str]], Awaitable[Nearness | None]]
"""Gives an encoder's cosine between a text and each of some others, or None without an encoder."""

LONG_CHARACTERS = 1 << 16


@dataclass(frozen=True)
class Prepared:
    """A request in the terms of one model, ready for the engine."""

    request: Request
    tools: ToolCalls | None
    """The request's tools, bound to the model's notation for calls."""
    compiled: Compiled | None
    outline: Outline
    examples: Indexed | None
    fitted: FittedPrompt
    format: AnswerFormat
    warnings: tuple[str, ...]
    is_read_alone: bool = False
    """Whether all the candidates are a reader's, or have the reader's fields filled in."""
    filled: frozenset[str] = frozenset()
    """The paths of the fields that the mask has filled in."""

    @property
    def constraint(self) -> Constraint | None:
        """What masks and verifies the answer."""
        return self.tools or self.request.constraint


class ServedModel:
    def __init__(
        self,
        info: ModelInfo,
        renderer: ChatRenderer,
        engine: Engine,
        states: EncoderEngine,
        sandbox: Sandbox,
        *,
        tool_renderer: ChatRenderer | None = None,
        fixed_date: str = "",
    ) -> None:
        """`tool_renderer` is for requests with tools. `fixed_date` takes the place of today."""
        self.info = info
        self.engine = engine
        self.vocabulary = renderer.vocabulary
        self.context_tokens = info.context_tokens
        self.prompts = PromptFitter(renderer, self.context_tokens)
        self.judge_prompts = JudgePrompts(renderer)
        self.sandbox = sandbox
        self.constraints = CompiledConstraints(self.sandbox.compile)
        self.leanings = known_leanings()
        self._states = states
        self._indexes = ExampleIndexes(self.sandbox.index)
        self._tool_prompts = self.prompts
        if tool_renderer and tool_renderer.tool_format.lists_tools:
            self._tool_prompts = PromptFitter(tool_renderer, self.context_tokens)
        self._tool_format = self._tool_prompts.renderer.tool_format
        self._fixed_date = fixed_date
        self._slow_thread = ThreadPoolExecutor(1, "slow")

    def dated(self, request: Request) -> Request:
        """Gives a chat the date that all its prompts will state, if the template states one."""
        states_date = self._prompts_for(request).renderer.states_date
        if request.date or isinstance(request.prompt, str) or not states_date:
            return request
        return replace(request, date=self._fixed_date or datetime.now(UTC).date().isoformat())

    async def prepare(
        self, request: Request, tenant: str, cosines: Cosines, *, needs_mask: bool
    ) -> Prepared:
        """Compiles the constraint, finds the nearest examples, and builds the prompt."""
        tools = ToolCalls(request.tools, self._tool_format) if request.tools else None
        try:
            return await self._prepare(request, tools, tenant, cosines, needs_mask)
        except TemplateFailed:
            if tools is None:
                raise
            # Some templates can list only the commonest schemas, so we list the tools ourselves.
            tools = replace(tools, format=replace(tools.format, lists_tools=False))
            return await self._prepare(request, tools, tenant, cosines, needs_mask)

    async def check_constraint(
        self, format: Constraint | Tools, source: str | None, tenant: str
    ) -> CheckedConstraint:
        constraint = ToolCalls(format, self._tool_format) if isinstance(format, Tools) else format
        compiled = await self.constraints.get(tenant, constraint, source)
        return CheckedConstraint(compiled.checked_afterwards, compiled.outline.warnings)

    async def states(self, text: str, field: str) -> States:
        """The model's hidden states for a text. Errors name `field`."""
        cut = partial(Windows, text, self.vocabulary, self.context_tokens, field)
        with blaming(field):
            windows = await self.tokenizing(cut, len(text))
        outputs = await asyncio.wrap_future(self._states.submit(windows.inputs))
        return await asyncio.to_thread(windows.joined, outputs)

    def stats(self) -> EngineStats:
        stats, reading = self.engine.stats(), self._states.stats()
        return replace(stats, model_seconds=stats.model_seconds + reading.model_seconds)

    async def on_thread(self, work: Callable[[], _Outcome], *, is_slow: bool) -> _Outcome:
        """Slow work queues for a single thread, and leaves the others to quick calls."""
        threads = self._slow_thread if is_slow else None
        return await asyncio.get_running_loop().run_in_executor(threads, work)

    async def tokenizing(self, work: Callable[[], _Outcome], characters: int) -> _Outcome:
        return await self.on_thread(work, is_slow=characters > LONG_CHARACTERS)

    def close(self) -> None:
        self.sandbox.close()
        self._slow_thread.shutdown()

    def _prompts_for(self, request: Request) -> PromptFitter:
        return self._tool_prompts if request.tools else self.prompts

    async def _prepare(
        self,
        request: Request,
        tools: ToolCalls | None,
        tenant: str,
        cosines: Cosines,
        needs_mask: bool,
    ) -> Prepared:
        constraint, compiled, outline = tools or request.constraint, None, Outline()
        if constraint and needs_mask:
            is_source_known = constraint.quotes_source and not request.is_piece
            source = request.source_text if is_source_known else None
            compiled = await self.constraints.get(tenant, constraint, source)
            outline = compiled.outline
        elif constraint:
            outline = constraint.outline()
        indexed = None
        nearest: Examples = ()
        if request.examples:
            indexing = IndexExamples(constraint, request.examples, bool(request.selection.ranker))
            indexed = await self._indexes.get(tenant, indexing)
            shots = DEFAULT_SHOTS if request.shots is None else request.shots
            if request.is_piece and len(request.examples) <= shots:
                nearest = indexed.index.examples  # In one order, so that the pieces share them.
            elif shots:
                index, question = indexed.index, request.question.text
                if (nearness := await cosines(question, index.inputs)) is None:
                    nearness = await asyncio.to_thread(index.nearness, question)
                nearest = index.nearest(nearness, shots)

        def build() -> tuple[FittedPrompt, AnswerFormat]:
            prompts = self._prompts_for(request)
            fitted = prompts.fit(request, tools, outline.description, nearest)
            return fitted, prompts.answer_format(request, constraint)

        listed = (t.description + t.parameters for t in tools.offered.tools) if tools else ()
        added = sum(map(characters_in, chain([outline.description], listed, *nearest)))
        if not isinstance(request.prompt, str):
            added += sum(len(message.reasoning) for message in request.prompt)
        fitted, format = await self.tokenizing(build, request.characters + added)
        warnings = outline.warnings + fitted.warnings
        if fitted.examples < len(nearest):
            shown = f"only {fitted.examples} of the {len(nearest)} nearest examples"
            warnings += (f"{shown} left room for the answer; set `shots`, or a lower `max_tokens`",)
        return Prepared(request, tools, compiled, outline, indexed, fitted, format, warnings)
