"""One self-contained HTML page, on which each document's values are highlighted in its text.

The page has no script, and its policy allows nothing but its own style sheet.
"""

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files as resources
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

from shortlist.errors import SetupError, naming_file
from shortlist.text_files import STANDARD_STREAM, replacing
from shortlist.workflows.calls import Record
from shortlist.workflows.documents import DocumentText, spelled_pages
from shortlist.workflows.extraction.files import PAGE_START, Files, identity, is_page
from shortlist.workflows.extraction.output import DocumentFormat, about_missing, is_of_same_text
from shortlist.workflows.records import Format, Stamper, Stored
from shortlist.workflows.tables.json_lines import as_text

_FIRST_HUE, _GOLDEN_ANGLE = 95, 137.5
"""Steps of this angle keep any number of hues apart."""
_PARAGRAPH_END = re.compile(r"\n{2,}(?=.)")
_INDEX = re.compile(r"/\d+(?=/|$)")


class Mark(NamedTuple):
    start: int
    end: int
    field: str | None
    """None for a missing piece."""


class Run(NamedTuple):
    """A stretch of the text in which no mark starts or ends."""

    start: int
    text: str
    fields: Sequence[str]
    """Of the values that cover it, the innermost first."""
    is_missing: bool
    is_target: bool
    """Whether a mark starts here, so that a link may lead to it."""


class Paragraph(NamedTuple):
    runs: Sequence[Run]
    page: int | None
    """The page that it starts, if any."""


@dataclass(frozen=True)
class Section:
    """What the page shows of one document."""

    stored: Stored
    record: Record
    paragraphs: Iterable[Paragraph]
    """Empty if the file no longer has the text that the record was made from."""

    @property
    def lists(self) -> dict[str, dict[str, list[Record]]]:
        """The values by list, and then by item. Single values are in the list without a name."""
        lists = defaultdict[str, dict[str, list[Record]]](dict)
        for field in shown_fields(self.record):
            index = _INDEX.search(path := field["path"])
            name, item = (
                (label(path[: index.start()]), path[: index.end()]) if index else ("", path)
            )
            lists[name].setdefault(item, []).append(field)
        return dict(sorted(lists.items(), key=lambda each: bool(each[0])))


def require_room_for_page(path: Path, output: Path) -> None:
    """Refuses, before the long wait, a page that could not be written or would replace a file."""
    if path == STANDARD_STREAM or identity(str(path)) == identity(str(output)):
        raise SetupError("--html needs a file of its own")
    if not os.access(folder := path.resolve().parent, os.W_OK) or not folder.is_dir():
        raise SetupError(f"cannot write {path}: its folder is missing, or is not writable")
    if path.exists() and not (path.is_file() and (is_page(path) or not path.stat().st_size)):
        raise SetupError(f"will not write over {path}, which is no page from --html")


def write_page(
    path: Path, files: Files, records: Sequence[Stored], format: Format, stamper: Stamper
) -> None:
    """Shows those records that are about the `files`, which are read again, one at a time."""
    import jinja2  # A slow import.

    def paragraphs(stored: Stored, record: Record) -> Iterator[Paragraph]:
        document = files.document(stored.file)
        if not document.problem and is_of_same_text(stored.stamp, stamper.stamp(document)):
            yield from _paragraphs(document.content, _marks(record))

    decode = cast(DocumentFormat, format).decode
    own = [(stored, decode(stored)) for stored in records if stored.file in files]
    labels = dict.fromkeys(label(f["path"]) for _, record in own for f in shown_fields(record))
    colours = {name: index for index, name in enumerate(labels)}
    style = _style(colours)
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    helpers = (about_missing, as_text, label, shown_fields, spelled_pages)
    environment.filters |= {helper.__name__: helper for helper in helpers}
    parts = environment.from_string(_resource("extraction/page.html")).generate(
        sections=[Section(*each, paragraphs(*each)) for each in own],
        colours=colours,
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    target = path.resolve()
    with (
        naming_file("write", path),
        replacing(target, target.with_name(f".{target.name}.{os.getpid()}")) as new,
        new.open("w", encoding="utf-8", errors="replace") as file,
    ):
        file.write(f"{PAGE_START}\n")
        file.writelines(parts)


def label(path: str) -> str:
    """The field that a value belongs to: `parties.name` for /parties/3/name."""
    keys = _INDEX.sub("", path).split("/")[1:]
    return ".".join(key.replace("~1", "/").replace("~0", "~") for key in keys) or "value"


def shown_fields(record: Record) -> list[Record]:
    return [field for field in record.get("fields", ()) if as_text(field["value"])]


def _marks(record: Record) -> set[Mark]:
    missing = {Mark(each["start"], each["end"], None) for each in record.get("missing_pieces", ())}
    return missing | {
        Mark(span["start"], span["end"], label(field["path"]))
        for field in shown_fields(record)
        for span in field["spans"]
    }


def _paragraphs(document: DocumentText, marks: Iterable[Mark]) -> Iterator[Paragraph]:
    """Cuts the text wherever a mark starts or ends, since elements cannot overlap as marks do."""
    text, starting = document.text, defaultdict[int, list[Mark]](list)
    pages = {start: number for number, start in enumerate(document.page_starts, 1)}
    breaks = {*pages, *(found.end() for found in _PARAGRAPH_END.finditer(text)), len(text)}
    cuts = {0, *breaks}
    for mark in marks:
        starting[mark.start].append(mark)
        cuts |= {mark.start, mark.end}
    covering, runs = list[Mark](), list[Run]()
    for start, end in pairwise(sorted(cuts)):
        covering = [mark for mark in [*covering, *starting.get(start, ())] if mark.end > start]
        values = sorted((mark.end - mark.start, mark.field) for mark in covering if mark.field)
        fields = [*dict.fromkeys(field for _, field in values)]
        is_missing = len(values) < len(covering)
        runs.append(Run(start, text[start:end], fields, is_missing, start in starting))
        if end in breaks:
            yield Paragraph(runs, pages.get(runs[0].start))
            runs = []


def _style(colours: Mapping[str, int]) -> str:
    hues = ((index, (_FIRST_HUE + index * _GOLDEN_ANGLE) % 360) for index in colours.values())
    rules = (f".f{at} {{ --hue: {hue} }} .o{at} {{ --outer: {hue} }}\n" for at, hue in hues)
    return _resource("theme.css") + _resource("extraction/page.css") + "".join(rules)


def _resource(name: str) -> str:
    return resources("shortlist.workflows").joinpath(name).read_text("utf-8")
