"""Takes fields out of a request's JSON body."""

import json
from typing import Any

from shortlist.errors import InvalidRequest, shorten

Body = dict[str, Any]

UNSUPPORTED = "is not supported, and ignoring it would change the result"
_WANTED = {
    bool: "true or false",
    int: "an integer",
    str: "a string",
    dict: "an object",
    list: "an array",
}


def take(body: Body, name: str, kind: type, default: object = None, *, within: str = "") -> Any:
    if (value := body.pop(name, None)) is None:
        return default
    if type(value) is not kind:
        raise InvalidRequest(within + name, f"is {shorten(json.dumps(value))}, not {_WANTED[kind]}")
    return value


def give(body: Body, name: str, value: object, field: str) -> None:
    """Sets one of our options from a field that means the same."""
    if value is not None and body.setdefault(name, value) != value:
        raise InvalidRequest(field, f"differs from `{name}`; give one of them")


def text_of(field: str, content: object) -> str:
    """A string, or parts of text, which are joined by newlines."""
    texts = []
    for part in content if isinstance(content, list) else [{"type": "text", "text": content}]:
        match part:
            case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
                texts.append(text)
            case {"type": "refusal", "refusal": str(text)}:
                texts.append(text)
            case _:
                raise InvalidRequest(field, "must be a string, or parts of type text")
    return "\n".join(texts)


def role_of(message: Body) -> object:
    return "system" if (role := message.get("role", "")) == "developer" else role
