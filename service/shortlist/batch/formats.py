"""What an output's format must do, and the first of them: JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Protocol

from shortlist.batch import typed_json
from shortlist.batch.read import Item
from shortlist.batch.run import Record


@dataclass(frozen=True)
class Stored:
    """A whole record in a file."""

    data: bytes
    line: int
    digest: str
    error: str
    """Its code, if it failed."""
    fingerprint: str


class Format(Protocol):
    @property
    def header(self) -> bytes: ...

    def encode(self, item: Item, digest: str, outcome: Record) -> bytes: ...

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """From after the header, up to any that a kill cut short. Raises ValueError."""

    def fits(self, data: bytes, item: Item, digest: str) -> bool:
        """Whether a record, or what a kill left of one, may be this item's."""


class JsonLines:
    header = b""

    def encode(self, item: Item, digest: str, outcome: Record) -> bytes:
        start = _stamp(item, digest) | ({"kept": item.kept} if item.kept else {})
        return f"{typed_json.dumps(start)[:-1]}, {json.dumps(outcome)[1:]}\n".encode()

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        for data in file:
            if not data.endswith(b"\n"):
                return
            match record := json.loads(data):
                case {"line": int(line), "digest": str(digest), "error": {"code": str(code)}}:
                    yield Stored(data, line, digest, code, record.get("fingerprint", ""))
                case {"line": int(line), "digest": str(digest)}:
                    yield Stored(data, line, digest, "", record.get("fingerprint", ""))
                case _:
                    raise ValueError

    def fits(self, data: bytes, item: Item, digest: str) -> bool:
        spellings = (typed_json.dumps, json.dumps)  # Older files respell an id such as 1.10.
        starts = (spell(_stamp(item, digest))[:-1].encode() for spell in spellings)
        return any(data.startswith(start[: len(data)]) for start in starts)


def _stamp(item: Item, digest: str) -> Record:
    return {"line": item.line, "id": item.id, "digest": digest}
