"""The output: a record a line, in the input's order. It is its own checkpoint."""

import fcntl
import hashlib
import json
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, BinaryIO

from shortlist.batch.read import Item
from shortlist.batch.run import Record
from shortlist.errors import SetupError


class Output:
    def __init__(self, file: BinaryIO, defaults: Mapping[str, Any]) -> None:
        """`file` is open to read and append, and is locked until it is closed."""
        self.records = 0
        self.errors = 0
        self._file = file
        self._defaults = json.dumps(defaults, sort_keys=True)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another batch is writing {file.name}") from None

    def resume(self, items: Iterator[Item]) -> Iterator[Item]:
        """Counts the records that are there, and returns the items that have none."""
        file, size = self._file, 0
        file.seek(0)
        item = next(items, None)
        for number, line in enumerate(file, 1):
            start = json.dumps(self._stamp(item)).removesuffix("}").encode() if item else None
            if start is None or not line.startswith(start[: len(line)]):
                problem = f"line {number} of {file.name} is not from this input and these options"
                raise SetupError(f"{problem}; write to another file, or delete that one")
            if line.endswith(b"\n"):  # Otherwise a kill cut it short.
                size, item = size + len(line), next(items, None)
                self.records += 1
                self.errors += line.startswith(start + b', "error"')
        file.truncate(size)
        return chain([item] if item else [], items)

    def add(self, item: Item, outcome: Record) -> None:
        self._file.write(f"{json.dumps(self._stamp(item) | outcome)}\n".encode())
        self._file.flush()
        self.records += 1
        self.errors += "error" in outcome

    def _stamp(self, item: Item) -> Record:
        """How a record starts. The digest keeps a resumed run from mixing two different batches."""
        digest = hashlib.sha256((self._defaults + json.dumps(item.options)).encode())
        return {"line": item.line, "id": item.id, "digest": digest.hexdigest()[:8]}
