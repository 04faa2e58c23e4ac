"""The text of an HTML page as a browser would lay it out, with Inscriptis."""

import re
from typing import Any

from inscriptis.css_profiles import STRICT_CSS_PROFILE
from inscriptis.html_engine import Inscriptis
from inscriptis.html_properties import Display
from inscriptis.model.config import ParserConfig
from inscriptis.model.html_element import HtmlElement
from inscriptis.model.tag import CustomHtmlTagHandlerMapping
from lxml import etree

_TABLE_TAGS = ("table", "tr", "td", "th")
_CSS = {
    **STRICT_CSS_PROFILE,
    **dict.fromkeys(("noscript", "template"), HtmlElement(display=Display.none)),
    **dict.fromkeys(
        ("tr", "caption", "dt", "dd", "hr", "details", "summary", "fieldset", "legend", "option"),
        HtmlElement(display=Display.block),
    ),
    **dict.fromkeys(
        ("table", "ul", "ol", "dl", "section", "blockquote"),
        HtmlElement(display=Display.block, margin_before=1, margin_after=1),
    ),
}
# Inscriptis would set a table's cells side by side, which interleaves their lines.
_NO_COLUMNS = CustomHtmlTagHandlerMapping(dict.fromkeys(_TABLE_TAGS), dict.fromkeys(_TABLE_TAGS))
_END_TAGS = re.compile(r"</(body|html)\s*>", re.IGNORECASE)
"""A browser also shows what follows these, and lxml drops it."""
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
"""lxml parses these characters, but refuses a text that is given to it with them."""
_AS_SHOWN = str.maketrans({"\r": "\n", "\N{SOFT HYPHEN}": None, "\N{NON-BREAKING HYPHEN}": "-"})


def text_of(markup: str) -> str:
    """A blank line follows each paragraph, item and row. A row is `one | two | three`."""
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True, remove_comments=True)
    root = etree.fromstring(_END_TAGS.sub("", markup).encode(), parser)
    if fatal := parser.error_log.filter_from_fatals():  # The rest of the page would be missing.
        raise ValueError(fatal[0].message)
    if root is None:
        return ""
    for element in root.iter():  # Inscriptis resolves entities a second time.
        element.text, element.tail = _escaped(element.text), _escaped(element.tail)
    for cell in root.iter("td", "th"):
        _put_on_its_row(cell)
    config = ParserConfig(css=_CSS, custom_html_tag_handler_mapping=_NO_COLUMNS)
    text = Inscriptis(root, config).get_text().translate(_AS_SHOWN)
    return re.sub(r"\n{3,}", "\n\n", "\n".join(map(str.rstrip, text.split("\n")))).strip()


def _escaped(text: str | None) -> str:
    return _NOT_IN_XML.sub(" ", text or "").replace("&", "&amp;")


def _put_on_its_row(cell: Any) -> None:
    if len(cell) == 1 and cell[0].tag == "p":  # As in each cell from Word.
        cell[0].tag = "span"
    if cell.getprevious() is not None:
        cell.text = f" | {cell.text or ''}"
