"""Finds the values in an answer that the mask changed from what the model meant.

A mask can turn a wrong value into a valid one: under `"maximum": 20`, a model that is copying 120
has to stop after 12. The engine records each place where the model preferred one forbidden token
to all the allowed ones together, which we call a wish. Most wishes are about layout, such as a line
break between keys. This module picks out those that would have given another value.
"""

import codecs
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import accumulate
from os.path import commonprefix
from typing import NamedTuple

from shortlist.constraints.constraint import Malformed, Verify
from shortlist.errors import shorten
from shortlist.types.answer import Answer, Change, Harm, Leaf

_TRIAL_CHARACTERS = 100_000
"""How many characters of trial texts one answer may cost, since a verdict has a time limit."""
_SHOWN = 40
_TOO_MANY = Change(Harm.DOUBTFUL, "the constraint overruled the model too often to check it all")
_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+-]?\d+)?")
_DIGITS = re.compile(r"[-+]?[\d.,]*\d")
_EXPONENT = re.compile(r"[eE][\d+-]*")
_THOUSANDS = re.compile(r",\d{3}")
_LEADING_ZERO = re.compile(r"-?0\d")
_END_OF_NUMBER = re.compile(r"\Z|\n| ?[^\s\d.,:_'/()-]")
"""Text that surely ends a number. Spaces and some marks may not, as in 555-0100."""
_BETWEEN_DIGITS = " .,:/()-"
_DECIMALS = re.compile(r"\d\.\d+\Z")
_ADDS_NOTHING = re.compile(r"([.:]0+)?")
_GROUP_MARKS = tuple("/:.-")
_END_OF_GROUP = re.compile(r"\d+[/:.-]")
_CLOSING_PUNCTUATION = re.compile(r"[.!?\n]*")

_LONGEST_NUMBER = 40
_MOST_ALIKE = 16
_LAST_DIGITS = re.compile(r"(?<![\d.])\d+\Z")
_NEXT_DIGITS = re.compile(r"\d{1,18}")
_FIRST_GROUP = re.compile(r"(?<![\d.])\d{1,2},\Z")
_RESTS = {".": r"\.\d+", ",": r",\d{3}(?!\d)", "0": r"0+[1-9]\d*"}
"""By ambiguous token, how a number would continue from it: 2.5, 1,200 and 007."""


class Wish(NamedTuple):
    """The text that the model wanted to write at an offset in its answer. An end token is ""."""

    offset: int
    text: str
    is_copied: bool = False
    """Whether the wish continues a number that is in the prompt."""


class WishReader:
    """Turns the forbidden tokens that the model preferred into wishes.

    One token may not show what was meant: after `2`, a `.` may end a sentence or begin `2.5`. A
    model mostly copies such numbers from the prompt, so the prompt's numbers decide.
    """

    def __init__(self, prompt: str) -> None:
        self._prompt = prompt

    def read(
        self, text: str, pieces: Iterable[bytes], overruled: Iterable[tuple[int, bytes]]
    ) -> tuple[Wish, ...]:
        """`pieces` are the text's tokens. `overruled` has the index and piece of each wish."""
        decode = codecs.getincrementaldecoder("utf-8")("ignore").decode
        offsets = [*accumulate((len(decode(piece)) for piece in pieces), initial=0)]
        return tuple(
            self._wish(text, offsets[at], piece.decode(errors="replace")) for at, piece in overruled
        )

    def _wish(self, text: str, offset: int, token: str) -> Wish:
        start = max(0, offset - _LONGEST_NUMBER)
        if digits := _LAST_DIGITS.search(text, start, offset):
            if token in _RESTS and (rest := self._rest(digits[0], token, _RESTS[token])):
                return Wish(offset, rest, is_copied=True)
            is_copied = token.isdecimal() and bool(self._rest(digits[0], token, r"\d"))
            return Wish(offset, token, is_copied)
        if token.isdecimal() and (group := _FIRST_GROUP.search(text, start, offset)):
            rest = self._rest(group[0], token, r"\d{3}(?!\d)")  # In `[1,`, the comma was allowed.
            return Wish(offset - 1, rest, is_copied=True) if rest else Wish(offset, token)
        if token == "0" and (written := _NEXT_DIGITS.match(text, offset)):
            # The model was copying 09:30, and 9 is all that it meant.
            return Wish(offset, self._rest("0", written[0], rf"{written[0]}(?!\d)") or token)
        return Wish(offset, token)

    def _rest(self, begun: str, wanted: str, pattern: str) -> str:
        """The rest of a prompt's number that starts `begun + wanted`, as far as `pattern` goes."""
        first = bisect_left(self._numbers, begun + wanted)
        for number in self._numbers[first : first + _MOST_ALIKE]:
            found = re.match(pattern, number[len(begun) :])
            if found and number.startswith(begun + wanted):
                return found[0]
        return ""

    @cached_property
    def _numbers(self) -> list[str]:
        """The prompt's numbers, sorted. `4,120` is listed as one number and as two."""
        whole = re.findall(r"\d+(?:[.,]\d+)+", self._prompt)
        return sorted({*whole, *re.findall(r"\d+", self._prompt)})


def find_changes(
    text: str, answer: Answer, wishes: Sequence[Wish], verify: Verify, unbounded: Verify | None
) -> tuple[Change, ...]:
    """`unbounded` verifies without the constraint's bounds. It is None if there are none."""
    values = sorted(answer.leaves, key=lambda leaf: leaf.start) or [Leaf("", text, 0, len(text))]
    review = _Review(text, values, verify, unbounded)
    found: dict[tuple[str, Harm], Change] = {}
    for wish in _departures(text, wishes):
        if review.characters_tried > _TRIAL_CHARACTERS:
            return (*found.values(), _TOO_MANY)
        begun = bisect_right(values, wish.offset, key=lambda leaf: leaf.start)
        if begun and (change := review.change_to(leaf := values[begun - 1], wish)):
            found.setdefault((leaf.path, change.harm), change._replace(path=leaf.path))
    return tuple(found.values())


def _departures(text: str, wishes: Sequence[Wish]) -> Iterator[Wish]:
    """Each wish, from the first character at which the answer differs from it."""
    for offset, wanted, is_copied in wishes:
        same = len(commonprefix([wanted, text[offset : offset + len(wanted)]]))  # noqa: RUF071
        if same < len(wanted) or (not wanted and offset < len(text)):
            yield Wish(offset + same, wanted[same:], is_copied)


class _Split(NamedTuple):
    """A wish within a value. The model had `begun` it and `wanted` more; `rest` came instead."""

    leaf: Leaf
    offset: int
    begun: str
    wanted: str
    rest: str
    is_copied: bool

    @property
    def written(self) -> str:
        return self.begun + self.rest

    @property
    def meant(self) -> str:
        return self.begun + self.wanted


class _Trial(NamedTuple):
    """The verdict on a text that the model might have written instead."""

    cause: str
    """Why the text is invalid, or "" if it is valid."""
    is_bound: bool

    @property
    def is_repeat(self) -> bool:
        return "uniqueItems fails" in self.cause


class _Review:
    def __init__(
        self, text: str, values: Sequence[Leaf], verify: Verify, unbounded: Verify | None
    ) -> None:
        self._text = text
        self._items = defaultdict[str, list[Leaf]](list)
        """The values that are items of a list, by the list's path."""
        for leaf in filter(_is_item, values):
            self._items[leaf.path.rpartition("/")[0]].append(leaf)
        self._replaces_a_repeat: set[str] = set()
        self._verify = verify
        self._unbounded = unbounded
        self.characters_tried = 0

    def change_to(self, leaf: Leaf, wish: Wish) -> Change | None:
        """`leaf` is the last value that starts at the wish or before it."""
        text, (offset, wanted, is_copied) = self._text, wish
        if leaf.path in self._replaces_a_repeat:  # The model never meant the rest of this value.
            return self._to_list(leaf, wish)
        if change := self._to_repeat(leaf, wish):
            self._replaces_a_repeat.add(leaf.path)
            return change
        if offset == leaf.start and wanted.startswith("null") and leaf.path:
            return Change(Harm.DOUBTFUL, f"the model wanted null{_at(leaf)}, which is not allowed")
        is_number, is_text = type(leaf.value) in (int, float), isinstance(leaf.value, str)
        is_quoted = is_text and text[leaf.start : leaf.end] != leaf.value
        start, end = leaf.start + is_quoted, leaf.end - is_quoted
        split = _Split(leaf, offset, text[start:offset], wanted, text[offset:end], is_copied)
        change = None
        if is_number:
            change = self._to_number(split) if offset <= end else _to_grouped_number(split, end)
        elif is_text and start <= offset <= end:
            change = self._to_text(split, is_quoted=is_quoted)
        return change or self._to_list(leaf, wish)

    def _to_repeat(self, leaf: Leaf, wish: Wish) -> Change | None:
        """The change to an item that the model meant as a repeat, which `uniqueItems` forbids."""
        if not (wish.text and wish.offset <= leaf.end and _is_item(leaf)):
            return None
        meant = self._text[leaf.start : wish.offset] + wish.text
        items = self._items[leaf.path.rpartition("/")[0]]
        earlier = (self._spelling(item) for item in items if item.start < leaf.start)
        repeats = (
            e for e in earlier if e.startswith(meant) or meant.startswith((f"{e},", f"{e}]"))
        )
        if not ((repeat := next(repeats, "")) and self._trial_of(leaf, repeat).is_repeat):
            return None
        repeat, written = shorten(repeat, _SHOWN), shorten(self._spelling(leaf), _SHOWN)
        problem = f"the model was repeating {repeat}{_at(leaf)}, and uniqueItems made it {written}"
        problem += "; the list ends there" * (leaf is items[-1])
        return Change(Harm.DOUBTFUL, problem, is_filler=True)

    def _to_number(self, split: _Split) -> Change | None:
        leaf, _, begun, wanted, rest, is_copied = split
        written = split.written
        if begun and _EXPONENT.fullmatch(wanted):
            return _wrong(leaf, written, f"{split.meant}...")
        if split.meant == "-":
            return _wrong(leaf, written, "a negative number")
        if wanted == "." and not rest and leaf.end < len(self._text):  # At the end, a full stop.
            problem = f"the model began a fraction after {written}{_at(leaf)}, which is not allowed"
            return Change(Harm.CUT, problem)
        found = _NUMBER.match(begun + (wanted[1:] if _THOUSANDS.match(wanted) else wanted))
        if not found or _is_same_number(meant := found[0], written):
            return None
        if _moves_the_point(split):
            return _diverted(leaf, written, split.meant)
        if _LEADING_ZERO.match(meant):
            return _wrong(leaf, written, meant, "a number cannot have a leading zero")
        cause, is_bound = self._trial_of(leaf, meant)
        is_listed = cause and not is_bound and type(leaf.value) is type(_parsed(meant))
        if len(meant) <= len(begun):  # The model wanted to end the number here.
            is_changed = is_bound or (not cause and bool(_END_OF_NUMBER.match(wanted)))
        elif is_listed and rest:  # Steering to the likeliest listed value is intended.
            return _diverted(leaf, written, meant)
        elif is_listed and not is_copied:
            return _cut(leaf, "number")
        else:
            is_changed = not written.startswith(meant)
        return _wrong(leaf, written, meant, cause) if is_changed else None

    def _to_text(self, split: _Split, *, is_quoted: bool) -> Change | None:
        leaf, offset, begun, wanted, rest, _ = split
        is_digits = bool(_DIGITS.fullmatch(split.written))
        if begun[-1:].isdigit() and rest[:1].isdigit():
            if is_digits and _END_OF_NUMBER.match(wanted):
                return self._kept_going(split) or _wrong(leaf, split.written, begun)
            if wanted.startswith(_GROUP_MARKS) and _END_OF_GROUP.match(rest):
                return _wrong(leaf, split.written, split.meant)  # As when 7:30 becomes 73:30.
        if _is_respelled(split):
            return None
        if begun[-1:].isdigit() and wanted[:1].isdigit() and not rest[:1].isdigit():
            return self._to_digits(split)
        if wanted[:1] == self._text[(end := offset + len(rest)) : end + 1]:  # That would end it.
            return self._kept_going(split)
        swaps_a_digit = wanted[:1].isdigit() and rest[:1].isdigit()
        if is_digits and swaps_a_digit:
            return _diverted(leaf, split.written, split.meant)
        only_closes = _CLOSING_PUNCTUATION.fullmatch(wanted) and not (is_quoted and rest)
        if only_closes or not (is_quoted or self._unbounded):
            return None
        cause, is_bound = self._trial_with(split)
        if is_bound:
            return _cut(leaf, "text")
        # A constraint may choose how a text starts, its spaces, and the words of a quotation.
        matters = swaps_a_digit or (begun and wanted.strip() and not leaf.spans)
        if matters and rest and isinstance(cause, Malformed):
            return _diverted(leaf, split.written, split.meant)
        return None

    def _to_digits(self, split: _Split) -> Change:
        """The change to digits in a string, which the mask ended while the model was adding one.

        If no bound ended them and the model was making the number up, the shorter one may do.
        """
        cause, is_bound = self._trial_with(split)
        if (is_bound or split.is_copied) and not _DECIMALS.search(split.begun[-_SHOWN:]):
            return _wrong(split.leaf, split.written, split.meant, cause)
        return _cut(split.leaf, "number")

    def _kept_going(self, split: _Split) -> Change | None:
        """The change to a string that the model wanted to end. None if it was allowed to."""
        without_rest = self._text[: split.offset] + self._text[split.offset + len(split.rest) :]
        if _ADDS_NOTHING.fullmatch(split.rest) or not self._trial(without_rest).cause:
            return None
        where = f"{_at(split.leaf)} after {shorten(split.begun, _SHOWN)!r}"
        return Change(
            Harm.DOUBTFUL, f"the model wanted to end the text{where}, and had to write more"
        )

    def _to_list(self, leaf: Leaf, wish: Wish) -> Change | None:
        text, (offset, wanted, _) = self._text, wish
        if offset < leaf.end or text[leaf.end : offset].strip("]}"):
            return None
        if text.startswith("]", offset) and wanted in (",", ", "):
            again = self._spelling(leaf)
            if offset == leaf.end and self._trial_of(leaf, f"{again}, {again}").is_repeat:
                return None  # No bound ended it: every value is in the list.
            problem = f"a bound ended the list after {leaf.path}, and the model had more to add"
            return Change(Harm.DOUBTFUL, problem)
        if text.startswith(",", offset) and wanted.startswith("]") and _is_in_list(leaf):
            problem = f"the model wanted to end the list after {leaf.path}, and had to add more"
            return Change(Harm.DOUBTFUL, problem)
        return None

    def _spelling(self, leaf: Leaf) -> str:
        return self._text[leaf.start : leaf.end]

    def _trial_of(self, leaf: Leaf, value: str) -> _Trial:
        return self._trial(self._text[: leaf.start] + value + self._text[leaf.end :])

    def _trial_with(self, split: _Split) -> _Trial:
        return self._trial(self._text[: split.offset] + split.wanted + self._text[split.offset :])

    def _trial(self, text: str) -> _Trial:
        self.characters_tried += len(text)
        if isinstance(verdict := self._verify(text), Answer):
            return _Trial("", is_bound=False)
        return _Trial(verdict, is_bound=bool(self._unbounded and self._unbounded(text) != verdict))


def _moves_the_point(split: _Split) -> bool:
    """Whether 25% became 0.25, or $19.99 became 1999. Only the caller knows if that is right."""
    if split.begun:
        digits = split.meant.replace(".", "")
        return (
            split.wanted.startswith(".") and bool(split.rest) and split.written.startswith(digits)
        )
    return split.rest.startswith("0.") and split.rest.lstrip("0.").startswith(split.wanted)


def _is_respelled(split: _Split) -> bool:
    """Whether the text goes on as the model wanted, but for case, a zero or a mark among digits."""
    wanted, rest = split.wanted.casefold(), split.rest.casefold()
    if split.begun[-1:].isdigit():  # 555-0100 for 5550100, or the other way round.
        if wanted[:1].isdigit():
            return not rest[:1].isdigit() and rest.lstrip(_BETWEEN_DIGITS).startswith(wanted[0])
        if wanted and rest[:1].isdigit() and not wanted.strip(_BETWEEN_DIGITS):
            return "." not in wanted
    return bool(wanted) and rest.startswith((wanted, f"0{wanted}"))


def _to_grouped_number(split: _Split, end: int) -> Change | None:
    """In `{"a": 1,200`, the mask takes the comma to end the value. In a list, so may the model."""
    has_mark = split.offset == end + 1 and split.begun.endswith((",", "."))
    if has_mark and split.wanted[:1].isdigit() and not _is_item(split.leaf):
        return _wrong(split.leaf, split.begun[:-1], f"{split.meant}...")
    return None


def _wrong(leaf: Leaf, written: str, meant: str, cause: str = "") -> Change:
    problem = _diverted(leaf, written, meant).message
    return Change(Harm.WRONG, f"{problem}: {cause}" if cause else problem)


def _diverted(leaf: Leaf, written: str, meant: str) -> Change:
    meant, written = shorten(meant, _SHOWN), shorten(written, _SHOWN)
    problem = f"the model was writing {meant}{_at(leaf)}, and the constraint made it {written}"
    return Change(Harm.DOUBTFUL, problem)


def _cut(leaf: Leaf, noun: str) -> Change:
    problem = f"the constraint cut the {noun}{_at(leaf)} short while the model was still writing"
    return Change(Harm.CUT, problem)


def _at(leaf: Leaf) -> str:
    return f" at {shorten(leaf.path)}" if leaf.path else ""


def _is_item(leaf: Leaf) -> bool:
    return leaf.path.rpartition("/")[2].isdigit()


def _is_in_list(leaf: Leaf) -> bool:
    return any(part.isdigit() for part in leaf.path.split("/"))


def _parsed(number: str) -> int | float:
    return int(number) if number.lstrip("-").isdigit() else float(number)


def _is_same_number(one: str, other: str) -> bool:
    """Decimals beyond a double's precision make no difference, but the digits of an integer do."""
    if isinstance(_parsed(one), int):
        return Decimal(one) == Decimal(other)
    return float(one) == float(other)
