"""What a record was made from, so that a resumed run never mixes two different batches."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from shortlist.workflows.batch.read import Item
from shortlist.workflows.tables.rows import tidied

VERSION = 2
"""Of the output's format. Version 1 had only the digest."""


@dataclass(frozen=True)
class Stamp:
    digest: str
    """A hash of the item and the request's options together."""
    parts: Mapping[str, str]
    """Hashes of the `item`, its `id`, and each option by its flag. Empty in version 1."""
    former_digest: str = ""
    """The digest that version 1 gave the same line, where it read that line in another way."""

    @classmethod
    def parse(cls, digest: str, parts: str) -> Self:
        """Raises ValueError."""
        return cls(digest, dict(part.split("=") for part in parts.split()))

    @property
    def spelled_parts(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.parts.items())

    def changed_flags(self, other: "Stamp") -> list[str]:
        """Those in which they are known to differ."""
        if not (self.parts and other.parts):
            return []
        names = (name for name in {**self.parts, **other.parts} if name.startswith("-"))
        return sorted(name for name in names if self.parts.get(name) != other.parts.get(name))

    def has_id_of(self, new: "Stamp") -> bool:
        """A line that could not be read had no id, and may have one once it is mended."""
        return self.parts.get("id") in (None, new.parts.get("id"))

    def is_of_same_item(self, new: "Stamp") -> bool:
        if not self.parts:
            return self.digest in (new.digest, new.former_digest or None)
        return all(self.parts.get(name) == new.parts.get(name) for name in ("item", "id"))


class Stamper:
    def __init__(self, options: Mapping[str, Any], by_flag: Mapping[str, Any]) -> None:
        """`options` are the request's. `by_flag` has those, and all else that shapes an answer."""
        self._options = json.dumps(options, sort_keys=True)
        self._flags = {
            flag: _hash(json.dumps(value, sort_keys=True))[:6]
            for flag, value in sorted(by_flag.items())
        }

    def stamp(self, item: Item) -> Stamp:
        """It does not depend on how the input was saved."""
        kept = {k: tidied(v) for k, v in item.kept.items()} if item.is_row else item.kept
        facts = json.dumps(item.options)
        facts += json.dumps(kept) if kept else ""
        id = {} if item.id in (None, "") else {"id": _hash(json.dumps(item.id))[:6]}
        parts = {"item": _hash(facts), **id, **self._flags}
        former = self.stamp(item.former).digest if item.former else ""
        return Stamp(_hash(self._options + facts), parts, former)


def text_digest(text: object) -> str:
    """It shows whether someone has edited a record's `text`."""
    return _hash(json.dumps(text))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
