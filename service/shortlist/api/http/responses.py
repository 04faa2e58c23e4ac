"""POST /v1/responses: its request. Nothing is stored, so each holds the whole conversation."""

import json

from shortlist.api.http.dialects import take_format
from shortlist.api.http.fields import UNSUPPORTED, Body, Fields
from shortlist.api.http.foreign import INSTEAD_OF_STATE, NEEDS_STATE
from shortlist.api.http.prompts import CACHE_HINTS, Conversation, take_text
from shortlist.api.http.tools import flat_name, take_tools
from shortlist.api.http.translation import Translation
from shortlist.errors import InvalidRequest, shorten

_REPEATED = (
    *("instructions", "metadata", "max_output_tokens", "temperature", "top_p", "text", "user"),
    *("parallel_tool_calls", "tool_choice", "reasoning"),
)
_HARMLESS = {
    *("id", "status", "phase", "caller", "async", "parsed_arguments", *CACHE_HINTS),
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
"""What another server did on its own. The assistant's next message has what came of it."""


def take_input(body: Fields, into: Translation) -> None:
    body.refuse({"prompt": f"{NEEDS_STATE}; {INSTEAD_OF_STATE}"})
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
    """Gives the tools that the item brings, if any."""
    is_message = "role" in item or "content" in item
    match kind := item.take("type", str, "message" if is_message else "item_reference"):
        case "message":
            role, name = item.require("role", str), item.take("name", str)
            conversation.add(item.path, role, take_text(item, "content"), name=name)
        case "agent_message":  # What one of Codex's agents tells another.
            author, _ = item.take("author", str), item.take("recipient")
            conversation.add(item.path, "user", take_text(item, "content"), name=author)
        case _ if kind in _CALLS:
            _add_call(conversation, item, kind)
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
        case "reasoning" | "reasoning_deadline" | "tool_search_call":
            return []  # Most chat templates leave out an earlier turn's reasoning too.
        case "item_reference" if str(item.peek("id")).startswith("rs_"):
            return []
        case "item_reference":
            problem = f"is an item_reference, which {NEEDS_STATE}; {INSTEAD_OF_STATE}"
            raise InvalidRequest(item.path, problem)
        case _ if kind in _HOSTED:
            item.warn(item.path, f"is a {kind}, which the model cannot be shown")
            return []
        case _:
            raise InvalidRequest(item.at("type"), f"is {shorten(kind)!r}, which {UNSUPPORTED}")
    item.finish(_HARMLESS)
    return []


def _add_call(conversation: Conversation, item: Fields, kind: str) -> None:
    """The model is shown any kind of call as a call to a function."""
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
    item.finish({*_HARMLESS, "environment", "fingerprint"})


def _add_result(conversation: Conversation, item: Fields, kind: str) -> None:
    key = "result" if kind == "program_output" else "output"
    if kind == "shell_call_output" or isinstance(item.peek(key), dict):
        text = json.dumps(item.take(key), ensure_ascii=False)
    else:
        text = take_text(item, key) or item.take("status", str, "")
    is_own_id = kind == "local_shell_call_output" and "call_id" not in item
    id_key = "id" if is_own_id else "call_id"
    if call_id := item.take(id_key, str):
        conversation.add(item.path, "tool", text, tool_call_id=call_id)
    else:  # A result that answers no call is news for the model, as a user's message is.
        conversation.add(item.path, "user", text)
    conversation.name(".content", item.at(key))
    conversation.name(".tool_call_id", item.at(id_key))
    item.finish({*_HARMLESS, "name", "namespace", "max_output_length"})


def _repeated(sent: Body, functions: list[Body]) -> Body:
    """In this route's own shapes, though a request may use those of chat."""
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
