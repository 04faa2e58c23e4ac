"""A closed set of strings, as a constraint or as a slot."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from shortlist.bounds import require_at_most, require_size, require_text
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_CHOICES, MAX_CONSTRAINT_BYTES

Descriptions = tuple[tuple[str, str], ...]


def read_choices(message: Any) -> tuple[tuple[str, ...], Descriptions]:
    """From the proto's `Choices`."""
    return tuple(message.options), tuple(sorted(message.descriptions.items()))


def require_choices(path: str, options: Sequence[str], descriptions: Descriptions) -> None:
    field = f"{path}.options"
    if not options:
        raise InvalidRequest(field, "is empty")
    require_at_most(field, len(options), MAX_CHOICES, "options")
    require_size(field, "".join(options), MAX_CONSTRAINT_BYTES)
    counts = Counter(options)
    for place, option in enumerate(options):
        require_text(f"{field}[{place}]", option)
        if counts[option] > 1:
            raise InvalidRequest(field, f"has {shorten(option)!r} {counts[option]} times")
    field = f"{path}.descriptions"
    require_size(field, "".join(text for _, text in descriptions), MAX_CONSTRAINT_BYTES)
    for option, _ in descriptions:
        if option not in counts:
            raise InvalidRequest(field, f"describes {shorten(option)!r}, which is not an option")
