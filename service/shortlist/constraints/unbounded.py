"""Takes the bounds out of a constraint, to see whether one of them is what forbids a text."""

import re

_UPPER_BOUND = re.compile(r"\{(\d*), *\d+\}|~ *(\d+)\.\.\d+")
_KEYWORD = re.compile(
    r'"(maxLength|minimum|maximum|exclusiveM(?:in|ax)imum|multipleOf)"(?=\s*:\s*(-?\d|true|false))'
)


def without_bounds(text: str) -> str:
    """For any of our notations. A fixed count, such as that of `\\d{4}`, is a format and stays."""
    text = _UPPER_BOUND.sub(lambda bound: f"{{{bound[1] or bound[2] or 0},}}", text)
    return _KEYWORD.sub(r'"x-\1"', text)
