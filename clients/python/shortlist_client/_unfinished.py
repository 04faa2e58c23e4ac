"""Parses an answer that is still being written."""

import re
from itertools import pairwise

import jiter

NOTHING = object()
"""No value has begun. None would be JSON's null."""

_WHOLE_ESCAPES = re.compile(
    r"(?:[^\\]+|\\[^u]|\\u(?:(?!d[89a-f])\w{4}|d[89ab]\w\w\\ud[c-f]\w\w))*+", re.IGNORECASE
)
_NUMBER_GOES_ON = re.compile(r"(?<=[0-9])(?:\.|[eE][+-]?)\Z")
_ESCAPE = re.compile(r"\\.")
_IN_FORMAT = re.compile(r"(\{\{|\}\}|\{[^{}]*\})")


def json_so_far(text: str, default: object = NOTHING) -> object:
    text = whole[0] if (whole := _WHOLE_ESCAPES.match(text)) else text
    # At `1.` jiter would take back the 1 that it gave a character earlier.
    if (tail := _NUMBER_GOES_ON.search(text)) and _ESCAPE.sub("", text).count('"') % 2 == 0:
        text = text[: tail.start()]
    try:
        return jiter.from_json(text.encode(), partial_mode="trailing-strings")
    except ValueError:
        return default


def slots_so_far(format: str, text: str) -> dict[str, str]:
    """Splits at the first match of each literal. Slots with none between them are left out."""
    literals, names = _parts(format)
    if not text.startswith(literals[0]):
        return {}
    slots, rest = {}, text.removeprefix(literals[0])
    for place, (before, after) in enumerate(pairwise(literals)):
        is_last = place == len(names) - 1
        if not (after or is_last):
            continue
        if is_open := is_last or after not in rest:
            held = max(size for size in range(len(after) + 1) if rest.endswith(after[:size]))
            value = rest[: len(rest) - held]
        else:
            value, _, rest = rest.partition(after)
        if before or place == 0:
            slots[names[place]] = value
        if is_open:
            break
    return slots


def _parts(format: str) -> tuple[list[str], list[str]]:
    """The slots' names, after the literals that stand around them."""
    literals, names = [""], []
    for place, part in enumerate(_IN_FORMAT.split(format)):
        if place % 2 == 0:
            literals[-1] += part
        elif part in ("{{", "}}"):
            literals[-1] += part[0]
        else:
            names.append(part[1:-1])
            literals.append("")
    return literals, names
