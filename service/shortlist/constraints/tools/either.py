"""Follows several masks at once, until the text has ruled out all but one."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Self

from shortlist.errors import MaskError
from shortlist.types.matcher import Matcher, allows


class Either:
    """One grammar could not have both a call and a JSON answer that start with the same brace."""

    def __init__(self, matchers: Sequence[Matcher]) -> None:
        self._live = matchers

    def allowed(self) -> bytes:
        masks = [matcher.allowed() for matcher in self._live]
        bits = reduce(or_, (int.from_bytes(mask, "little") for mask in masks))
        return bits.to_bytes(max(map(len, masks)), "little")

    def forced(self) -> list[int]:
        return self._live[0].forced() if len(self._live) == 1 else []

    def advance(self, token: int) -> None:
        if len(self._live) > 1:
            self._live = [each for each in self._live if allows(each.allowed(), token)]
        if not self._live:
            raise MaskError("no text matches it from here")
        for matcher in self._live:
            matcher.advance(token)

    def is_complete(self) -> bool:
        return all(matcher.is_complete() for matcher in self._live)

    def copy(self) -> Self:
        return type(self)([matcher.copy() for matcher in self._live])
