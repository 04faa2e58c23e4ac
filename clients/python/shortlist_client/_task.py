"""Reads the task file that `shortlist fit` writes, and merges a request into it."""

import json
import os
from functools import lru_cache
from pathlib import Path

from google.protobuf import json_format

from shortlist_client.v1 import shortlist_pb2 as pb

TASK_VERSION = 2

Task = str | os.PathLike[str] | pb.GenerateRequest
"""A task file, or the request that one holds."""


def read_task(path: Task) -> pb.GenerateRequest:
    """Raises ValueError. The result is cached until the file changes, so do not modify it."""
    if isinstance(path, pb.GenerateRequest):
        return path
    try:
        status = (file := Path(path).absolute()).stat()
        return _read(file, status.st_ino, status.st_mtime_ns, status.st_size)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None


@lru_cache(16)
def _read(file: Path, *version: int) -> pb.GenerateRequest:
    return parsed_task(file.read_bytes())[1]


def parsed_task(data: bytes) -> tuple[object, pb.GenerateRequest]:
    """The JSON and its request. Raises ValueError, whose message follows the file's name."""
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is damaged, or is not a task file: it is not JSON: {error}") from None
    match document:
        case {"version": int(found)} if found > TASK_VERSION:
            raise ValueError(
                f"has version {found}, and this Shortlist reads {TASK_VERSION}: upgrade"
            )
        case {"version": 1 | 2, "request": dict(request)}:
            try:
                return document, json_format.ParseDict(request, pb.GenerateRequest())
            except (json_format.ParseError, TypeError, ValueError, ArithmeticError) as error:
                cause = str(error).partition("\n")[0]
                raise ValueError(f"is damaged, or is from a newer Shortlist: {cause}") from None
    raise ValueError("is not a task file, which has a `version` and a `request`")


def merged_with_task(task: pb.GenerateRequest, own: pb.GenerateRequest) -> pb.GenerateRequest:
    """Merges as protobuf does, but a list, constraint, ranker or system message replaces."""
    merged = pb.GenerateRequest()
    merged.CopyFrom(task)
    for field, _ in own.ListFields():
        if field.is_repeated:
            merged.ClearField(field.name)  # type: ignore[arg-type]
    if kind := own.constraint.WhichOneof("kind"):
        merged.constraint.ClearField(kind)
    if own.selection.HasField("ranker"):
        merged.selection.ClearField("ranker")
    if any(message.role == "system" for message in own.chat.messages[:1]):
        merged.chat.ClearField("messages")
    merged.MergeFrom(own)
    return merged
