"""Builds a prompt from a row. Unlike `str.format`, it takes any column's name as just a name."""

import re
from collections.abc import Callable

from shortlist.errors import SetupError
from shortlist.workflows.tables.json_lines import as_text

_MARK = re.compile(r"\{\{|\}\}|\{(?P<name>[^{}]+)\}|(?P<stray>[{}])")
_HOW = "name a column as {Name}, and write {{ and }} for braces"


class PromptTemplate:
    def __init__(self, text: str) -> None:
        marks = list(_MARK.finditer(text))
        if stray := next((mark for mark in marks if mark["stray"]), None):
            place = f"at character {stray.end()}"
            raise SetupError(f"--prompt-template has a lone {stray[0]} {place}; {_HOW}")
        self.columns = [mark["name"].strip() for mark in marks if mark["name"]]
        if not self.columns:
            raise SetupError(f"--prompt-template names no column; {_HOW}")
        self._text = text

    def fill(self, value_of: Callable[[str], object]) -> str:
        def filled(mark: re.Match[str]) -> str:
            return as_text(value_of(mark["name"])).strip() if mark["name"] else mark[0][0]

        return _MARK.sub(filled, self._text)
