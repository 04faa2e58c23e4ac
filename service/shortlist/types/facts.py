"""An answer as values in fields, which is how it is labelled, learnt from and scored."""

import json
from typing import Any, NamedTuple

from shortlist.types.answer import Answer
from shortlist.types.pointer import value_at

BLANKS: tuple[object, ...] = (None, "", [], {})


class Fact(NamedTuple):
    path: str
    field: str
    """The path, but all the items of a list share one, as in /items/*/price."""
    value: object


def facts_of(answer: Answer) -> list[Fact]:
    """One for each leaf. An answer without parts is its one value, at the empty path."""
    if not answer.leaves:
        return [Fact("", "", answer.value)]
    return [
        Fact(
            leaf.path, leaf.path if answer.captures else _field(answer.value, leaf.path), leaf.value
        )
        for leaf in answer.leaves
    ]


def _field(value: Any, path: str) -> str:
    field = ""
    for step in path.split("/")[1:]:
        field += "/*" if isinstance(value, list) else f"/{step}"
        value = value_at(value, f"/{step}")
    return field


def is_blank(value: object) -> bool:
    return value in BLANKS


def spelling(value: object) -> str:
    """The same for equal scalars."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False)
