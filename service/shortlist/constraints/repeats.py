"""What a mask tells the engine inside a list without repeats, so that the list can end.

A model shows that it is about to repeat an item only after it has written the comma. The mask then
pushes it to another item, which is often wrong, and it would go on so until the values or the
tokens ran out. So once a model has wanted a repeat, the engine ends that list at its next comma.
"""

from collections.abc import Mapping, Set
from typing import NamedTuple


class Repeats(NamedTuple):
    tokens: Set[int]
    """The tokens that are forbidden only because they lead to a repeat."""
    endings: Mapping[int, int]
    """For each token that starts another item where the list may end, one that does not."""


class ListMask(bytes):
    """The bits of `Matcher.allowed`, inside such a list."""

    place: int
    """The offset of the list in the answer, which tells it from any other."""
    repeats: Repeats
