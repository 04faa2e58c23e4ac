"""A leaf of the token tree: the candidates that have written the same tokens so far."""

import copy
from collections.abc import Sequence
from enum import Enum, auto
from typing import Self

from shortlist.engine.choosers import Pick, chooser_for
from shortlist.engine.healing import Healing
from shortlist.engine.loops import LoopDetector
from shortlist.engine.rounds import Segment, SegmentWriter
from shortlist.engine.sampler import Prediction
from shortlist.engine.task import Sample, ScoreTexts, Task, Think
from shortlist.errors import MaskError
from shortlist.model.protocol import Logits
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import Matcher
from shortlist.types.response import Finish


class Stage(Enum):
    PREFILL = auto()
    REASONING = auto()
    ANSWER = auto()
    CLOSING = auto()
    """All the tokens are known, and the forced ones at the end are still to be scored."""
    DONE = auto()


_MOVES = {
    Stage.PREFILL: {Stage.REASONING, Stage.ANSWER, Stage.DONE},
    Stage.REASONING: {Stage.ANSWER, Stage.DONE},
    Stage.ANSWER: {Stage.CLOSING, Stage.DONE},
    Stage.CLOSING: {Stage.DONE},
    Stage.DONE: set(),
}


class Branch:
    """A branch knows nothing of the KV cache: callers say how many tokens are `evaluated`."""

    def __init__(self, root: Segment, task: Task, vocabulary: Vocabulary) -> None:
        self.stage = Stage.PREFILL
        self.tokens = list(task.prompt.tokens)
        """The prompt and all that follows it, including forced tokens that are not yet scored."""
        self.recorded = len(self.tokens)
        """How many of the tokens are already scored, or need no score."""
        self._task = task
        self._vocabulary = vocabulary
        self._writer = SegmentWriter(root, task, vocabulary)
        self._ending: Finish | None = None
        """How the branch ends, once its last token is known."""
        self._looks_past_the_end = False
        """Whether the last token is evaluated too, only to see what the model wanted next."""
        self._format = task.format
        self._reads_past_end = isinstance(task.answer, ScoreTexts) and task.answer.reads_past_end
        self._think = task.think
        """None once the reasoning is over."""
        self._limit = task.reasoning_limit(task.think) if task.think else task.answer_limit(0, 0)
        """The most tokens of reasoning, and later of the answer."""
        is_unlimited = isinstance(task.answer, Sample) and task.answer.max_tokens is None
        self._loops = LoopDetector(has_format=bool(task.format.matcher)) if is_unlimited else None
        self._is_loop = False
        self._list_to_end: int | None = None
        """The place of the last list in which the model wanted a repeat: see `ListMask`."""
        self._chooser = chooser_for(task, vocabulary)
        if not task.think:
            self._begin_answer()
        if self.stage is Stage.DONE:
            self._writer.commit(self.indexes)

    @property
    def indexes(self) -> Sequence[int]:
        return self._chooser.indexes

    @property
    def tip(self) -> Segment:
        return self._writer.tip

    @property
    def healing(self) -> Healing | None:
        """Token healing lets the first draw replace the prompt's last token. None after that."""
        return self._task.prompt.healing if self.recorded == len(self._task.prompt.tokens) else None

    @property
    def is_drawing(self) -> bool:
        """Whether the next token is sampled, and not given."""
        return bool(self._think) or isinstance(self._task.answer, Sample)

    @property
    def room(self) -> int:
        """How many more tokens, drawn or forced, the current phase has room for."""
        if self._ending:
            return 0
        written = self._writer.open
        if self._think:
            return self._limit - written.reasoning_tokens
        return self._limit - written.answer_tokens - (len(self.tokens) - self.recorded)

    def pending_tokens(self, evaluated: int) -> int:
        """How many tokens to evaluate before the next draw. A last token needs no evaluation."""
        if self.stage is Stage.DONE:
            return 0
        skips_the_last = self._ending is not None and not self._looks_past_the_end
        return len(self.tokens) - skips_the_last - evaluated

    def outputs_until(self, evaluated: int) -> int:
        """How many of the first `evaluated` tokens predict a token that is not yet recorded."""
        return max(0, evaluated - self.recorded + 1)

    def scout(self) -> Matcher | None:
        return self._chooser.scout()

    def peek(self, draws: int) -> float | None:
        return self._chooser.peek(draws)

    def observe(self, logits: Logits) -> list[Self]:
        """Takes the logits that predict its next token. Returns the branches that split off."""
        if self.stage is Stage.DONE:
            raise RuntimeError("a branch that is DONE takes no logits")
        if self.stage is Stage.PREFILL:
            self._move(Stage.REASONING if self._think else Stage.ANSWER)
        prediction = self._predict(logits)
        if self.recorded < len(self.tokens):
            self._score_forced(prediction)
            return []
        if self._looks_past_the_end:
            self._writer.note_overruled(
                prediction, prediction.log_mass(self._vocabulary.end_tokens)
            )
            self._end(Finish.STOP)
            self._writer.commit(self.indexes)
            return []
        try:
            own, *others = self._chooser.choose(prediction)
        except MaskError as error:
            self._end(Finish.ERROR, str(error))
            self._writer.commit(self.indexes)
            return []
        if (place := prediction.repeating_list) is not None:
            self._list_to_end = place
        children = [self._split() for _ in others]
        for branch, pick in zip([self, *children], [own, *others], strict=True):
            branch._take(pick, prediction)
        return children

    def drop(self) -> None:
        self._move(Stage.DONE)

    def _move(self, stage: Stage) -> None:
        if stage not in _MOVES[self.stage]:
            raise RuntimeError(f"a branch cannot go from {self.stage.name} to {stage.name}")
        self.stage = stage

    def _predict(self, logits: Logits) -> Prediction:
        prediction = Prediction(logits, self.healing)
        prediction.list_to_end = self._list_to_end
        if suppressed := self._vocabulary.suppressed:
            prediction.suppress(suppressed)
        if (marker := self._format.end_marker) is not None:
            prediction.redirect(marker, self._vocabulary.end_tokens[0])
        if (brackets := self._format.empty_list) and self._writer.open.answer_tokens == 1:
            prediction.last_resort = brackets[1] if self.tokens[-1] == brackets[0] else None
        return prediction

    def _split(self) -> Self:
        child = copy.copy(self)
        child.tokens = self.tokens.copy()
        child._writer = self._writer.copy()
        child._loops = self._loops and self._loops.copy()
        return child

    def _score_forced(self, prediction: Prediction) -> None:
        token = self.tokens[self.recorded]
        self._record(token, prediction, self._chooser.log_mass_of_forced(token, prediction))
        self._close_if_due()
        if self.stage is Stage.DONE:
            self._writer.commit(self.indexes)

    def _take(self, pick: Pick, prediction: Prediction) -> None:
        self._chooser, self._ending = pick.chooser, pick.ending
        if pick.prompt:
            self.tokens += pick.prompt
            self.recorded = len(self.tokens)
        elif self._think:
            self._reason(pick.token, self._think)
        elif prediction.healing and pick.token == prediction.healing.token:
            self.tokens.append(pick.token)
            self.recorded += 1
            self._writer.add_to_prompt(pick.token, prediction, pick.log_mass_allowed)
            self._begin_answer()
        else:
            self.tokens.append(pick.token)
            self._record(pick.token, prediction, pick.log_mass_allowed)
            if self.stage is Stage.ANSWER and not self._ending:
                self._run_ahead(prediction.steps(pick.token))
            if self._loops and self._loops.is_looping and not self._ending:
                self._ending, self._is_loop = Finish.LENGTH, True
        self._close_if_due()
        self._writer.commit(self.indexes)

    def _record(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        self.recorded += 1
        self._writer.add_answer(token, prediction, log_mass_allowed)
        if self._loops:
            self._loops.add(self._vocabulary.pieces[token])
        is_end = token in self._vocabulary.end_tokens and not self._reads_past_end
        if is_end or self._writer.answer.stopped:
            self._end(Finish.STOP)

    def _reason(self, token: int, think: Think) -> None:
        writer, gave_up = self._writer, token in self._vocabulary.end_tokens
        last_piece = self._vocabulary.pieces[self.tokens[-1]]
        starts_a_line = not writer.open.reasoning_tokens or last_piece.endswith(b"\n")
        exits = starts_a_line and token in think.exit_tokens
        if not (gave_up or exits):
            self.tokens.append(token)
            writer.add_reasoning(token)
        closed = exits or writer.reasoning.stopped or [token] == think.closer_tokens
        is_over = closed or gave_up or writer.open.reasoning_tokens == self._limit
        if is_over:
            writer.end_reasoning()
            writer.open.reasoning_cut = not (closed or gave_up)
            if not closed:
                closing = think.after_end if gave_up else think.after_cut
                self.tokens += closing or think.closer_tokens
            self.tokens += think.gap_tokens
        self.recorded = len(self.tokens)
        if is_over:
            reasoned = writer.open.reasoning_tokens
            inserted = len(self.tokens) - len(self._task.prompt.tokens) - reasoned
            self._think, self._limit = None, self._task.answer_limit(reasoned, inserted)
            self._move(Stage.ANSWER)
            self._begin_answer()

    def _begin_answer(self) -> None:
        self._chooser = self._chooser.begin_answer()
        if not (self.healing or self._ending):
            self._run_ahead([])

    def _run_ahead(self, picked: Sequence[int]) -> None:
        room = self.room
        try:
            forced, is_complete = self._chooser.run_ahead(picked, room)
        except MaskError as error:
            self._end(Finish.ERROR, str(error))
            return
        self.tokens += forced
        # An answer has at least one token: a format that allows only "" samples an end token.
        if is_complete and (forced or picked):
            last = self._vocabulary.pieces[self.tokens[-1]]
            is_open = self._format.may_be_chopped(last)
            if forced or not room or not is_open:  # Otherwise it samples an end token.
                self._ending = Finish.STOP
                self._looks_past_the_end = is_open and (not forced or last[-1:].isdigit())
        elif len(forced) == room:
            self._ending = Finish.LENGTH

    def _close_if_due(self) -> None:
        if self._ending and self.stage is Stage.ANSWER:
            self._move(Stage.CLOSING)
        is_scored = self.recorded == len(self.tokens) and not self._looks_past_the_end
        if self._ending and self.stage is Stage.CLOSING and is_scored:
            self._end(self._ending)

    def _end(self, finish: Finish, error: str = "") -> None:
        self._move(Stage.DONE)
        self._writer.end(finish, error, is_loop=self._is_loop and finish is Finish.LENGTH)
