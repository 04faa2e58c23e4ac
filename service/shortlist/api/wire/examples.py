"""A request's examples, left as bytes: a call whose index is kept never reads them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from google.protobuf.message import Message as Proto

from shortlist_client.v1 import shortlist_pb2 as pb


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
