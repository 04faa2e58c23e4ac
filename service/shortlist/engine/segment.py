"""The token tree as it is handed from a branch, which writes it, to the rounds, which read it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from shortlist.engine.prediction import Prediction
from shortlist.engine.task import Overruled, Task
from shortlist.engine.text import Stops, TextStream
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.response import Finish, Token

_LOG_OF_HALF = math.log(0.5)


@dataclass(eq=False, slots=True)
class Segment:
    """Any forced tokens, and then one draw. Where it ends depends on the task alone."""

    indexes: Sequence[int]
    tokens: tuple[Token, ...] = ()
    overruled: tuple[Overruled, ...] = ()
    text: str = ""
    reasoning: str = ""
    held_back: tuple[str, str] = ("", "")
    """The text and the reasoning that would follow, were it dropped here."""
    finish: Finish | None = None
    error: str = ""

    # These count from the root.
    reasoning_cut: bool = False
    answer_tokens: int = 0
    reasoning_tokens: int = 0
    logprob: float = 0.0
    certainty: float = 0.0
    log_mass_allowed: float = 0.0

    children: list["Segment"] = field(default_factory=list)
    """One for each token that its candidates drew next. Empty until they have."""
    guessed_rows: int = 0
    """The rows behind those children that were evaluated as guesses."""

    def sequel(self) -> "Segment":
        return Segment(
            self.indexes,
            reasoning_cut=self.reasoning_cut,
            answer_tokens=self.answer_tokens,
            reasoning_tokens=self.reasoning_tokens,
            logprob=self.logprob,
            certainty=self.certainty,
            log_mass_allowed=self.log_mass_allowed,
        )


class SegmentWriter:
    """Fills `open` a token at a time, and then hangs it on `tip`."""

    def __init__(self, tip: Segment, task: Task, vocabulary: Vocabulary) -> None:
        self.tip = tip
        self.open = tip.sequel()
        self.answer = TextStream(task.stop)
        self.reasoning = TextStream(Stops([task.thinking.closer] if task.thinking else []))
        self._pieces = vocabulary.pieces
        self._name = vocabulary.name
        self._spelled_out = task.spelled_out
        self._top_logprobs = task.top_logprobs
        self._is_masked = task.matcher is not None
        self._owed = 0.0
        """A logprob that has no token of its own, and goes to the next."""

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.open = copy.copy(self.open)
        twin.open.children = []
        twin.answer = copy.copy(self.answer)
        twin.reasoning = copy.copy(self.reasoning)
        return twin

    def add_reasoning(self, token: int) -> None:
        self.open.reasoning_tokens += 1
        self.open.reasoning += self.reasoning.add(token, self._pieces[token])

    def end_reasoning(self) -> None:
        self.open.reasoning += self.reasoning.close()

    def add_to_prompt(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        """For a healed prompt's own last token. An answer that replaces it pays for that too."""
        self._owed = prediction.logprob(token)
        self.open.log_mass_allowed += log_mass_allowed

    def add_answer(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        segment, owed, self._owed = self.open, self._owed, 0.0
        piece_of = prediction.healing.rest if prediction.healing else self._piece
        likeliest = tuple(
            Token(other, piece_of(other), owed + prediction.logprob(other), name=self._name(other))
            for other in prediction.likeliest(self._top_logprobs)
        )
        self.note_wish(prediction, log_mass_allowed)
        logprob = owed + prediction.logprob(token)
        segment.tokens += (Token(token, piece_of(token), logprob, likeliest, self._name(token)),)
        segment.text += self.answer.add(token, piece_of(token))
        segment.answer_tokens += 1
        segment.logprob += logprob
        segment.certainty += prediction.certainty
        segment.log_mass_allowed += log_mass_allowed

    def note_wish(self, prediction: Prediction, log_mass_allowed: float) -> None:
        """Records the model's favourite, if it outweighs all that the mask allowed."""
        if self._is_masked and log_mass_allowed < _LOG_OF_HALF:
            [favourite] = prediction.likeliest(1)
            if prediction.logprob(favourite) > log_mass_allowed:
                piece_of = prediction.healing.rest if prediction.healing else self._piece
                self.open.overruled += (Overruled(self.open.answer_tokens, piece_of(favourite)),)

    def _piece(self, token: int) -> bytes:
        return self._pieces[token] or self._spelled_out.get(token, b"")

    def end(self, finish: Finish, error: str) -> None:
        self.end_reasoning()
        self.open.text += self.answer.close()
        self.open.finish, self.open.error = finish, error

    def commit(self, indexes: Sequence[int]) -> None:
        self.open.indexes = indexes
        self.open.held_back = self.answer.held_back, self.reasoning.held_back
        self.tip.children.append(self.open)
        self.tip, self.open = self.open, self.open.sequel()
