"""The text of a PDF's pages, with PDFium."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import pypdfium2
from pypdfium2 import raw

_PDFIUM = threading.Lock()
"""PDFium is not thread-safe, even between documents."""
_PLAIN = str.maketrans({"\x02": "-\n", "\ufffe": "-\n", "\r": "\n", "\0": None})
"""PDFium puts one marker in place of a hyphen and the line break after it. Only a reader can tell
`well-known` from `permit-ted`, so both come back."""


class Page(NamedTuple):
    text: str
    is_scan: bool
    """Whether the page has a picture and no text."""


@contextmanager
def pages_of(data: bytes) -> Iterator[Iterator[Page]]:
    """The pages are read one at a time, and only inside the block."""
    with _PDFIUM, closing(_opened(data)) as document:
        yield (_page(document, index) for index in range(len(document)))


def _opened(data: bytes) -> pypdfium2.PdfDocument:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise ValueError("it has a password; save a copy without one") from None
        raise ValueError("it is damaged, or is another kind of file") from None


def _page(document: pypdfium2.PdfDocument, index: int) -> Page:
    with closing(document[index]) as page:
        text = page.get_textpage().get_text_bounded()
        text = text.replace("\r\n", "\n").translate(_PLAIN).strip()
        return Page(text, not text and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])))
