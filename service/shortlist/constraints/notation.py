"""What we read of the notations that go to a library as they are: regex, Lark and KBNF."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from pydantic_core import SchemaError, SchemaValidator, core_schema

from shortlist.bounds import require_at_most
from shortlist.errors import MaskError
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_CONSTRAINT_RULES

_ASCII_CLASSES = {r"\d": "[0-9]", r"\D": "[^0-9]"}


def with_ascii_digits(pattern: str) -> str:
    return re.sub(r"\\.", lambda escape: _ASCII_CLASSES.get(escape[0], escape[0]), pattern)


def full_matcher(pattern: str) -> Callable[[str], bool]:
    """Runs on Rust's regex crate, which pydantic-core carries: our syntax, in linear time."""

    def compiled(pattern: str) -> SchemaValidator:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))

    try:
        compiled(pattern)  # On its own first, so that errors point into what the caller wrote.
        # The newline ends a comment in (?x) mode, and matches nothing otherwise.
        return compiled(f"\\A(?:{with_ascii_digits(pattern)}(?x)\n)\\z").isinstance_python
    except SchemaError as error:
        raise MaskError(f"bad regex: {str(error).splitlines()[-1].strip()}") from error


@dataclass(frozen=True)
class Notation:
    field: str
    opaque: str
    """Strings, regexes and comments."""
    definition: str

    def require_within_limits(self, grammar: str) -> None:
        bare = re.sub(self.opaque, " ", grammar)
        rules = len(re.findall(self.definition, bare, re.MULTILINE))
        require_at_most(self.field, rules, MAX_CONSTRAINT_RULES, "rules")
        steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", bare))
        depth = max(accumulate(steps), default=0)
        require_at_most(self.field, depth, MAX_CONSTRAINT_DEPTH, "levels of nesting")


def _quoted(mark: str) -> str:
    return rf"{mark}(?:[^{mark}\\\n]|\\.)*+{mark}"


_DOUBLE, _SINGLE, _SLASH = map(_quoted, "\"'/")
LARK = Notation("constraint.lark", rf"(?://|#).*|{_DOUBLE}|{_SLASH}", r"^[ \t]*[?!]?\w[^:\n]*:")
KBNF = Notation("constraint.kbnf", rf"\(\*[\s\S]*?\*\)|{_DOUBLE}|{_SINGLE}", "::=")
