"""KBNF as one terminal of Lark. llguidance's lexer is greedy, so only that keeps its meaning."""

import json
import re
from collections import defaultdict

from shortlist.constraints.backends.guidance import lark_regex
from shortlist.errors import MaskError

_TOKEN = re.compile(
    r"""\s+|\(\*.*?\*\)
    | (?P<kind>\#\w*)?(?P<string>"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')
    | (?P<name>\w+)(?P<defined>\s*::=)?
    | (?P<mark>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:u\{([\da-fA-F]{1,5})\}|u([\da-fA-F]{4})|x([\da-fA-F]{2})|([0-3]?[0-7]{1,2})|(.))",
    re.DOTALL,
)
_ESCAPED = dict(zip("bfnrt'\"\\/", "\b\f\n\r\t'\"\\/", strict=True))
_MARKS = {"{": "(", "}": ")*", ";": ""}


def count_regexes(kbnf: str) -> int:
    return len({token[0] for token in _TOKEN.finditer(kbnf) if token["kind"]})


def most_optional(kbnf: str) -> int:
    """The most parts in one rule that look as if they may be empty."""
    rules: list[tuple[str, list[re.Match[str]]]] = []
    for token in _TOKEN.finditer(kbnf):
        if token["defined"]:
            rules.append((token["name"], []))
        elif rules:
            rules[-1][1].append(token)
    loose = {name for name, body in rules if any(map(_may_be_empty, body))}
    counts = (sum(_may_be_empty(t) or t["name"] in loose for t in body) for _, body in rules)
    return max(counts, default=0)


def _may_be_empty(token: re.Match[str]) -> bool:
    return bool(token["kind"]) or token[0] in ("?", "*", "[", "{", "''", '""')


def kbnf_to_lark(kbnf: str) -> str:
    """The result does not compile if a rule refers to itself."""
    names: defaultdict[str, str] = defaultdict(lambda: f"N{len(names)}")
    bodies: defaultdict[str, list[str]] = defaultdict(list)
    body: list[str] = []
    for token in _TOKEN.finditer(kbnf):
        if token["defined"]:
            body = bodies[names[token["name"]]]
            body += ["|"] * bool(body)
        elif token["name"]:
            body.append(names[token["name"]])
        elif token["kind"] not in (None, "#"):
            raise MaskError(f"Lark has nothing like {token['kind']}")
        elif token["string"]:
            text = _ESCAPE.sub(_unescaped, token["string"][1:-1])
            body.append(lark_regex(text) if token["kind"] else json.dumps(text))
        elif token["mark"]:
            body.append(_MARKS.get(token["mark"], token["mark"]))
    rules = (f"{name}: {' '.join(body)}" for name, body in bodies.items())
    return "\n".join([f"start: {names['start']}", *rules])


def _unescaped(escape: re.Match[str]) -> str:
    *codes, octal, other = escape.groups()
    if other:
        if other not in _ESCAPED:
            raise MaskError(f"KBNF has no escape {escape[0]}")
        return _ESCAPED[other]
    return chr(int(octal, 8) if octal else int(next(filter(None, codes)), 16))
