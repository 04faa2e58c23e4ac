"""A conversation as a template takes it: escaped, and with only what that template can render."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

from shortlist.limits import MAX_CONSTRAINT_DEPTH, is_deeper_than
from shortlist.prompt.escaping import Escaper
from shortlist.prompt.format import Markers, SystemTurns
from shortlist.request import Message
from shortlist.types.tools import ToolCall, ToolFormat

Turn = dict[str, Any]
_Call = tuple[str, str, dict[str, Any]]
"""A call's id, name and arguments."""

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "tool_plan")
"""The keys under which templates look for a turn's reasoning."""
_PLAIN_RESULT = "<tool_response>\n{}\n</tool_response>"


def call_id(number: int) -> str:
    """The id that a template sees in place of the caller's. Mistral's need nine characters."""
    return f"call{number:05}"


def as_function(name: str, description: str, parameters: object) -> Turn:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def call_turn(content: str, calls: Iterable[_Call]) -> Turn:
    listed = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def turns_of(
    messages: Sequence[Message], tools: ToolFormat, escaper: Escaper, inline: Markers | None = None
) -> list[Turn]:
    """Calls and results that the template has no place for become text.

    With `inline`, so does the reasoning before each call since the user's last message.
    """
    if tools.renders_calls and tools.syntax.between is None:
        messages = list(_one_call_per_turn(messages))
    turns: list[Turn] = []
    known: dict[str, _Call] = {}
    ids, follows_plain_result = map(call_id, count(1)), False
    last_question = max((at for at, m in enumerate(messages) if m.role == "user"), default=-1)
    for place, message in enumerate(messages):
        role, calls, reasoning = message.role, [], escaper.marked(message.reasoning.strip())
        content = escaper.marked(message.content, is_question=role == "user")
        if reasoning and message.tool_calls and not tools.syntax.may_follow_text:
            reasoning, content = f"{reasoning}\n{content}".strip(), ""  # gpt-oss refuses both.
        for call in message.tool_calls:
            arguments = escaper.marked_json(_arguments_of(call))
            calls.append((next(ids), escaper.marked_json(call.name), arguments))
            known[call.id] = calls[-1]
        turn = {"role": role, "content": content}
        turn |= {"name": escaper.marked(message.name)} if message.name else {}
        turn |= dict.fromkeys(REASONING_KEYS, reasoning) if reasoning else {}
        is_plain_result = role == "tool" and not tools.renders_results
        if is_plain_result:
            turn = {"role": "user", "content": _PLAIN_RESULT.format(content)}
        elif role == "tool":
            turn["tool_call_id"], turn["name"], _ = known[message.tool_call_id]
        elif calls and tools.renders_calls and (message.tool_calls[0].id or tools.syntax.text_lead):
            turn |= call_turn(content, calls)
        elif calls:  # Also an example's call: it has no result, and some templates need one.
            written = tools.syntax.written([call[1:] for call in calls])
            turn["content"] = f"{content}\n{written.lstrip()}" if content else written.lstrip()
            if inline and reasoning and place > last_question:
                turn["content"] = inline.opener + reasoning + inline.closing + turn["content"]
        if follows_plain_result and turn["role"] == "user":
            turn["content"] = f"{turns.pop()['content']}\n{turn['content']}"
        turns.append(turn)
        follows_plain_result = is_plain_result
    return turns


def _arguments_of(call: ToolCall) -> dict[str, Any]:
    """Templates need an object, so any other text is shown as one string.

    An earlier call may have been cut off or malformed, and the conversation must go on after it.
    """
    with suppress(ValueError, RecursionError):
        arguments = json.loads(call.arguments.strip() or "null")
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        is_too_deep = is_deeper_than(arguments, MAX_CONSTRAINT_DEPTH)
        if isinstance(arguments, dict | None) and not is_too_deep:
            return arguments or {}
    return {"invalid_arguments": call.arguments}


def _one_call_per_turn(messages: Sequence[Message]) -> Iterator[Message]:
    """For templates that refuse or drop a second call. Each call goes just before its result."""
    waiting: list[Message] = []
    for message in messages:
        if message.role != "tool":
            yield from waiting
            waiting = []
        elif own := [each for each in waiting if each.tool_calls[0].id == message.tool_call_id]:
            waiting.remove(own[0])
            yield own[0]
        for place, call in enumerate(message.tool_calls):
            said = Message(message.role, "", message.name) if place else message
            waiting.append(replace(said, tool_calls=(call,)))
        if not message.tool_calls:
            yield message
    yield from waiting


def with_system_turns(turns: Sequence[Turn], places: SystemTurns) -> list[Turn]:
    """A system message that the template has no place for joins the user's turn beside it."""
    if places is SystemTurns.ANYWHERE:
        return list(turns)
    kept: list[Turn] = []
    has_place = places is SystemTurns.FIRST and any(turn["role"] == "user" for turn in turns)
    previous = ""
    for turn in turns:
        has_place &= turn["role"] == "system"
        role = "user" if turn["role"] == "system" and not has_place else turn["role"]
        texts = [turn["content"]]
        if kept and kept[-1]["role"] == role and "system" in (previous, turn["role"]):
            texts.insert(0, kept.pop()["content"])
        kept.append(turn | {"role": role, "content": "\n\n".join(filter(None, texts))})
        previous = turn["role"]
    return kept
