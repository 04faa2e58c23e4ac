"""Finds a model's chat format and tool notation, by having its template render short chats."""

import json
import re
from collections.abc import Collection
from dataclasses import replace
from os.path import commonprefix
from typing import Any

from shortlist.errors import InvalidRequest
from shortlist.prompt.format import (
    MENTIONED_MARKERS,
    MENTIONED_SYNTAXES,
    PLAIN_MARKERS,
    SWITCHES,
    ChatFormat,
    Markers,
    Mode,
    Switch,
    SystemTurns,
)
from shortlist.prompt.jinja import ChatTemplate
from shortlist.prompt.turns import REASONING_KEYS, Turn, as_function, call_id, call_turn
from shortlist.types.tools import (
    CALL_ID,
    NAME_KEY,
    PLAIN_SYNTAX,
    CallSyntax,
    Tags,
    ToolFormat,
    atoms,
)

# Each is half a surrogate pair, which no template holds.
_QUESTION, _THOUGHT, _ANSWER, _RULE, _OTHER_RULE = map(chr, range(0xDC00, 0xDC05))
_USER = {"role": "user", "content": _QUESTION}
_REPLY = {"role": "assistant", "content": _ANSWER}
_REASONED_REPLY = _REPLY | dict.fromkeys(REASONING_KEYS, _THOUGHT)
_SYSTEM, _OTHER_SYSTEM = ({"role": "system", "content": rule} for rule in (_RULE, _OTHER_RULE))

_FIRST_TAG = re.compile(r"(\s*)(<[^<>]+>|\[[^][]+\])(.*)", re.DOTALL)
_LAST_OPENER = re.compile(r"<[^<]*think(?!.*think).*", re.DOTALL | re.IGNORECASE)

# For tool calls: words that no template holds, and that none would escape.
_ASKED, _SAID, _RESULT, _MEANING, _NAME = "qQq", "qAq", "qRq", "qMq", "qNq"
_STRINGS = {"qKq": "qVq", "qLq": "qWq"}
_NUMBERS = dict(zip(_STRINGS, (7001, 7002), strict=True))
_PROPERTIES = {key: {"type": "string", "description": ""} for key in _STRINGS}
_TOOL = as_function(_NAME, _MEANING, {"type": "object", "properties": _PROPERTIES, "required": []})
_ASKING = {"role": "user", "content": _ASKED}
_ID = re.compile(rf"{call_id(0)}|{call_id(1)}|(?<!\w)[0-2](?!\w)")
_LONGEST_CLOSING = 80
_SAMPLE_CALL = re.compile(
    r"(?P<opener><(?P<tag>\w+)>\s*)(?P<list>\[)?"
    r'\{+"name": [^,\n]+, "(?P<key>arguments|parameters)": .+?(?P<closer>\s*</(?P=tag)>)'
)
"""A call with placeholders, as a template writes one to tell the model its notation."""


class _Probe:
    """A template with its reasoning switch set. A chat that it cannot render comes out empty."""

    def __init__(self, template: ChatTemplate, switch: Switch) -> None:
        self.switch = switch
        self._template = template
        self.header = self.prompt(_USER).rpartition(_QUESTION)[2]
        """The text that follows the user's message in a prompt."""

    def prompt(self, first: Turn, *rest: Turn, is_open: bool = True, **more: object) -> str:
        turns = [first | {"content": first["content"] + self.switch.command}, *rest]
        variables = {**self.switch.variables, **more, "add_generation_prompt": is_open}
        try:
            return self._template.render(turns, variables)
        except InvalidRequest:
            return ""

    def after_question(self, reply: Turn) -> str:
        return self.prompt(_USER, reply, is_open=False).rpartition(_QUESTION)[2]

    def lead(self, reply: Turn, text: str) -> str | None:
        """The text between the prompt and `text` in the reply. None if the prompt is no prefix."""
        before, found, _ = self.after_question(reply).partition(text)
        if not (found and before.startswith(self.header)):
            return None
        lead = before.removeprefix(self.header)
        return "" if lead == self.header else lead  # llama.cpp's hunyuan-dense writes it twice.

    def history(self, reply: Turn) -> str:
        """What follows the first question when the reply is an earlier turn."""
        return self.prompt(_USER, reply, _USER).partition(_QUESTION)[2]

    def ending(self, reply: Turn) -> str:
        tag = _FIRST_TAG.match(self.after_question(reply).partition(_ANSWER)[2])
        return tag[2] if tag else ""


def derive_format(template: ChatTemplate) -> ChatFormat:
    """A template that fails gets a plain format, and fails again when a request uses it."""
    on, off = _switched(template)
    if markers := (shown := _shown_markers(on)):
        lead = on.lead(_REASONED_REPLY, _THOUGHT) or ""
        reasoning = Mode(on.switch, lead, on.ending(_REASONED_REPLY))
        thinks_unasked = on is off
    elif markers := _mentioned_markers(template):
        lead = "" if markers.is_open(on.header) else markers.opener
        reasoning = Mode(on.switch, lead, markers.ending or on.ending(_REPLY))
        thinks_unasked = markers.closer in off.prompt(_USER)  # Its system message tells it to.
    else:
        mode = Mode(off.switch, off.lead(_REPLY, _ANSWER) or "", off.ending(_REPLY))
        reasoning = Mode(on.switch, mode.lead.rstrip(" "), mode.ending)  # Only answers are healed.
        return ChatFormat(mode, reasoning, PLAIN_MARKERS, _system_turns(off), False)
    if on is off and _has_a_leftover_block(off, markers):
        direct = Mode(off.switch, "", off.ending(_REPLY))
    else:
        direct = _direct(off, reasoning, markers, thinks_unasked=thinks_unasked)
    forgets = _forgets(off, markers)
    return ChatFormat(direct, reasoning, markers, _system_turns(off), forgets, bool(shown))


def _switched(template: ChatTemplate) -> tuple[_Probe, _Probe]:
    """Probes with reasoning on and off. Without a switch, they are the same object."""
    for name, *positions in SWITCHES:
        if name in template.source:
            on, off = (_Probe(template, switch) for switch in positions)
            if "" != on.prompt(_USER) != off.prompt(_USER) != "":
                if on.prompt(_SYSTEM, _USER) == off.prompt(_SYSTEM, _USER) != "":
                    added = _difference(on.prompt(_USER), off.prompt(_USER))
                    on.switch = replace(on.switch, instruction=added.strip())
                return on, off
    return (plain := _Probe(template, Switch())), plain


def _difference(longer: str, shorter: str) -> str:
    start = len(commonprefix([longer, shorter]))  # noqa: RUF071 - they are not paths
    return longer[start : start + len(longer) - len(shorter)]


def _shown_markers(on: _Probe) -> Markers | None:
    before, _, rest = on.after_question(_REASONED_REPLY).partition(_THOUGHT)
    if not (closing := _FIRST_TAG.fullmatch(rest.partition(_ANSWER)[0])):
        return None
    named = _LAST_OPENER.search(before)
    opener = named[0] if named else on.lead(_REASONED_REPLY, _THOUGHT) or ""
    return Markers(opener, *closing.groups())


def _mentioned_markers(template: ChatTemplate) -> Markers | None:
    return next((each for name, each in MENTIONED_MARKERS.items() if name in template.source), None)


def _has_a_leftover_block(probe: _Probe, markers: Markers) -> bool:
    """Whether the last answer gets an empty reasoning block that the model never writes.

    Qwen3's models that never think have its template without the switch, which gives the last
    answer such a block, and no earlier one. The models that always think open the block instead.
    """
    last, earlier = probe.lead(_REPLY, _ANSWER) or "", probe.history(_REPLY).partition(_ANSWER)[0]
    return (
        markers.closer in last
        and markers.closer not in earlier
        and not markers.is_open(probe.header)
    )


def _direct(off: _Probe, reasoning: Mode, markers: Markers, *, thinks_unasked: bool) -> Mode:
    """A model that would reason all the same is given reasoning that is empty."""
    shown, ending = off.lead(_REPLY, _ANSWER), off.ending(_REPLY)
    _, is_closed, after_closer = off.header.rpartition(markers.closer)
    if shown is not None and (shown.strip() or is_closed):
        return Mode(off.switch, shown, ending)
    if is_closed:
        return Mode(off.switch, markers.gap.removeprefix(after_closer), ending)
    if markers.is_open(off.header):
        return Mode(off.switch, markers.closing, reasoning.ending)
    if thinks_unasked:
        return Mode(off.switch, reasoning.lead + markers.closing, reasoning.ending)
    return Mode(off.switch, shown or "", ending)


def _forgets(probe: _Probe, markers: Markers) -> bool:
    text = markers.opener + _THOUGHT + markers.closing + _ANSWER
    history = probe.history(_REPLY | {"content": text})
    return _ANSWER in history and _THOUGHT not in history


def _system_turns(probe: _Probe) -> SystemTurns:
    if _RULE not in probe.prompt(_SYSTEM, _USER):
        return SystemTurns.NOWHERE
    beside, last = (_OTHER_SYSTEM, _USER), (_USER, _REPLY, _OTHER_SYSTEM)
    keeps_both = all(
        {_RULE, _OTHER_RULE} <= {*probe.prompt(_SYSTEM, *rest)}
        for rest in (beside, last, (*last, _USER))
    )
    return SystemTurns.ANYWHERE if keeps_both else SystemTurns.FIRST


class _ToolProbe:
    """A template with one tool. A chat that it cannot render comes out empty."""

    def __init__(self, template: ChatTemplate, chat: ChatFormat, ends: Collection[str]) -> None:
        self._probe, self._chat = _Probe(template, chat.direct.switch), chat
        self._tools = {template.tools_variable: [_TOOL]}
        self._ends = re.compile("|".join(map(re.escape, filter(None, ends))) or "(?!)")

    def prompt(self, *turns: Turn, is_open: bool = True) -> str:
        return self._probe.prompt(_ASKING, *turns, is_open=is_open, **self._tools)

    def reply(self, turn: Turn) -> str:
        return self.prompt(turn, is_open=False).rpartition(_ASKED)[2]

    def calls(self, *arguments: dict[str, Any]) -> list[str]:
        """Renders calls, and gives the text before the first tool name and after each name."""
        turn = call_turn("", [(call_id(n), _NAME, each) for n, each in enumerate(arguments)])
        before, *after = self.reply(turn).split(_NAME)
        return [before, *(_ID.sub(CALL_ID, text) for text in after)]

    def within_the_turn(self, text: str) -> str:
        return self._ends.split(text)[0]

    def leads(self, before_name: str) -> tuple[str, str]:
        """How a text reply and a call each start, from where the two differ."""
        before_text = self.reply({"role": "assistant", "content": _SAID}).partition(_SAID)[0]
        shared = len(_shared_start(before_text, before_name))
        text_lead, opening = before_text[shared:], _ID.sub(CALL_ID, before_name[shared:])
        if not (text_lead.strip() and self._chat.direct.lead.endswith(text_lead)):
            text_lead = ""
        return text_lead, opening


def derive_tool_format(
    template: ChatTemplate, chat: ChatFormat, ends: Collection[str]
) -> ToolFormat:
    """`ends` are the spellings of the end tokens."""
    probe = _ToolProbe(template, chat, [*ends, chat.direct.ending])
    listing, derived = probe.prompt(), _syntax(probe)
    result = {"role": "tool", "content": _RESULT, "name": _NAME, "tool_call_id": call_id(0)}
    history = probe.prompt(call_turn("", [(call_id(0), _NAME, _STRINGS)]), result)
    renders_calls = derived is not None and all(value in history for value in _STRINGS.values())
    known = (each for mark, each in MENTIONED_SYNTAXES.items() if mark in template.source)
    syntax = derived or next(known, None) or _described_syntax(listing) or PLAIN_SYNTAX
    # A template's list may come with a notation that we cannot read, and a prompt has only one.
    lists_tools = _MEANING in listing and syntax is not PLAIN_SYNTAX
    if not renders_calls:
        history = probe.prompt({"role": "assistant", "content": _SAID}, result)
    # Many templates write any role that they are given, though the model has never seen it.
    renders_results = _RESULT in history and syntax is not PLAIN_SYNTAX
    return ToolFormat(syntax, lists_tools, renders_calls, renders_results)


def _syntax(probe: _ToolProbe) -> CallSyntax | None:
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


def _described_syntax(prompt: str) -> CallSyntax | None:
    """The notation of a template that renders no call, but tells the model how to write one."""
    if not (sample := _SAMPLE_CALL.search(prompt)):
        return None
    start, middle = '{"' + NAME_KEY, f'", "{sample["key"]}": '
    opener, closer = sample["opener"], sample["closer"]
    if sample["list"]:
        return CallSyntax(f"{opener}[{start}", middle, f"}}, {start}", f"}}]{closer}")
    return CallSyntax(opener + start, middle, f"}}{closer}\n{opener}{start}", f"}}{closer}")


def _arguments(strings: str, numbers: str) -> tuple[str, Tags | None, str] | None:
    """Splits what follows a tool's name: the text before the arguments, their tags, the rest."""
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
    """The text before the first key, around a value, before the next key, and at the end."""
    words = [str(word) for pair in arguments.items() for word in pair]
    if len(parts := re.split("|".join(words), text)) != len(words) + 1:
        return None
    before, left, gap, _, rest = parts
    right = _shared_start(gap, rest)
    return before, (left, right), gap[len(right) :], rest[len(right) :]


def _shared_start(one: str, other: str) -> str:
    return "".join(commonprefix([atoms(one), atoms(other)]))  # noqa: RUF071


def _shared_end(one: str, other: str) -> str:
    return "".join(commonprefix([atoms(one)[::-1], atoms(other)[::-1]])[::-1])  # noqa: RUF071
