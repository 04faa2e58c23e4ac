"""Choosers for candidates whose tokens are given: options, supplied texts, and judges' prompts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile

from shortlist.constraints.timed import TimedMatcher
from shortlist.engine.choosers import Pick
from shortlist.engine.prediction import Prediction
from shortlist.engine.task import Given, Task
from shortlist.errors import MaskError
from shortlist.types.matcher import allows
from shortlist.types.response import Finish

_MASKS_A_STEP = 8
"""For one branch. They share the time limit of a draw, so that no step can last long."""

_Rest = Mapping[int, Given]
"""What is left of each candidate, by index."""


class _Undrawn:
    """There is nothing to guess at."""

    def begin_answer(self) -> None:
        pass

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        return prediction.logprob(token)

    def scout(self) -> None:
        return None

    def peek(self, draws: int) -> None:
        return None


class Options(_Undrawn):
    """The options are their own mask."""

    def __init__(self, rest: _Rest) -> None:
        self.indexes = list(rest)
        self._rest = rest

    def choose(self, prediction: Prediction) -> list[Pick]:
        groups: defaultdict[int, dict[int, Given]] = defaultdict(dict)
        for index, given in self._rest.items():
            groups[_next(given, prediction)][index] = given
        log_mass = prediction.log_mass(list(groups))
        return [Pick(token, log_mass, Options(_past(rest, 1))) for token, rest in groups.items()]

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        shared = _shared(self._rest, room)
        self._rest = _past(self._rest, len(shared))
        return shared, False


@dataclass(frozen=True)
class _Guide:
    """Follows given tokens through a mask, as if they were drawn, until one of them leaves it."""

    matcher: TimedMatcher | None = None
    forced: Sequence[int] = ()
    """The matcher is already past these."""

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
    """Each gets the scores, and the ending, of a candidate that had drawn its tokens."""

    def __init__(self, rest: _Rest, guide: _Guide, task: Task, pieces: Sequence[bytes]) -> None:
        self.indexes = list(rest)
        self._rest = rest
        self._guide = guide
        self._task = task
        self._pieces = pieces

    @classmethod
    def start(cls, task: Task, pieces: Sequence[bytes]) -> "Texts":
        matcher = TimedMatcher(task.matcher) if task.matcher else None
        guide = _Guide.at(matcher) if matcher and not task.healing else _Guide(matcher)
        return cls(dict(enumerate(task.texts)), guide, task, pieces)

    def choose(self, prediction: Prediction) -> list[Pick]:
        groups: defaultdict[tuple[int, int], dict[int, Given]] = defaultdict(dict)
        for index, given in self._rest.items():
            groups[_next(given, prediction), min(len(given.tokens), 2)][index] = given
        self._guide = self._guide.for_next_draw()
        log_mass, picks = self._guide.log_mass(prediction), []
        for (token, left), rest in groups.items():
            guide = self._guide.after(token, prediction) if left else _Guide()
            chooser = Texts(_past(rest, 1), guide, self._task, self._pieces)
            ending = self._ending(token, next(iter(rest.values())), guide) if left == 1 else None
            picks.append(Pick(token, log_mass, chooser, ending))
        return picks

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        """Stops short of any last token, since only a pick can end a branch."""
        most = min(len(given.tokens) for given in self._rest.values()) - 1
        if self._guide.matcher:
            most, self._guide = min(most, _MASKS_A_STEP - 1), self._guide.for_next_draw()
        shared = _shared(self._rest, max(0, most))
        self._rest = _past(self._rest, len(shared))
        return shared, False

    def log_mass_of_forced(self, token: int, prediction: Prediction) -> float:
        log_mass = self._guide.log_mass(prediction)
        self._guide = self._guide.after(token, prediction)
        return log_mass

    def _ending(self, last: int, given: Given, beyond: _Guide) -> Finish | None:
        """None if one of its endings is still to be scored."""
        if not given.endings:
            return Finish.STOP if beyond.is_complete else Finish.LENGTH
        is_open = not self._guide.forced and self._task.may_be_chopped(self._pieces[last])
        return Finish.STOP if beyond.is_complete and not is_open else None


class Questions(_Undrawn):
    """The tokens are the rest of a prompt, and the endings are all that the mask then allows."""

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
                picks.append(
                    Pick(_next(given, prediction), log_mass, Questions(alone), Finish.STOP)
                )
        for token, rest in groups.items():
            prompt = _shared(rest)
            picks.append(Pick(token, 0.0, Questions(_past(rest, len(prompt))), prompt=prompt))
        return picks

    def run_ahead(self, picked: Sequence[int], room: int) -> tuple[list[int], bool]:
        return [], False


def _next(given: Given, prediction: Prediction) -> int:
    return given.tokens[0] if given.tokens else max(given.endings, key=prediction.logprob)


def _shared(rest: _Rest, most: int | None = None) -> list[int]:
    columns = zip(*(given.tokens[:most] for given in rest.values()), strict=False)
    return [column[0] for column in takewhile(lambda c: len(set(c)) == 1, columns)]


def _past(rest: _Rest, count: int) -> _Rest:
    return {index: Given(given.tokens[count:], given.endings) for index, given in rest.items()}
