"""What `examples=` may be."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from shortlist_client.v1 import shortlist_pb2 as pb

Example = Mapping[str, Any] | tuple[str, Any] | pb.Example
"""{"input": ..., "output": ...} or such a pair. An output that is no string is written as JSON."""


def as_messages(examples: object) -> Iterator[pb.Example]:
    """Raises ValueError, with the place of the fault and then the problem."""
    if isinstance(examples, str) or not isinstance(examples, Sequence):
        raise ValueError("", f"must be a list, not {type(examples).__name__}")
    for place, example in enumerate(examples):
        try:
            yield _message(example)
        except (TypeError, ValueError, RecursionError, ImportError) as error:
            raise ValueError(f"[{place}]", str(error)) from None


def _message(example: object) -> pb.Example:
    match example:
        case pb.Example():
            return example
        case {"input": str(input), "output": output} | [str(input), output]:
            text = output if isinstance(output, str) else json.dumps(output, default=_plain)
            return pb.Example(input=input, output=text)
    raise ValueError("must have an `input`, which is a string, and an `output`")


def _plain(value: object) -> object:
    from shortlist_client._pydantic import jsonable

    return jsonable(value)
