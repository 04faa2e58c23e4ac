"""Parses JSON strictly, and finds where each leaf value stands in the text."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shortlist.errors import shorten
from shortlist.types.answer import Leaf, child_pointer

_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"|\[\s*\]|\{\s*\}|[^\s,:\[\]{}]+')


def parse_json(text: str, *, unique_keys: bool = True) -> Any:
    """Raises ValueError, also on what parsers disagree about: NaN, 1e999 and repeated keys."""
    to_dict = _without_repeats if unique_keys else None
    return json.loads(text, parse_constant=_finite, parse_float=_finite, object_pairs_hook=to_dict)


def leaves_of(text: str, value: object) -> tuple[Leaf, ...]:
    """The leaves of `value`, which is the parsed text. An empty array or object is a leaf too."""
    spellings = _SCALAR.finditer(text)

    def walk(value: object, pointer: str) -> Iterator[Leaf]:
        if value and isinstance(value, dict):
            for key, child in value.items():
                next(spellings)
                yield from walk(child, child_pointer(pointer, key))
        elif value and isinstance(value, list):
            for place, child in enumerate(value):
                yield from walk(child, child_pointer(pointer, place))
        else:
            yield Leaf(pointer, value, *next(spellings).span())

    return tuple(walk(value, ""))


def object_text(members: Mapping[str, str]) -> str:
    """An object's JSON, from that of its values."""
    pairs = (f"{json.dumps(key, ensure_ascii=False)}: {text}" for key, text in members.items())
    return f"{{{', '.join(pairs)}}}"


def _finite(spelling: str) -> float:
    if not math.isfinite(number := float(spelling)):
        raise ValueError(f"{shorten(spelling)} is not a finite number")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {shorten(key)!r} appears twice")
        members[key] = value
    return members
