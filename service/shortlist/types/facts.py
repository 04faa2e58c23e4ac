"""An answer as values in fields, which is how it is labelled, learnt from and scored."""

import json
import re
from collections.abc import Sequence

from shortlist.types.answer import Answer, Leaf

BLANKS: tuple[object, ...] = (None, "", [], {})
_PLACE_IN_A_LIST = re.compile(r"/\d+(?=/|$)")


def leaves_or_whole(answer: Answer) -> Sequence[Leaf]:
    """An answer without parts is its one value, at the empty path."""
    return answer.leaves or (Leaf("", answer.value, 0, 0),)


def field_name(path: str) -> str:
    """All the items of a list share one, as in /items/*/price."""
    return _PLACE_IN_A_LIST.sub("/*", path)


def is_blank(value: object) -> bool:
    return value in BLANKS


def spelling(value: object) -> str:
    """The same for equal scalars."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value, ensure_ascii=False)
