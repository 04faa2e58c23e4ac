"""Who decides a branch's next token, and the chooser that does so by seeded draws."""

import copy
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from shortlist.constraints.timed import TimedMatcher
from shortlist.engine.prediction import Prediction
from shortlist.engine.sampler import Sampler
from shortlist.types.matcher import Matcher
from shortlist.types.request import Sampling
from shortlist.types.response import Finish


@dataclass(frozen=True)
class Pick:
    token: int
    log_mass_allowed: float
    chooser: "Chooser"
    """For the candidates that picked this token."""
    ending: Finish | None = None
    """If the chooser knows that this token is their last."""
    prompt: Sequence[int] = ()
    """If the token starts more of their own prompt: all of that. It is read, and not scored."""


class Chooser(Protocol):
    @property
    def indexes(self) -> Sequence[int]: ...

    def choose(self, prediction: Prediction) -> list[Pick]:
        """Divides the candidates by their next token. This chooser is spent afterwards."""

    def begin_answer(self) -> None:
        """Called at the start or after the reasoning, and again if healing changes nothing."""

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        """Moves past a pick and at most `room` forced tokens. Returns those, and if they end it."""

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        """Asked of each token that `run_ahead` gave, in order."""

    def scout(self) -> Matcher | None:
        """A matcher to try guesses on, if one binds the next token. No candidate depends on it."""

    def peek(self, draws: int) -> float | None:
        """The random number that follows so many draws, if one alone will pick that token."""


class Draws:
    """Candidates that share a sampler and a matcher. Only their random numbers are their own."""

    def __init__(
        self, members: Mapping[int, random.Random], sampler: Sampler, matcher: TimedMatcher | None
    ) -> None:
        self.indexes = list(members)
        self._members = members
        self._sampler = sampler
        self._matcher = matcher
        self._answering = False

    @classmethod
    def start(cls, seeds: Sequence[int], sampling: Sampling, matcher: Matcher | None) -> "Draws":
        members = {index: random.Random(seed) for index, seed in enumerate(seeds)}
        return cls(members, Sampler.start(sampling), TimedMatcher(matcher) if matcher else None)

    def choose(self, prediction: Prediction) -> list[Pick]:
        self._matcher = self._matcher.for_next_draw() if self._matcher else None
        binding = self._matcher if self._answering else None
        distribution = self._sampler.distribution(softmax := prediction.under(binding))
        groups: defaultdict[tuple[int, float], dict[int, random.Random]] = defaultdict(dict)
        for index, generator in self._members.items():
            groups[distribution.draw(generator.random())][index] = generator
        log_mass = prediction.log_mass_allowed(softmax) if binding else 0.0
        picks: list[Pick] = []
        for (token, probability), members in groups.items():
            matcher = self._matcher.copy() if picks and self._matcher else self._matcher
            chooser = Draws(members, self._sampler.after_draw(token, probability), matcher)
            chooser._answering = self._answering
            picks.append(Pick(token, log_mass, chooser))
        return picks

    def begin_answer(self) -> None:
        self._answering = True
        # An answer should repeat the conclusion of its reasoning, so the penalties start afresh.
        self._sampler = Sampler.start(self._sampler.settings)

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        if self._matcher is None:
            return [], False
        for token in picked:
            self._matcher.advance(token)
        forced = self._matcher.forced()[:room]
        for token in forced:
            self._matcher.advance(token)
        self._sampler = self._sampler.after_forced(forced)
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
