"""The token tree, which branches write and which the rounds walk at the stopping rule's pace.

A branch may grow the tree past its order: on a guess, or to free its sequence for another branch.
The rule and the stream see only the walk, so neither load nor drafting changes what is pruned or
what the caller is told.
"""

import copy
import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from shortlist.engine.sampler import Prediction
from shortlist.engine.task import FinishedBranch, Order, Overruled, StoppingRule, Task
from shortlist.engine.text import Stops, TextStream
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.answer import Answer
from shortlist.types.response import Candidate, Delta, Finish, Scores, Token, perplexity

_LOG_OF_HALF = math.log(0.5)


@dataclass(eq=False, slots=True)
class Segment:
    """A node of the tree: any forced tokens, and then one draw. Load never changes its extent."""

    indexes: Sequence[int]
    tokens: list[Token] = field(default_factory=list)
    overruled: list[Overruled] = field(default_factory=list)
    text: str = ""
    reasoning: str = ""
    held_back: tuple[str, str] = ("", "")
    """The text and the reasoning still to be released if the branch were dropped here."""
    finish: Finish | None = None
    error: str = ""
    is_loop: bool = False

    # These are totals from the root.
    reasoning_cut: bool = False
    answer_tokens: int = 0
    reasoning_tokens: int = 0
    logprob: float = 0.0
    certainty: float = 0.0
    log_mass_allowed: float = 0.0

    children: list["Segment"] = field(default_factory=list)
    """One per token that its candidates drew next. Empty until they have drawn."""
    guessed_tokens: int = 0
    """How many of the tokens that led to its children were evaluated as guesses."""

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
    """Fills the `open` segment a token at a time, and then commits it as a child of `tip`."""

    def __init__(self, tip: Segment, task: Task, vocabulary: Vocabulary) -> None:
        self.tip = tip
        self.open = tip.sequel()
        self.answer = TextStream(task.format.stop)
        self.reasoning = TextStream(Stops([task.think.closer] if task.think else []))
        self._pieces = vocabulary.pieces
        self._name = vocabulary.name
        self._spelled_out = task.format.spelled_out
        self._top_logprobs = task.top_logprobs
        self._is_masked = task.format.matcher is not None
        self._texts: list[str] = []
        """The parts of the open segment's text."""
        self._owed = 0.0, 0.0
        """A logprob and an allowed mass that have no token of their own, and go to the next."""

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.open = replace(
            self.open, tokens=[*self.open.tokens], overruled=[*self.open.overruled], children=[]
        )
        twin._texts = self._texts.copy()
        twin.answer = copy.copy(self.answer)
        twin.reasoning = copy.copy(self.reasoning)
        return twin

    def add_reasoning(self, token: int) -> None:
        self.open.reasoning_tokens += 1
        self.open.reasoning += self.reasoning.add(token, self._pieces[token])

    def end_reasoning(self) -> None:
        self.open.reasoning += self.reasoning.close()

    def add_to_prompt(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        """Takes a healed prompt's own last token. Its logprob counts, as a replacement's would."""
        self._owed = prediction.logprob(token), log_mass_allowed
        self.open.log_mass_allowed += log_mass_allowed

    def add_answer(self, token: int, prediction: Prediction, log_mass_allowed: float) -> None:
        segment, (owed, owed_mass), self._owed = self.open, self._owed, (0.0, 0.0)
        piece_of = prediction.healing.rest if prediction.healing else self._piece
        likeliest = tuple(
            Token(other, piece_of(other), owed + prediction.logprob(other), name=self._name(other))
            for other in prediction.likeliest(self._top_logprobs)
        )
        self.note_overruled(prediction, log_mass_allowed)
        logprob = owed + prediction.logprob(token)
        name, log_mass = self._name(token), owed_mass + log_mass_allowed
        segment.tokens.append(Token(token, piece_of(token), logprob, likeliest, name, log_mass))
        self._texts.append(self.answer.add(token, piece_of(token)))
        segment.answer_tokens += 1
        segment.logprob += logprob
        segment.certainty += prediction.certainty
        segment.log_mass_allowed += log_mass_allowed

    def note_overruled(self, prediction: Prediction, log_mass_allowed: float) -> None:
        """Records the likeliest token, if it outweighs all the tokens that the mask allowed."""
        if self._is_masked and log_mass_allowed < _LOG_OF_HALF:
            [favourite] = prediction.likeliest(1)
            if prediction.logprob(favourite) > log_mass_allowed:
                piece_of = prediction.healing.rest if prediction.healing else self._piece
                self.open.overruled.append(Overruled(self.open.answer_tokens, piece_of(favourite)))

    def _piece(self, token: int) -> bytes:
        return self._pieces[token] or self._spelled_out.get(token, b"")

    def end(self, finish: Finish, error: str, *, is_loop: bool) -> None:
        self.end_reasoning()
        self._texts.append(self.answer.close())
        self.open.finish, self.open.error, self.open.is_loop = finish, error, is_loop

    def commit(self, indexes: Sequence[int]) -> None:
        self.open.indexes = indexes
        self.open.text, self._texts = "".join(self._texts), []
        self.open.held_back = self.answer.held_back, self.reasoning.held_back
        self.tip.children.append(self.open)
        self.tip, self.open = self.open, self.open.sequel()


@dataclass(eq=False, slots=True)
class Transcript:
    """One path down the tree, as far as the stopping rule and the stream have seen it."""

    tip: Segment
    tokens: list[Token] = field(default_factory=list)
    overruled: list[Overruled] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    reasonings: list[str] = field(default_factory=list)

    @property
    def indexes(self) -> Sequence[int]:
        return self.tip.indexes

    @property
    def logprob(self) -> float:
        return self.tip.logprob

    def copy(self) -> "Transcript":
        return Transcript(
            self.tip, self.tokens[:], self.overruled[:], self.texts[:], self.reasonings[:]
        )

    def extend(self, segment: Segment) -> Self:
        self.tip = segment
        self.tokens += segment.tokens
        self.overruled += segment.overruled
        self.texts.append(segment.text)
        self.reasonings.append(segment.reasoning)
        return self

    def finished(self, finish: Finish, *, is_late: bool) -> FinishedBranch:
        tip, count = self.tip, max(1, len(self.tokens))
        return FinishedBranch(
            indexes=tip.indexes,
            text="".join(self.texts),
            reasoning="".join(self.reasonings),
            finish=finish,
            error=tip.error,
            is_late=is_late,
            is_loop=tip.is_loop,
            reasoning_tokens=tip.reasoning_tokens,
            reasoning_cut=tip.reasoning_cut,
            tokens=tuple(self.tokens),
            overruled=tuple(self.overruled),
            scores=Scores(
                logprob=tip.logprob,
                perplexity=perplexity(tip.logprob, count),
                self_certainty=tip.certainty / count,
                constraint_logprob=tip.log_mass_allowed,
            ),
        )


class Rounds:
    def __init__(self, root: Segment, task: Task) -> None:
        self.accepted_tokens = 0
        """The guessed tokens that the walk has turned out to need."""
        self._rule = task.rule
        self._stream = task.stream
        self._held = [Transcript(root)] if task.rule else []
        self._ordered = [] if task.rule else [(Transcript(root), Order.FINISH)]
        self._unverified = 0

    @property
    def is_over(self) -> bool:
        return not (self._held or self._ordered)

    def awaited(self) -> set[Segment]:
        """The tips that must grow before the round can end."""
        return {transcript.tip for transcript, _ in self._ordered}

    def on_verdict(self, candidate: Candidate, answer: Answer | None) -> None:
        if self._rule and candidate.finish_reason is not Finish.PRUNED:
            self._unverified -= 1
            self._rule.on_verdict(candidate, answer)

    def catch_up(self) -> Iterator[Delta | FinishedBranch]:
        """Walks as far as the tree and the verdicts allow."""
        yield from self._carry_out_orders()
        # A round that began on whichever verdicts had arrived would not replay.
        while self._rule and self._held and not (self._ordered or self._unverified):
            yield from self._begin_round(self._rule)
            yield from self._carry_out_orders()

    def expire(self) -> Iterator[Delta | FinishedBranch]:
        """Drops every branch that the walk has not followed to its end."""
        live = [*self._held, *(transcript for transcript, _ in self._ordered)]
        self._held, self._ordered = [], []
        for transcript in live:
            yield from self._report(transcript.extend(_dropping(transcript.tip)), is_late=True)

    def _begin_round(self, rule: StoppingRule) -> Iterator[Delta | FinishedBranch]:
        live = sorted(self._held, key=lambda transcript: transcript.indexes[0])
        self._held = []
        for transcript, order in zip(live, rule.on_round(live), strict=True):
            if order is Order.HOLD:
                self._held.append(transcript)
            elif order is Order.DROP:
                yield from self._report(transcript.extend(_dropping(transcript.tip)))
            else:
                self._ordered.append((transcript, order))
        if len(self._held) == len(live):
            raise RuntimeError("the stopping rule holds every branch")

    def _carry_out_orders(self) -> Iterator[Delta | FinishedBranch]:
        orders, self._ordered = deque(self._ordered), []
        while orders:
            transcript, order = orders.popleft()
            if not transcript.tip.children:
                self._ordered.append((transcript, order))
                continue
            self.accepted_tokens += transcript.tip.guessed_tokens
            *others, last = transcript.tip.children
            for grown in [
                *(transcript.copy().extend(each) for each in others),
                transcript.extend(last),
            ]:
                yield from self._report(grown)
                if grown.tip.finish:
                    self._unverified += len(grown.indexes)
                elif order is Order.FINISH:
                    orders.append((grown, order))
                else:
                    self._held.append(grown)

    def _report(
        self, transcript: Transcript, *, is_late: bool = False
    ) -> Iterator[Delta | FinishedBranch]:
        tip = transcript.tip
        if self._stream and (tip.text or tip.reasoning):
            for index in tip.indexes:
                yield Delta(index, tip.text, tip.reasoning, (), tip.logprob, tip.answer_tokens)
        if tip.finish:
            yield transcript.finished(tip.finish, is_late=is_late)


def _dropping(tip: Segment) -> Segment:
    last = tip.sequel()
    last.text, last.reasoning = tip.held_back
    last.finish = Finish.PRUNED
    return last
