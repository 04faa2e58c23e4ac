"""A leaf of the token tree: the candidates that have written the same tokens so far."""

import copy
from collections.abc import Sequence
from typing import Self

from shortlist.engine.choosers import Chooser, Draws, Options, Pick
from shortlist.engine.prediction import Prediction
from shortlist.engine.task import Draft, Task, Thinking
from shortlist.engine.transcript import Transcript
from shortlist.errors import MaskError
from shortlist.model.protocol import Logits
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.response import Finish


class Branch:
    """Its `tokens` run ahead of its transcript: forced ones are known before they are scored."""

    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self.tokens = list(task.prompt)
        self.transcript = Transcript(task, vocabulary.pieces)
        self.finish: Finish | None = None
        self.sequence: int | None = None
        """Its place in the model's cache, or None while it is parked."""
        self.evaluated = 0
        """How many of its tokens that sequence holds."""
        self._task = task
        self._end_tokens = vocabulary.end_tokens
        self._thinking = task.thinking
        self._recorded = len(self.tokens)
        self._after_forced: Finish | None = None
        self._error = ""
        self._chooser: Chooser = (
            Options(dict(enumerate(task.options)), vocabulary.end_tokens)
            if task.options
            else Draws.start(task.seeds, task.sampling, task.matcher)
        )
        if not self._thinking:
            self._begin_answer()

    @property
    def indexes(self) -> Sequence[int]:
        return self._chooser.indexes

    @property
    def logprob(self) -> float:
        return self.transcript.logprob

    @property
    def rows_owed(self) -> int:
        """Tokens to evaluate before the next choice. Nothing follows a last token, so not that."""
        return len(self.tokens) - (self._after_forced is not None) - self.evaluated

    def outputs_among(self, rows: int) -> int:
        """How many of its next rows predict a token that is not yet in the transcript."""
        return max(0, self.evaluated + rows - self._recorded + 1)

    def observe(self, logits: Logits) -> list[Self]:
        """Takes the logits of its next output. Returns the branches that split off."""
        prediction = Prediction(logits)
        if self._recorded < len(self.tokens):
            token = self.tokens[self._recorded]
            self._record(token, prediction, prediction.logprob(token))
            self._end_if_due()
            return []
        try:
            own, *others = self._chooser.choose(prediction)
        except MaskError as error:
            self.end(Finish.ERROR, str(error))
            return []
        offshoots = [self._split() for _ in others]
        for branch, pick in zip([self, *offshoots], [own, *others], strict=True):
            branch._take(pick, prediction)
        return offshoots

    def end(self, finish: Finish, error: str = "") -> None:
        self.finish, self._error = finish, error
        self.transcript.reasoning.close()
        self.transcript.answer.close()

    def draft(self) -> Draft:
        assert self.finish is not None
        transcript = self.transcript
        return Draft(
            indexes=self.indexes,
            text=transcript.answer.text,
            reasoning=transcript.reasoning.text,
            finish=self.finish,
            error=self._error,
            tokens=tuple(transcript.tokens),
            scores=transcript.scores(),
        )

    def _split(self) -> Self:
        twin = copy.copy(self)
        twin.tokens = self.tokens.copy()
        twin.transcript = self.transcript.copy()
        twin.sequence = None
        return twin

    def _take(self, pick: Pick, prediction: Prediction) -> None:
        self._chooser = pick.chooser
        if self._thinking:
            self._think(pick.token, self._thinking)
            return
        self.tokens.append(pick.token)
        self._record(pick.token, prediction, pick.log_mass_allowed)
        if not self.finish:
            self._run_ahead(pick.token)

    def _record(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        self._recorded += 1
        self.transcript.add_answer(token, prediction, log_mass_allowed)
        if token in self._end_tokens or self.transcript.answer.stopped:
            self.end(Finish.STOP)

    def _think(self, token: int, thinking: Thinking) -> None:
        gave_up = token in self._end_tokens
        if not gave_up:
            self.tokens.append(token)
            self.transcript.add_reasoning(token)
        closed = self.transcript.reasoning.stopped or [token] == thinking.closer_tokens
        over = closed or gave_up or self.transcript.reasoning_tokens == thinking.max_tokens
        if over:
            self.transcript.reasoning.close()
            self.tokens += [*([] if closed else thinking.closer_tokens), *thinking.gap_tokens]
        self._recorded = len(self.tokens)
        if over:
            self._begin_answer()

    def _begin_answer(self) -> None:
        self._thinking = None
        self._chooser.begin_answer()
        self._run_ahead(None)

    def _run_ahead(self, picked: int | None) -> None:
        room = self._task.max_tokens - len(self.transcript.tokens)
        try:
            forced, complete = self._chooser.run_ahead(picked, room)
        except MaskError as error:
            self.end(Finish.ERROR, str(error))
            return
        self.tokens += forced
        # An answer has at least one token: a format that allows only "" samples an end token.
        if complete and (forced or picked is not None):
            self._after_forced = Finish.STOP
        elif len(forced) == room:
            self._after_forced = Finish.LENGTH
        self._end_if_due()

    def _end_if_due(self) -> None:
        if self._after_forced and not self.finish and self._recorded == len(self.tokens):
            self.end(self._after_forced)
