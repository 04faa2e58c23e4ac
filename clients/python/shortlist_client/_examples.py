"""What `examples=` may be."""

import json
from collections.abc import Mapping
from enum import Enum
from typing import Any

from shortlist_client.v1 import shortlist_pb2 as pb

Example = Mapping[str, Any] | tuple[str, Any] | pb.Example
"""{"input": ..., "output": ...} or such a pair. An output that is no string is written as JSON."""


def add_example(request: pb.GenerateRequest, example: object) -> None:
    """Raises TypeError, ValueError, RecursionError, or ImportError for want of Pydantic."""
    match example:
        case [str(input), output] | {"input": str(input), "output": output}:
            output = output.value if isinstance(output, Enum) else output
            text = output if isinstance(output, str) else _encode(output)
            request.examples.add(input=input, output=text)
        case pb.Example():
            request.examples.append(example)
        case _:
            raise ValueError("must have an `input`, which is a string, and an `output`")


def _plain(value: object) -> object:
    from shortlist_client._pydantic import jsonable

    return jsonable(value)


_encode = json.JSONEncoder(ensure_ascii=False, default=_plain).encode
