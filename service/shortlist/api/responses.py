"""Writes events as protobuf messages, and those messages as JSON.

Each field of a message is filled from the attribute of the same name, so a new field needs no
edit here.
"""

from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message as Proto

from shortlist.types.response import (
    Candidate,
    Delta,
    Encoded,
    Event,
    Partial,
    Progress,
    Result,
    Started,
    Token,
)
from shortlist_client.v1 import shortlist_pb2 as pb

_Proto = TypeVar("_Proto", bound=Proto)


def write_event(event: Event) -> pb.StreamGenerateResponse | None:
    """Returns None for a kind of event that the stream does not carry."""
    match event:
        case Delta():
            return pb.StreamGenerateResponse(delta=write(pb.Delta, event))
        case Started():
            return pb.StreamGenerateResponse(started=write(pb.Started, event))
        case Partial():
            return pb.StreamGenerateResponse(partial=write(pb.Partial, event))
        case Candidate():
            return pb.StreamGenerateResponse(finished=write(pb.Candidate, event))
        case Result():
            return pb.StreamGenerateResponse(result=write_result(event))
    return None


def write_extraction_event(event: Event) -> pb.ExtractResponse | None:
    match event:
        case Progress():
            return pb.ExtractResponse(progress=write(pb.Progress, event))
        case Result():
            return pb.ExtractResponse(result=write_result(event))
    return None


def write_result(result: Result) -> pb.GenerateResponse:
    message = write(pb.GenerateResponse, result, best=None)
    if result.ranking:  # Copying the winner is quicker than writing it again.
        message.best.CopyFrom(message.candidates[result.ranking[0]])
    return message


def write_embeddings(encoded: Encoded) -> pb.EmbedResponse:
    embeddings = (pb.Embedding(values=row.tolist()) for row in encoded.outputs)
    return write(pb.EmbedResponse, encoded, embeddings=embeddings)


def write(kind: type[_Proto], value: object, **fields: object) -> _Proto:
    """Builds a message from `fields`, and takes its other fields from the attributes of `value`."""
    for name, convert in _converters(kind.DESCRIPTOR):
        if name not in fields:
            found = getattr(value, name)
            fields[name] = convert(found) if convert and found else found
    return kind(**fields)


def enum_number(enum: Any, member: Enum | str) -> Any:
    """The number in a protobuf enum's descriptor for a member such as Finish.STOP or "vote"."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    name = member.name if isinstance(member, Enum) else member.upper()
    return enum.values_by_name[prefix + name].number


def as_json(message: Proto) -> dict[str, Any]:
    """A message as HTTP and the command print it: with the proto's names, and with its zeros."""
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


@cache
def _converters(message: Any) -> list[tuple[str, Callable[[Any], object] | None]]:
    return [(field.name, _converter(field)) for field in message.fields]


def _converter(field: Any) -> Callable[[Any], object] | None:
    """Returns None for a field whose values protobuf takes as they are."""
    if field.enum_type:
        return partial(enum_number, field.enum_type)
    if not field.message_type or field.message_type.GetOptions().map_entry:
        return None
    kind = getattr(pb, field.message_type.name)
    one = _write_token if kind is pb.Token else partial(write, kind)
    return partial(map, one) if field.is_repeated else one


def _write_token(token: Token) -> pb.Token:
    """This is faster than `write`, and one response can list 262,144 tokens."""
    likeliest = map(_write_token, token.likeliest)
    return pb.Token(
        id=token.id, piece=token.piece, logprob=token.logprob, likeliest=likeliest, name=token.name
    )
