"""POST /v1/responses: its request. Nothing is stored, so each holds the whole conversation."""

import json

from shortlist.errors import InvalidRequest, shorten
from shortlist.http.body import Asked
from shortlist.http.dialects import take_format
from shortlist.http.fields import UNSUPPORTED, Body, give, role_of, take, text_of

NEEDS_STATE = "needs stored state, and this server keeps none"
_INSTEAD = "send the whole conversation, as frameworks do when `store` is false"
_STORED = ("previous_response_id", "conversation", "prompt", "background", "context_management")
_ECHOED = ("instructions", "metadata", "max_output_tokens", "temperature", "top_p", "text", "user")
_TOOL_KEYS = ("name", "description", "parameters", "strict")


def take_input(body: Body) -> Asked:
    for name in _STORED:
        if body.pop(name, None):
            raise InvalidRequest(name, f"{NEEDS_STATE}; {_INSTEAD}")
    body.setdefault("parallel_tool_calls", True)
    for name, value in (echo := _echo(body)).items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise InvalidRequest(name, "has a number that is not finite") from None
    for name in ("truncation", "max_tool_calls"):  # Nothing is cut, and no tool is built in.
        body.pop(name, None)
    if "message.output_text.logprobs" in take(body, "include", list, []) or body.get(
        "top_logprobs"
    ):
        body["token_logprobs"] = True
    if (n := take(body, "n", int, 1)) != 1:
        give(body, "best_of", n, "n")
    total = take(body, "max_output_tokens", int)
    give(body, "max_completion_tokens", total, "max_output_tokens")
    give(body, "system", take(body, "instructions", str) or None, "instructions")
    text = dict(take(body, "text", dict, {}))
    take_format(body, take(text, "format", dict, within="text."), "text.format")
    for name, value in text.items():
        if value and (name, value) != ("verbosity", "medium"):
            raise InvalidRequest(f"text.{shorten(name)}", UNSUPPORTED)
    if isinstance(body.get("input"), str):
        body["input"] = [{"role": "user", "content": body["input"]}]
    messages: list[Body] = []
    for place, item in enumerate(take(body, "input", list, [])):
        _add_item(messages, f"input[{place}]", item)
    return Asked([messages], echo)


def _add_item(messages: list[Body], field: str, item: object) -> None:
    if not isinstance(item, dict):
        raise InvalidRequest(field, "must be an object")
    match item.get("type") or ("message" if "role" in item else "item_reference"):
        case "message":
            content = text_of(f"{field}.content", item.get("content"))
            messages.append({"role": role_of(item), "content": content})
        case "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            messages[-1].setdefault("tool_calls", []).append(
                {"id": item.get("call_id")} | {key: item.get(key) for key in ("name", "arguments")}
            )
        case "function_call_output":
            content = text_of(f"{field}.output", item.get("output"))
            messages.append(
                {"role": "tool", "content": content, "tool_call_id": item.get("call_id")}
            )
        case "reasoning":
            pass  # As most chat templates do with an earlier turn's.
        case "item_reference" if str(item.get("id")).startswith("rs_"):
            pass
        case "item_reference":
            raise InvalidRequest(field, f"is an item_reference, which {NEEDS_STATE}; {_INSTEAD}")
        case other:
            raise InvalidRequest(f"{field}.type", f"is {shorten(repr(other))}, which {UNSUPPORTED}")


def _echo(body: Body) -> Body:
    """In this route's own shapes, though a request may use those of chat."""
    echo: Body = {name: body.get(name) for name in (*_ECHOED, "parallel_tool_calls")}
    listed = body.get("tools")
    tools = [_function(each) for each in listed] if isinstance(listed, list) else []
    match choice := body.get("tool_choice", "auto"):
        case "auto" | "none" | "required":
            pass
        case str(name) | {"function": {"name": name}}:
            choice = {"type": "function", "name": name}
    reasoning = body.get("reasoning")
    return echo | {
        "tools": [{"type": "function"} | {key: t.get(key) for key in _TOOL_KEYS} for t in tools],
        "tool_choice": choice,
        "reasoning": reasoning if isinstance(reasoning, dict) else None,
        "text": echo["text"] or {"format": {"type": "text"}},
    }


def _function(tool: object) -> Body:
    match tool:
        case {"function": dict(function)} | dict(function):
            return function
    return {}
