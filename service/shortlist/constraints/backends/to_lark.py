"""Translates GBNF and KBNF to llguidance's Lark, keeping their meaning.

Neither has a lexer, and Lark's is greedy: as terminals, `[a-z]+ "ing"` would never match "going".
So GBNF gets one terminal per character, and KBNF becomes a single terminal.
"""

import json
import re
import sys
from collections import defaultdict
from string import punctuation
from typing import NoReturn

from shortlist.constraints.backends.guidance import lark_regex
from shortlist.errors import InvalidRequest, MaskError
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_CONSTRAINT_RULES, require_at_most

_FIELD = "constraint.gbnf"
_NAME = re.compile(r"[\w-]++")
_SPACE = re.compile(r"(?:[ \t\r\n]|#[^\r\n]*+)*+")
_NEXT_RULE = re.compile(f"{_NAME.pattern}{_SPACE.pattern}::=")
_NUMBER = re.compile(r"[0-9]{1,9}")
_HEX_ESCAPE = re.compile(r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})")
_ESCAPES = dict(zip(f"tnrfv{punctuation}", f"\t\n\r\f\v{punctuation}", strict=True))
_MOST_REPEATS = 2000  # llama.cpp refuses a larger minimum, and reads a larger maximum as none.
_SURROGATES = range(0xD800, 0xE000)
_NOTHING = r"/[^\s\S]/"

_KBNF_TOKEN = re.compile(
    r"""\s+|\(\*.*?\*\)
    | (?P<kind>\#\w*)?(?P<string>"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')
    | (?P<name>\w+)(?P<defined>\s*::=)?
    | (?P<mark>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_KBNF_ESCAPE = re.compile(
    r"\\(?:u\{([\da-fA-F]{1,5})\}|u([\da-fA-F]{4})|x([\da-fA-F]{2})|([0-3]?[0-7]{1,2})|(.))",
    re.DOTALL,
)
_KBNF_ESCAPED = dict(zip("bfnrt'\"\\/", "\b\f\n\r\t'\"\\/", strict=True))
_KBNF_MARKS = {"{": "(", "}": ")*", ";": ""}


def gbnf_to_lark(grammar: str) -> str:
    """Also takes what other servers accept and llama.cpp refuses: a rule over several lines, an
    underscore in a name, and a backslash before any punctuation mark.
    """
    return _GbnfTranslator(grammar).translate()


class _GbnfTranslator:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._numbers = {"root": 0}
        """Rules are numbered, since case and hyphens in a name mean something to Lark."""

    def translate(self) -> str:
        bodies = {}
        self._take(_SPACE)
        while self._at < len(self._text):
            name = self._take(_NAME) or self._fail("a rule's name")
            self._take(_SPACE)
            self._expect("::=")
            bodies[name] = self._alternatives(depth=0)
            if self._peek() and not self._is_at_a_rule():
                self._fail("more of this rule, or the next one")
        require_at_most(_FIELD, len(bodies), MAX_CONSTRAINT_RULES, "rules")
        if undefined := [name for name in self._numbers if name not in bodies]:
            raise InvalidRequest(_FIELD, f"the rule {undefined[0]!r} is not defined")
        rules = (f"{self._rule(name)}: {body}" for name, body in bodies.items())
        return "\n".join(["start: r0", *rules])

    def _alternatives(self, depth: int) -> str:
        require_at_most(_FIELD, depth, MAX_CONSTRAINT_DEPTH, "levels of nesting")
        alternatives = [self._sequence(depth)]
        while self._skip("|"):
            alternatives.append(self._sequence(depth))
        return " | ".join(alternatives)

    def _sequence(self, depth: int) -> str:
        self._take(_SPACE)
        if self._is_at_a_rule():
            self._fail('an alternative before the next rule; write "" for an empty one')
        items: list[str] = []
        while True:
            if (item := self._item(depth)) is not None:
                items.append(item)
            elif items and (repeat := self._repeat()):
                items[-1] = '""' if repeat == "{0,0}" else f"({items[-1]}){repeat}"
            else:
                return " ".join(items) or '""'
            self._take(_SPACE)

    def _item(self, depth: int) -> str | None:
        if self._skip('"'):
            characters = []
            while not self._skip('"'):
                code = self._character()
                characters.append(_one_of([(code, code)]))
            return " ".join(characters) or '""'
        if self._skip("["):
            return self._character_class()
        if self._skip("."):
            return _one_of([], negated=True)
        if self._skip("("):
            group = self._alternatives(depth + 1)
            self._expect(")")
            return f"({group})"
        if self._peek() in ("<", "!"):
            self._fail("text: a grammar here cannot name tokens")
        if self._is_at_a_rule():
            return None
        return self._rule(name) if (name := self._take(_NAME)) else None

    def _character_class(self) -> str:
        negated = self._skip("^")
        ranges = []
        while not self._skip("]"):
            first = self._character()
            is_range = not self._text.startswith("-]", self._at) and self._skip("-")
            ranges.append((first, self._character() if is_range else first))
        return _one_of(ranges, negated=negated) if ranges else '""'

    def _character(self) -> int:
        if escape := self._take(_HEX_ESCAPE):
            return int(escape[2:], 16)
        character = _ESCAPES.get(self._peek()) if self._skip("\\") else self._peek()
        if not character:
            self._fail("a character or a known escape")
        self._at += 1
        return ord(character)

    def _repeat(self) -> str | None:
        for mark in "*+?":
            if self._skip(mark):
                return mark
        if not self._skip("{"):
            return None
        least = most = self._count()
        if least is None or least > _MOST_REPEATS:
            self._fail(f"a count of at most {_MOST_REPEATS}")
        if self._skip(","):
            most = self._count()
        if most is not None and most < least:
            self._fail(f"a count of at least {least}")
        self._expect("}")
        return f"{{{least},{'' if most is None or most > _MOST_REPEATS else most}}}"

    def _count(self) -> int | None:
        self._take(_SPACE)
        digits = self._take(_NUMBER)
        self._take(_SPACE)
        return int(digits) if digits else None

    def _rule(self, name: str) -> str:
        return f"r{self._numbers.setdefault(name, len(self._numbers))}"

    def _is_at_a_rule(self) -> bool:
        return bool(_NEXT_RULE.match(self._text, self._at))

    def _peek(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = match[0] if (match := pattern.match(self._text, self._at)) else ""
        self._at += len(found)
        return found

    def _skip(self, literal: str) -> bool:
        if found := self._text.startswith(literal, self._at):
            self._at += len(literal)
        return found

    def _expect(self, literal: str) -> None:
        if not self._skip(literal):
            self._fail(repr(literal))

    def _fail(self, expected: str) -> NoReturn:
        line = self._text.count("\n", 0, self._at) + 1
        column = self._at - self._text.rfind("\n", 0, self._at)
        raise InvalidRequest(_FIELD, f"at line {line}, column {column}: expected {expected}")


def _one_of(ranges: list[tuple[int, int]], *, negated: bool = False) -> str:
    # A range may span the surrogates, and must not end among them.
    clipped = [
        (_SURROGATES.stop if a in _SURROGATES else a, 0xD7FF if b in _SURROGATES else b)
        for a, b in ((a, min(b, sys.maxunicode)) for a, b in ranges)
    ]
    members = "".join(rf"\x{{{a:x}}}-\x{{{b:x}}}" for a, b in clipped if a <= b)
    if not members:
        return r"/[\s\S]/" if negated else _NOTHING
    return f"/[{'^' * negated}{members}]/"


def count_regexes(kbnf: str) -> int:
    return len({token[0] for token in _KBNF_TOKEN.finditer(kbnf) if token["kind"]})


def most_optional(kbnf: str) -> int:
    """The most parts in one rule that look as if they may be empty."""
    rules: list[tuple[str, list[re.Match[str]]]] = []
    for token in _KBNF_TOKEN.finditer(kbnf):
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
    for token in _KBNF_TOKEN.finditer(kbnf):
        if token["defined"]:
            body = bodies[names[token["name"]]]
            body += ["|"] * bool(body)
        elif token["name"]:
            body.append(names[token["name"]])
        elif token["kind"] not in (None, "#"):
            raise MaskError(f"Lark has nothing like {token['kind']}")
        elif token["string"]:
            text = _KBNF_ESCAPE.sub(_unescaped, token["string"][1:-1])
            body.append(lark_regex(text) if token["kind"] else json.dumps(text))
        elif token["mark"]:
            body.append(_KBNF_MARKS.get(token["mark"], token["mark"]))
    rules = (f"{name}: {' '.join(body)}" for name, body in bodies.items())
    return "\n".join([f"start: {names['start']}", *rules])


def _unescaped(escape: re.Match[str]) -> str:
    *codes, octal, other = escape.groups()
    if other:
        if other not in _KBNF_ESCAPED:
            raise MaskError(f"KBNF has no escape {escape[0]}")
        return _KBNF_ESCAPED[other]
    return chr(int(octal, 8) if octal else int(next(filter(None, codes)), 16))
