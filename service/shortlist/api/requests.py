"""Reads protobuf requests into validated Requests, and holds the reader that HTTP shares.

The dataclasses in shortlist.request declare the fields and their types. `read_fields` follows
those annotations, for protobuf messages here and for JSON in http/options.py, so a new plain
field needs no edit in either reader.
"""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from functools import cache
from types import NoneType, UnionType
from typing import Any, Self, TypeVar, Union, get_args, get_origin, get_type_hints

from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from shortlist import limits
from shortlist.constraints.constraint import Kind, TextConstraint
from shortlist.constraints.kinds import KINDS, template
from shortlist.constraints.tools.constraint import Tools
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import require_at_most, require_text
from shortlist.request import EncodeRequest, Message, Request
from shortlist.validation import check_source, validated, validated_encoding
from shortlist_client._schema import NOT_UNICODE, is_unicode
from shortlist_client.v1 import shortlist_pb2 as pb

_Proto = TypeVar("_Proto", bound=Proto)

_METHODS: dict[int, str] = {
    number: name.removeprefix("SELECTION_METHOD_").lower()
    for name, number in pb.SelectionMethod.items()[1:]
}
_MAX_ITEMS = {
    "messages": limits.MAX_MESSAGES,
    "tool_calls": limits.MAX_TOOLS,
    "stop": limits.MAX_STOPS,
    "checks": limits.MAX_CHECKS,
    "judges": limits.MAX_JUDGES,
    "weights": limits.MAX_RANKER_WEIGHTS,
    "options": limits.MAX_CHOICES,
    "descriptions": limits.MAX_CHOICES,
    "tools": limits.MAX_TOOLS,
    "slots": limits.MAX_CONSTRAINT_RULES,
    "fields": limits.MAX_READER_FIELDS,
    "classifiers": limits.MAX_READER_FIELDS,
    "values": limits.MAX_CHOICES,
}
"""The limits on lists and maps, by field name. They are checked before any item is read."""
_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    dict: "an object",
    list: "an array",
}


@dataclass(frozen=True)
class PackedExamples:
    """A request's examples, kept as bytes. They are only unpacked if their index is not cached."""

    data: bytes
    """A serialized GenerateRequest that has no other field."""
    count: int

    @classmethod
    def of(cls, message: pb.GenerateRequest) -> Self:
        alone: Proto = pb.GenerateRequest()
        alone.CopyFrom(message)  # This is far quicker than copying the examples one by one.
        for name in _set_fields(message).keys() - {"examples"}:
            alone.ClearField(name)
        return cls(alone.SerializeToString(), len(message.examples))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[str, str]]:
        examples = pb.GenerateRequest.FromString(self.data).examples
        return ((each.input, each.output) for each in examples)


def read_generate(data: bytes) -> Request:
    return _request(_parse(pb.GenerateRequest(), data))


def read_rank(data: bytes) -> Request:
    message = _parse(pb.RankRequest(), data)
    if not message.texts:
        raise InvalidRequest("texts", "is empty")
    require_at_most("texts", len(message.texts), limits.MAX_N, "texts")
    return _request(message.request, texts=tuple(message.texts))


def read_extract(data: bytes) -> Request:
    message = _parse(pb.ExtractRequest(), data)
    if not message.request.WhichOneof("prompt"):
        message.request.chat.SetInParent()
    options = {"document": "", **_set_fields(message)}
    return _request(options.pop("request"), **options)


def read_embed(data: bytes) -> EncodeRequest:
    return _encode_request(_parse(pb.EmbedRequest(), data), None)


def read_rerank(data: bytes) -> EncodeRequest:
    return _encode_request(message := _parse(pb.RerankRequest(), data), message.query)


def read_states(data: bytes) -> tuple[str, str]:
    """Returns the text of a GetStatesRequest, and the model's name."""
    message = _parse(pb.GetStatesRequest(), data)
    require_text("text", message.text)
    return message.text, message.model


def read_info(data: bytes) -> str:
    """Returns the name of the model to describe."""
    return _parse(pb.GetServerInfoRequest(), data).model


def read_check(data: bytes) -> tuple[Kind | Tools, str | None, str]:
    """Returns the constraint of a CheckConstraintRequest, any source, and the model's name."""
    message = _parse(pb.CheckConstraintRequest(), data)
    constraint = _constraint(message.constraint)
    constraint.validate()
    check_source(message.source)
    return constraint, _set_fields(message).get("source"), message.model


def _encode_request(
    message: pb.EmbedRequest | pb.RerankRequest, query: str | None
) -> EncodeRequest:
    require_at_most("texts", len(message.texts), limits.MAX_TEXTS, "texts")
    texts = tuple(message.texts)
    return validated_encoding(EncodeRequest(texts, query, message.model, message.truncate))


def _parse(message: _Proto, data: bytes) -> _Proto:
    require_at_most("request", len(data), limits.MAX_REQUEST_BYTES, "bytes")
    try:
        message.ParseFromString(data)
    except DecodeError:
        problem = f"is not a {message.DESCRIPTOR.name}, or has a string that is not UTF-8"
        raise InvalidRequest("request", problem) from None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() < size:
        raise InvalidRequest("request", "has a field that this version of the server does not know")
    return message


def _request(message: pb.GenerateRequest, **outer: Any) -> Request:
    """`outer` has the fields of a message that holds this one."""
    # The options inside the proto's Chat and Constraint are fields of Request itself.
    given = _set_fields(message) | _set_fields(message.chat) | _set_fields(message.constraint)
    read: dict[str, Any] = {}
    if given.pop("chat", None) is not None:
        read["prompt"] = read_messages(given.pop("messages", ()))
    elif "text" in given:
        read["prompt"] = given.pop("text")
    else:
        raise InvalidRequest("prompt", "is missing: set `text` or `chat`")
    if given.pop("constraint", None) is not None:
        format = _constraint(message.constraint)
        read["tools" if isinstance(format, Tools) else "constraint"] = format
        del given[format.kind]
    if given.pop("examples", None):
        read["examples"] = PackedExamples.of(message)
    if not message.sampling.ListFields():
        given.pop("sampling", None)
    return validated(Request(**read_fields(Request, given), **read, **outer))


def _constraint(message: pb.Constraint) -> Any:
    if (kind := message.WhichOneof("kind")) is None:
        raise InvalidRequest("constraint", "has no kind set")
    return read_constraint(kind, getattr(message, kind))


def read_constraint(name: str, value: object) -> Any:
    """Reads the value of the field `name` of the proto's Constraint."""
    kind: Any = Tools if name == Tools.kind else KINDS[name]
    path = f"constraint.{name}"
    if issubclass(kind, TextConstraint):
        return kind(read_value(str, value, path))
    return read_value(kind, value, path)


def read_messages(messages: object) -> Any:
    return read_value(tuple[Message, ...], messages, "chat.messages")


def read_fields(kind: type, value: object, path: str = "") -> dict[str, Any]:
    """Converts a protobuf message or a JSON object into arguments for the dataclass `kind`."""
    types, given = declared_types(kind), _set_fields(value, path)
    for name in sorted(given.keys() - types.keys()):
        known = ", ".join(types) or "none"
        raise InvalidRequest(path, f"has no field {shorten(name)!r}; there are {known}")
    prefix = f"{path}." if path else ""
    return {name: read_value(types[name], each, prefix + name) for name, each in given.items()}


def read_value(kind: Any, value: Any, path: str) -> Any:
    """Converts a protobuf or JSON value to the annotation `kind`. Errors name `path`."""
    if path == "selection.method":
        return _method(value)
    if kind in _TYPE_NAMES:
        return _scalar(kind, value, path)
    if kind is bytes:
        return value if isinstance(value, bytes) else _from_base64(checked(path, value, str), path)
    if isinstance(kind, type):
        return kind(**_empty_fields(kind) | read_fields(kind, value, path))
    if kind == template.Slot:
        return _slot(value, path)
    item, last = get_args(kind)
    if get_origin(item) is tuple:  # A hashable map, as sorted pairs.
        return tuple(_map(get_args(item)[1], value, path).items())
    if get_origin(kind) is Mapping:
        return _map(last, value, path)
    if isinstance(value, str) or not isinstance(value, Sequence):
        checked(path, value, list)
    _require_few_items(value, path)
    if item in _TYPE_NAMES and not isinstance(value, list):  # Protobuf has checked these items.
        return tuple(value)
    return tuple(read_value(item, each, f"{path}[{place}]") for place, each in enumerate(value))


def _map(kind: Any, value: Any, path: str) -> dict[str, Any]:
    _require_few_items(value if isinstance(value, Mapping) else checked(path, value, dict), path)
    keys = sorted(_scalar(str, key, path) for key in value)
    return {key: read_value(kind, value[key], f"{path}[{key[:40]!r}]") for key in keys}


def _require_few_items(items: Sized, path: str) -> None:
    if limit := _MAX_ITEMS.get(path.rpartition(".")[2]):
        require_at_most(path, len(items), limit, "items")


def _set_fields(value: object, path: str = "") -> dict[str, Any]:
    """The fields that are set in a protobuf message, or that are not null in a JSON object."""
    if isinstance(value, Proto):
        return {field.name: each for field, each in value.ListFields()}
    return {name: each for name, each in checked(path, value, dict).items() if each is not None}


def checked(field: str, value: Any, kind: type) -> Any:
    """Returns a JSON value if it has the type `kind`. 4.0 counts as an integer."""
    if kind is int and type(value) is float and value.is_integer():
        return int(value)
    if kind is not object and type(value) is not kind:
        is_container = isinstance(value, dict | list)
        shown = _TYPE_NAMES[type(value)] if is_container else shorten(json.dumps(value))
        raise InvalidRequest(field, f"is {shown}, not {_TYPE_NAMES[kind]}")
    return value


def _scalar(kind: type, value: Any, path: str) -> Any:
    if kind in (int, float) and type(value) in (int, str) and type(value) is not kind:
        with suppress(ValueError, OverflowError):  # Protobuf's JSON mapping allows quoted numbers.
            value = float(value)
    value = checked(path, value, kind)
    if kind is int and not -(2**31) <= value < 2**32:
        raise InvalidRequest(path, f"is {shorten(str(value))}, which does not fit in 32 bits")
    if kind is str and not is_unicode(value):
        raise InvalidRequest(path, NOT_UNICODE)
    return value


def _from_base64(text: str, path: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise InvalidRequest(path, "is not base64") from None


def _slot(value: object, path: str) -> Any:
    kinds = {"choices": template.ChoicesSlot, "text": template.TextSlot}
    match [*_set_fields(value, path).items()]:
        case []:
            raise InvalidRequest(path, "has no kind set")
        case [("regex", pattern)]:
            return template.RegexSlot(read_value(str, pattern, f"{path}.regex"))
        case [(kind, settings)] if kind in kinds:
            return read_value(kinds[kind], settings, f"{path}.{kind}")
        case [("integer" | "number" as kind, settings)] if not _set_fields(settings, path):
            return template.NumberSlot(whole=kind == "integer")
        case [("verbatim", settings)] if not _set_fields(settings, path):
            return template.VerbatimSlot()
    raise InvalidRequest(path, "must be one of integer, number, text, verbatim, regex and choices")


def _method(value: object) -> str:
    """Takes the proto's number for a method, or a short name such as "self-certainty"."""
    name = _METHODS.get(value) if type(value) is int else str(value).lower().replace("-", "_")
    if name not in _METHODS.values():
        problem = f"is {shorten(repr(value))}; it must be one of {', '.join(_METHODS.values())}"
        raise InvalidRequest("selection.method", problem)
    return str(name)


@cache
def declared_types(kind: type) -> dict[str, Any]:
    """The type of each field of a dataclass. `int | None` gives int."""
    hints = get_type_hints(kind)
    return {field.name: _without_none(hints[field.name]) for field in fields(kind)}


def _without_none(kind: Any) -> Any:
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else [kind]
    return next(option for option in options if option is not NoneType)


@cache
def _empty_fields(kind: type) -> dict[str, Any]:
    """Protobuf omits what is empty, so each field that has no default starts out empty."""
    required = (f.name for f in fields(kind) if f.default is f.default_factory is MISSING)
    types = {name: declared_types(kind)[name] for name in required}
    return {name: {} if get_origin(each) is Mapping else each() for name, each in types.items()}
