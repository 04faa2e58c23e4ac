"""Keeps a spreadsheet from running a cell as a formula, in a way that can be undone.

=1+1   is written   '=1+1
'=1+1  is written   ''=1+1
-3     is written   -3
"""

import re
import unicodedata

_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f]*[=+\-@]")
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)*([eE][+-]?[0-9]+)?")


def escaped(text: str) -> str:
    return f"'{text}" if _would_run(text.lstrip("'")) else text


def unescaped(cell: str, version: int = 2) -> str:
    """Format 1 did not escape a text that already started with an apostrophe."""
    if not cell.startswith("'"):
        return cell
    return cell[1:] if _would_run(cell[1:] if version == 1 else cell.lstrip("'")) else cell


def _would_run(text: str) -> bool:
    """Some spreadsheets also obey the signs' full-width forms."""
    is_formula = _FORMULA.match(unicodedata.normalize("NFKC", text))
    return bool(is_formula) and not _NEGATIVE.fullmatch(text)
