"""The records of a batch's output: what each was made from, and how JSON Lines stores it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Protocol, Self

from shortlist.workflows.calls import Record
from shortlist.workflows.items import Item
from shortlist.workflows.tables import json_lines
from shortlist.workflows.tables.rows import tidied
from shortlist_client import GenerateRequest

VERSION = 2
"""The version of the output's format. Version 1 had only the digest."""

RUNNER_UP = "runner-up"
NEEDED, NOT_NEEDED, DONE = "yes", "no", "done"
"""What `review` may say of a row, under --precision."""
_START = b'{"line": '
_AT_THE_LIMIT = "FINISH_REASON_LENGTH"


@dataclass(frozen=True)
class Stamp:
    """What a record was made from, so that a resumed run never mixes two different batches."""

    digest: str
    """A hash of the item and the request's options together."""
    parts: Mapping[str, str]
    """Hashes of the `item`, its `id`, any `label`, and each flag's option. Empty in version 1."""
    former_digest: str = ""
    """The digest that version 1 gave the same line, where it read that line in another way."""

    @classmethod
    def parse(cls, digest: str, parts: str) -> Self:
        """Undoes `spelled_parts`. Raises ValueError."""
        return cls(digest, dict(part.split("=") for part in parts.split()))

    @property
    def spelled_parts(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.parts.items())

    @property
    def is_marked(self) -> bool:
        """Whether its record says if it needs review."""
        return "--precision" in self.parts

    def changed_flags(self, other: "Stamp") -> list[str]:
        """The flags in which two stamps are known to differ."""
        if not (self.parts and other.parts):
            return []
        names = (name for name in {**self.parts, **other.parts} if name.startswith("-"))
        return sorted(name for name in names if self.parts.get(name) != other.parts.get(name))

    def has_id_of(self, new: "Stamp") -> bool:
        """Whether the ids agree. An unreadable line had no id, and may gain one once mended."""
        return self.parts.get("id") in (None, new.parts.get("id"))

    def is_of_same_item(self, new: "Stamp") -> bool:
        if not self.parts:
            return self.digest in (new.digest, new.former_digest or None)
        return all(self.parts.get(name) == new.parts.get(name) for name in ("item", "id"))


class Stamper:
    def __init__(self, options: Mapping[str, Any], by_flag: Mapping[str, Any]) -> None:
        """`options` are the request's. `by_flag` has them and all else that shapes an answer."""
        self._options = json.dumps(options, sort_keys=True)
        self._flags = {flag: _short_hash(value) for flag, value in sorted(by_flag.items())}

    def stamp(self, item: Item) -> Stamp:
        """The stamp does not depend on how the input file was saved."""
        kept = {k: tidied(v) for k, v in item.kept.items()} if item.is_row else item.kept
        facts = json.dumps(item.options)
        facts += json.dumps(kept) if kept else ""
        id = {} if item.id in (None, "") else {"id": _hash(json.dumps(item.id))[:6]}
        label = {"label": _hash(json.dumps(item.reviewed))} if item.reviewed else {}
        parts = {"item": _hash(facts), **id, **label, **self._flags}
        former = self.stamp(item.former).digest if item.former else ""
        return Stamp(_hash(self._options + facts), parts, former)


def part_for(flag: str, option: object) -> str:
    """How a stamp spells that this flag gave this one option."""
    return f"{flag}={_short_hash([option])}"


def task_digest(task: GenerateRequest) -> str:
    """What stands for a task among a Stamper's options."""
    return hashlib.sha256(task.SerializeToString(deterministic=True)).hexdigest()


def text_digest(text: object) -> str:
    """A hash that shows whether someone has edited a record's `text`."""
    return _hash(json.dumps(text))


def _short_hash(value: object) -> str:
    return _hash(json.dumps(value, sort_keys=True))[:6]


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Stored:
    """One record's bytes in the output, with the facts that resuming and the summary need."""

    data: bytes
    line: int
    stamp: Stamp
    error: str = ""
    """The error's code and message, if the item failed."""
    cut: str = ""
    """How the record's answers were cut short or changed, if they were."""
    fingerprint: str = ""
    is_blank: bool = False
    """Whether the record only holds the place of an empty row."""
    file: str = ""
    """In the output of `extract`, the document that the record is about."""
    review: str = ""

    @property
    def is_reviewed(self) -> bool:
        """Whether the answer is a person's, from a label or from an edit of the output itself."""
        return "label" in self.stamp.parts or self.review == DONE

    @property
    def place(self) -> str:
        return self.file or f"line {self.line}"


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
        """Reads records, up to one that a kill cut short. Raises ValueError or LaterFormat."""

    def continuing(self, file: BinaryIO) -> Self | None:
        """The format in which to append to this file, or None if the file has other columns."""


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
            if is_torn(data, _START):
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


def is_torn(line: bytes, start: bytes) -> bool:
    """Whether a kill may have left this of a JSON line that has the given start."""
    return not line.endswith(b"\n") and start.startswith(line[: len(start)])


def holds_json_lines(path: Path) -> bool:
    """Whether the file holds JSON Lines, which an older release wrote under any file name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_START)) == _START


def error_of(outcome: Record) -> str:
    return f"{error['code']}: {error['message']}" if (error := outcome.get("error")) else ""


def cuts_of(outcome: Record) -> list[str]:
    """The warnings about a record's cut answers, the winner's first."""
    return [
        text if place == 1 else f"{RUNNER_UP} {place}: {text}"
        for place, answer in enumerate(outcome.get("top", [outcome]), 1)
        for text in answer.get("cut", ())
    ]


def with_cuts(record: Record) -> Record:
    """Adds `cut` to a record of format 1, which showed a cut answer by other keys."""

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
    review = DONE if "expected" in outcome else str(outcome.get("review", "")).strip().casefold()
    fingerprint = outcome.get("fingerprint", "")
    return Stored(data, line, stamp, error_of(outcome), cut, fingerprint, review=review)
