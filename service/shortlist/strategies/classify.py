"""Scores the options of a list of choices in several wordings, and takes the mean.

The model is first asked as if the message were a question. If it would hardly ever answer with one
of the options, the message is a text to classify, and the model is asked for its category. A model
leans to some names whatever the text, such as the short or common ones, so that leaning is taken
out. prompt/choosing.py has the wordings, and docs/quality.md the measurements.
"""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from shortlist.constraints.kinds import Choices
from shortlist.engine.task import AnswerFormat, FinishedBranch, ScoreOptions
from shortlist.errors import ContextExceeded
from shortlist.prompt.choosing import (
    Wording,
    Wordings,
    can_be_reworded,
    described,
    plain_names,
    without_text,
)
from shortlist.request import Request
from shortlist.runtime.caches import Logprobs
from shortlist.runtime.context import CallContext
from shortlist.runtime.model import Prepared, ServedModel
from shortlist.scoring.select import Selector
from shortlist.scoring.stopping import LikelyOptions
from shortlist.strategies.contest import Contest
from shortlist.types.constraint import Outline
from shortlist.types.response import Delta, Finish, Result

_QUESTION_LOGPROB = -4.0
"""A message is a question if the options together are at least this likely as its answer."""
_LEANING_IN_QUESTIONS, _LEANING_IN_TEXTS = 0.4, 0.8
"""The share of the leaning that is taken out. All of it would favour long and rare names."""
_NATS_PER_COSINE = 7.0
"""What an encoder adds to an option's logprob, for a text that means the same as the option."""


class Worded(NamedTuple):
    choices: Choices
    names: Sequence[str]
    """The options as the model sees them."""
    as_question: Sequence[Wording]
    as_text: Sequence[Wording]


async def worded(request: Request, model: ServedModel) -> Worded | None:
    """None if the options are to be scored as they are written, or if no wording has room."""
    choices = request.constraint
    if not (isinstance(choices, Choices) and can_be_reworded(request, choices)):
        return None

    def build() -> Worded:
        names = plain_names(choices.options, request.question.text)
        wordings = Wordings(request, choices, names, model.prompts)
        return Worded(choices, names, wordings.as_question(), wordings.as_text())

    with suppress(ContextExceeded):
        return await model.tokenizing(build, request.characters + len(choices.listing))
    return None


async def classify(
    request: Request, asked: Worded, selector: Selector, call: CallContext
) -> Result:
    fitted, options = asked.as_text[0]
    format, outline = AnswerFormat(), Outline()
    prepared = Prepared(request, None, None, outline, None, fitted, format, fitted.warnings)
    contest = await Contest.open(call, prepared, selector, ScoreOptions(options))
    contest.start(len(options))
    tally = await _as_question(request, asked, selector, call)
    tally = tally or await _as_text(request, asked, selector, call)
    if call.streams:
        call.emit(*(Delta(index, option) for index, option in enumerate(asked.choices.options)))
    await contest.check([*tally.branches(asked.choices.options)])
    return await contest.conclude()


async def _as_question(
    request: Request, asked: Worded, selector: Selector, call: CallContext
) -> "_Tally | None":
    """None if the message is no question, which the first token mostly shows."""
    first, *others = asked.as_question
    tally = _Tally(call, selector, request, asked.as_question)
    await tally.add(first, floor=_QUESTION_LOGPROB)
    if tally.log_total < _QUESTION_LOGPROB:
        return None
    leanings = await _leanings(request, asked, Wordings.as_question, call)
    tally.take_out(_LEANING_IN_QUESTIONS * next(leanings))
    for wording in others:
        await tally.add(wording, _LEANING_IN_QUESTIONS * next(leanings))
    return tally


async def _as_text(
    request: Request, asked: Worded, selector: Selector, call: CallContext
) -> "_Tally":
    tally = _Tally(call, selector, request, asked.as_text)
    leanings = await _leanings(request, asked, Wordings.as_text, call)
    if (encoder := call.team.encoder) is not None:
        cosines = await call.cosines(request.question.text, described(asked.choices, asked.names))
        if cosines is not None:
            tally.favour(_NATS_PER_COSINE * cosines / encoder.spread)
    for wording in asked.as_text:
        await tally.add(wording, _LEANING_IN_TEXTS * next(leanings))
    return tally


async def _leanings(
    request: Request, asked: Worded, way: Callable[[Wordings], list[Wording]], call: CallContext
) -> Iterator[Logprobs]:
    """For each wording in turn. It is zero where there was no time or no room to measure it."""
    blank, model, choices = without_text(request), call.model, asked.choices

    async def wordings() -> list[Wording]:
        build = partial(way, Wordings(blank, choices, asked.names, model.prompts))
        with suppress(ContextExceeded):
            return await model.tokenizing(build, blank.characters + len(choices.listing))
        return []

    facts = way.__name__, blank.prompt, blank.date, blank.template_arguments, choices, asked.names
    measured = await call.leanings(hashlib.sha256(repr(facts).encode()).digest(), wordings)
    return chain(measured, repeat(np.zeros(len(choices.options))))


class _Tally:
    """The options' logprobs, summed over the wordings so far."""

    def __init__(
        self, call: CallContext, selector: Selector, request: Request, wordings: Sequence[Wording]
    ) -> None:
        self._call = call
        self._top = selector.options_to_keep
        self._top_logprobs = request.top_logprobs
        self._planned, self._added = len(wordings), 0
        self._sums = np.zeros(len(wordings[0].options))
        self._favours = np.zeros(len(self._sums))
        self._alive = list(range(len(self._sums)))
        """The options that every wording has scored to their end."""
        self._latest: dict[int, FinishedBranch] = {}

    @property
    def log_total(self) -> float:
        return float(np.logaddexp.reduce(self._sums[self._alive]))

    def take_out(self, leaning: Logprobs) -> None:
        self._sums -= leaning

    def favour(self, nats: Logprobs) -> None:
        """Adds to each option's mean over the wordings."""
        self._favours = nats

    async def add(
        self, wording: Wording, leaning: Logprobs | float = 0.0, floor: float = -math.inf
    ) -> None:
        """A later wording that the time budget cuts short counts for no option."""
        if not (alive := self._alive):
            return
        head_starts = (self._sums - leaning)[alive]
        hopes = head_starts + self._planned * self._favours[alive]
        rule = LikelyOptions(self._top, hopes.tolist(), self._planned, floor)
        options = [wording.options[index] for index in alive]
        prompt = wording.fitted.prompt
        branches = await self._call.score_options(prompt, options, rule, self._top_logprobs)
        if self._added and any(branch.is_late for branch in branches):
            return
        self._added += 1
        self._sums[alive] = head_starts + [branch.scores.logprob for branch in branches]
        self._latest |= zip(alive, branches, strict=True)
        self._alive = [at for at in alive if self._latest[at].finish is not Finish.PRUNED]

    def branches(self, options: Sequence[str]) -> Iterator[FinishedBranch]:
        """Each has the caller's spelling, and its logprob among the options."""
        means = self._sums / self._added + self._favours
        logprobs = means - np.logaddexp.reduce(means[self._alive])
        for index, option in enumerate(options):
            branch = replace(self._latest[index], indexes=[index], text=option)
            if branch.finish is not Finish.PRUNED:
                scores = branch.scores.with_logprob(float(logprobs[index]), len(branch.tokens))
                branch = replace(branch, finish=Finish.STOP, scores=scores)
            yield branch
