"""Finds how a model writes calls, by having its template render a few."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from shortlist.errors import InvalidRequest
from shortlist.prompt.format import MENTIONED_SYNTAXES, ChatFormat
from shortlist.prompt.jinja import ChatTemplate
from shortlist.prompt.turns import Turn, as_function, call_id, call_turn
from shortlist.types.tools import CALL_ID, PLAIN_SYNTAX, CallSyntax, Tags, ToolFormat, atoms

# Words that no template holds, and that none would escape.
_QUESTION, _ANSWER, _RESULT, _MEANING, _NAME = "qQq", "qAq", "qRq", "qMq", "qNq"
_STRINGS = {"qKq": "qVq", "qLq": "qWq"}
_NUMBERS = dict(zip(_STRINGS, (7001, 7002), strict=True))
_PROPERTIES = {key: {"type": "string", "description": ""} for key in _STRINGS}
_TOOL = as_function(_NAME, _MEANING, {"type": "object", "properties": _PROPERTIES, "required": []})
_USER = {"role": "user", "content": _QUESTION}
_ID = re.compile(rf"{call_id(0)}|{call_id(1)}|(?<!\w)[0-2](?!\w)")
_LONGEST_CLOSING = 80


class _Probe:
    """What the template cannot render comes out empty."""

    def __init__(self, template: ChatTemplate, chat: ChatFormat, ends: Collection[str]) -> None:
        self._template, self._chat = template, chat
        self._ends = re.compile("|".join(map(re.escape, filter(None, ends))) or "(?!)")

    def prompt(self, *turns: Turn, is_open: bool = True) -> str:
        switch = self._chat.direct.switch
        first = _USER | {"content": _QUESTION + switch.command}
        variables = {**switch.variables, "tools": [_TOOL], "add_generation_prompt": is_open}
        try:
            return self._template.render([first, *turns], variables)
        except InvalidRequest:
            return ""

    def reply(self, turn: Turn) -> str:
        return self.prompt(turn, is_open=False).rpartition(_QUESTION)[2]

    def calls(self, *arguments: dict[str, Any]) -> list[str]:
        """What comes before the first name, and after each."""
        turn = call_turn("", [(call_id(n), _NAME, each) for n, each in enumerate(arguments)])
        before, *after = self.reply(turn).split(_NAME)
        return [before, *(_ID.sub(CALL_ID, text) for text in after)]

    def within_the_turn(self, text: str) -> str:
        return self._ends.split(text)[0]

    def leads(self, before_name: str) -> tuple[str, str]:
        """Of a text and of a call, from where they part."""
        before_text = self.reply({"role": "assistant", "content": _ANSWER}).partition(_ANSWER)[0]
        shared = len(_shared_start(before_text, before_name))
        text_lead, opening = before_text[shared:], _ID.sub(CALL_ID, before_name[shared:])
        if not (text_lead.strip() and self._chat.direct.lead.endswith(text_lead)):
            text_lead = ""
        return text_lead, opening


def derive_tool_format(
    template: ChatTemplate, chat: ChatFormat, ends: Collection[str]
) -> ToolFormat:
    """`ends` are the spellings of the end tokens."""
    probe = _Probe(template, chat, [*ends, chat.direct.ending])
    lists_tools, derived = _MEANING in probe.prompt(), _syntax(probe)
    result = {"role": "tool", "content": _RESULT, "name": _NAME, "tool_call_id": call_id(0)}
    history = probe.prompt(call_turn("", [(call_id(0), _NAME, _STRINGS)]), result)
    renders_calls = derived is not None and all(value in history for value in _STRINGS.values())
    known = (each for mark, each in MENTIONED_SYNTAXES.items() if mark in template.source)
    syntax = derived or next(known, PLAIN_SYNTAX)
    if not renders_calls:
        history = probe.prompt({"role": "assistant", "content": _ANSWER}, result)
    # Many templates write any role that they are given, though the model has never seen it.
    renders_results = _RESULT in history and syntax is not PLAIN_SYNTAX
    return ToolFormat(syntax, lists_tools, renders_calls, renders_results)


def _syntax(probe: _Probe) -> CallSyntax | None:
    before, *after = probe.calls(_STRINGS)
    if len(after) != 1 or (layout := _arguments(after[0], probe.calls(_NUMBERS)[-1])) is None:
        return None
    middle, tags, rest = layout
    text_lead, opening = probe.leads(before)
    closing = probe.within_the_turn(rest).rstrip()
    is_whole = probe.within_the_turn(opening + middle) == opening + middle
    if not (is_whole and opening.strip() and len(closing) <= _LONGEST_CLOSING):
        return None
    syntax = CallSyntax(opening, middle, None, closing, tags, text_lead)
    _, *after_each = probe.calls(_STRINGS, _STRINGS)
    if len(after_each) != 2:
        return syntax
    between = after_each[0][len(after[0]) - len(rest) :]
    return replace(syntax, between=between) if probe.within_the_turn(between) == between else syntax


def _arguments(strings: str, numbers: str) -> tuple[str, Tags | None, str] | None:
    """From what follows a name: what stands before the arguments, their tags, and the rest."""
    middle, is_json, rest = strings.partition(json.dumps(_STRINGS))
    if is_json:
        return middle, None, rest
    if not ((bare := _members(strings, _STRINGS)) and (typed := _members(numbers, _NUMBERS))):
        return None
    before, around_json, gap, rest = typed
    before_key = _shared_end(before, gap)
    around_string = None if bare[1][1] in ("'", '"') else bare[1]  # JSON's own quotes will do.
    tags = Tags(before_key, gap.removesuffix(before_key), around_json, around_string)
    return before.removesuffix(before_key), tags, rest


def _members(text: str, arguments: dict[str, Any]) -> tuple[str, tuple[str, str], str, str] | None:
    """What comes before the first key, around a value, before the next key, and at the end."""
    words = [str(word) for pair in arguments.items() for word in pair]
    if len(parts := re.split("|".join(words), text)) != len(words) + 1:
        return None
    before, left, gap, _, rest = parts
    right = _shared_start(gap, rest)
    return before, (left, right), gap[len(right) :], rest[len(right) :]


def _shared_start(one: str, other: str) -> str:
    return "".join(_while_equal(atoms(one), atoms(other)))


def _shared_end(one: str, other: str) -> str:
    return "".join(_while_equal(atoms(one)[::-1], atoms(other)[::-1])[::-1])


def _while_equal(one: Sequence[str], other: Sequence[str]) -> list[str]:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return [atom for atom, _ in pairs]
