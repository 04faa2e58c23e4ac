"""Finds the parts of `output` and `scores` that an expression reads, which CEL's checker cannot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shortlist.errors import shorten
from shortlist.types.outline import Part

STRING = (
    r'''(?<!\w)[bB]?(?:[rR][bB]?(?:""".*?"""|\'\'\'.*?\'\'\'|"[^"]*"|'[^']*')'''
    r'''|"""(?:\\.|[^\\])*?"""|\'\'\'(?:\\.|[^\\])*?\'\'\'|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')'''
)
OPAQUE = rf"{STRING}|//[^\n]*"
_STEP = re.compile(r"""\.(\w+)\b(?!\s*\()|\[['"]([^'"\\]*)['"]\]|\[\d+\]""")
_REFERENCE = re.compile(
    rf"""{OPAQUE}
    | (?P<has>\bhas\(\s*)?(?<![\w.])(?P<root>[A-Za-z_]\w*)(?P<steps>(?:{_STEP.pattern})*)
    | \.(?:all|exists|exists_one|map|filter)\(\s*(?P<variable>\w+)\s*,
    """,
    re.VERBOSE | re.DOTALL,
)


class UnknownPart(Exception):
    """The message says what is read, and what there is."""


@dataclass(frozen=True)
class Reference:
    start: int
    end: int
    part: Part


def references(text: str, roots: dict[str, Part]) -> Iterator[Reference]:
    """Raises UnknownPart, unless the expression itself asks whether the part is there."""
    scope, last = dict(roots), None
    guarded = {name for names in re.findall(r"\bhas\(([^)]*)", text) for name in names.split(".")}
    guarded |= set(re.findall(r"""['"](\w+)['"]\s+in\b""", text))
    for found in _REFERENCE.finditer(text):
        if name := found["variable"]:
            item = last.part.item if last and last.end == found.start() else None
            # Its scope is not followed, so a name that is used twice is not known.
            scope[name] = item if item and name not in scope else Part()
        elif found["root"] in scope and not found["has"]:
            part = _follow(scope[found["root"]], found["root"], found["steps"], guarded)
            yield (last := Reference(found.start("root"), found.end("steps"), part))


def _follow(part: Part, path: str, steps: str, guarded: set[str]) -> Part:
    for step in _STEP.finditer(steps):
        if (name := step[1] or step[2]) is None:
            part = part.item or Part()
        elif part.members is None or (name not in part.members and name in guarded):
            part = Part()
        elif name in part.members:
            part = part.members[name]
        else:
            there = f"it has {shorten(', '.join(part.members), 300)}" if part.members else ""
            raise UnknownPart(f"{path} has no field {shorten(name)!r}; {there or 'it has none'}")
        path += step[0]
    return part
