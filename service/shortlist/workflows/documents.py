"""Reads a text, Markdown, HTML, PDF or Word file as the plain text that the model is to read."""

import io
import json
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from pathlib import Path

from shortlist.errors import SetupError, naming_file, shorten
from shortlist.limits import MAX_DOCUMENT_BYTES
from shortlist.text_files import STANDARD_STREAM
from shortlist.workflows.tables.rows import NOT_TEXT

_HTML_SUFFIXES = (".html", ".htm", ".xhtml")
SUFFIXES = (".txt", ".text", ".md", ".markdown", *_HTML_SUFFIXES, ".pdf", ".docx")

MAX_FILE_BYTES = 256 << 20
"""A file may be far larger than its text, because of its pictures."""
MAX_MARKUP_BYTES = 32 << 20
"""For an HTML file, and for the unpacked XML of a Word file."""

_HTML_STARTS = ("<!doctype html", "<html")
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "is an old .doc file, or has a password; save it as a plain .docx",
    b"{\\rtf": "is an RTF file; save it as .docx or as text",
}


@dataclass(frozen=True)
class DocumentText:
    text: str
    """Every line ends with LF, and there is no BOM."""
    page_starts: tuple[int, ...] = ()
    """The offset at which each page starts. Only a PDF has pages."""
    warnings: tuple[str, ...] = ()
    """About parts of the file that are not in the text."""

    def page_of(self, offset: int) -> int | None:
        """The first page is 1, whatever number is printed on it."""
        return bisect_right(self.page_starts, offset) or None

    def pages_of(self, start: int, end: int) -> range:
        """The pages that a stretch of the text touches."""
        first, last = self.page_of(start), self.page_of(max(start, end - 1))
        return range(first, last + 1) if first and last else range(0)


def read_document(path: Path, encoding: str | None = None) -> DocumentText:
    """Raises SetupError, which names the file and the cause. The path `-` is standard input.

    `encoding` is for text and HTML that are not Unicode.
    """
    name = "standard input" if path == STANDARD_STREAM else str(path)
    data, suffix = _bytes_of(path, name), path.suffix.lower()
    if not data:
        raise SetupError(f"{name} is empty")
    for start, problem in _UNREADABLE.items():
        if data.startswith(start):
            raise SetupError(f"{name} {problem}")
    if data.startswith(b"%PDF-") or suffix == ".pdf":
        document = _pdf(data, name)
    elif data.startswith(b"PK\x03\x04") or suffix == ".docx":
        document = _word(data, name)
    else:
        document = DocumentText(_decoded(data, name, encoding))
        starts_as_html = document.text[:1000].lstrip().lower().startswith(_HTML_STARTS)
        if suffix in _HTML_SUFFIXES or (starts_as_html and suffix not in SUFFIXES):
            document = _html(document.text, name)
    if not document.text.strip():
        raise SetupError(f"{name} has no text")
    _require_room(len(document.text.encode()), name)
    return document


def require_encoding(encoding: str) -> None:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise SetupError(f"{encoding!r} is not a text encoding") from None


def spelled_pages(pages: Sequence[int]) -> str:
    """Such as `page 2`, or `pages 2, 5 to 9`."""
    in_a_row = groupby(enumerate(pages), lambda each: each[1] - each[0])
    runs = ([page for _, page in run] for _, run in in_a_row)
    spelled = (f"{run[0]} to {run[-1]}" if run[2:] else ", ".join(map(str, run)) for run in runs)
    return f"page{'s' * (len(pages) > 1)} {', '.join(spelled)}"


def _bytes_of(path: Path, name: str) -> bytes:
    with (
        naming_file("read", name),
        nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb") as file,
    ):
        is_too_large = path != STANDARD_STREAM and path.stat().st_size > MAX_FILE_BYTES
        if is_too_large or len(data := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
            raise SetupError(f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB for a file")
    return data


def _decoded(data: bytes, name: str, encoding: str | None) -> str:
    require_encoding(encoding := encoding or json.detect_encoding(data[:4]))
    binary = f"{name} has NUL bytes, so it is no text, and it is no PDF or Word file"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
        text.encode()  # A few codecs give lone surrogates.
    except UnicodeError:
        raise SetupError(binary if b"\0\0" in data else f"{name} {NOT_TEXT}") from None
    if "\0" in text:
        raise SetupError(binary)
    return text.lstrip("\ufeff")


def _pdf(data: bytes, name: str) -> DocumentText:
    texts, scans, size = [], [], 0
    with _parsing(name, "a PDF"):
        from shortlist.workflows.readers import pdf

        with pdf.pages_of(data) as pages:
            for number, page in enumerate(pages, 1):
                texts.append(page.text)
                scans += [number] * page.is_scan
                _require_room(size := size + len(page.text), name)
    advice = "run it through OCR first"
    if not size:
        raise SetupError(f"{name} has no text, so it seems to be a scan; {advice}")
    # A page ends a paragraph, as it may hold one record, unless its sentence goes on overleaf.
    ended = [text + ("\n" if then[:1].islower() else "\n\n") for text, then in pairwise(texts)]
    starts = accumulate(map(len, ended), initial=0)
    warning = f"there are only pictures on {spelled_pages(scans)}; if it is a scan, {advice}"
    return DocumentText("".join([*ended, texts[-1]]), tuple(starts), (warning,) if scans else ())


def _word(data: bytes, name: str) -> DocumentText:
    with _parsing(name, "a Word file"):
        from shortlist.workflows.readers import word

        return DocumentText(word.text_of(data, MAX_MARKUP_BYTES))


def _html(markup: str, name: str) -> DocumentText:
    if len(markup) > MAX_MARKUP_BYTES:
        raise SetupError(f"{name} is over the limit of {MAX_MARKUP_BYTES >> 20} MiB for HTML")
    with _parsing(name, "HTML"):
        from shortlist.workflows.readers import html

        return DocumentText(html.text_of(markup))


def _require_room(size: int, name: str) -> None:
    if size > MAX_DOCUMENT_BYTES:
        limit = f"the limit of {MAX_DOCUMENT_BYTES >> 20} MiB for a document"
        raise SetupError(f"the text of {name} is over {limit}; split the file")


@contextmanager
def _parsing(name: str, kind: str) -> Iterator[None]:
    """The libraries may not be installed, and raise errors of many classes for a damaged file."""
    try:
        yield
    except SetupError:
        raise
    except ModuleNotFoundError as error:
        advice = "install Shortlist with its extra, as in pip install -e '.[documents]'"
        raise SetupError(f"reading {name} needs {error.name}: {advice}") from None
    except Exception as error:
        raise SetupError(f"cannot read {name} as {kind}: {shorten(str(error), 200)}") from error
