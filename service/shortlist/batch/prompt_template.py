"""Builds a prompt from a row. Unlike `str.format`, it takes any column's name as just a name."""

import re
from collections.abc import Mapping

from shortlist.batch.typed_json import as_text
from shortlist.errors import SetupError

_MARK = re.compile(r"\{\{|\}\}|\{(?P<name>[^{}]+)\}|(?P<stray>[{}])")
_HOW = "name a column as {Name}, and write {{ and }} for braces"


def column_key(name: str) -> str:
    """Names match in any case."""
    return name.strip().casefold()


class PromptTemplate:
    def __init__(self, text: str) -> None:
        marks = list(_MARK.finditer(text))
        if stray := next((mark for mark in marks if mark["stray"]), None):
            place = f"at character {stray.end()}"
            raise SetupError(f"--prompt-template has a lone {stray[0]} {place}; {_HOW}")
        self.columns = [column_key(mark["name"]) for mark in marks if mark["name"]]
        if not self.columns:
            raise SetupError(f"--prompt-template names no column; {_HOW}")
        self._text = text

    def fill(self, row: Mapping[str, object]) -> str:
        """`row` is by `column_key`, and has all of `columns`."""

        def filled(mark: re.Match[str]) -> str:
            return as_text(row[column_key(mark["name"])]).strip() if mark["name"] else mark[0][0]

        return _MARK.sub(filled, self._text)
