"""Holds a value to the type of its field in the contract.

Protobuf's JSON parser is looser: it reads `true` as the number 1, and `""` or `[]` as a message.
"""

import re
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, SupportsFloat

from google.protobuf.descriptor import FieldDescriptor

_SURROGATE = re.compile(r"[\ud800-\udfff]")
NOT_UNICODE = "has a lone surrogate, which is not Unicode text"


def is_unicode(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)


def quotable(text: object, limit: int = 200) -> str:
    """Short, and safe to encode."""
    return str(text)[:limit].encode(errors="backslashreplace").decode()


def problems(field: Any, value: object, place: str = "") -> Iterator[str]:
    """Each starts with its place within the value, if it is not the whole that is wrong."""
    if field.message_type and field.message_type.GetOptions().map_entry:
        if not isinstance(value, Mapping):
            yield _wrong(place, "an object", value)
            return
        entry = field.message_type.fields_by_name
        for key, each in value.items():
            yield from _of_one(entry["key"], key, f"{place} key")
            yield from _of_one(entry["value"], each, f"{place}[{quotable(repr(key), 80)}]")
    elif not field.is_repeated:
        yield from _of_one(field, value, place)
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _of_one(field, each, f"{place}[{index}]")
    else:
        yield _wrong(place, "a list", value)


def _of_one(field: Any, value: object, place: str) -> Iterator[str]:
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE:
            yield from _of_message(field.message_type, value, place)
        case FieldDescriptor.TYPE_STRING:
            if not isinstance(value, str):
                yield _wrong(place, "a string", value)
            elif not is_unicode(value):
                yield _at(place, NOT_UNICODE)
        case FieldDescriptor.TYPE_BOOL:
            if not isinstance(value, bool):
                yield _wrong(place, "true or false", value)
        case FieldDescriptor.TYPE_ENUM:
            if isinstance(value, bool) or not isinstance(value, str | Integral):
                yield _wrong(place, "a name", value)
        case _:
            # The JSON mapping lets a number be quoted, and the parser refuses other strings.
            if _is_boolean(value) or not isinstance(value, SupportsFloat | str):
                yield _wrong(place, "a number", value)
            elif isinstance(value, str) and not is_unicode(value):
                yield _at(place, NOT_UNICODE)


def _of_message(message: Any, value: object, place: str) -> Iterator[str]:
    if not isinstance(value, Mapping):
        yield _wrong(place, "an object", value)
        return
    fields = {name: field for field in message.fields for name in (field.name, field.json_name)}
    for name, each in value.items():
        if name not in fields:
            known = ", ".join(message.fields_by_name) or "none"
            yield _at(place, f"has no field {quotable(repr(name), 80)}; there are {known}")
        elif each is not None:
            yield from problems(fields[name], each, f"{place}.{name}")


def _is_boolean(value: object) -> bool:
    return type(value).__name__ in ("bool", "bool_")  # NumPy's too.


def _wrong(place: str, wanted: str, value: object) -> str:
    return _at(place, f"must be {wanted}, not {'null' if value is None else type(value).__name__}")


def _at(place: str, problem: str) -> str:
    return f"{place.lstrip('. ')} {problem}".lstrip()
