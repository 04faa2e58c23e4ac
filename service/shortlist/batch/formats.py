"""What an output's format must do, and the first of them: JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol

from shortlist.batch import typed_json
from shortlist.batch.read import Item
from shortlist.batch.run import Record


@dataclass(frozen=True)
class Stored:
    """A whole record in a file."""

    data: bytes
    line: int
    id: object
    digest: str
    error: str
    """Its code, if it failed."""
    fingerprint: str


class Format(Protocol):
    @property
    def header(self) -> bytes: ...

    def encode(self, item: Item, digest: str, outcome: Record) -> bytes: ...

    def id_of(self, item: Item) -> object:
        """As a record of it would give it back. None if it would have none."""

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """From after the header, up to any that a kill cut short. Raises ValueError."""

    def fits(self, data: bytes, item: Item, digest: str) -> bool:
        """Whether a record, or what a kill left of one, may be this item's."""


class JsonLines:
    header = b""

    def encode(self, item: Item, digest: str, outcome: Record) -> bytes:
        start = _stamp(item, digest) | ({"kept": item.kept} if item.kept else {})
        return f"{typed_json.dumps(start)[:-1]}, {json.dumps(outcome)[1:]}\n".encode()

    def id_of(self, item: Item) -> object:
        return item.id

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        for data in file:
            if not data.endswith(b"\n"):
                return
            match record := json.loads(data):
                case {"line": int(line), "id": id, "digest": str(digest)}:
                    code = record.get("error", {}).get("code", "")
                    yield Stored(data, line, id, digest, code, record.get("fingerprint", ""))
                case _:
                    raise ValueError

    def fits(self, data: bytes, item: Item, digest: str) -> bool:
        spellings = (typed_json.dumps, json.dumps)  # Older files respell an id such as 1.10.
        starts = (spell(_stamp(item, digest))[:-1].encode() for spell in spellings)
        return any(data.startswith(start[: len(data)]) for start in starts)


def holds_json_lines(path: Path) -> bool:
    """An older release wrote them whatever the file's name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start := b'{"line": ')) == start


def _stamp(item: Item, digest: str) -> Record:
    return {"line": item.line, "id": item.id, "digest": digest}
