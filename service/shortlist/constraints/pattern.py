"""Regular expressions: matching in Rust's syntax, and translating a schema's `pattern` into it.

A `pattern` is JavaScript's, where a stray `{` or `-` is the character. Rust sees a mistake or an
operator. Pydantic's patterns use `(?i)`, `[^]]` and `[[:alpha:]]`, which keep their meanings.
"""

import re
from collections.abc import Callable, Iterator

from pydantic_core import SchemaError, SchemaValidator, core_schema

from shortlist.errors import MaskError

_HEX = "[0-9a-fA-F]"
_ESCAPE = (
    rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}}|x{_HEX}{{2}}"
    rf"|U{_HEX}{{8}}"
    r"|[pPux]\{[^}]*\}|[pP][A-Z]|c[A-Za-z]|k<\w+>|.)"
)
_TOKEN = re.compile(
    rf"""
    (?P<set>\[\^?(?:\](?=[^\[]*\]))?(?:\[:\w+:\]|\\.|[^]\\])*\])
    | (?P<escape>{_ESCAPE})
    | (?P<operator>\((?:\?(?:[=!]|<[=!]|P?<\w+>|[a-zA-Z-]*[:)]))?
                 | (?:[*+?]|\{{\d+(?:,[ ]*\d*)?\}})\??)
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_IN_A_SET = re.compile(rf"({_ESCAPE}|.)(?:-({_ESCAPE}|.))?", re.DOTALL)
_CLASS = re.compile(r"\\[dDwWsS]|\\[pP].+")
_MEANINGFUL = set(r"dDwWsSbBtnrfvAz123456789\.+*?()|[]{}^$-/")
_POSIX = {
    **{"alpha": "A-Za-z", "digit": "0-9", "alnum": "0-9A-Za-z", "xdigit": "0-9A-Fa-f"},
    **{"upper": "A-Z", "lower": "a-z", "space": r"\s", "word": r"\w"},
}
_ASCII = {
    **{r"\d": "0-9", r"\D": r"\x00-\x2f\x3a-\x{10ffff}", r"\w": "0-9A-Za-z_"},
    r"\W": r"\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\x{10ffff}",
}
_ASCII_DIGITS = {r"\d": "[0-9]", r"\D": "[^0-9]"}
_ANY_BUT_A_LINE_END = r"[^\n\r\u2028\u2029]"


def with_ascii_digits(pattern: str) -> str:
    return re.sub(r"\\.", lambda escape: _ASCII_DIGITS.get(escape[0], escape[0]), pattern)


def full_matcher(pattern: str) -> Callable[[str], bool]:
    """A test of a whole text, in linear time, on the Rust regex crate inside pydantic-core."""

    def compiled(pattern: str) -> SchemaValidator:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))

    try:
        compiled(pattern)  # On its own first, so that errors point into what the caller wrote.
        # The newline ends a comment in (?x) mode, and matches nothing otherwise.
        return compiled(f"\\A(?:{with_ascii_digits(pattern)}(?x)\n)\\z").isinstance_python
    except SchemaError as error:
        raise MaskError(f"bad regex: {str(error).splitlines()[-1].strip()}") from error


def _tokens(pattern: str) -> Iterator[str]:
    """Splits a pattern into operators, assertions, and patterns for one character."""
    for token in _TOKEN.finditer(pattern):
        match token.lastgroup, token[0]:
            case "set", text:
                yield _set(text[1:-1])
            case "escape", text:
                yield _escape(text)
            case None, "{" | "}" | "]" as text:
                yield f"\\{text}"
            case "operator", text:
                yield text.replace(" ", "")
            case _, text:
                yield text


def for_validator(pattern: str) -> str:
    return "".join(_tokens(pattern))


def for_mask(pattern: str) -> list[str]:
    """The tokens, with `.`, `\\d` and `\\w` spelled out, which a mask would read as Rust does."""
    parts = list(_tokens(pattern))
    has_flags = any(re.match(r"\(\?[a-zA-Z-]+[:)]", part) for part in parts)
    return [_ANY_BUT_A_LINE_END if p == "." and not has_flags else _in_ascii(p) for p in parts]


def without_assertions(parts: list[str]) -> list[str]:
    """Leaves out look-around and word boundaries. What remains matches more, and is regular."""
    kept, depth = [], 0
    for part in parts:
        if depth or part in ("(?=", "(?!", "(?<=", "(?<!"):
            depth += _opens(part) - (part == ")")
            kept += ["(?:", ")"] * (not depth)  # A repeat may follow.
        elif part not in (r"\b", r"\B"):
            kept.append(part)
    return kept


def for_whole_text(pattern: str) -> str:
    """A regex for the whole of any text in which the pattern matches somewhere."""
    options: list[list[str]] = [[]]
    depth = 0
    for part in for_mask(pattern):
        depth += _opens(part) - (part == ")")
        if part == "|" and not depth:
            options.append([])
        else:
            options[-1].append(part)
    anything = "(?s:.*)"
    return "|".join(
        "".join([anything * (each[:1] != ["^"]), *each, anything * (each[-1:] != ["$"])])
        for each in options
    )


def _opens(part: str) -> bool:
    return part.startswith("(") and not part.endswith(")")


def _in_ascii(token: str) -> str:
    if token in _ASCII:
        return f"[{_ASCII[token]}]"
    return re.sub(r"\\.", lambda escape: _ASCII.get(escape[0], escape[0]), token)


def _set(body: str) -> str:
    negation, body = ("^", body[1:]) if body.startswith("^") else ("", body)
    if not body:
        return r"[\s\S]" if negation else r"[^\s\S]"
    body = re.sub(r"\[:(\w+):\]", lambda named: _POSIX.get(named[1], named[0]), body)
    members = []
    for low, high in _IN_A_SET.findall(body):
        dash = r"\-" if _CLASS.fullmatch(low) or _CLASS.fullmatch(high) else "-"
        members.append(_member(low) + (dash + _member(high) if high else ""))
    if len(members) > 1 and members[-1] == r"\-" and not body.endswith(r"\-"):
        members[-1] = "-"  # Every engine reads it so, and errors should show what was written.
    return f"[{negation}{re.sub('&(?=&)|~(?=~)', lambda c: _coded(c[0]), ''.join(members))}]"


def _member(text: str) -> str:
    if text == r"\b":
        return r"\x08"
    if text.startswith("\\"):
        return _escape(text)
    return f"\\{text}" if text in "[]-" else text


def _escape(text: str) -> str:
    body = text[1:]
    if re.fullmatch(r"u....\\u....", body):
        return bytes.fromhex(body[1:5] + body[7:]).decode("utf-16-be")
    if body == "Z":  # Python's end of the text.
        return r"\z"
    if re.fullmatch("c.", body):
        return _coded(chr(ord(body[1]) % 32))
    if len(body) > 1 or body in _MEANINGFUL:
        return text
    return _coded("\0" if body == "0" else body)


def _coded(character: str) -> str:
    return f"\\x{ord(character):02x}" if character.isascii() else character
