"""Writes small PDF and Word files."""

import io
from zipfile import ZIP_DEFLATED, ZipFile

PICTURE = object()
"""A page that is one picture, as in a scan."""
PASSWORD = f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 /O <{'1' * 64}> /U <{'2' * 64}> >>"

_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def pdf(*pages, trailer=""):
    """Each page is its text, in Windows-1252 and without parentheses, or PICTURE."""
    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} /MediaBox [0 0 612 792] >>",
    ]
    for page in pages:
        if page is PICTURE:
            drawn = "612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 ID a EI"
        else:
            lines = " ".join(f"({line}) Tj T*" for line in page.splitlines())
            drawn = f"BT /F 10 Tf 12 TL 50 740 Td {lines} ET"
        parts = f"/Resources << /Font << /F {font} >> >> /Contents {len(objects) + 2} 0 R"
        objects.append(f"<< /Type /Page /Parent 2 0 R {parts} >>")
        objects.append(f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(text)}"
    return f"{text}{table}{end}\n%%EOF\n".encode("cp1252")


def run(text):
    return f'<w:r><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(text):
    return f"<w:p>{run(text)}</w:p>"


def word(body, **parts):
    """`parts` gives the XML inside each other part, such as `header1` or `footnotes`."""
    with ZipFile(data := io.BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            archive.writestr(f"word/{name}.xml", f'<w:{name} xmlns:w="{_WORD}">{xml}</w:{name}>')
    return data.getvalue()
