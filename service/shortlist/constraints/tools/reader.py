"""Reads what a model writes under tools, as it arrives: any text, and then the calls as JSON."""

import json
import re
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from shortlist.constraints.json_text import parse_json
from shortlist.constraints.schema.shapes import type_of
from shortlist.types.constraint import ArgumentTypes
from shortlist.types.tools import (
    CALL_ID,
    CALL_ID_PATTERN,
    NAME_CHARACTERS,
    NAME_KEY,
    CallSyntax,
    Tags,
    ToolCallDelta,
)

_Found = TypeVar("_Found")
_Step = Generator[None, None, _Found]
"""A step of the parser. It yields whenever it needs more text."""

_STARTS_JSON = r'(?=[-\d"{\[tfn])'
_NAME = f"([{NAME_CHARACTERS}]+?)"
_IN_A_SCALAR = re.compile(r"[\w.+-]*")
_STRUCTURE = re.compile(r'\\.?|["{}\[\]]', re.DOTALL)


class Spelling(NamedTuple):
    """Where one argument was written or, if `key` is None, the whole object of arguments."""

    key: str | None
    start: int
    end: int
    is_json: bool = True


@dataclass
class ReadCall:
    name: str = ""
    """Empty until it has been read, which may be after the arguments."""
    start: int = 0
    """Where the tool's name starts in the text."""
    parts: list[str] = field(default_factory=list)
    """The pieces of the arguments so far, as JSON."""
    spellings: list[Spelling] = field(default_factory=list)


class CallReader:
    """A streaming parser that never takes back what it has released. It trusts the mask."""

    def __init__(self, syntax: CallSyntax, names: Iterable[str], types: ArgumentTypes) -> None:
        self.calls: list[ReadCall] = []
        self._syntax, self._types = syntax, types
        self._heads = [
            (syntax.opening + name + syntax.middle).partition(CALL_ID)[0].lstrip() for name in names
        ]
        self._heads += syntax.in_each_order(syntax.opening.lstrip())[1:]
        self._rest, self._offset, self._has_ended = "", 0, False
        self._has_opened = self._is_past_a_call = False
        self._text: list[str] = []
        self._deltas: list[ToolCallDelta] = []
        self._steps = self._read()

    @property
    def is_whole(self) -> bool:
        """Whether every call in the text is complete. Ask only after the last piece of text."""
        closed = re.fullmatch(_pattern(self._syntax.closing), self._rest)
        return bool(self._is_past_a_call and closed) if self._has_opened else not self._rest

    def feed(self, text: str, *, last: bool = False) -> tuple[str, tuple[ToolCallDelta, ...]]:
        """Takes more text, and returns the prose and the parts of calls that are now certain."""
        self._rest += text
        self._has_ended = last
        next(self._steps, None)
        released = "".join(self._text), tuple(self._deltas)
        self._text.clear()
        self._deltas.clear()
        return released

    def _read(self) -> _Step[None]:
        syntax = self._syntax
        if not (yield from self._prose()):
            return
        self._has_opened = True
        first_key = NAME_KEY if syntax.arguments_key else ""  # It is read with its call.
        opening = syntax.opening.lstrip().removesuffix(first_key)
        spellings = (opening.replace(syntax.marker, each, 1) for each in syntax.markers)
        yield from self._expect("|".join(map(_pattern, spellings)))
        between = (
            "(?!)" if syntax.between is None else _pattern(syntax.between.removesuffix(first_key))
        )
        while True:
            self._is_past_a_call = False
            self.calls.append(ReadCall())
            if syntax.tags:
                yield from self._name(syntax.middle)
                yield from self._tagged(syntax.tags, between)
            else:
                yield from self._name_and_json()
                self._is_past_a_call = True
                yield from self._expect(between)

    def _name_and_json(self) -> _Step[None]:
        key = self._syntax.arguments_key
        if key and (yield from self._expect(f"{_pattern(key)}|{_pattern(NAME_KEY)}"))[0] == key:
            yield from self._json(None)
            yield from self._expect(_pattern(f', "{NAME_KEY}'))
            yield from self._name('"')
        else:
            yield from self._name(self._syntax.middle)
            yield from self._json(None)

    def _name(self, after: str) -> _Step[None]:
        """Releases the name, and then any arguments that came before it."""
        call, index = self.calls[-1], len(self.calls) - 1
        call.start = self._offset
        end = _pattern(after) or f"(?=[^{NAME_CHARACTERS}])"
        call.name = (yield from self._expect(_NAME + end))[1]
        self._deltas.append(ToolCallDelta(index, name=call.name))
        self._deltas += (ToolCallDelta(index, arguments=part) for part in call.parts)

    def _prose(self) -> _Step[bool]:
        """Reads the prose, without space at its start or before a call. True if a call follows."""
        syntax = self._syntax
        yield from self._expect(r"\s*(?=\S)")
        if syntax.may_follow_text:
            return (yield from self._until(syntax.markers, self._text.append, trims=True))
        starts = [*self._heads, syntax.text_lead]
        while any(s.startswith(self._rest) and s != self._rest for s in starts):
            if self._has_ended and not self._rest.startswith(syntax.marker):
                break
            yield
        if self._rest.startswith(tuple(self._heads)):
            return True
        self._take(len(syntax.text_lead) * self._rest.startswith(syntax.text_lead))
        while True:
            self._text.append(self._take(len(self._rest)))
            yield

    def _tagged(self, tags: Tags, between: str) -> _Step[None]:
        is_typed = tags.around_string is None or tags.around_string[0] != tags.around_json[0]
        lefts = [f"(?P<string>{_pattern(tags.around_string[0])})"] if tags.around_string else []
        lefts += [_pattern(tags.around_json[0]) + _STARTS_JSON] * is_typed
        own = (key for name, key in self._types if name == self.calls[-1].name and key)
        keys = "|".join(map(re.escape, sorted(own, key=len, reverse=True))) or "(?!)"
        member = f"{_pattern(tags.before_key)}(?P<key>{keys})(?:{'|'.join(lefts)})"
        comma, separator = "{", ""
        while True:
            self._is_past_a_call = True
            while not (found := re.match(f"{between}|{separator}{member}", self._rest, re.DOTALL)):
                if self._has_ended:
                    break
                yield
            if not (found and found["key"]):
                self._emit("{}" if comma == "{" else "}")
                yield from self._expect(between)
                return
            self._is_past_a_call = False
            self._take(found.end())
            self._emit(f"{comma}{_dumps(found['key'])}: ")
            if tags.around_string and found["string"] is not None:
                yield from self._string(found["key"], tags.around_string[1], is_typed=is_typed)
            else:
                yield from self._json(found["key"])
                yield from self._expect(_pattern(tags.around_json[1]))
            comma, separator = ", ", _pattern(tags.separator)

    def _string(self, key: str, right: str, *, is_typed: bool) -> _Step[None]:
        """A value that the notation does not mark as a string may be any JSON its schema allows."""
        call, start, closer = self.calls[-1], self._offset, right.rstrip()
        others = set() if is_typed else set(self._types.get((call.name, key), ())) - {"string"}
        held: list[str] = []
        if others:
            yield from self._until([closer], held.append)
            is_json = _is_one_of(text := "".join(held), others)
            self._emit(text if is_json else _dumps(text))
        else:
            is_json = False
            self._emit('"')
            yield from self._until([closer], lambda text: self._emit(_dumps(text)[1:-1]))
            self._emit('"')
        call.spellings.append(Spelling(key, start, self._offset, is_json))
        yield from self._expect(_pattern(right))

    def _json(self, key: str | None) -> _Step[None]:
        start, depth, is_quoted = self._offset, 0, False
        yield from self._expect("(?=.)")
        if self._rest[0] not in '"{[':
            self._emit((yield from self._expect(rf"{_IN_A_SCALAR.pattern}+(?=.)"))[0])
        while self._offset == start or depth or is_quoted:
            end = len(self._rest)
            for mark in _STRUCTURE.finditer(self._rest):
                is_quoted ^= mark[0] == '"'
                depth += 0 if is_quoted else (mark[0] in "{[") - (mark[0] in "}]")
                if mark[0] == "\\" or not (depth or is_quoted):
                    end = mark.start() if mark[0] == "\\" else mark.end()
                    break
            self._emit(self._take(end))
            if depth or is_quoted or not end:
                yield
        self.calls[-1].spellings.append(Spelling(key, start, self._offset))

    def _until(
        self, closers: Sequence[str], emit: Callable[[str], object], *, trims: bool = False
    ) -> _Step[bool]:
        """Releases all the text before any of the closers. Returns False if the text ends first."""
        while not (found := re.search("|".join(map(re.escape, closers)), self._rest)):
            if self._has_ended:
                emit(self._take(len(self._rest)))
                return False
            starts = (closer[:size] for closer in closers for size in range(len(closer)))
            end = len(self._rest) - max(map(len, filter(self._rest.endswith, starts)))
            emit(self._take(len(self._rest[:end].rstrip()) if trims else end))
            yield
        text = self._take(found.start())
        emit(text.rstrip() if trims else text)
        return True

    def _expect(self, pattern: str) -> _Step[re.Match[str]]:
        while not (found := re.match(pattern, self._rest, re.DOTALL)):
            yield
        self._take(found.end())
        return found

    def _take(self, length: int) -> str:
        taken, self._rest = self._rest[:length], self._rest[length:]
        self._offset += length
        return taken

    def _emit(self, text: str) -> None:
        if text:
            self.calls[-1].parts.append(text)
        if text and self.calls[-1].name:
            self._deltas.append(ToolCallDelta(len(self.calls) - 1, arguments=text))


def _pattern(literal: str) -> str:
    return CALL_ID_PATTERN.join(map(re.escape, literal.split(CALL_ID)))


def _dumps(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _is_one_of(text: str, types: set[str]) -> bool:
    with suppress(ValueError, RecursionError):
        return text == text.strip() and type_of(parse_json(text)) in types
    return False
