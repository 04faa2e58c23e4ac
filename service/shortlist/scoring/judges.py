"""Asks a model the request's yes-or-no questions about each different text."""

import asyncio
import math
from collections.abc import Sequence

import numpy as np

from shortlist import limits
from shortlist.constraints.kinds import Choices
from shortlist.engine.prefix_cache import shared_length
from shortlist.engine.task import Given, Prompt, ScoreEndings
from shortlist.errors import InvalidRequest
from shortlist.model.vocabulary import RefusedText
from shortlist.request import Request
from shortlist.scoring.pool import Pool, Score, ValidCandidate
from shortlist.scoring.scorer import Scorer, ScoringContext


class Judges(Scorer):
    """The score is the product of the judges' probabilities of yes, which are its parts."""

    name = option = "judges"
    uses_model = True
    is_reported = True

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._prompts: dict[str, list[list[int]]] = {}
        """For each text, one prompt per judge."""
        self._chances: dict[str, dict[str, float]] = {}
        """For each text that was asked about, the answers that came within the time budget."""

    @property
    def parts(self) -> Sequence[str]:
        return list(self.request.judges)

    async def prepare(self, context: ScoringContext) -> None:
        await super().prepare(context)
        choices = self.request.constraint
        options = len(choices.options) if isinstance(choices, Choices) else 0
        if context.scores_options and not self.request.texts and options > limits.MAX_N:
            problem = f"would get {options} options; the limit is {limits.MAX_N}"
            raise InvalidRequest("judges", problem)
        try:
            problem = await asyncio.to_thread(self._tokenize, "")
        except InvalidRequest as error:
            problem = f"need a chat, and {error.problem}"
        if problem:
            raise InvalidRequest("judges", problem)

    async def problem_with(self, entry: ValidCandidate) -> str:
        text = entry.candidate.text
        return "" if text in self._prompts else await asyncio.to_thread(self._tokenize, text)

    async def score(self, pool: Pool) -> list[Score]:
        texts = [entry.candidate.text for entry in pool]
        if unasked := [text for text in dict.fromkeys(texts) if text not in self._chances]:
            await self._ask(unasked)
        return [
            Score(math.prod(own.values()) if len(own) == len(self.parts) else None, own)
            for own in map(self._chances.__getitem__, texts)
        ]

    def report(self, pool: Pool) -> Pool:
        return [entry.reporting(judges=entry.scores[self.name].parts) for entry in pool]

    def _tokenize(self, text: str) -> str:
        """Keeps the text's prompts, or returns the reason why it cannot be judged."""
        model, date, prompts = self.context.call.judge, self.request.date, []
        for name, question in self.request.judges.items():
            try:
                prompts.append(tokens := model.judge_prompts.tokens(question, text, date))
            except RefusedText as error:
                return f"the prompt of the judge {name} {error}"
            if len(tokens) >= model.context_tokens:
                limit = f"the context holds {model.context_tokens}, answer included"
                return f"the prompt of the judge {name} has {len(tokens)} tokens; {limit}"
        self._prompts[text] = prompts
        return ""

    async def _ask(self, texts: Sequence[str]) -> None:
        """Runs one job, in which each prompt is scored twice: ending in yes, and ending in no."""
        prompts = [prompt for text in texts for prompt in self._prompts[text]]
        task = await asyncio.to_thread(self._task, prompts)
        log_masses = {
            index: branch.scores.constraint_logprob
            for branch in await self.context.call.score(*task, is_judging=True)
            for index in branch.indexes
            if not branch.is_late
        }
        self._chances |= {text: {} for text in texts}
        for place, (text, name) in enumerate((t, name) for t in texts for name in self.parts):
            if (yes := log_masses.get(2 * place)) is not None:
                no = log_masses[2 * place + 1]
                self._chances[text][name] = math.exp(yes - np.logaddexp(yes, no))

    def _task(self, prompts: Sequence[list[int]]) -> tuple[Prompt, ScoreEndings]:
        answers = self.context.call.judge.judge_prompts.yes_and_no
        shared = min(shared_length(prompts[0], prompt) for prompt in prompts)
        rests = [Given(prompt[shared:], tokens) for prompt in prompts for tokens in answers]
        return Prompt(prompts[0][:shared]), ScoreEndings(rests)
