"""What an output's format must do, and the first of them: JSON Lines."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Protocol, Self

from shortlist.workflows.batch.read import Item
from shortlist.workflows.batch.run import Record
from shortlist.workflows.batch.stamps import VERSION, Stamp, text_digest
from shortlist.workflows.tables import json_lines

RUNNER_UP = "runner-up"
_START = b'{"line": '
_AT_THE_LIMIT = "FINISH_REASON_LENGTH"


@dataclass(frozen=True)
class Stored:
    """A whole record, as it is in a file."""

    data: bytes
    line: int
    stamp: Stamp
    error: str = ""
    """Its code and message, if it failed."""
    cut: str = ""
    """How its answers were cut short or changed, if they were."""
    fingerprint: str = ""
    is_blank: bool = False
    """It only holds the place of an empty row."""


class LaterFormat(Exception):
    """A later release wrote the file."""


class Format(Protocol):
    @property
    def header(self) -> bytes: ...

    @property
    def shows_cuts(self) -> bool:
        """Whether a record has a place to say that its answer was cut."""

    def encode(self, item: Item, stamp: Stamp, outcome: Record) -> Stored: ...

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        """Up to any that a kill cut short. Raises ValueError or LaterFormat."""

    def continuing(self, file: BinaryIO) -> Self | None:
        """The format in which to add to these records, or None if they have other columns."""


class JsonLines:
    header = b""
    shows_cuts = True

    def encode(self, item: Item, stamp: Stamp, outcome: Record) -> Stored:
        if item.is_blank:
            return Stored(b"", item.line, stamp, is_blank=True)
        start = {"line": item.line, "id": item.id, "digest": stamp.digest}
        start |= {"kept": item.kept} if item.kept else {}
        rest = outcome | {"version": VERSION, "made_from": stamp.spelled_parts}
        rest |= {"text_digest": text_digest(outcome["text"])} if "text" in outcome else {}
        data = f"{json_lines.dumps(start)[:-1]}, {json.dumps(rest)[1:]}\n".encode()
        return _stored(data, item.line, stamp, outcome)

    def records(self, file: BinaryIO) -> Iterator[Stored]:
        for data in file:
            if not data.endswith(b"\n") and _START.startswith(data[: len(_START)]):
                return
            match record := json.loads(data):
                case {"version": int(version)} if version > VERSION:
                    raise LaterFormat
                case {"line": int(line), "digest": str(digest)} if data.endswith(b"\n"):
                    stamp = Stamp.parse(digest, record.get("made_from", ""))
                    yield _stored(data, line, stamp, with_cuts(record))
                case _:
                    raise ValueError

    def continuing(self, file: BinaryIO) -> Self:
        return self


def holds_json_lines(path: Path) -> bool:
    """An older release wrote them whatever the file's name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def error_of(outcome: Record) -> str:
    return f"{error['code']}: {error['message']}" if (error := outcome.get("error")) else ""


def cuts_of(outcome: Record) -> list[str]:
    """The winner's come first."""
    return [
        text if place == 1 else f"{RUNNER_UP} {place}: {text}"
        for place, answer in enumerate(outcome.get("top", [outcome]), 1)
        for text in answer.get("cut", ())
    ]


def with_cuts(record: Record) -> Record:
    """A stored record. Format 1 has no `cut`, and shows a cut answer by other keys."""

    def marked(answer: Record) -> Record:
        causes = {
            "the answer was cut off by max_tokens": answer.get("finish_reason") == _AT_THE_LIMIT,
            "the constraint cut a value short": answer.get("forced_end"),
        }
        return answer | {"cut": [cause for cause, holds in causes.items() if holds]}

    if "version" in record:
        return record
    ranking = record.get("top")
    return marked(record) | ({"top": list(map(marked, ranking))} if ranking else {})


def _stored(data: bytes, line: int, stamp: Stamp, outcome: Record) -> Stored:
    cut = "; ".join(cuts_of(outcome))
    return Stored(data, line, stamp, error_of(outcome), cut, outcome.get("fingerprint", ""))
