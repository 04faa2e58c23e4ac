"""What one branch has written, and how likely the model found it."""

import copy
import math
from collections.abc import Sequence
from typing import Self

from shortlist.engine.prediction import Prediction
from shortlist.engine.task import Task
from shortlist.engine.text import TextStream
from shortlist.types.response import Scores, Token

_LARGEST_EXPONENT = 700.0


class Transcript:
    def __init__(self, task: Task, pieces: Sequence[bytes]) -> None:
        self.reasoning = TextStream([task.thinking.closer] if task.thinking else [])
        self.answer = TextStream(task.stop)
        self.reasoning_tokens = 0
        self.tokens: list[Token] = []
        self.logprob = 0.0
        self._pieces = pieces
        self._top_logprobs = task.top_logprobs
        self._certainty = 0.0
        self._log_mass_allowed = 0.0
        self._reported = (0, 0)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.reasoning = copy.copy(self.reasoning)
        twin.answer = copy.copy(self.answer)
        twin.tokens = self.tokens.copy()
        return twin

    def add_reasoning(self, token: int) -> None:
        self.reasoning_tokens += 1
        self.reasoning.add(self._pieces[token])

    def add_answer(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        logprob = prediction.logprob(token)
        likeliest = tuple(
            Token(other, self._pieces[other], prediction.logprob(other))
            for other in prediction.likeliest(self._top_logprobs)
        )
        self.tokens.append(Token(token, self._pieces[token], logprob, likeliest))
        self.logprob += logprob
        self._certainty += prediction.certainty
        self._log_mass_allowed += log_mass_allowed
        self.answer.add(self._pieces[token])

    def take_news(self) -> tuple[str, str]:
        """The answer and the reasoning written since the last call."""
        answer, reasoning = self._reported
        self._reported = len(self.answer.text), len(self.reasoning.text)
        return self.answer.text[answer:], self.reasoning.text[reasoning:]

    def scores(self) -> Scores:
        count = max(1, len(self.tokens))
        return Scores(
            logprob=self.logprob,
            perplexity=math.exp(min(-self.logprob / count, _LARGEST_EXPONENT)),
            self_certainty=self._certainty / count,
            constraint_logprob=self._log_mass_allowed,
        )
