"""`extract --html`."""

from pathlib import Path

import pytest

from harness.browser import chromium
from tests.support.documents import pdf
from tests.support.reading import QUOTE, holding, listing
from tests.support.tools import require

TRICKY = (
    "\n<script>document.title = 'run'</script> met </style><img src=x> at &amp; &lt;b&gt;.\n"
    "\n\n\n  the \u202eBank of New York Mellon\tpaid 😀 to\nNew York.\n\nמשה כץ.\n"
)
FOUND = {
    "firms": ["<script>document.title = 'run'</script>", "Bank of New York", "York Mellon"],
    "places": ["New York", "משה כץ"],
    "mood": "</title><b>calm",
}


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.jsonl", "out.csv", "out.xlsx"])
def test_a_resumed_run_gives_the_page_that_one_run_would(extract, output):
    party = pdf("*tea* for Ann today.", "it is all garbled.", "then came Bob.")
    extract.write({"in/a.pdf": party, "in/b.txt": "", "gone.txt": "Gus"})
    flags = ("--piece-tokens", 24, "--overlap-tokens", 0)
    extract("in", "gone.txt", "-o", output, *flags)
    extract.write({"in/c.txt": "Cy"})
    extract("in", "-o", output, "--html", "resumed.html", *flags)
    extract("in", "--html", "whole.html", *flags)
    page = Path("resumed.html").read_text()
    assert page == Path("whole.html").read_text()
    assert page.count("</mark>") == 4 and "in/b.txt is empty" in page and "Gus" not in page


def test_a_text_that_changed_during_the_run_gets_no_wrong_marks(extract):
    extract.write({"a.txt": "Ann"})
    usual = extract.answer_for

    def while_editing(piece):
        extract.write({"a.txt": "Bob and Ann"} if piece == "Ann" else {})
        return usual(piece)

    extract.answer_for = while_editing
    extract("a.txt", "--html", "page.html")
    page = Path("page.html").read_text()
    assert "The file has changed" in page and "</mark>" not in page and ">Ann</a>" in page


@pytest.mark.slow
def test_in_a_browser_the_document_stays_text_and_each_value_is_marked(extract):
    quotes = listing({"type": "string"})
    extract.schema = holding(firms=quotes, places=listing(QUOTE), mood={"type": "string"})
    extract.answer_for = lambda piece: FOUND
    extract.write({"<i>.txt": TRICKY + "and so on.\n" * 60})
    extract(".", "--html", "page.html", "--piece-tokens", 2000, "--max-tokens", 400)
    require("chromium")
    with chromium() as browser:
        tab = browser.open(Path("page.html").resolve().as_uri(), width=360)
        each, evaluate = tab.each, tab.evaluate
        assert each("article") == [TRICKY + "and so on.\n" * 60]
        assert each("script, img, b, i") == [] and evaluate("document.title").startswith("<i>.txt")
        assert each("mark", "[e.textContent, e.title]") == [
            [FOUND["firms"][0], "firms"],
            *(["Bank of ", "firms"], ["New ", "places, firms"], ["York", "places, firms"]),
            *([" Mellon", "firms"], ["New York", "places"], ["משה כץ", "places"]),
        ]
        colour = "getComputedStyle(e).backgroundColor"
        legend = dict(zip(each(".legend li"), each(".legend li", colour), strict=True))
        assert len(set(legend.values())) == 3
        assert each("mark", colour) == [
            legend[name] for name in each("mark", "e.title.split(',')[0]")
        ]
        assert each("article p", "getComputedStyle(e).direction") == ["ltr", "ltr", "rtl"]
        assert each("span.value") == [FOUND["mood"]]
        targets = each("a.value", "(e.click(), document.querySelector(':target').textContent)")
        assert targets == [FOUND["firms"][0], "Bank of ", "York", "New ", "משה כץ"]
        assert evaluate("document.documentElement.scrollWidth") <= 360
        assert evaluate("fetch('data:,').then(() => 'loaded', () => 'blocked')") == "blocked"


@pytest.mark.slow
def test_in_a_browser_a_pdf_shows_its_pages_and_its_missing_pieces(extract):
    extract.write({"a.pdf": pdf("Ann came in first.", "it is all garbled.", "then came Bob.")})
    extract("a.pdf", "--html", "page.html", "--piece-tokens", 24, "--overlap-tokens", 0)
    require("chromium")
    with chromium() as browser:
        tab = browser.open(Path("page.html").resolve().as_uri())
        labels = tab.each("article p", "getComputedStyle(e, ':before').content")
        assert labels == ['"Page 1"', '"Page 2"', '"Page 3"']
        tab.evaluate("document.querySelector('nav a').click()")
        assert tab.each(".missing :target") == ["it is all garbled."]
        assert "people.name · page 3" in tab.each(".about", "e.innerText")
