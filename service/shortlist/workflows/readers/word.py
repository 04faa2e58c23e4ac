"""The text of a Word file, with Mammoth, which turns it into HTML."""

import io
import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from zipfile import BadZipFile, ZipFile

import mammoth
from lxml import etree

from shortlist.workflows.readers import html

_WRAPPER = re.compile(rb"(</?w:)(?:fldSimple|dir|bdo)\b")
"""Mammoth drops these elements with their text, which may be a date or a mail merge's name."""
_BACK_LINK = re.compile(r'<a href="#(foot|end)note-ref-[^"]*">[^<]*</a>')
"""The arrow that Mammoth adds to a note."""


def text_of(data: bytes, most_xml_bytes: int) -> str:
    """The page headers, the body with its tracked changes accepted, the notes, and the footers."""
    parts = _xml_parts(data, most_xml_bytes)
    with ZipFile(plain := io.BytesIO(), "w") as archive:
        for name, xml in parts.items():
            archive.writestr(name, _WRAPPER.sub(rb"\1smartTag", xml))
    body = mammoth.convert_to_html(plain, convert_image=lambda _: [], external_file_access=False)
    text = html.text_of(_BACK_LINK.sub("", body.value))
    return "\n\n".join([*_margin(parts, "header"), text, *_margin(parts, "footer")])


def _xml_parts(data: bytes, most_bytes: int) -> dict[str, bytes]:
    """Nothing else is unpacked. The zip directory states the sizes, and `read` holds to them."""
    try:
        archive = ZipFile(io.BytesIO(data))
    except BadZipFile:
        raise ValueError("it is damaged, or is another kind of file") from None
    parts = [part for part in archive.infolist() if part.filename.endswith((".xml", ".rels"))]
    if not any(part.filename.startswith("word/") for part in parts):
        raise ValueError("it is another kind of zip file")
    if (size := sum(part.file_size for part in parts)) > most_bytes:
        raise ValueError(f"it inflates to {size:,} bytes, over the limit of {most_bytes >> 20} MiB")
    return {part.filename: archive.open(part).read(part.file_size) for part in parts}


def _margin(parts: Mapping[str, bytes], kind: str) -> list[str]:
    """Each distinct paragraph of the headers or the footers, which Mammoth leaves out."""
    names = sorted(name for name in parts if re.fullmatch(rf"word/{kind}\d*\.xml", name))
    texts = (text for name in names for text in _paragraphs(parts[name]))
    return list(dict.fromkeys(filter(None, texts)))


def _paragraphs(xml: bytes) -> Iterator[str]:
    root = etree.fromstring(xml, etree.XMLParser(resolve_entities=False))
    parts = root.iter("{*}t", "{*}tab", "{*}ptab", "{*}br", "{*}noBreakHyphen")
    for _, own in groupby(parts, lambda part: next(part.iterancestors("{*}p"), None)):
        texts = (part.text or ("-" if part.tag.endswith("Hyphen") else " ") for part in own)
        yield " ".join("".join(texts).split())
