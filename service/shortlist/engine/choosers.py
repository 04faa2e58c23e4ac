"""A chooser decides a branch's next token: by seeded draws, or by following given tokens.

Given candidates walk a trie through the same branches as samples, so their common prefixes are
evaluated once.
"""

import copy
import random
from array import array
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Protocol, Self

from shortlist.constraints.timed import TimedMatcher
from shortlist.engine.sampler import Prediction, Sampler, SamplerSettings
from shortlist.engine.task import (
    AnswerFormat,
    Given,
    Sample,
    ScoreEndings,
    ScoreOptions,
    ScoreTexts,
    Task,
)
from shortlist.errors import MaskError
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import Matcher, allows
from shortlist.types.response import Finish

_MASKS_PER_STEP = 8
"""Per branch of a given text. They share one draw's time limit, so no step can last long."""

_Rest = Mapping[int, Given]
"""The tokens that are left of each given candidate, by index."""


@dataclass(frozen=True)
class Pick:
    token: int
    log_mass_allowed: float
    chooser: "Chooser"
    """The chooser of the candidates that picked this token."""
    ending: Finish | None = None
    """Set if the chooser knows that this token is their last."""
    prompt: Sequence[int] = ()
    """Set if the token starts a continuation of the prompt, which is read and not scored."""


class Chooser(Protocol):
    @property
    def indexes(self) -> Sequence[int]: ...

    def choose(self, prediction: Prediction) -> list[Pick]:
        """Divides the candidates by their next token. This chooser is spent afterwards."""

    def begin_answer(self) -> "Chooser":
        """The answer's chooser. Called as the answer begins, and again after healing."""

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        """Moves past a pick and at most `room` forced tokens.

        Returns the forced tokens, and whether the answer is complete after them.
        """

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        """The log probability that the mask allowed at each token from `run_ahead`, in order."""

    def scout(self) -> Matcher | None:
        """A throwaway copy of the matcher to try draft tokens on, if a mask applies."""

    def peek(self, draws: int) -> float | None:
        """The random number after so many draws, if a single number will pick that token."""


class Draws:
    """Sampled candidates. They share a sampler and a matcher, and each has its own seed."""

    def __init__(
        self, members: Mapping[int, random.Random], sampler: Sampler, matcher: TimedMatcher | None
    ) -> None:
        self.indexes = list(members)
        self._members = members
        self._sampler = sampler
        self._matcher = matcher
        self._answering = False

    @classmethod
    def start(
        cls, seeds: Sequence[int], sampling: SamplerSettings, matcher: Matcher | None
    ) -> "Draws":
        members = {index: random.Random(seed) for index, seed in enumerate(seeds)}
        return cls(members, Sampler(sampling), TimedMatcher(matcher) if matcher else None)

    def choose(self, prediction: Prediction) -> list[Pick]:
        self._matcher = self._matcher.for_next_draw() if self._matcher else None
        binding = self._matcher if self._answering else None
        softmax = prediction.under(binding)
        distribution = self._sampler.distribution(prediction.to_draw_from(softmax))
        groups: defaultdict[tuple[int, float], dict[int, random.Random]] = defaultdict(dict)
        for index, generator in self._members.items():
            groups[distribution.draw(generator.random())][index] = generator
        log_mass = prediction.log_mass_allowed(softmax) if binding else 0.0
        picks: list[Pick] = []
        for (token, probability), members in groups.items():
            matcher = self._matcher.copy() if picks and self._matcher else self._matcher
            sampler = self._sampler.copy() if len(groups) > 1 else self._sampler
            sampler.note_draw(token, probability)
            chooser = Draws(members, sampler, matcher)
            chooser._answering = self._answering
            picks.append(Pick(token, log_mass, chooser))
        return picks

    def begin_answer(self) -> Chooser:
        self._answering = True
        # An answer should repeat the conclusion of its reasoning, so the penalties start afresh.
        self._sampler = Sampler(self._sampler.settings)
        return self

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        if self._matcher is None:
            return [], False
        for token in picked:
            self._matcher.advance(token)
        forced = self._matcher.forced()[:room]
        for token in forced:
            self._matcher.advance(token)
        self._sampler.count(forced)
        return forced, self._matcher.is_complete()

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        return prediction.logprob(token)

    def scout(self) -> Matcher | None:
        return self._matcher.untimed_copy() if self._matcher and self._answering else None

    def peek(self, draws: int) -> float | None:
        if len(self._members) > 1 or not self._sampler.settings.temperature:
            return None
        generator = copy.copy(self._members[self.indexes[0]])
        return [generator.random() for _ in range(draws + 1)][-1]


class _Undrawn:
    """Defaults for the choosers of given tokens, which offer the drafter nothing."""

    def begin_answer(self) -> Self:
        return self

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        return prediction.logprob(token)

    def scout(self) -> None:
        return None

    def peek(self, draws: int) -> None:
        return None


class Options(_Undrawn):
    """Scores options. At each position, the mask allows the next token of every option."""

    def __init__(self, rest: _Rest) -> None:
        self.indexes = list(rest)
        self._rest = rest

    def choose(self, prediction: Prediction) -> list[Pick]:
        groups: defaultdict[tuple[int, bool], dict[int, Given]] = defaultdict(dict)
        for index, given in self._rest.items():
            is_ending = not given.tokens
            after = Given(given.tokens[1:], () if is_ending else given.endings)
            groups[_next(given, prediction), is_ending][index] = after
        log_mass = prediction.log_mass([*dict.fromkeys(token for token, _ in groups)])
        return [Pick(token, log_mass, Options(rest)) for (token, _), rest in groups.items()]

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        shared = _shared(self._rest, room)
        self._rest = _past(self._rest, len(shared))
        return shared, not any(given.length for given in self._rest.values())


@dataclass(frozen=True)
class _Guide:
    """Follows given tokens through a mask, as if they were drawn, until one of them leaves it."""

    matcher: TimedMatcher | None = None
    forced: Sequence[int] = ()
    """Forced tokens that the matcher has already moved past."""

    @classmethod
    def at(cls, matcher: TimedMatcher) -> "_Guide":
        with suppress(MaskError):  # The verdict, and not the mask, says whether a text is valid.
            for token in (forced := matcher.forced()):
                matcher.advance(token)
            return cls(matcher, forced)
        return cls()

    @property
    def is_complete(self) -> bool:
        return bool(self.matcher and not self.forced and self.matcher.is_complete())

    def for_next_draw(self) -> "_Guide":
        return replace(self, matcher=self.matcher and self.matcher.for_next_draw())

    def log_mass(self, prediction: Prediction) -> float:
        if self.forced:
            return prediction.logprob(self.forced[0])
        with suppress(MaskError):
            if self.matcher:
                return prediction.log_mass_allowed(prediction.under(self.matcher))
        return 0.0

    def after(self, token: int, prediction: Prediction) -> "_Guide":
        if self.forced:
            return replace(self, forced=self.forced[1:]) if token == self.forced[0] else _Guide()
        with suppress(MaskError):
            if self.matcher and (prediction.healing or allows(self.matcher.allowed(), token)):
                matcher = self.matcher.copy()
                for step in prediction.steps(token):
                    matcher.advance(step)
                return _Guide.at(matcher)
        return _Guide()


class Texts(_Undrawn):
    """Gives each text the scores and the ending of a candidate that had drawn its tokens."""

    def __init__(
        self, rest: _Rest, guide: _Guide, format: AnswerFormat, pieces: Sequence[bytes]
    ) -> None:
        self.indexes = list(rest)
        self._rest = rest
        self._guide = guide
        self._format = format
        self._pieces = pieces

    @classmethod
    def start(cls, task: Task, pieces: Sequence[bytes]) -> "Texts":
        matcher = TimedMatcher(task.format.matcher) if task.format.matcher else None
        guide = _Guide.at(matcher) if matcher and not task.prompt.healing else _Guide(matcher)
        return cls(_rest_of(task.given), guide, task.format, pieces)

    def choose(self, prediction: Prediction) -> list[Pick]:
        groups: defaultdict[tuple[int, int], dict[int, Given]] = defaultdict(dict)
        for index, given in self._rest.items():
            groups[_next(given, prediction), min(len(given.tokens), 2)][index] = given
        self._guide = self._guide.for_next_draw()
        log_mass, picks = self._guide.log_mass(prediction), []
        for (token, left), rest in groups.items():
            guide = self._guide.after(token, prediction) if left else _Guide()
            chooser = Texts(_past(rest, 1), guide, self._format, self._pieces)
            ending = self._ending(token, next(iter(rest.values())), guide) if left == 1 else None
            picks.append(Pick(token, log_mass, chooser, ending))
        return picks

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        """Stops before any text's last token, since only a pick can end a branch."""
        most = min(len(given.tokens) for given in self._rest.values()) - 1
        if self._guide.matcher:
            most, self._guide = min(most, _MASKS_PER_STEP - 1), self._guide.for_next_draw()
        shared = _shared(self._rest, max(0, most))
        self._rest = _past(self._rest, len(shared))
        return shared, False

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        log_mass = self._guide.log_mass(prediction)
        self._guide = self._guide.after(token, prediction)
        return log_mass

    def _ending(self, last: int, given: Given, beyond: _Guide) -> Finish | None:
        """How a text ends at its last token, or None if an ending is still to be scored."""
        if not given.endings:
            return Finish.STOP if beyond.is_complete else Finish.LENGTH
        is_open = not self._guide.forced and self._format.may_be_chopped(self._pieces[last])
        return Finish.STOP if beyond.is_complete and not is_open else None


class Endings(_Undrawn):
    """Reads each continuation as prompt, and then scores its endings as a mask."""

    def __init__(self, rest: _Rest) -> None:
        self.indexes = list(rest)
        self._rest = rest

    def choose(self, prediction: Prediction) -> list[Pick]:
        groups: defaultdict[int, dict[int, Given]] = defaultdict(dict)
        picks = []
        for index, given in self._rest.items():
            if given.tokens:
                groups[given.tokens[0]][index] = given
            else:
                log_mass, alone = prediction.log_mass(given.endings), {index: given}
                picks.append(Pick(_next(given, prediction), log_mass, Endings(alone), Finish.STOP))
        for token, rest in groups.items():
            prompt = _shared(rest)
            picks.append(Pick(token, 0.0, Endings(_past(rest, len(prompt))), prompt=prompt))
        return picks

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        return [], False


class SharedReasoning(_Undrawn):
    """Samples one reasoning for all the candidates, and then hands them to their scorer."""

    def __init__(self, draws: Chooser, scorer: Chooser) -> None:
        self.indexes = scorer.indexes
        self._draws = draws
        self._scorer = scorer

    def choose(self, prediction: Prediction) -> list[Pick]:
        [pick] = self._draws.choose(prediction)
        return [replace(pick, chooser=SharedReasoning(pick.chooser, self._scorer))]

    def begin_answer(self) -> Chooser:  # type: ignore[override]
        return self._scorer

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        return [], False


def chooser_for(task: Task, vocabulary: Vocabulary) -> Chooser:
    scorer: Chooser
    match task.answer:
        case Sample():
            return Draws.start(task.seeds, task.sampling, task.format.matcher)
        case ScoreOptions(options):
            scorer = Options(_rest_of(options))
        case ScoreTexts():
            scorer = Texts.start(task, vocabulary.pieces)
        case ScoreEndings(continuations):
            scorer = Endings(_rest_of(continuations))
    if task.think:
        return SharedReasoning(Draws.start(task.seeds[:1], task.sampling, None), scorer)
    return scorer


def _rest_of(candidates: Sequence[Given]) -> _Rest:
    """The tokens become memory views, which `_past` can slice without copying."""
    views = (Given(memoryview(array("i", tokens)), endings) for tokens, endings in candidates)
    return dict(enumerate(views))


def _next(given: Given, prediction: Prediction) -> int:
    return given.tokens[0] if given.tokens else max(given.endings, key=prediction.logprob)


def _shared(rest: _Rest, most: int | None = None) -> list[int]:
    columns = zip(*(given.tokens[:most] for given in rest.values()), strict=False)
    return [column[0] for column in takewhile(lambda c: len(set(c)) == 1, columns)]


def _past(rest: _Rest, count: int) -> _Rest:
    return {index: Given(given.tokens[count:], given.endings) for index, given in rest.items()}
