"""Messages as OpenAI writes them, in the shape of the contract's Message."""

import json
from collections.abc import Mapping

from shortlist_client._tools import unwrapped
from shortlist_client._values import quotable

_NOT_FOR_THE_MODEL = ("annotations", "parsed", "reasoning", "reasoning_content")
_UNSUPPORTED_UNLESS_NULL = ("audio", "function_call")


def plain_message(message: object) -> object:
    """Raises ValueError for a part that is not text. Any other fault is left for the caller."""
    if not isinstance(message, Mapping):
        return message
    plain = {
        key: value
        for key, value in message.items()
        if key not in _NOT_FOR_THE_MODEL and not (key in _UNSUPPORTED_UNLESS_NULL and value is None)
    }
    if plain.get("role") == "developer":
        plain["role"] = "system"
    if (refusal := plain.pop("refusal", None)) and plain.get("content") in (None, ""):
        plain["content"] = refusal
    if isinstance(parts := plain.get("content"), list | tuple) and parts:
        plain["content"] = "\n".join(map(_text_of, parts))
    if isinstance(calls := plain.get("tool_calls"), list | tuple):
        plain["tool_calls"] = [*map(_plain_call, calls)]
    return plain


def _text_of(part: object) -> str:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": str(kind)} if not kind.endswith("text"):
            raise ValueError(f"has a part of type {quotable(kind, 80)}; only text is supported")
    raise ValueError('must be a string, or parts such as {"type": "text", "text": "..."}')


def _plain_call(call: object) -> object:
    """Its arguments need not be text."""
    if not isinstance(call, Mapping) or call.get("type", "function") != "function":
        return call
    function = unwrapped(call)
    arguments = function.get("arguments")
    text = json.dumps(arguments, default=str) if isinstance(arguments, Mapping) else arguments
    return {"id": call.get("id"), "name": function.get("name"), "arguments": text}
