"""An automaton for a quotation's patterns and length, over the characters of one source.

No mask library can say whether some later word of the source will complete a match.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shortlist.constraints.pattern import for_mask, full_matcher
from shortlist.errors import MaskError

DEAD, START = 0, 1
_MOST_POSITIONS = _MOST_STATES = 4096
_REPEATS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ANCHORS = {"^": "^", r"\A": "^", "$": "$", r"\z": "$"}
_MATCHED = -1


@dataclass(frozen=True)
class Demands:
    """What a verbatim string must satisfy besides being a quotation."""

    patterns: tuple[str, ...] = ()
    shortest: int = 1
    longest: int | None = None


class _Fragment(NamedTuple):
    """Part of a pattern, with the positions that can start and end it as bit sets."""

    may_be_empty: bool = True
    first: int = 0
    last: int = 0


class _Search:
    """Glushkov's automaton for a pattern that may match anywhere. A state is a set of positions.

    Raises MaskError for a pattern that is not regular, or is too large.
    """

    def __init__(self, pattern: str) -> None:
        self._tokens = [*for_mask(pattern), ")"]
        self._at = 0
        self._atoms: dict[str, int] = {}
        """The positions at which each one-character pattern stands."""
        self._follow: list[int] = []
        self._whole = self._alternatives()
        self._tests: list[tuple[Callable[[str], bool], int]] = [
            (full_matcher(atom), positions)
            for atom, positions in self._atoms.items()
            if atom not in "^$"
        ]
        self.start = _MATCHED if self._whole.may_be_empty else self._past("^", 0)

    def positions(self, character: str) -> int:
        return sum(positions for matches, positions in self._tests if matches(character))

    def step(self, state: int, positions: int) -> int:
        if state == _MATCHED:
            return state
        state = (
            reduce(or_, (self._follow[at] for at in _bits(state)), self._whole.first) & positions
        )
        return _MATCHED if state & self._whole.last else state

    def accepts(self, state: int) -> bool:
        return self._past("$", state) == _MATCHED

    def _past(self, anchor: str, state: int) -> int:
        """The state after an anchor. An anchor takes no character, so the old positions remain."""
        while state != (grown := state | self.step(state, self._atoms.get(anchor, 0))):
            state = grown
        return state

    def _alternatives(self) -> _Fragment:
        options = [_Fragment()]
        while (token := self._tokens[self._at]) != ")":
            if token == "|":
                options.append(_Fragment())
                self._at += 1
            else:
                options[-1] = self._join(options[-1], self._repeated())
        self._at += 1
        return _Fragment(*(reduce(or_, column) for column in zip(*options, strict=True)))

    def _repeated(self) -> _Fragment:
        start, copies = self._at, [self._atom()]
        if not (counts := _counts(self._tokens[self._at])):
            return copies[0]
        (fewest, most), end = counts, self._at + 1
        for _ in range(min(most or fewest, _MOST_POSITIONS + 1) - 1):
            self._at = start
            copies.append(self._atom())
        self._at = end
        if most is None:
            self._join(copies[-1], copies[-1])
        rest = _Fragment()
        for copy in reversed(copies[fewest:most]):
            rest = self._join(copy, rest)._replace(may_be_empty=True)
        return reduce(self._join, [*copies[:fewest], rest])

    def _atom(self) -> _Fragment:
        token = self._tokens[self._at]
        self._at += 1
        if re.fullmatch(r"\((\?:|\?P?<\w+>)?", token):
            return self._alternatives()
        if (
            re.match(r"\(|\\[bBk1-9]", token)
            or _counts(token)
            or len(self._follow) > _MOST_POSITIONS
        ):
            raise MaskError(f"no automaton can follow {token}")
        token, position = _ANCHORS.get(token, token), 1 << len(self._follow)
        self._atoms[token] = self._atoms.get(token, 0) | position
        self._follow.append(0)
        return _Fragment(False, position, position)

    def _join(self, left: _Fragment, right: _Fragment) -> _Fragment:
        for position in _bits(left.last):
            self._follow[position] |= right.first
        return _Fragment(
            left.may_be_empty and right.may_be_empty,
            left.first | right.first * left.may_be_empty,
            right.last | left.last * right.may_be_empty,
        )


def can_follow(pattern: str) -> bool:
    try:
        _Search(pattern)
    except (MaskError, RecursionError):
        return False
    return True


class Automaton:
    """A DFA for all the demands but `longest`. If it would be too large, it accepts any text."""

    def __init__(self, demands: Demands, alphabet: Sequence[str]) -> None:
        searches = [_Search(pattern) for pattern in demands.patterns]
        kinds: dict[tuple[int, ...], int] = {}
        positions = (
            tuple(search.positions(character) for search in searches) for character in alphabet
        )
        self.columns = np.array([kinds.setdefault(each, len(kinds)) for each in positions])
        """The column of `moves` for each character of the alphabet."""
        moves, accepting = _determinize(searches, list(kinds), demands.shortest)
        if len(moves) > _MOST_STATES:
            moves, accepting = _determinize([], [()] * len(kinds), 1)
        self.moves: NDArray[np.intp] = np.array(moves)
        self.accepting = np.array(accepting)


def _determinize(
    searches: Sequence[_Search], kinds: Sequence[tuple[int, ...]], shortest: int
) -> tuple[list[list[int]], list[bool]]:
    moves, accepting = [[DEAD] * len(kinds)], [False]
    states = [(0, *(search.start for search in searches))]
    numbers = {states[0]: START}
    for length, *sets in states:
        accepting.append(length == shortest and all(map(_Search.accepts, searches, sets)))
        moves.append([])
        for kind in kinds:
            state = (min(length + 1, shortest), *map(_Search.step, searches, sets, kind))
            if state not in numbers and len(states) < _MOST_STATES:
                states.append(state)
                numbers[state] = len(states)
            moves[-1].append(numbers.get(state, DEAD))
    return moves, accepting


def _counts(token: str) -> tuple[int, int | None] | None:
    if counted := re.fullmatch(r"\{(\d+)(,?)(\d*)\}\??", token):
        fewest, comma, most = counted.groups()
        return int(fewest), int(most) if most else None if comma else int(fewest)
    return _REPEATS.get(token[0])


def _bits(number: int) -> Iterator[int]:
    while number:
        yield (highest := number.bit_length() - 1)
        number ^= 1 << highest
