"""Reads the prompts of the two completion routes: a chat's messages, or raw text and token ids."""

import json
import re

from shortlist.api.http.fields import UNSUPPORTED, Body, Fields
from shortlist.api.http.tools import flat_name, take_tools
from shortlist.api.http.translation import Translation
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_TOOL_NAME
from shortlist.types.tools import NAME_CHARACTERS

CACHE_HINTS = ("cache_control", "prompt_cache_breakpoint")
_ECHOED = {"reasoning_content", "reasoning", "reasoning_details", "thinking_blocks", "refusal"}
"""Clients send back all that they got of an earlier answer."""
_BOOKKEEPING = {"id", "type", "annotations", "parsed", "provider_specific_fields"}
_HARMLESS = {*CACHE_HINTS, *_ECHOED, *_BOOKKEEPING}
_REFUSED = {
    **dict.fromkeys(("audio", "images"), UNSUPPORTED),
    "function_call": "is not supported; send it in `tool_calls`",
    **dict.fromkeys(("prefix", "partial"), "is not supported; set `continue_final_message`"),
}
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text")


class Conversation:
    """Messages as the client takes them. It notes which field each part of them came from."""

    def __init__(self, field: str, into: Translation) -> None:
        self.messages: list[Body] = []
        self._unanswered: dict[str, str] = {}
        """The name of each of the last calls that has no result yet, by its id."""
        self._names = into.names
        self._first = int("system" in into.options)
        into.prompts = [self.messages]
        into.names |= {"messages": field, "source": field}
        if self._first:
            into.names |= dict.fromkeys(
                ("messages[0]", "messages[0].content"), into.names["system"]
            )

    def add(self, path: str, role: str, content: str, **others: object) -> None:
        role = "system" if role == "developer" else role
        self.messages.append({"role": role, "content": content, **others})
        self.name("", path)

    def add_call(self, id: str, name: str, arguments: object, path: str, id_path: str) -> None:
        """Adds it to the last message. A model wrote it, so its name and arguments may be wrong."""
        if not (calls := self.messages[-1].setdefault("tool_calls", [])):
            self._unanswered.clear()
        id = id or f"call {len(self.messages)}.{len(calls)}"
        self._unanswered[id] = name
        name = re.sub(f"[^{NAME_CHARACTERS}]", "_", name[:MAX_TOOL_NAME]) or "_"
        self.name(f".tool_calls[{len(calls)}]", path)
        self.name(f".tool_calls[{len(calls)}].id", id_path)
        text = arguments if isinstance(arguments, str | None) else json.dumps(arguments)
        calls.append({"id": id, "name": name, "arguments": text})

    def answered(self, id: str, name: str) -> str:
        """The id of a result's call. With none given, it is the first that has no result yet."""
        waiting = (each for each, called in self._unanswered.items() if name in ("", called))
        self._unanswered.pop(id := id or next(waiting, ""), None)
        return id

    def name(self, part: str, path: str) -> None:
        """Says where a part of the last message came from."""
        self._names[f"messages[{self._first + len(self.messages) - 1}]{part}"] = path


def take_messages(body: Fields, into: Translation) -> None:
    continues = body.peek("continue_final_message") is True
    if body.take("add_generation_prompt", bool, not continues) is continues:  # vLLM asks for both.
        raise InvalidRequest(
            "add_generation_prompt", "must be the opposite of continue_final_message"
        )
    if not continues and body.take(
        "echo", bool
    ):  # vLLM repeats only a message that it goes on from.
        body.warn("echo", "has no effect in a chat")
    if body.take("add_special_tokens", bool):
        body.warn("add_special_tokens", "is not supported: the chat template adds them")
    into.give("system", body.take("system"), "system")
    conversation = Conversation("messages", into)
    for message in body.take_objects("messages"):
        role, name = message.require("role", str), message.take("name", str, "")
        id, text = message.take("tool_call_id", str, ""), take_text(message, "content")
        id = conversation.answered(id, name) if role == "tool" else id
        conversation.add(message.path, role, text, name=name, tool_call_id=id)
        for call in message.take_objects("tool_calls"):
            _add_call(conversation, call)
        message.refuse(_REFUSED)
        message.finish(_HARMLESS)
    take_tools(body, into)


def _add_call(conversation: Conversation, call: Fields) -> None:
    wrapper = next((key for key in ("function", "custom") if key in call), None)
    called = call.take_object(wrapper) if wrapper else call
    name = flat_name(call.take("namespace", str), called.take("name", str, ""))
    arguments = {"input": called.take("input")} if wrapper == "custom" else called.take("arguments")
    conversation.add_call(call.take("id", str, ""), name, arguments, called.path, call.at("id"))
    for each in (called, call):
        each.finish(("type", "index", "parsed_arguments", "provider_specific_fields", *CACHE_HINTS))


def take_text(fields: Fields, name: str) -> str:
    """A string, or parts of text, which are joined by newlines."""
    content, field = fields.take(name, default=""), fields.at(name)
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise InvalidRequest(field, "must be a string, or parts of type text")
    texts = []
    for place, each in enumerate(content):
        given = {"text": each} if isinstance(each, str) else each
        part = Fields(given, f"{field}[{place}]", fields.ignored)
        if (kind := part.take("type", str, "text")) in _THOUGHTS:
            continue
        if kind not in _TEXT_KEYS:
            problem = f"has a part of type {shorten(kind)!r}, and this server reads only text"
            raise InvalidRequest(field, problem)
        texts.append(part.require(_TEXT_KEYS[kind], str))
        part.finish(("annotations", "logprobs", "parsed", *CACHE_HINTS))
    return "\n".join(texts)


def take_prompts(body: Fields, into: Translation) -> None:
    match given := body.take("prompt"):
        case _ if isinstance(given, str) or _is_token_ids(given):
            into.prompts = [given]
        case [_, *_] if all(isinstance(each, str) for each in given) or all(
            map(_is_token_ids, given)
        ):
            into.prompts = given
        case _:
            problem = "must be a string, a list of token ids, or a list of either"
            raise InvalidRequest("prompt", problem)
    into.echo = body.take("echo", bool, False)
    into.give("raw", body.take("raw", bool, True), "raw")
    if not into.options["raw"] and (into.echo or not isinstance(into.prompts[0], str)):
        raise InvalidRequest("raw", "must be true with `echo`, or with token ids")
    if not body.take("add_special_tokens", bool, True) and isinstance(into.prompts[0], str):
        body.warn("add_special_tokens", "is not supported: BOS is added if the model wants one")
    into.give("system", body.take("system"), "system")
    into.names |= {"source": "prompt", "messages": "prompt"}
    take_tools(body, into)


def _is_token_ids(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is int for each in value)
