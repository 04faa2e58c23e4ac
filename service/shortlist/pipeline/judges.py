"""Puts a request's questions to the model, about each different valid text, as one job."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from shortlist.chat.judging import JudgePrompts
from shortlist.engine.engine import Engine
from shortlist.engine.prefix_cache import shared_length
from shortlist.engine.task import FinishedBranch, Given, Task
from shortlist.errors import InvalidRequest
from shortlist.model.vocabulary import RefusedText
from shortlist.pipeline.jobs import RemoteJob
from shortlist.selection.stopping import RunAll
from shortlist.types.request import Selection


@dataclass(frozen=True)
class Judgements:
    by_text: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Each judge's probability of yes."""
    is_partial: bool = False
    rows: int = 0
    seconds: float = 0.0


class Judges:
    def __init__(
        self,
        questions: Mapping[str, str],
        prompts: JudgePrompts,
        engine: Engine,
        context_tokens: int,
        tenant: str,
    ) -> None:
        self._questions = questions
        self._prompts = prompts
        self._engine = engine
        self._context = context_tokens
        self._tenant = tenant
        self._tokens: dict[tuple[str, str], list[int]] = {}
        """By text and judge."""

    async def require_askable(self) -> None:
        try:
            problem = await self.problem("")
        except InvalidRequest as error:
            raise InvalidRequest("judges", f"need a chat, and {error.problem}") from None
        if problem:
            raise InvalidRequest("judges", problem)

    async def problem(self, text: str) -> str | None:
        """Why a text cannot be judged, if it cannot. Ask this of each before `judge`."""
        return await asyncio.to_thread(self._prepare, text) if self._questions else None

    async def judge(self, texts: Iterable[str], deadline: float | None) -> Judgements:
        asked = [(text, name) for text in dict.fromkeys(texts) for name in self._questions]
        if not asked:
            return Judgements()
        started, masses = time.perf_counter(), dict[int, float]()
        task = await asyncio.to_thread(self._task, [self._tokens[each] for each in asked])
        async with RemoteJob(self._engine, task, deadline) as job:
            while isinstance(report := await job.report(), FinishedBranch):
                if not report.is_late:
                    masses |= dict.fromkeys(report.indexes, report.scores.constraint_logprob)
        by_text = defaultdict[str, dict[str, float]](dict)
        for place, (text, name) in enumerate(asked):
            if (yes := masses.get(2 * place)) is not None:
                by_text[text][name] = math.exp(yes - np.logaddexp(yes, masses[2 * place + 1]))
        usage, seconds = report.usage, time.perf_counter() - started
        if (rows := usage.evaluated_tokens) or masses:  # Then it has read its prompt too.
            rows += usage.prompt_tokens - usage.cached_prompt_tokens
        return Judgements(by_text, len(masses) < task.n, rows, seconds)

    def _prepare(self, text: str) -> str | None:
        for name, question in self._questions.items():
            try:
                tokens = self._tokens.get((text, name)) or self._prompts.tokens(question, text)
            except RefusedText as error:
                return f"the prompt of the judge {name} {error}"
            if len(tokens) >= self._context:
                limit = f"the context holds {self._context}, answer included"
                return f"the prompt of the judge {name} has {len(tokens)} tokens; {limit}"
            self._tokens[text, name] = tokens
        return None

    def _task(self, prompts: Sequence[list[int]]) -> Task:
        """Each prompt has two candidates, one that may only say yes and one no."""
        shared = min(shared_length(prompts[0], prompt) for prompt in prompts)
        rests = [prompt[shared:] for prompt in prompts]
        return Task(
            prompt=prompts[0][:shared],
            max_tokens=max(map(len, rests)) + 1,
            rule=RunAll(Selection()),
            questions=[Given(rest, words) for rest in rests for words in self._prompts.yes_and_no],
            tenant=self._tenant,
        )
