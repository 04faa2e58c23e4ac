"""Finds the files of a run, and reads each as an item to answer."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from shortlist.errors import SetupError
from shortlist.text_files import STANDARD_STREAM
from shortlist.workflows.batch import is_stream
from shortlist.workflows.calls import Notice
from shortlist.workflows.documents import SUFFIXES, DocumentText, read_document
from shortlist.workflows.items import Item

PAGE_START = '<!DOCTYPE html>\n<meta charset="utf-8">\n<meta name="generator" content="Shortlist">'
"""How every page from --html starts."""

_HIDDEN = (".", "~$")
"""Word keeps a lock file beside each open document."""


@dataclass(frozen=True, kw_only=True)
class Document(Item):
    """A file that has been read, or else has a `problem`. Its `options` hold its digest."""

    id: str
    """The file's name."""
    content: DocumentText


class Files:
    def __init__(self, paths: Sequence[Path], encoding: str | None) -> None:
        self._paths = {identity(_name_of(path)): path for path in paths}
        self._encoding = encoding
        self._piped: dict[Path, Document] = {}
        """A pipe can be read only once."""

    def __len__(self) -> int:
        return len(self._paths)

    def __contains__(self, name: str) -> bool:
        return identity(name) in self._paths

    def documents(self) -> Iterator[Document]:
        """Reads one file at a time."""
        return map(self.document, self._paths)

    def document(self, name: str) -> Document:
        path = self._paths[identity(name)]
        document = self._piped.get(path) or self._read(path)
        if is_stream(path):
            self._piped[path] = document
        return document

    def _read(self, path: Path) -> Document:
        """The digest is of the text, so a file that is only saved in another way is not redone."""
        try:
            content, problem = read_document(path, self._encoding), ""
        except SetupError as error:
            content, problem = DocumentText(""), str(error)
        facts = f"{content.page_starts}{problem}{content.text}".encode(errors="backslashreplace")
        options = {"digest": hashlib.sha256(facts).hexdigest()}
        return Document(0, id=_name_of(path), options=options, problem=problem, content=content)


def identity(name: str) -> str:
    """Equal for two names of one file, such as a relative and an absolute one."""
    return name if name == str(STANDARD_STREAM) else os.path.realpath(name)


def is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(PAGE_START)) == PAGE_START.encode()


def find_files(
    given: Sequence[Path], output: Path, page: Path | None, option_files: Iterable[Path]
) -> list[Path]:
    """Puts each folder's documents in its place. What the run writes is never read."""
    written = {identity(str(path)) for path in (output, page) if path and path != STANDARD_STREAM}
    no_documents = written | {identity(str(path)) for path in option_files}
    found, others = list[Path](), list[Path]()
    for path in given:
        if path == STANDARD_STREAM or not path.is_dir():
            found += [path] if identity(str(path)) not in written else []
            continue
        for file in _walk(path):
            # What an output keeps beside itself has its name, and one more suffix or two.
            is_beside = file.name.startswith(f"{output.name}.") and file.suffix not in SUFFIXES
            if not (is_beside or identity(str(file)) in no_documents or _is_old_page(file)):
                is_document = file.suffix.lower() in SUFFIXES and not file.is_fifo()
                (found if is_document else others).append(file)
    kinds = ", ".join(SUFFIXES)
    if not found:
        raise SetupError(f"found no document to read, apart from the output; looked for {kinds}")
    if others:
        skipped = f"{len(others)} files, such as {others[0]}" if others[1:] else others[0]
        warnings.warn(f"skipped {skipped}: a folder is searched for {kinds}", Notice, stacklevel=1)
    return found


def _walk(folder: Path) -> Iterator[Path]:
    """In the order of the names. A link to a folder is not followed, since it may lead back."""
    try:
        entries = sorted(each for each in folder.iterdir() if not each.name.startswith(_HIDDEN))
    except OSError as error:
        warnings.warn(f"skipped the folder {folder}: {error.strerror}", Notice, stacklevel=1)
        return
    for entry in entries:
        yield from _walk(entry) if entry.is_dir() and not entry.is_symlink() else [entry]


def _is_old_page(file: Path) -> bool:
    is_readable = file.suffix == ".html" and file.is_file() and os.access(file, os.R_OK)
    return is_readable and is_page(file)


def _name_of(path: Path) -> str:
    """Every output can hold this name, even if the file's own is not valid Unicode."""
    return str(path).encode(errors="backslashreplace").decode()
