"""Finds the values in an answer that the mask changed from what the model meant.

A mask can turn a wrong value into a valid one: under `"maximum": 20`, a model that is copying 120
has to stop after 12. The engine records a `Wish` wherever the model preferred one forbidden token
to all the allowed ones together. Most wishes are about layout, such as a line break between keys,
and change nothing. This module picks out those that would have given another value.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from os.path import commonprefix
from typing import NamedTuple

from shortlist.errors import shorten
from shortlist.types.answer import Answer, Change, Harm, Leaf, Verdict

_TRIAL_CHARACTERS = 100_000
"""How much other text may be verified to review one answer, since a verdict has a time limit."""
_TOO_MANY = Change(Harm.DOUBTFUL, "the constraint overruled the model too often to check it all")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_DIGITS = re.compile(r"[-+]?[\d.,]*\d")
_EXPONENT = re.compile(r"[eE][\d+-]*")
_THOUSANDS = re.compile(r",\d{3}")
_LEADING_ZERO = re.compile(r"-?0\d")
_END_OF_NUMBER = re.compile(r"\Z|\n| ?[^\s\d.,:_'/()-]")
"""Not a space or a mark that may stand between the digits of one number, as in 555-0100."""
_CLOSING_PUNCTUATION = re.compile(r"[.!?\n]*")


class Wish(NamedTuple):
    """The text that the model wanted to write at an offset in its answer. An end token is ""."""

    offset: int
    text: str


Verify = Callable[[str], Verdict]


def find_changes(
    text: str, answer: Answer, wishes: Sequence[Wish], verify: Verify, unbounded: Verify | None
) -> tuple[Change, ...]:
    """`unbounded` is the verdict without the constraint's bounds, if the constraint has any."""
    values = sorted(answer.leaves, key=lambda leaf: leaf.start) or [Leaf("", text, 0, len(text))]
    review = _Review(text, verify, unbounded)
    found: dict[tuple[str, Harm], Change] = {}
    for wish in _departures(text, wishes):
        if review.characters_tried > _TRIAL_CHARACTERS:
            return (*found.values(), _TOO_MANY)
        begun = bisect_right(values, wish.offset, key=lambda leaf: leaf.start)
        if begun and (change := review.change_to(leaf := values[begun - 1], wish)):
            found.setdefault((leaf.path, change.harm), change)
    return tuple(found.values())


def _departures(text: str, wishes: Sequence[Wish]) -> Iterator[Wish]:
    """Each wish, from the first character at which the answer differs from it."""
    for offset, wanted in wishes:
        same = len(commonprefix([wanted, text[offset : offset + len(wanted)]]))  # noqa: RUF071
        if same < len(wanted) or (not wanted and offset < len(text)):
            yield Wish(offset + same, wanted[same:])


class _Review:
    def __init__(self, text: str, verify: Verify, unbounded: Verify | None) -> None:
        self._text = text
        self._verify = verify
        self._unbounded = unbounded
        self.characters_tried = 0

    def change_to(self, leaf: Leaf, wish: Wish) -> Change | None:
        """`leaf` is the last value that starts at the wish or before it."""
        if wish.offset == leaf.start and wish.text.startswith("null") and leaf.path:
            return Change(Harm.DOUBTFUL, f"the model wanted null{_at(leaf)}, which is not allowed")
        if type(leaf.value) in (int, float) and (change := self._to_number(leaf, wish)):
            return change
        if isinstance(leaf.value, str) and (change := self._to_string(leaf, wish)):
            return change
        return self._to_list(leaf, wish)

    def _to_number(self, leaf: Leaf, wish: Wish) -> Change | None:
        text, written = self._text, self._text[leaf.start : leaf.end]
        if wish.offset > leaf.end:  # In `{"a": 1,200`, the comma was taken to end the value.
            is_grouped = wish.offset == leaf.end + 1 and text.startswith(', "', leaf.end)
            if is_grouped and wish.text[:1].isdigit():
                return _wrong_number(leaf, written, f"{written},{wish.text}...")
            return None
        is_at_end, wanted = wish.offset == leaf.end, wish.text
        begun = text[leaf.start : wish.offset]
        if begun and _EXPONENT.fullmatch(wanted):
            return _wrong_number(leaf, written, f"{begun}{wanted}...")
        if not begun and wanted == "-":
            return _wrong_number(leaf, written, "a negative number", self._cause(leaf, "-1")[0])
        if is_at_end and wanted == "." and leaf.end < len(text):  # At the end, it is a full stop.
            problem = f"the model began a fraction after {written}{_at(leaf)}, which is not allowed"
            return Change(Harm.CUT, problem)
        meant = _NUMBER.match(begun + (wanted[1:] if _THOUSANDS.match(wanted) else wanted))
        if not meant or _is_same_number(meant[0], written):
            return None
        if _LEADING_ZERO.match(meant[0]):
            return _wrong_number(leaf, written, meant[0], "a number cannot have a leading zero")
        cause, is_bound = self._cause(leaf, meant[0])
        if len(meant[0]) <= len(begun):  # The model wanted to end the number here.
            is_changed = is_bound or (not cause and bool(_END_OF_NUMBER.match(wanted)))
        elif cause and not is_bound and type(leaf.value) is type(_parsed(meant[0])):
            # Among listed values, the model is meant to take the likeliest that is allowed.
            return _cut(leaf, "number") if is_at_end else None
        else:
            is_changed = not written.startswith(meant[0])
        return _wrong_number(leaf, written, meant[0], cause) if is_changed else None

    def _to_string(self, leaf: Leaf, wish: Wish) -> Change | None:
        text, (offset, wanted) = self._text, wish
        is_bare = text[leaf.start : leaf.end] == leaf.value
        start, end = (leaf.start, leaf.end) if is_bare else (leaf.start + 1, leaf.end - 1)
        if not (start <= offset <= end and (is_bare or text[leaf.start] == text[end] == '"')):
            return None
        if wanted[:1] == text[end : end + 1]:  # The model wanted to end the text here.
            if offset < end and self._trial(text[:offset] + text[end:])[0]:
                so_far = shorten(text[start:offset], 40)
                problem = f"the model wanted to end the text{_at(leaf)} after {so_far!r}"
                return Change(Harm.DOUBTFUL, f"{problem}, and had to write more")
            return None
        is_digits = _DIGITS.fullmatch(text[start:end])
        if is_digits and start < offset < end and _END_OF_NUMBER.match(wanted):
            return _wrong_number(leaf, text[start:end], text[start:offset])
        is_number = is_digits and offset == end and wanted[:1].isdigit()
        if is_number or (self._unbounded and not _CLOSING_PUNCTUATION.fullmatch(wanted)):
            cause, is_bound = self._trial(text[:offset] + wanted + text[offset:])
            if is_number and is_bound:
                return _wrong_number(leaf, text[start:end], text[start:end] + wanted, cause)
            if is_number or is_bound:
                return _cut(leaf, "number" if is_number else "text")
        return None

    def _to_list(self, leaf: Leaf, wish: Wish) -> Change | None:
        text, (offset, wanted) = self._text, wish
        if offset < leaf.end or text[leaf.end : offset].strip("]}"):
            return None
        if text.startswith("]", offset) and wanted in (",", ", "):
            problem = f"a bound ended the list after {leaf.path}, and the model had more to add"
            return Change(Harm.DOUBTFUL, problem)
        if text.startswith(",", offset) and wanted.startswith("]") and _is_in_list(leaf):
            problem = f"the model wanted to end the list after {leaf.path}, and had to add more"
            return Change(Harm.DOUBTFUL, problem)
        return None

    def _cause(self, leaf: Leaf, number: str) -> tuple[str, bool]:
        return self._trial(self._text[: leaf.start] + number + self._text[leaf.end :])

    def _trial(self, text: str) -> tuple[str, bool]:
        """Why another text would be invalid, or "", and whether a bound is the cause."""
        self.characters_tried += len(text)
        if isinstance(verdict := self._verify(text), Answer):
            return "", False
        return verdict, bool(self._unbounded and self._unbounded(text) != verdict)


def _wrong_number(leaf: Leaf, written: str, meant: str, cause: str = "") -> Change:
    problem = f"the model was writing {meant}{_at(leaf)}, and the constraint made it {written}"
    return Change(Harm.WRONG, f"{problem}: {cause}" if cause else problem)


def _cut(leaf: Leaf, noun: str) -> Change:
    problem = f"the constraint cut the {noun}{_at(leaf)} short while the model was still writing"
    return Change(Harm.CUT, problem)


def _at(leaf: Leaf) -> str:
    return f" at {shorten(leaf.path)}" if leaf.path else ""


def _is_in_list(leaf: Leaf) -> bool:
    return any(part.isdigit() for part in leaf.path.split("/"))


def _parsed(number: str) -> int | float:
    return int(number) if number.lstrip("-").isdigit() else float(number)


def _is_same_number(one: str, other: str) -> bool:
    """Decimals beyond a double's precision make no difference, but the digits of an integer do."""
    if isinstance(_parsed(one), int):
        return Decimal(one) == Decimal(other)
    return float(one) == float(other)
