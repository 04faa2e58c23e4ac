"""Tells a value that the model ended from one that a bound chopped off."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from shortlist.types.answer import Answer, Verdict

_UPPER_BOUND = re.compile(r"\{(\d*), *\d+\}|~ *(\d+)\.\.\d+")
_MAX_LENGTH = re.compile(r'"maxLength"(?=\s*:\s*\d)')
_WORDY = re.compile(r"[^\W_]|\ufffd")  # That stands for part of a character.
_MORE_OF_A_NUMBER = re.compile(r"\d|[eE][\d+-]*\Z")
_MOST_TRIES = 16


class Wish(NamedTuple):
    """A token that the model wanted more than all that the mask allowed."""

    offset: int
    text: str


def without_upper_bounds(text: str) -> str:
    """For any of our notations. A fixed count, such as that of `\\d{4}`, is a format and stays."""
    text = _UPPER_BOUND.sub(lambda bound: f"{{{bound[1] or bound[2] or 0},}}", text)
    return _MAX_LENGTH.sub('"x-maxLength"', text)


def chops_a_number(answer: Answer, wishes: Sequence[Wish]) -> bool:
    ends = {leaf.end for leaf in answer.leaves if type(leaf.value) in (int, float)}
    return any(wish.offset in ends and _MORE_OF_A_NUMBER.match(wish.text) for wish in wishes)


def chops_a_word(
    text: str,
    answer: Answer,
    wishes: Sequence[Wish],
    bounded: Callable[[str], Verdict],
    unbounded: Callable[[str], Verdict],
) -> bool:
    """Whether the text would be valid with a wish granted, were it not for an upper bound."""
    values = [(leaf.start, leaf.end) for leaf in answer.leaves] or [(0, len(text))]
    granted = [
        text[: wish.offset] + wish.text + text[wish.offset :]
        for wish in wishes
        if _WORDY.search(wish.text) and any(start < wish.offset <= end for start, end in values)
    ]
    return any(
        isinstance(bounded(longer), str) and isinstance(unbounded(longer), Answer)
        for longer in granted[-_MOST_TRIES:]
    )
