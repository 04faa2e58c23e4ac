"""Takes fields out of a JSON body, at any depth, and decides what becomes of those left over.

A field that nobody takes is ignored with a warning, since clients add new ones all the time. But
a field that looks like a misspelling or a format is refused, because the caller relies on it.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from shortlist.api.requests import checked
from shortlist.errors import InvalidRequest, shorten

Body = dict[str, Any]
Ignored = dict[str, tuple[str, str]]
"""Each ignored field with the reason. A field that repeats in a list's items appears once."""

UNSUPPORTED = "is not supported, and ignoring it would change the result"
_UNKNOWN = "is not a field that this server knows"
_NAMES_A_FORMAT = re.compile(
    "(schema|regex|grammar|bnf|lark|pattern|guided|structur|constrain|choice|json)(?!.*version$)"
    "|^format$|(response|output|text).?(format|type)"
)
_MIN_SIMILARITY = 0.8
_MAX_IGNORED = 64


class Fields:
    """One JSON object, with its path in the body. A null is the same as no field."""

    def __init__(self, value: object, path: str = "", ignored: Ignored | None = None) -> None:
        self.path = path
        self.ignored: Ignored = {} if ignored is None else ignored
        given = checked(path or "request", value, dict)
        self._left = {name: each for name, each in given.items() if each is not None}
        self._known: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def at(self, name: str) -> str:
        """The path in the body of the field `name`."""
        return f"{self.path}.{shorten(name)}" if self.path else shorten(name)

    def peek(self, name: str) -> Any:
        return self._left.get(name)

    def take(self, name: str, kind: type = object, default: object = None) -> Any:
        self._known.add(name)
        if name not in self._left:
            return default
        return checked(self.at(name), self._left.pop(name), kind)

    def require(self, name: str, kind: type) -> Any:
        if name not in self._left:
            raise InvalidRequest(self.at(name), "is missing")
        return self.take(name, kind)

    def take_object(self, name: str) -> "Fields":
        """Takes a nested object. A missing object counts as empty."""
        return Fields(self.take(name, dict, {}), self.at(name), self.ignored)

    def take_objects(self, name: str) -> Iterator["Fields"]:
        listed, path = enumerate(self.take(name, list, [])), self.at(name)
        return (Fields(each, f"{path}[{place}]", self.ignored) for place, each in listed)

    def take_rest(self) -> Body:
        rest, self._left = self._left, {}
        return rest

    def refuse(self, reasons: Mapping[str, str]) -> None:
        """Refuses each of these fields, unless it is empty, zero or false."""
        for name, reason in reasons.items():
            if self.take(name):
                raise InvalidRequest(self.at(name), reason)

    def warn(self, field: str, problem: str) -> None:
        """Notes that a field, given by its whole path, was ignored."""
        self.ignored.setdefault(_without_places(field) + problem, (field, problem))
        if len(self.ignored) > _MAX_IGNORED:
            limit = f"and a request may have at most {_MAX_IGNORED} fields to ignore"
            raise InvalidRequest(field, f"{problem}, {limit}")

    def finish(self, harmless: Collection[str] = (), *, lacks_schema: bool = False) -> None:
        """Refuses or warns of each field that was not taken, unless it is `harmless` or empty.

        With `lacks_schema`, an unknown object may be the missing schema, so it is refused.
        """
        for name, value in self.take_rest().items():
            if name in harmless or value in ("", [], {}):
                continue
            field = self.at(name)
            binds = bool(value and _NAMES_A_FORMAT.search(name.lower()))
            binds |= lacks_schema and (isinstance(value, dict | list) or name in ("type", "$ref"))
            if not binds and _without_places(field) + _UNKNOWN in self.ignored:
                continue
            if meant := _meant(name, self._known):
                raise InvalidRequest(field, f"{_UNKNOWN}; did you mean `{meant}`?")
            if binds:
                raise InvalidRequest(field, f"{_UNKNOWN}, and it may be meant to bind the answer")
            self.warn(field, _UNKNOWN)


def warnings_of(ignored: Ignored) -> list[str]:
    return [f"ignored {field}: it {why}" for field, why in ignored.values()]


def _without_places(field: str) -> str:
    return re.sub(r"\[\d+\]", "", field)


def _meant(name: str, known: Collection[str]) -> str | None:
    """The known field that `name` misspells, if any. `source_id` and `context` are no typos."""
    if name.endswith(("_id", "Id", "_ids", "Ids", "context")):
        return None
    letters, by_letters = _letters(shorten(name)), {_letters(each): each for each in sorted(known)}
    alike = get_close_matches(letters, by_letters, 1, _MIN_SIMILARITY)
    alike += [each for each in by_letters if sorted(each) == sorted(letters)]
    return by_letters[alike[0]] if alike else None


def _letters(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")
