"""Holds a request's fields to their limits. A refusal gives the field, its value and its limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_STOP_BYTES, MAX_STOPS


@dataclass(frozen=True)
class Range:
    """Annotates a numeric field. With `above`, `low` itself is out of range."""

    low: float
    high: float = math.inf
    above: bool = False

    def require(self, field: str, value: float) -> None:
        if not self.low <= value <= self.high or (self.above and value == self.low):
            floor = "above" if self.above else "at least"
            ceiling = f" and at most {self.high}" if self.high < math.inf else ""
            raise InvalidRequest(field, f"is {value}; it must be {floor} {self.low}{ceiling}")


def require_ranges(message: Any, path: str = "") -> None:
    """Checks each field of a dataclass that has a Range, and those of the dataclasses in it."""
    for field in fields(message):
        value = getattr(message, field.name)
        if is_dataclass(value):
            require_ranges(value, f"{path}{field.name}.")
        elif value is not None:
            for bounds in getattr(field.type, "__metadata__", ()):
                bounds.require(path + field.name, value)


def require_at_most(field: str, value: int, limit: int, unit: str) -> None:
    if value > limit:
        raise InvalidRequest(field, f"has {value} {unit}; the limit is {limit}")


def require_size(field: str, text: str, limit: int) -> None:
    require_at_most(field, len(text.encode()), limit, "bytes")


def require_text(field: str, text: str) -> None:
    if not text:
        raise InvalidRequest(field, "is empty")


def require_stops(field: str, stops: Sequence[str]) -> None:
    require_at_most(field, len(stops), MAX_STOPS, "strings")
    for place, stop in enumerate(stops):
        require_text(f"{field}[{place}]", stop)
        require_size(f"{field}[{place}]", stop, MAX_STOP_BYTES)


def is_deeper_than(value: object, levels: int) -> bool:
    """Whether parsed JSON has a value inside so many nested arrays and objects."""
    level = [value]
    for _ in range(levels):
        containers = (each for each in level if isinstance(each, dict | list))
        level = [part for c in containers for part in (c.values() if isinstance(c, dict) else c)]
    return bool(level)
