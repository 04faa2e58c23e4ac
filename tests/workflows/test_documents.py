"""Files as text."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest

from shortlist.errors import SetupError
from shortlist.limits import MAX_DOCUMENT_BYTES
from shortlist.workflows import documents, readers
from shortlist.workflows.documents import read_document
from tests.support.documents import PASSWORD, PICTURE, paragraph, pdf, run, word


@pytest.fixture
def read(tmp_path):
    def read(name, data, encoding=None):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return read_document(tmp_path / name, encoding)

    return read


def zipped(name):
    with ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr(name, "<a/>")
    return data.getvalue()


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_text_is_the_same_however_it_was_saved(read, encoding, line_end):
    text = "# Zoë 😀\n\n<b>paid</b> &amp; left.\n"
    document = read("a.md", text.replace("\n", line_end).encode(encoding))
    assert (document.text, document.page_of(3)) == (text, None)


def test_another_encoding_must_be_named(read):
    data = "<p>Café</p>".encode("cp1252")
    with pytest.raises(SetupError, match=r"a\.html is not valid .* --encoding"):
        read("a.html", data)
    assert read("a.html", data, "cp1252").text == "Café"


def test_html_gives_what_a_browser_shows(read):
    page = """<?xml version="1.0" encoding="latin-1"?><html><head><style>p {}</style></head><body>
        <h1>Lease</h1><script>alert(1)</script><template>Unseen</template>
        <p><span>Z</span><b>oë</b> &amp; Bo<!-- a note -->b
           pay&shy;ing &amp;lt;<br>monthly.</p><p style="display: none">Hidden</p>
        <ol><li>Rent<li>Water</ol>
        <table><tr><th>Who<th>Where<tr><td>Ann<br>Lee<td>Oslo</table>
        <dl><dt>Term<dd>A year</dl></body></html><pre>Signed\f &amp;amp;"""
    assert read("a.html", page).text.split("\n\n") == [
        "Lease",
        "Zoë & Bob paying &lt;\nmonthly.",
        *("1. Rent", "2. Water"),
        *("Who | Where", "Ann\nLee | Oslo"),
        *("Term", "A year"),
        "Signed  &amp;",
    ]


def test_html_is_known_by_its_start_unless_the_name_says_text(read):
    page = "<!DOCTYPE html><p>Ann"
    assert (read("download", page).text, read("a.txt", page).text) == ("Ann", page)


def test_unclosed_tags_lose_no_text(read):
    assert read("a.html", "<font>Ann " * 400 + "Bob").text == "Ann " * 400 + "Bob"


def test_word_gives_headers_tables_fields_and_notes_in_order(read):
    changed = f"<w:del><w:r><w:delText>Bob</w:delText></w:r></w:del><w:ins>{run('Ann')}</w:ins>"
    number = "<w:r><w:t> owes A</w:t><w:noBreakHyphen/><w:t>7 </w:t></w:r>"
    field = f'<w:fldSimple w:instr="DATE">{run("today")}</w:fldSimple>'
    note = '<w:r><w:footnoteReference w:id="2"/></w:r>'
    cells = "".join(f"<w:tc>{paragraph(text)}</w:tc>" for text in ("Rent", "&lt;900&gt;"))
    data = word(
        f"<w:p>{changed}{number}{field}{note}</w:p><w:tbl>{f'<w:tr>{cells}</w:tr>' * 2}</w:tbl>",
        footnotes=f'<w:footnote w:id="2">{paragraph("Or later.")}</w:footnote>',
        header1=f"<w:p>{run('Ac')}{run('me')}<w:r><w:tab/></w:r>{run('Ltd')}</w:p>",
        header2=paragraph("Acme Ltd"),
        footer1=paragraph("Oslo"),
    )
    assert read("a.docx", data).text.split("\n\n") == [
        "Acme Ltd",
        "Ann owes A-7 today[1]",
        *["Rent | <900>"] * 2,
        "1. Or later.",
        "Oslo",
    ]


def test_a_pdf_has_pages_and_plain_line_ends(read):
    document = read("download", pdf("Zoë is well-\nknown here.\nShe paid.", "", "Bob left."))
    assert document.text == "Zoë is well-\nknown here.\nShe paid.\n\n\n\nBob left."
    bob = document.text.index("Bob")
    assert [document.page_of(at) for at in (0, document.text.index("paid"), bob)] == [1, 1, 3]
    assert (document.pages_of(0, bob + 1), document.pages_of(0, 9)) == (range(1, 4), range(1, 2))
    assert not document.warnings


def test_the_scanned_pages_of_a_pdf_are_named(read):
    [warning] = read("a.pdf", pdf(PICTURE, "Ann", *[PICTURE] * 3, "Bob")).warnings
    assert "only pictures on pages 1, 3 to 5;" in warning


def test_threads_may_read_pdfs_at_once(read):
    def text_of(number):
        return read(f"{number}.pdf", pdf(*[f"Guest {number}"] * 20)).text

    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(text_of, range(16)))
    assert texts == ["\n\n".join([f"Guest {number}"] * 20) for number in range(16)]


REFUSED = {
    "scan.pdf": (pdf(PICTURE, PICTURE), "seems to be a scan; run it through OCR"),
    "locked.pdf": (pdf("Ann", trailer=PASSWORD), "has a password"),
    "cut.pdf": (pdf("Ann")[:60], "is damaged"),
    "text.pdf": (b"Not found", "another kind of file"),
    "cut.docx": (word(paragraph("Ann"))[:60], "is damaged"),
    "broken.docx": (word("<w:p>"), "as a Word file: mismatched tag"),
    "book.xlsx": (zipped("xl/workbook.xml"), "another kind of zip file"),
    "old.doc": (b"\xd0\xcf\x11\xe0\xa1\xb1", r"save it as a plain \.docx"),
    "rich.txt": (rb"{\rtf1 Ann}", "is an RTF file"),
    "photo.png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "has NUL bytes, so it is no text"),
    "program": (b"\x7fELF\x02\x01\x01\0\0\0", "has NUL bytes, so it is no text"),
    "empty.pdf": (b"", "is empty"),
    "blank.txt": (b"\xef\xbb\xbf \r\n", "has no text"),
    "blank.html": (b"<script>draw()</script>", "has no text"),
    "deep.html": (b"<div>" * 5000 + b"Ann", "as HTML"),
    "long.txt": ("é".encode() * (MAX_DOCUMENT_BYTES // 2 + 1), "over the limit of 3 MiB"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(read, name):
    data, cause = REFUSED[name]
    with pytest.raises(SetupError, match=f"{name}.*{cause}"):
        read(name, data)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.txt").open("wb") as file:
        file.truncate(1 << 36)
    with pytest.raises(SetupError, match=r"huge\.txt is over the limit of 256 MiB"):
        read_document(path)


def test_a_word_file_that_inflates_too_far_is_refused(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_MARKUP_BYTES", 1 << 20)
    with pytest.raises(SetupError, match=r"bomb\.docx .* inflates to .* over the limit of 1 MiB"):
        read("bomb.docx", word(paragraph(" " * (1 << 20))))


def test_without_the_extra_the_error_says_how_to_install_it(read, monkeypatch):
    monkeypatch.delattr(readers, "pdf", raising=False)
    monkeypatch.delitem(sys.modules, "shortlist.workflows.readers.pdf", raising=False)
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    with pytest.raises(SetupError, match=r"a\.pdf needs pypdfium2: .*\[documents\]"):
        read("a.pdf", pdf("Ann"))
