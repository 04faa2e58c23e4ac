"""From the caller's messages to plain, validated types."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from google.protobuf.message import DecodeError
from google.protobuf.message import Message as Proto

from shortlist.bounds import require_at_most
from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import KINDS
from shortlist.errors import InvalidRequest
from shortlist.limits import (
    MAX_JUDGES,
    MAX_MESSAGES,
    MAX_N,
    MAX_RANKER_WEIGHTS,
    MAX_REQUEST_BYTES,
    MAX_TOOLS,
)
from shortlist.request import Request
from shortlist.runtime.validate import check_source, validated
from shortlist.types.request import (
    Message,
    Method,
    Mirostat,
    Ranker,
    Reasoning,
    Sampling,
    Selection,
)
from shortlist.types.tools import ToolCall
from shortlist_client.v1 import shortlist_pb2 as pb

_Message = TypeVar("_Message", bound=Proto)


def read_generate(data: bytes) -> Request:
    return _request(_parse(pb.GenerateRequest(), data))


def read_rank(data: bytes) -> Request:
    message = _parse(pb.RankRequest(), data)
    if not message.texts:
        raise InvalidRequest("texts", "is empty")
    require_at_most("texts", len(message.texts), MAX_N, "texts")
    return _request(message.request, tuple(message.texts))


def read_check(data: bytes) -> tuple[Constraint, str | None]:
    message = _parse(pb.CheckConstraintRequest(), data)
    constraint = _constraint(message.constraint)
    constraint.validate()
    check_source(message.source)
    return constraint, _present(message).get("source")


def _request(message: pb.GenerateRequest, texts: tuple[str, ...] = ()) -> Request:
    fields = _present(message)
    require_at_most("judges", len(message.judges), MAX_JUDGES, "judges")
    if "text" in fields:
        fields["prompt"] = fields.pop("text")
    elif fields.pop("chat", None) is not None:
        require_at_most("chat.messages", len(message.chat.messages), MAX_MESSAGES, "messages")
        fields["prompt"] = tuple(map(_message, message.chat.messages))
        fields["continue_final_message"] = message.chat.continue_final_message
    else:
        raise InvalidRequest("prompt", "is missing: set `text` or `chat`")
    readers: dict[str, Any] = {
        "stop": tuple,
        "checks": tuple,
        "judges": lambda judges: dict(sorted(judges.items())),
        "examples": lambda _: PackedExamples.of(message),
        "sampling": _sampling,
        "constraint": _constraint,
        "reasoning": lambda reasoning: Reasoning(**_present(reasoning)),
        "selection": _selection,
    }
    read: dict[str, Any] = {name: readers[name](fields[name]) for name in readers if name in fields}
    fields["describe"] = _present(message.constraint).get("describe")
    return validated(Request(**fields | read, texts=texts))


def _parse(message: _Message, data: bytes) -> _Message:
    require_at_most("request", len(data), MAX_REQUEST_BYTES, "bytes")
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


def _present(message: Proto) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}


def _message(message: pb.Message) -> Message:
    require_at_most("chat.messages", len(message.tool_calls), MAX_TOOLS, "calls in one message")
    calls = tuple(ToolCall(call.id, call.name, call.arguments) for call in message.tool_calls)
    return Message(message.role, message.content, message.name, calls, message.tool_call_id)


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
    if "ranker" in fields:
        fields["ranker"] = _ranker(message.ranker)
    return Selection(**fields)


def _ranker(message: pb.Ranker) -> Ranker:
    require_at_most("selection.ranker.weights", len(message.weights), MAX_RANKER_WEIGHTS, "weights")
    fields = _present(message)
    fields["weights"] = dict(message.weights)
    return Ranker(**fields)


def _constraint(message: pb.Constraint) -> Constraint:
    if (kind := message.WhichOneof("kind")) is None:
        raise InvalidRequest("constraint", "has no kind set")
    return KINDS[kind].read(getattr(message, kind))


@dataclass(frozen=True)
class PackedExamples:
    data: bytes
    """A GenerateRequest with no other field."""
    count: int

    @classmethod
    def of(cls, message: pb.GenerateRequest) -> Self:
        alone: Proto = pb.GenerateRequest()
        alone.CopyFrom(message)  # Far quicker than copying the examples one by one.
        for field, _ in message.ListFields():
            if field.name != "examples":
                alone.ClearField(field.name)
        return cls(alone.SerializeToString(), len(message.examples))

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[tuple[str, str]]:
        examples = pb.GenerateRequest.FromString(self.data).examples
        return ((each.input, each.output) for each in examples)
