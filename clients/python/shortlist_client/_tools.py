"""What `tools=` and `tool_choice=` may be, and calls as answers hold them."""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from shortlist_client._schema import document_of, parser_of
from shortlist_client._values import quotable
from shortlist_client.v1 import shortlist_pb2 as pb

Tool = Mapping[str, Any] | Callable[..., Any]
"""{"name", "description", "parameters"}, bare or as OpenAI wraps it; or a type; or a function."""

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_NOT_FOR_THE_MODEL = ("title", "strict", "cache_control", "annotations", "outputSchema", "_meta")
_KEYS = {"type", "name", "description", *_SCHEMA_KEYS, *_NOT_FOR_THE_MODEL}


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Any
    """A value of the tool's type, or else a dict."""


def tool_fields(tool: object) -> dict[str, object]:
    """Those of the contract's Tool. Raises what `document_of` does."""
    if not isinstance(tool, Mapping):
        name = getattr(tool, "__name__", None)
        if not (callable(tool) and name):
            raise TypeError("must be an object with a `name`, a type or a function")
        document: Any = document_of(tool)
        meaning = document.pop("description", "") if inspect.isclass(tool) else inspect.getdoc(tool)
        return {"name": name, "description": meaning, "parameters": json.dumps(document)}
    if tool.get("type", "function") != "function":
        raise ValueError(f"has the type {quotable(tool['type'], 80)}; only functions are supported")
    function = unwrapped(tool)
    if strays := [key for key, value in function.items() if value and key not in _KEYS]:
        raise ValueError(f"has no field {quotable(repr(strays[0]), 80)}")
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), "")
    parameters = schema if isinstance(schema, str) else json.dumps(document_of(schema))
    return {key: function.get(key) for key in ("name", "description")} | {"parameters": parameters}


def choose(tools: pb.Tools, choice: object) -> None:
    """Leaves those that may be called. Raises ValueError."""
    match choice:
        case "auto" | "required":
            tools.required = choice == "required"
            return
        case "none":
            names = set()
        case {"type": "allowed_tools"}:
            allowed = choice.get("allowed_tools", choice)  # type: ignore[attr-defined]
            match allowed:
                case {"mode": "auto" | "required" as mode, "tools": list(listed)}:
                    names, tools.required = {*map(_name_in, listed)}, mode == "required"
                case _:
                    raise ValueError("needs `tools`, and a `mode` of auto or required")
        case _:
            names, tools.required, tools.parallel = {_name_in(choice)}, True, False
    for name in sorted(names - {tool.name for tool in tools.tools}):
        raise ValueError(f"names {quotable(repr(name), 80)}, which is not one of the tools")
    for place in reversed(range(len(tools.tools))):
        if tools.tools[place].name not in names:
            del tools.tools[place]


def parsers_of(tools: Iterable[Tool]) -> dict[str, Callable[[str], Any]]:
    """For those whose arguments have a type."""
    types = {}
    for tool in tools:
        if isinstance(tool, Mapping):
            types[unwrapped(tool).get("name", "")] = unwrapped(tool).get("parameters")
        elif inspect.isclass(tool):
            types[tool.__name__] = tool
    return {name: parser_of(each) for name, each in types.items()}


def unwrapped(outer: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI puts a tool's fields, and a call's, under `function`."""
    return inner if isinstance(inner := outer.get("function"), Mapping) else outer


def _name_in(choice: object) -> str:
    match unwrapped(choice) if isinstance(choice, Mapping) else choice:
        case str(name) | {"name": str(name)}:
            return name
    raise ValueError("must be auto, required, none, or name a function")
