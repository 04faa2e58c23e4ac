"""The output: a record for each item, in the input's order. It is its own checkpoint.

A record that is redone goes to a file beside it, until a new output with all of them in their
places takes the name of the old. So every finished record is on disk at every moment.
"""

import fcntl
import hashlib
import io
import json
import os
import pickle
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from shortlist.batch.formats import Format, Stored
from shortlist.batch.read import Item
from shortlist.batch.run import Record
from shortlist.errors import SetupError, naming_file
from shortlist.text_files import STANDARD_STREAM


class Output:
    """One that can only be written: a pipe, or a device."""

    def __init__(self, name: str, file: BinaryIO, format: Format, stamp: Mapping[str, Any]) -> None:
        self.name = name
        self.records = self.errors = 0
        self.fingerprints: set[str] = set()
        """Those of the answers so far. That of an older release's is empty."""
        self._file = file
        self._format = format
        self._stamp = json.dumps(stamp, sort_keys=True)

    def resume(self, items: Iterator[Item], *, retry_failed: bool) -> Iterator[Item]:
        """Counts the records that stay, and returns the items to answer."""
        if retry_failed:
            raise SetupError(f"--retry-failed needs an earlier output, and {self.name} is no file")
        with naming_file("write", self.name):
            _write(self._file, self._format.header)
        return items

    def add(self, item: Item, outcome: Record) -> None:
        with naming_file("write", self.name):
            _write(self._file_for(item), self._format.encode(item, self._digest(item), outcome))
        self._count("error" in outcome, outcome.get("fingerprint", ""))

    def finish(self) -> None:
        """Once every item has its record."""

    def _file_for(self, item: Item) -> BinaryIO:
        return self._file

    def _count(self, has_failed: bool, fingerprint: str) -> None:
        self.records += 1
        self.errors += has_failed
        self.fingerprints |= set() if has_failed else {fingerprint}

    def _digest(self, item: Item) -> str:
        """It keeps a resumed run from mixing two different batches."""
        kept = json.dumps(item.kept) if item.kept and not item.problem else ""
        facts = self._stamp + json.dumps(item.options) + kept
        return hashlib.sha256(facts.encode()).hexdigest()[:8]


class _File(Output):
    def __init__(
        self, path: Path, files: ExitStack, format: Format, stamp: Mapping[str, Any]
    ) -> None:
        self._files = files
        self._path = path.resolve()
        self._redone_path = self._path.with_name(f"{self._path.name}.redone")
        self._redone: BinaryIO | None = None
        self._last_line = 0
        super().__init__(str(path), self._locked(self._path), format, stamp)

    def resume(self, items: Iterator[Item], *, retry_failed: bool) -> Iterator[Item]:
        with naming_file("write", self.name):
            if not self._path.stat().st_size:  # It was deleted, to start afresh.
                self._redone_path.unlink(missing_ok=True)
            self.finish()  # What a killed run had redone.
            return self._unanswered(items, retry_failed, self._files.enter_context(TemporaryFile()))

    def finish(self) -> None:
        if self._redone_path.exists():
            with naming_file("write", self.name):
                self._merge()

    def _unanswered(
        self, items: Iterator[Item], retry_failed: bool, failed: BinaryIO
    ) -> Iterator[Item]:
        """Those to redo wait in `failed`, since the input may be a pipe."""
        size, item = len(self._format.header), next(items, None)
        for stored in self._stored(self._file):
            is_redone = retry_failed and bool(stored.error)
            place = f"its record for line {stored.line}"
            if not (
                item and stored.line == item.line and stored.id in (None, self._format.id_of(item))
            ):
                raise self._foreign(place)
            if not (is_redone or self._is_of(stored, item)):
                raise self._foreign(
                    place, "if that line was mended, add --retry-failed" * bool(stored.error)
                )
            if is_redone:
                pickle.dump(item, failed)
            else:
                self._count(bool(stored.error), stored.fingerprint)
            size, self._last_line, item = size + len(stored.data), item.line, next(items, None)
        self._mend_end(size, item)
        return chain(_unpickled(failed), [item] if item else [], items)

    def _merge(self) -> None:
        merged_path = self._path.with_name(f"{self._path.name}.merged")
        (merged := self._locked(merged_path)).truncate(0)
        shutil.copymode(self._path, merged_path)
        try:
            with self._redone_path.open("rb") as redone:
                merged.write(self._format.header)
                merged.writelines(_merged(self._stored(self._file), self._stored(redone)))
            merged.flush()
            os.fsync(merged)
            merged_path.replace(self._path)
        finally:
            merged_path.unlink(missing_ok=True)
        self._redone_path.unlink()
        self._file = merged

    def _file_for(self, item: Item) -> BinaryIO:
        if item.line > self._last_line:
            return self._file
        if self._redone is None:
            self._redone = self._files.enter_context(self._redone_path.open("wb"))
            shutil.copymode(self._path, self._redone_path)
            _write(self._redone, self._format.header)
        return self._redone

    def _is_of(self, stored: Stored, item: Item) -> bool:
        if stored.error == "BAD_LINE" and stored.digest == self._digest(Item(item.line)):
            return True  # It has since been mended, or this release can read it.
        digest = self._digest(item)
        return stored.digest == digest and self._format.fits(stored.data, item, digest)

    def _stored(self, file: BinaryIO) -> Iterator[Stored]:
        file.seek(0)
        if not self._format.header.startswith(file.read(len(self._format.header))):
            raise self._foreign("its header")
        place = "its first record"
        try:
            for stored in self._format.records(file):
                yield stored
                place = f"what follows its record for line {stored.line}"
        except (ValueError, AttributeError, RecursionError):
            raise self._foreign(place) from None

    def _mend_end(self, size: int, item: Item | None) -> None:
        """Drops what a kill left of a record, or of the header."""
        self._file.seek(size)
        rest = self._file.read()
        if rest and not (item and self._format.fits(rest, item, self._digest(item))):
            raise self._foreign("its end")
        if self._last_line:
            self._file.truncate(size)
        else:
            self._file.truncate(0)
            _write(self._file, self._format.header)

    def _locked(self, path: Path) -> BinaryIO:
        file = self._files.enter_context(path.open("a+b"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise BlockingIOError  # It has just been replaced.
        except BlockingIOError:
            raise SetupError(f"another batch is writing {path}") from None
        return file

    def _foreign(self, part: str, hint: str = "") -> SetupError:
        problem = f"{part} is not from this input and these options, or has been edited"
        return SetupError(
            f"cannot resume {self.name}: {problem}; {hint or 'write to another file'}"
        )


@contextmanager
def open_output(path: Path, format: Format, stamp: Mapping[str, Any]) -> Iterator[Output]:
    """`stamp` has the command's options. A file is locked meanwhile."""
    name = "standard output" if path == STANDARD_STREAM else str(path)
    files = ExitStack()
    try:
        with naming_file("write", name):
            if path == STANDARD_STREAM or (path.exists() and not path.is_file()):
                target = os.dup(sys.stdout.fileno()) if path == STANDARD_STREAM else path
                file = files.enter_context(io.BufferedWriter(io.FileIO(target, "w")))
                output = Output(name, file, format, stamp)
            else:
                output = _File(path, files, format, stamp)
        yield output
    finally:
        with naming_file("write", name):  # Closing tries a failed write again.
            files.close()


def _write(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


def _merged(old: Iterator[Stored], redone: Iterator[Stored]) -> Iterator[bytes]:
    new = next(redone, None)
    for stored in old:
        while new and new.line < stored.line:
            new = next(redone, None)
        yield new.data if new and new.line == stored.line and stored.error else stored.data


def _unpickled(file: BinaryIO) -> Iterator[Item]:
    size = file.tell()
    file.seek(0)
    while file.tell() < size:
        yield pickle.load(file)
