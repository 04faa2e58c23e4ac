"""A batch's output: one record per item, in the input's order. A rerun resumes from it.

Records that are redone go to a `.redone` file beside the output, and are then merged into it
atomically. So every finished record is on disk at every moment.
"""

import fcntl
import io
import os
import pickle
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

from shortlist.errors import SetupError, naming_file
from shortlist.text_files import STANDARD_STREAM, replacing
from shortlist.workflows.calls import Record
from shortlist.workflows.items import Item
from shortlist.workflows.records import NEEDED, Format, LaterFormat, Stamp, Stamper, Stored

_MISMATCH = "is not from this input and these options"
_START_AGAIN = "write to another file; or add --overwrite to start again"
_RETRY = "add --retry-failed to keep its answers and do the rest with these"
_ITEM_FLAGS = {"--prompt-template", "--prompt-column", "--id-column", "--keep"}
"""When one of these flags changes, a record can no longer be matched to its row."""


@dataclass(frozen=True)
class Redo:
    """Which of an output's records are made again. By default, none are."""

    failed: bool = False
    outdated: bool = False
    """Those that were made with other options, unless a person has reviewed them."""
    everything: bool = False

    def __post_init__(self) -> None:
        if self.failed and self.everything:
            raise SetupError("--retry-failed keeps the answers and --overwrite does not; give one")


@dataclass
class Tally:
    """Counts of the records in an output."""

    records: int = 0
    errors: int = 0
    cuts: int = 0
    reviewed: int = 0
    to_review: int = 0
    first_error: Stored | None = None
    first_cut: Stored | None = None
    fingerprints: set[str] = field(default_factory=set)
    """The answers' fingerprints. An answer from an older release has an empty one."""

    def add(self, stored: Stored) -> None:
        if stored.is_blank:
            return
        self.records += 1
        self.to_review += stored.review == NEEDED
        if stored.is_reviewed:
            self.reviewed += 1
            return
        if stored.error:
            self.errors, self.first_error = self.errors + 1, self.first_error or stored
            return
        self.fingerprints.add(stored.fingerprint)
        if stored.cut:
            self.cuts, self.first_cut = self.cuts + 1, self.first_cut or stored


class Output:
    """An output that cannot resume, such as a pipe or a device."""

    def __init__(self, name: str, file: BinaryIO, format: Format) -> None:
        self.name = name
        self.format = format
        self.tally = Tally()
        self.changed_flags: set[str] = set()
        """The flags that had other values for some of the answers that were there already."""
        self._file = file
        self._stamper = Stamper({}, {})

    def resume(self, items: Iterator[Item], stamper: Stamper, redo: Redo) -> Iterator[Item]:
        """Counts the records that stay, and returns the items to answer."""
        self._stamper = stamper
        with naming_file("write", self.name):
            if redo.everything:
                self._clear()
            return self._unanswered(items, redo)

    def add(self, item: Item, outcome: Record) -> Stored:
        stored = self.format.encode(item, self._stamper.stamp(item), outcome)
        with naming_file("write", self.name):
            _write(self._file_for(item), stored.data)
        self.tally.add(stored)
        return stored

    def finish(self) -> None:
        """Completes the output, once every item has its record."""

    def _clear(self) -> None:
        """Drops all that an earlier run wrote."""

    def _unanswered(self, items: Iterator[Item], redo: Redo) -> Iterator[Item]:
        if redo.failed:
            raise SetupError(f"--retry-failed needs an earlier output, and {self.name} is no file")
        _write(self._file, self.format.header)
        return items

    def _file_for(self, item: Item) -> BinaryIO:
        return self._file


class FileOutput(Output):
    """An output file that can resume. It is locked until `files` is closed."""

    _job = "batch"
    _other_ways: Sequence[str] = ("add --reviewed LABELS to redo only the unreviewed rows",)
    """How to go on with other options, apart from the ways that every job has."""

    def __init__(self, name: str, path: Path, files: ExitStack, format: Format) -> None:
        self.name = name
        self._files = files
        self._path = path.resolve()
        self._redone_path = self._path.with_name(f"{self._path.name}.redone")
        self._redone: BinaryIO | None = None
        self._last_line = 0
        super().__init__(name, self._locked(self._path), format)
        if not self._path.stat().st_size:  # The user deleted the output, to start afresh.
            self._redone_path.unlink(missing_ok=True)

    def finish(self) -> None:
        if self._redone_path.exists():
            with naming_file("write", self.name):
                self._merge()
                self.tally = Tally()
                for stored in self._stored(self._file):
                    self.tally.add(stored)

    def _clear(self) -> None:
        self._redone_path.unlink(missing_ok=True)
        self._file.truncate(0)

    def _unanswered(self, items: Iterator[Item], redo: Redo) -> Iterator[Item]:
        self._take_columns()
        if self._redone_path.exists():  # What a killed run had redone.
            self._merge()
        if not (redo.failed or redo.outdated) and (changed := self._fewest_changes()):
            ways = [] if self._stamper.stamp(Item(0)).is_marked else [_RETRY]
            ways = [*ways, *self._other_ways] if _ITEM_FLAGS.isdisjoint(changed) else []
            raise self._mismatch("it", changed, "; or ".join([_START_AGAIN, *ways]))
        again = self._files.enter_context(TemporaryFile())  # noqa: SIM115
        rest = self._match(items, lambda item: pickle.dump(item, again), redo)
        return chain(_unpickled(again), rest)

    def _match(
        self, items: Iterator[Item], set_aside: Callable[[Item], None], redo: Redo
    ) -> Iterator[Item]:
        """Matches records to items, and returns the items that come after the last match.

        The others that need an answer are set aside. They wait in a file, as a pipe is read once.
        """
        size, item = len(self.format.header), next(items, None)
        for stored in self._stored(self._file):
            while item and item.may_lack_a_record and item.line < stored.line:
                item = next(items, None)
            if not (item and item.line == stored.line):
                raise self._mismatch(f"its record for line {stored.line}")
            if self._is_redone(stored, stamp := self._stamper.stamp(item), redo):
                set_aside(item)
            else:
                self._keep(stored, stamp)
            size, self._last_line, item = size + len(stored.data), item.line, next(items, None)
        if not self._last_line:
            self._file.truncate(0)
            _write(self._file, self.format.header)
        elif self._path.stat().st_size > size:  # A kill cut a record short.
            if item is None:
                raise self._mismatch("its end")
            self._file.truncate(size)
        return chain([item] if item else [], items)

    def _keep(self, stored: Stored, new: Stamp) -> None:
        self.tally.add(stored)
        if not (stored.error or stored.is_blank or stored.is_reviewed):
            self.changed_flags.update(stored.stamp.changed_flags(new))

    def _take_columns(self) -> None:
        if next(self._stored(self._file), None):
            self._file.seek(0)
            if (format := self.format.continuing(self._file)) is None:
                raise self._mismatch("its header", self._fewest_changes())
            self.format = format

    def _fewest_changes(self) -> Iterable[str]:
        """The flags that differ from the nearest set of options. A retried file has several."""
        ours = self._stamper.stamp(Item(0))
        stamps = (each.stamp for each in self._stored(self._file) if not each.is_reviewed)
        changes = {tuple(stamp.changed_flags(ours)) for stamp in stamps if stamp.parts}
        return min(sorted(changes), key=len, default=())

    def _is_redone(self, stored: Stored, new: Stamp, redo: Redo) -> bool:
        """Whether to answer this record's item again. Raises if the record is another item's."""
        changed = stored.stamp.changed_flags(new)
        if stored.stamp.is_of_same_item(new):
            if (label := new.parts.get("label")) or stored.is_reviewed:
                return label not in (None, stored.stamp.parts.get("label"))
            if stored.error and redo.failed:
                return True
            # A mark holds only for the task and the threshold that it was made with.
            is_due = redo.outdated or new.is_marked or (redo.failed and bool(stored.cut))
            return bool(changed) and is_due
        may_be_mended = bool(stored.error) and stored.stamp.has_id_of(new)
        if may_be_mended and (redo.failed or stored.error.startswith("BAD_LINE")):
            return redo.failed
        advice = ""
        if may_be_mended:
            advice = "if that line was mended, add --retry-failed"
        elif not stored.stamp.parts:
            advice = "an older release wrote it, so it only goes on with the options that it had"
        raise self._mismatch(f"its record for line {stored.line}", changed, advice)

    def _merge(self) -> None:
        with self._redone_path.open("rb") as redone:
            merged = self._merged(self._stored(self._file), self._stored(redone))
            self._replace(chain([self.format.header], (stored.data for stored in merged)))
        self._redone_path.unlink()

    def _merged(self, old: Iterator[Stored], redone: Iterator[Stored]) -> Iterator[Stored]:
        new = next(redone, None)
        for stored in old:
            while new and new.line < stored.line:
                new = next(redone, None)
            yield new if new and new.line == stored.line and may_replace(new, stored) else stored

    def _replace(self, parts: Iterable[bytes]) -> None:
        new = self._locked(new_path := self._path.with_name(f"{self._path.name}.merged"))
        with replacing(self._path, new_path):
            new.truncate(0)
            shutil.copymode(self._path, new_path)
            new.writelines(parts)
            new.flush()
        self._file = new

    def _has_record(self, item: Item) -> bool:
        return item.line <= self._last_line

    def _file_for(self, item: Item) -> BinaryIO:
        if not self._has_record(item):
            return self._file
        if self._redone is None:
            self._redone = self._files.enter_context(self._redone_path.open("wb"))
            shutil.copymode(self._path, self._redone_path)
            _write(self._redone, self.format.header)
        return self._redone

    def _stored(self, file: BinaryIO) -> Iterator[Stored]:
        file.seek(0)
        place = "its start"
        try:
            for stored in self.format.records(file):
                yield stored
                place = f"what follows its record for {stored.place}"
        except LaterFormat:
            raise SetupError(f"cannot resume {self.name}: a later release wrote it") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._mismatch(place) from None

    def _locked(self, path: Path) -> BinaryIO:
        file = self._files.enter_context(path.open("a+b"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                raise BlockingIOError  # Another run has just replaced the file.
        except BlockingIOError:
            raise SetupError(f"another {self._job} is writing {self.name}") from None
        return file

    def _mismatch(self, part: str, changed: Iterable[str] = (), advice: str = "") -> SetupError:
        flags = " and ".join(changed)
        cause = f"since {flags} changed" if flags else "or has been edited"
        advice = advice or _START_AGAIN
        return SetupError(f"cannot resume {self.name}: {part} {_MISMATCH}, {cause}; {advice}")


@contextmanager
def open_output(
    path: Path,
    format: Format,
    resumable: Callable[[str, Path, ExitStack, Format], Output] = FileOutput,
) -> Iterator[Output]:
    name = "standard output" if path == STANDARD_STREAM else str(path)
    files = ExitStack()
    try:
        with naming_file("write", name):
            if is_stream(path):
                target = os.dup(sys.stdout.fileno()) if path == STANDARD_STREAM else path
                file = files.enter_context(io.BufferedWriter(io.FileIO(target, "w")))
                output = Output(name, file, format)
            else:
                output = resumable(name, path, files, format)
        yield output
    finally:
        with naming_file("write", name):  # Closing tries a failed write again.
            files.close()


def is_stream(path: Path) -> bool:
    return path == STANDARD_STREAM or (path.exists() and not path.is_file())


def may_replace(new: Stored, old: Stored) -> bool:
    """Whether a second try is kept. A failure replaces an answer only to renew its mark."""
    return bool(old.error or not new.error or new.stamp.is_marked)


def _write(file: BinaryIO, data: bytes) -> None:
    file.write(data)
    file.flush()


def _unpickled(file: BinaryIO) -> Iterator[Item]:
    size = file.tell()
    file.seek(0)
    while file.tell() < size:
        yield pickle.load(file)
