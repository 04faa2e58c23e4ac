"""Measures loops. A sound text may well use a word again, so only verbatim runs count."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import regex

from shortlist.types.answer import Answer
from shortlist.words import words

DEGENERATE = 0.3
"""From this repetition up, a candidate counts as a loop."""

_LONG_RUN = 8
_RUN_BY_PERIOD = {1: 2, 2: 4, 3: 6} | {period: period for period in range(4, _LONG_RUN)}
"""Up to three words make a loop when said three times, and more when said twice."""
_LIST_NUMBER = regex.compile(r"(?m)^[ \t]*+\d++[.)](?!\d)")
_STUTTER = regex.compile(r"([\p{L}!?]{1,4}?)\1{3,}")
_LONG_STUTTER = 16
"""A shorter stutter is playful, as in "sooooooo good"."""
_WORDLIKE = regex.compile(r"[\p{L}\p{So}]")
"""Only words and emoji count, since numbers and operators repeat for good reasons."""


def repetition_of(answer: Answer, message: str) -> float:
    """A structured answer has the repetition of its worst string that the user did not write.

    A tool call that repeats an earlier one counts as a loop too.
    """
    if not answer.leaves:
        return repetition(str(answer.content))
    strings = (
        leaf.value for leaf in answer.leaves if isinstance(leaf.value, str) and not leaf.spans
    )
    shares = (share for text in strings if (share := repetition(text)) and text not in message)
    calls = answer.tool_calls
    return max([*shares, 1 - len(set(calls)) / len(calls) if calls else 0.0])


def repetition(text: str) -> float:
    """The share of the characters that only repeat a run of earlier words, or stutter."""
    text = _LIST_NUMBER.sub("", text.casefold())
    calm = _STUTTER.sub(lambda run: run[1] if len(run[0]) >= _LONG_STUTTER else run[0], text)
    units = [word for word in words(calm) if word[0].isalnum() or _WORDLIKE.match(word)]
    repeated = {*_in_short_loops(units), *_in_long_runs(units)}
    stuttered = len(text) - len(calm)
    looping = stuttered + sum(len(units[at]) for at in repeated if _WORDLIKE.match(units[at]))
    return looping / (stuttered + sum(map(len, units))) if looping else 0.0


def _in_short_loops(units: Sequence[str]) -> Iterator[int]:
    for period, shortest in _RUN_BY_PERIOD.items():
        start = period
        for is_same, run in groupby(a == b for a, b in zip(units[period:], units, strict=False)):
            end = start + len(list(run))
            if is_same and end - start >= shortest:
                yield from range(start, end)
            start = end


def _in_long_runs(units: Sequence[str]) -> Iterator[int]:
    firsts: dict[tuple[str, ...], int] = {}
    for at in range(len(units) - _LONG_RUN + 1):
        if firsts.setdefault(tuple(units[at : at + _LONG_RUN]), at) < at:
            yield from range(at, at + _LONG_RUN)
