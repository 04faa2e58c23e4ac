"""Fills a step's spare rows with guesses at the next tokens, where they are likely to pay.

Every token is still drawn as it would be without them. A guessed row is kept only if the draw turns
out to be its token, and so it can save a step but never change an output.
"""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from shortlist.engine.branch import Branch
from shortlist.engine.guesser import Guess, Guesser
from shortlist.engine.lookup import MATCH_LENGTHS
from shortlist.engine.task import Task
from shortlist.errors import LimitExceeded, MaskError
from shortlist.model.protocol import StepCost
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.matcher import Matcher

_MOST_GUESSED_ROWS = 32
_MARGIN = 1.2  # A guess that would only break even is not worth the errors in its estimate.
_STILL_WANTED = 0.9
"""Under pruning, the chance that a branch is still worth its rows one draw later."""
_PROMPT_STANDS = 0.9
"""The chance that healing leaves a prompt as it was."""
_TIME_FOR_GUESSING = 0.005
"""The share of a step that guessing may take, beyond the time that it has saved."""


class SpareRows:
    """A right guess saves its branch a pass over the weights. A wrong one wastes its rows."""

    def __init__(self, rows: int, branches: int, cost: StepCost) -> None:
        self.saving = cost.a_pass / branches
        """The branches of a step share its pass, so in a crowd few guesses pay."""
        self._left = min(rows, _MOST_GUESSED_ROWS)
        self._a_row = cost.a_row

    def would_pay(self, rows: int, chance: float) -> bool:
        waste = (1 - chance) * rows * self._a_row
        return rows <= self._left and chance * self.saving > _MARGIN * waste

    def take(self, rows: int) -> None:
        self._left -= rows


@dataclass
class Draft:
    tokens: list[int] = field(default_factory=list)
    """To evaluate after the branch's own: each guess, and the tokens that it would force."""
    guesses: dict[int, Guess] = field(default_factory=dict)
    """By place. The last may have been given no row, and is there to learn from."""


class Drafter:
    def __init__(self, task: Task, vocabulary: Vocabulary) -> None:
        self._guesser = Guesser(task, vocabulary)
        self._pieces = vocabulary.pieces
        self._still_wanted = _STILL_WANTED if task.rule.prunes else 1.0
        self._saving = 0.0
        self._credit: float | None = None
        """Seconds that it may spend. This is what stops it where masks are slow."""

    def draft(self, branch: Branch, chance: float, spare: SpareRows) -> Draft:
        """`chance` is that the branch's next draw is wanted at all."""
        draft, self._saving = Draft(), spare.saving
        credit = spare.saving / 2 if self._credit is None else self._credit
        deadline = time.perf_counter() + credit + _TIME_FOR_GUESSING * spare.saving
        # If the draw goes that way too, it will meet the same.
        with suppress(MaskError, LimitExceeded):
            self._extend(draft, branch, chance, spare, deadline)
        self._credit = deadline - time.perf_counter()
        return draft

    def learn(self, draft: Draft, lengths: Mapping[Branch, int]) -> None:
        """Takes the branches that came of it, each with how many tokens it has evaluated."""
        assert self._credit is not None
        kept = max(lengths.values())
        for place, guess in draft.guesses.items():
            if place <= kept:
                drawn = (b.tokens[place : place + 1] for b in lengths if lengths[b] >= place)
                self._guesser.learn(guess, was_right=[guess.token] in drawn)
                self._credit += self._saving * (place < kept)

    def _extend(
        self, draft: Draft, branch: Branch, chance: float, spare: SpareRows, deadline: float
    ) -> None:
        if healing := branch.healing:
            run = _rows_for(healing.token, branch.scout(), branch.room - 1)
            if spare.would_pay(len(run), chance * _PROMPT_STANDS):
                spare.take(len(run))
                draft.tokens += run
            return
        if (room := branch.room - 1) < 1 or time.perf_counter() > deadline:
            return
        self._guesser.read(branch)
        scout, recent = branch.scout(), branch.tokens[-MATCH_LENGTHS[-1] :]
        while time.perf_counter() < deadline and not (scout and scout.is_complete()):
            mask = scout.allowed() if scout else None
            peek = partial(branch.peek, len(draft.guesses))
            if not (guess := self._guesser.guess(recent + draft.tokens, mask, peek)):
                return
            draft.guesses[len(branch.tokens) + len(draft.tokens)] = guess
            chance *= self._guesser.chance(guess) * self._still_wanted
            if not (self._pieces[guess.token] and spare.would_pay(1, chance)):
                return
            if scout:
                scout.advance(guess.token)
            run = _rows_for(guess.token, scout, room)
            if len(draft.tokens) + len(run) > room or not spare.would_pay(len(run), chance):
                return
            spare.take(len(run))
            draft.tokens += run


def _rows_for(token: int, scout: Matcher | None, room: int) -> list[int]:
    """The token, and those that a scout past it is forced through. An answer's last needs none."""
    if scout is None:
        return [token]
    forced = scout.forced()[:room]
    for each in forced:
        scout.advance(each)
    return [token, *forced][: -1 if scout.is_complete() else None]
