"""Reads each route's prompt: a chat's messages, raw text or token ids, or a Responses `input`."""

import json
import re

from shortlist.api.http.dialects import STATEFUL, take_format
from shortlist.api.http.fields import UNSUPPORTED, Body, Fields
from shortlist.api.http.options import Translation
from shortlist.api.http.tools import flat_name, take_tools
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_TOOL_NAME
from shortlist.types.tools import NAME_CHARACTERS

_CACHE_HINTS = ("cache_control", "prompt_cache_breakpoint")
_ECHOED = {"reasoning_details", "thinking_blocks", "refusal"}
"""Parts of an earlier answer, which clients send back with it."""
_BOOKKEEPING = {"id", "type", "annotations", "parsed", "provider_specific_fields"}
_HARMLESS = {*_CACHE_HINTS, *_ECHOED, *_BOOKKEEPING}
_REFUSED = {
    **dict.fromkeys(("audio", "images"), UNSUPPORTED),
    "function_call": "is not supported; send it in `tool_calls`",
    **dict.fromkeys(("prefix", "partial"), "is not supported; set `continue_final_message`"),
}
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "summary_text")

_REPEATED = (
    *("instructions", "metadata", "max_output_tokens", "temperature", "top_p", "text", "user"),
    *("parallel_tool_calls", "tool_choice", "reasoning"),
)
_HARMLESS_IN_ITEM = {
    *("id", "status", "phase", "caller", "async", "parsed_arguments", *_CACHE_HINTS),
    *("internal_chat_message_metadata_passthrough", "encrypted_content", "encrypted_function_args"),
}

_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "clock_call": "arguments",
    "program": "code",
}
"""Each kind of call whose result is text, and the field that holds what it was given."""
_RESULTS = {f"{kind}_output" for kind in _CALLS}
_HOSTED = {
    *("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"),
    *("mcp_list_tools", "mcp_approval_request", "mcp_call"),
}
"""Calls that another server ran itself. The assistant's next message has their outcome."""


class Conversation:
    """Collects a chat's messages, and notes the caller's field for each part, to name in errors."""

    def __init__(self, field: str, into: Translation) -> None:
        self.messages: list[Body] = []
        self._unanswered: dict[str, str] = {}
        """The latest tool calls that have no result yet, as names by id."""
        self.reasoning = ""
        """What the assistant thought before its next message."""
        self._names = into.names
        self._first = int("system" in into.options)  # The option `system` becomes messages[0].
        into.prompts = [self.messages]
        into.names |= {"messages": field, "source": field}
        if self._first:
            into.names["messages[0]"] = into.names["messages[0].content"] = into.names["system"]

    def add(self, path: str, role: str, content: str, **others: object) -> None:
        role = "system" if role == "developer" else role
        thought = {"reasoning": self.reasoning} if self.reasoning and role == "assistant" else {}
        self.messages.append({"role": role, "content": content, **others, **thought})
        self.reasoning = ""
        self.name("", path)

    def add_call(self, id: str, name: str, arguments: object, path: str, id_path: str) -> None:
        """Adds a call to the last message. A model wrote it, so a bad name is repaired."""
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
        """Returns the id of a result's call. With no id, that is the first unanswered call."""
        waiting = (each for each, called in self._unanswered.items() if name in ("", called))
        self._unanswered.pop(id := id or next(waiting, ""), None)
        return id

    def name(self, part: str, path: str) -> None:
        """Notes that `part` of the last message came from the caller's field `path`."""
        self._names[f"messages[{self._first + len(self.messages) - 1}]{part}"] = path


def take_messages(body: Fields, into: Translation) -> None:
    continues = body.peek("continue_final_message") is True
    if body.take("add_generation_prompt", bool, not continues) is continues:  # vLLM asks for both.
        problem = "must be the opposite of continue_final_message"
        raise InvalidRequest("add_generation_prompt", problem)
    if not continues and body.take("echo", bool):  # vLLM only echoes a message that it continues.
        body.warn("echo", "has no effect in a chat")
    if body.take("add_special_tokens", bool):
        body.warn("add_special_tokens", "is not supported: the chat template adds them")
    into.give("system", body.take("system"), "system")
    conversation = Conversation("messages", into)
    for message in body.take_objects("messages"):
        role, name = message.require("role", str), message.take("name", str, "")
        conversation.reasoning = _take_reasoning(message)
        id, text = message.take("tool_call_id", str, ""), _take_text(message, "content")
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
        each.finish(
            ("type", "index", "parsed_arguments", "provider_specific_fields", *_CACHE_HINTS)
        )


def _take_text(fields: Fields, name: str) -> str:
    """Takes a string, or a list of text parts, which are joined by newlines."""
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
        part.finish(("annotations", "logprobs", "parsed", *_CACHE_HINTS))
    return "\n".join(texts)


def _take_reasoning(message: Fields) -> str:
    texts = [message.take(key) for key in ("reasoning_content", "reasoning")]
    in_parts = _reasoning_in(message.peek("content"), message.peek("thinking_blocks"))
    return next((each for each in texts if each and isinstance(each, str)), in_parts)


def _reasoning_in(*places: object) -> str:
    """The text of the first list of parts that has any thoughts.

    Clients send back whatever another server gave them, so any other shape is passed over.
    """
    for place in places:
        parts = [each for each in place if isinstance(each, dict)] if type(place) is list else []
        texts = (p.get("text", p.get("thinking")) for p in parts if p.get("type") in _THOUGHTS)
        if text := "\n".join(each for each in texts if isinstance(each, str)):
            return text
    return ""


def take_prompts(body: Fields, into: Translation) -> None:
    given = body.take("prompt")
    prompts = given if isinstance(given, list) and given and not _is_token_ids(given) else [given]
    if not (all(isinstance(each, str) for each in prompts) or all(map(_is_token_ids, prompts))):
        raise InvalidRequest("prompt", "must be a string, a list of token ids, or a list of either")
    into.prompts = [each if isinstance(each, str) else tuple(each) for each in prompts]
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


def take_input(body: Fields, into: Translation) -> None:
    body.refuse({"prompt": STATEFUL})
    sent = {name: body.peek(name) for name in _REPEATED}
    if "message.output_text.logprobs" in body.take("include", list, []):
        into.give("token_logprobs", True, "include")
    if (n := body.take("n", int, 1)) != 1:
        into.give("best_of", n, "n")
    for name in ("instructions", "system"):
        into.give("system", body.take(name, str) or None, name)
    text = body.take_object("text")
    take_format(text.take_object("format"), into)
    text.finish(("verbosity",))
    conversation, tools = Conversation("input", into), []
    if isinstance(body.peek("input"), str):
        conversation.add("input", "user", body.take("input"))
        conversation.name(".content", "input")
    for item in body.take_objects("input"):
        tools += _add_item(conversation, item)
    into.repeated = _repeated(sent, take_tools(body, into, tools))


def _add_item(conversation: Conversation, item: Fields) -> list[Fields]:
    """Adds one item of `input`, and returns any tools that the item defines."""
    is_message = "role" in item or "content" in item
    match kind := item.take("type", str, "message" if is_message else "item_reference"):
        case "message":
            role, name = item.require("role", str), item.take("name", str)
            conversation.add(item.path, role, _take_text(item, "content"), name=name)
        case "agent_message":  # What one of Codex's agents tells another.
            author, _ = item.take("author", str), item.take("recipient")
            conversation.add(item.path, "user", _take_text(item, "content"), name=author)
        case _ if kind in _CALLS:
            _add_call_item(conversation, item, kind)
        case _ if kind in _RESULTS:
            _add_result(conversation, item, kind)
        case "current_time_reminder":
            now = item.require("current_time", str)
            conversation.add(item.path, "system", f"The current time is {now}.")
        case "additional_tools" | "tool_search_output":
            return list(item.take_objects("tools"))
        case "configuration_update":
            item.refuse(dict.fromkeys(("text", "tools"), f"{UNSUPPORTED}; set it on the request"))
            if item.take("reasoning"):
                item.warn(item.at("reasoning"), "is not supported; set it on the request")
        case "reasoning":
            conversation.reasoning = _reasoning_in(item.peek("content"), item.peek("summary"))
            return []
        case "reasoning_deadline" | "tool_search_call":
            return []
        case "item_reference" if str(item.peek("id")).startswith("rs_"):
            return []
        case "item_reference":
            raise InvalidRequest(item.path, f"is an item_reference, which {STATEFUL}")
        case _ if kind in _HOSTED:
            item.warn(item.path, f"is a {kind}, which the model cannot be shown")
            return []
        case _:
            raise InvalidRequest(item.at("type"), f"is {shorten(kind)!r}, which {UNSUPPORTED}")
    item.finish(_HARMLESS_IN_ITEM)
    return []


def _add_call_item(conversation: Conversation, item: Fields, kind: str) -> None:
    """Adds any kind of call as a function call, which is the only kind that the model knows."""
    if not conversation.messages or conversation.messages[-1]["role"] != "assistant":
        conversation.add(item.path, "assistant", "")
    is_named = kind in ("function_call", "custom_tool_call")
    name = item.require("name", str) if is_named else kind.removesuffix("_call")
    arguments = item.take(key := _CALLS[kind])
    conversation.add_call(
        item.take("call_id", str, ""),
        flat_name(item.take("namespace", str), name),
        arguments if key == "arguments" else {key: arguments},
        item.path,
        item.at("call_id"),
    )
    item.finish({*_HARMLESS_IN_ITEM, "environment", "fingerprint"})


def _add_result(conversation: Conversation, item: Fields, kind: str) -> None:
    key = "result" if kind == "program_output" else "output"
    if kind == "shell_call_output" or isinstance(item.peek(key), dict):
        text = json.dumps(item.take(key), ensure_ascii=False)
    else:
        text = _take_text(item, key) or item.take("status", str, "")
    is_own_id = kind == "local_shell_call_output" and "call_id" not in item
    id_key = "id" if is_own_id else "call_id"
    if call_id := item.take(id_key, str):
        conversation.add(item.path, "tool", text, tool_call_id=call_id)
    else:  # A result that answers no call is shown as a user's message.
        conversation.add(item.path, "user", text)
    conversation.name(".content", item.at(key))
    conversation.name(".tool_call_id", item.at(id_key))
    item.finish({*_HARMLESS_IN_ITEM, "name", "namespace", "max_output_length"})


def _repeated(sent: Body, functions: list[Body]) -> Body:
    """The fields that a reply repeats, in the Responses shapes even if they came in a chat's."""
    match choice := sent["tool_choice"] or "auto":
        case "auto" | "none" | "required":
            pass
        case "any" | {"type": "any"} if all(each["name"] != "any" for each in functions):
            choice = "required"
        case {"type": "auto" | "none" | "required" as mode}:
            choice = mode
        case str(name) | {"function": {"name": name}}:
            choice = {"type": "function", "name": name}
    repeated = sent | {
        "tools": [{"type": "function", "strict": True, **function} for function in functions],
        "tool_choice": choice,
        "parallel_tool_calls": sent["parallel_tool_calls"] is not False,
        "reasoning": sent["reasoning"] if isinstance(sent["reasoning"], dict) else None,
        "text": sent["text"] or {"format": {"type": "text"}},
    }
    for name, value in repeated.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise InvalidRequest(name, "has a number that is not finite") from None
    return repeated
