"""From the caller's messages to plain types. What is slow to convert is counted first."""

from typing import Any

from google.protobuf.message import Message as Proto

from shortlist.bounds import require_at_most
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import KINDS
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_MESSAGES, MAX_REQUEST_BYTES
from shortlist.pipeline.request import Request
from shortlist.types.request import (
    Message,
    Method,
    Mirostat,
    Reasoning,
    Sampling,
    Selection,
)
from shortlist_client.v1 import shortlist_pb2 as pb


def read_generate(message: pb.GenerateRequest) -> Request:
    _require_known_and_small(message)
    fields = _present(message)
    if "text" in fields:
        fields["prompt"] = fields.pop("text")
    elif fields.pop("chat", None) is not None:
        require_at_most("chat.messages", len(message.chat.messages), MAX_MESSAGES, "messages")
        fields["prompt"] = tuple(Message(m.role, m.content) for m in message.chat.messages)
    else:
        raise InvalidRequest("prompt", "is missing: set `text` or `chat`")
    readers: dict[str, Any] = {
        "stop": tuple,
        "checks": tuple,
        "sampling": _sampling,
        "constraint": _constraint,
        "reasoning": lambda reasoning: Reasoning(**_present(reasoning)),
        "selection": _selection,
    }
    read: dict[str, Any] = {name: readers[name](fields[name]) for name in readers if name in fields}
    return Request(**fields | read)


def read_check(message: pb.CheckConstraintRequest) -> tuple[Constraint, str | None]:
    _require_known_and_small(message)
    return _constraint(message.constraint), _present(message).get("source")


def _require_known_and_small(message: Proto) -> None:
    size = message.ByteSize()
    require_at_most("request", size, MAX_REQUEST_BYTES, "bytes")
    message.DiscardUnknownFields()
    if message.ByteSize() < size:
        raise InvalidRequest("request", "has a field that this version of the server does not know")


def _present(message: Proto) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def _sampling(message: pb.Sampling) -> Sampling | None:
    if not (fields := _present(message)):
        return None
    if "mirostat" in fields:
        fields["mirostat"] = Mirostat(**_present(message.mirostat))
    return Sampling(**fields)


def _selection(message: pb.Selection) -> Selection:
    fields = _present(message)
    if method := message.method:
        if method not in pb.SelectionMethod.values():
            raise InvalidRequest("selection.method", f"is {method}, which is not a method")
        fields["method"] = Method[pb.SelectionMethod.Name(method).removeprefix("SELECTION_METHOD_")]
    return Selection(**fields)


def _constraint(message: pb.Constraint) -> Constraint:
    if (kind := message.WhichOneof("kind")) is None:
        raise InvalidRequest("constraint", "has no kind set")
    return KINDS[kind].read(getattr(message, kind))
