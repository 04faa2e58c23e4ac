"""Puts a request's questions to the model, about each different valid text."""

import asyncio
import math
import time
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shortlist.engine.engine import Engine
from shortlist.engine.prefix_cache import shared_length
from shortlist.engine.task import FinishedBranch, Given, Prompt, ScoreEndings, Task
from shortlist.errors import InvalidRequest
from shortlist.model.vocabulary import RefusedText
from shortlist.prompt.judging import JudgePrompts
from shortlist.runtime.jobs import RemoteJob


@dataclass
class Judgements:
    by_text: dict[str, dict[str, float]] = field(default_factory=dict)
    """Each judge's probability of yes."""
    is_partial: bool = False
    rows: int = 0
    seconds: float = 0.0


class Judges:
    """One job judges all the texts, once they are there.

    Under a deadline they are judged as they come, or one slow candidate would leave no time for it.
    """

    def __init__(
        self,
        questions: Mapping[str, str],
        prompts: JudgePrompts,
        engine: Engine,
        context_tokens: int,
        tenant: str,
        deadline: float | None,
    ) -> None:
        self._questions = questions
        self._prompts = prompts
        self._engine = engine
        self._context = context_tokens
        self._tenant = tenant
        self._deadline = deadline
        self._judgements = Judgements()
        self._waiting: dict[tuple[str, str], list[int]] = {}
        """Prompts, by text and judge."""
        self._latest: asyncio.Task[None] | None = None

    async def require_askable(self) -> None:
        try:
            prompts = await asyncio.to_thread(self._prompts_for, "") if self._questions else {}
        except InvalidRequest as error:
            raise InvalidRequest("judges", f"need a chat, and {error.problem}") from None
        if isinstance(prompts, str):
            raise InvalidRequest("judges", prompts)

    async def add(self, text: str) -> str | None:
        """Says why the text cannot be judged, if it cannot."""
        if not self._questions or text in self._judgements.by_text:
            return None
        if isinstance(prompts := await asyncio.to_thread(self._prompts_for, text), str):
            return prompts
        self._judgements.by_text[text] = {}
        self._waiting |= prompts
        if self._deadline is not None:
            self._latest = asyncio.create_task(self._work(after=self._latest))
        return None

    async def finish(self) -> Judgements:
        await self._work(after=self._latest)
        return self._judgements

    def cancel(self) -> None:
        if self._latest:
            self._latest.cancel()  # It passes that on to the one that it waits for.

    async def _work(self, after: Awaitable[None] | None) -> None:
        if after:
            await after
        if self._waiting:
            asked, self._waiting = self._waiting, {}
            await self._judge(asked)

    async def _judge(self, asked: Mapping[tuple[str, str], list[int]]) -> None:
        started, masses, so_far = time.perf_counter(), dict[int, float](), self._judgements
        task = await asyncio.to_thread(self._task, list(asked.values()))
        async with RemoteJob(self._engine, task, self._deadline) as job:
            while isinstance(report := await job.report(), FinishedBranch):
                if not report.is_late:
                    masses |= dict.fromkeys(report.indexes, report.scores.constraint_logprob)
        for place, (text, name) in enumerate(asked):
            if (yes := masses.get(2 * place)) is not None:
                so_far.by_text[text][name] = math.exp(
                    yes - np.logaddexp(yes, masses[2 * place + 1])
                )
        if (usage := report.usage).evaluated_tokens or masses:  # Then it has read its prompt too.
            so_far.rows += usage.evaluated_tokens + usage.prompt_tokens - usage.cached_prompt_tokens
        so_far.is_partial |= len(masses) < task.n
        so_far.seconds += time.perf_counter() - started

    def _prompts_for(self, text: str) -> dict[tuple[str, str], list[int]] | str:
        prompts = {}
        for name, question in self._questions.items():
            try:
                prompts[text, name] = tokens = self._prompts.tokens(question, text)
            except RefusedText as error:
                return f"the prompt of the judge {name} {error}"
            if len(tokens) >= self._context:
                limit = f"the context holds {self._context}, answer included"
                return f"the prompt of the judge {name} has {len(tokens)} tokens; {limit}"
        return prompts

    def _task(self, prompts: Sequence[list[int]]) -> Task:
        """Each prompt has two candidates, one that may only say yes and one no."""
        shared = min(shared_length(prompts[0], prompt) for prompt in prompts)
        rests = [prompt[shared:] for prompt in prompts]
        return Task(
            prompt=Prompt(prompts[0][:shared]),
            phases=[ScoreEndings([Given(r, w) for r in rests for w in self._prompts.yes_and_no])],
            max_length=self._context,
            cache_key=self._tenant,
        )
