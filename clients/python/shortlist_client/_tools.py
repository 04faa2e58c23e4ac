"""Turns the options `tools` and `tool_choice` into the proto's Tools, and parsers for the calls."""

import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, get_origin

from shortlist_client._errors import quotable
from shortlist_client._schema import document_of, parser_of, text_of
from shortlist_client.v1 import shortlist_pb2 as pb

Tool = Mapping[str, Any] | Callable[..., Any]
"""{"name", "description", "parameters"}, bare or as OpenAI wraps it; or a type; or a function."""

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_NOT_FOR_THE_MODEL = ("title", "strict", "cache_control", "annotations", "outputSchema", "_meta")
_KEYS = {"type", "name", "description", *_SCHEMA_KEYS, *_NOT_FOR_THE_MODEL}

_LONGEST_NAME = 128
_NOT_IN_A_NAME = re.compile(r"[^\w.:/-]+")
_SOLE_ARGUMENT = "value"
"""A call's arguments must be an object, so any other type, such as a list, goes under this key."""


def names_of(tools: Sequence[object]) -> list[Any]:
    """Keeps the names that the caller wrote, and makes Python's names legal and unique."""
    written = [unwrapped(tool).get("name") for tool in tools if isinstance(tool, Mapping)]
    names: list[Any] = []
    for tool in tools:
        if isinstance(tool, Mapping):
            names.append(unwrapped(tool).get("name"))
            continue
        stem = _python_name(tool)
        if _NOT_IN_A_NAME.search(stem):
            stem = _NOT_IN_A_NAME.sub("_", stem).strip("_")
        endings = (f"_{number}" if number > 1 else "" for number in count(1))
        options = ((stem or "tool")[: _LONGEST_NAME - len(end)] + end for end in endings)
        names.append(next(each for each in options if each not in written and each not in names))
    return names


def tool_fields(tool: object, name: object) -> dict[str, object]:
    """Returns the fields of the proto's Tool. Raises what `document_of` does."""
    if isinstance(tool, Mapping):
        description, parameters = _description_and_parameters(tool)
    elif _is_type(tool):
        document: Any = document_of(tool)
        description = document.pop("description", "")
        arguments = _as_object(document)
        description, parameters = arguments.pop("description", description), text_of(arguments)
    elif callable(tool):
        from shortlist_client._pydantic import by_keyword

        function = _function_in(tool)
        description = inspect.getdoc(function)
        parameters = text_of(document_of(by_keyword(tool, function.__module__)))
    else:
        raise TypeError("must be an object with a `name`, a type or a function")
    return {"name": name, "description": description, "parameters": parameters}


def parsers_of(tools: Sequence[Tool]) -> dict[str, Callable[[str], Any]]:
    """Returns a parser for the arguments of each tool that may have a type, by the tool's name."""
    parsers = {}
    for name, tool in zip(names_of(tools), tools, strict=True):
        if isinstance(tool, Mapping):
            parsers[name] = parser_of(_schema_in(unwrapped(tool)))
        elif _is_type(tool):
            parse = parser_of(tool)
            parsers[name] = parse if _is_object(document_of(tool)) else partial(_parse_sole, parse)
    return parsers


def apply_tool_choice(tools: pb.Tools, choice: object) -> None:
    """Removes the tools that may not be called, and sets `required`. Raises ValueError."""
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
    known = [tool.name for tool in tools.tools]
    for name in sorted(names.difference(known)):
        there_are = f": {', '.join(known)}" if known else ""
        raise ValueError(
            f"names {quotable(repr(name), 80)}, which is not one of the tools{there_are}"
        )
    for place in reversed(range(len(tools.tools))):
        if tools.tools[place].name not in names:
            del tools.tools[place]


def unwrapped(outer: Mapping[str, Any]) -> Mapping[str, Any]:
    """OpenAI puts a tool's fields, and a call's, under `function`."""
    return inner if isinstance(inner := outer.get("function"), Mapping) else outer


def _description_and_parameters(tool: Mapping[str, Any]) -> tuple[object, str]:
    if tool.get("type", "function") != "function":
        raise ValueError(f"has the type {quotable(tool['type'], 80)}; only functions are supported")
    function = unwrapped(tool)
    if strays := [key for key, value in function.items() if value and key not in _KEYS]:
        raise ValueError(f"has no field {quotable(repr(strays[0]), 80)}")
    schema = _schema_in(function)
    parameters = schema if isinstance(schema, str) else text_of(document_of(schema))
    return function.get("description"), parameters


def _schema_in(function: Mapping[str, Any]) -> object:
    return next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), "")


def _is_type(tool: object) -> bool:
    """True for a class, `list[Trip]`, `Cat | Dog`, a NewType, an alias or a TypeAdapter."""
    marks = ("__supertype__", "__value__", "core_schema")
    return inspect.isclass(tool) or bool(get_origin(tool)) or any(hasattr(tool, m) for m in marks)


def _function_in(tool: Any) -> Any:
    """Finds the object that holds the name and docstring of a partial or a callable instance."""
    while isinstance(tool, partial) and not hasattr(tool, "__name__"):
        tool = tool.func
    return tool if hasattr(tool, "__name__") else type(tool)


def _python_name(tool: Any) -> str:
    if hasattr(tool, "__metadata__"):  # An Annotated type.
        return _python_name(tool.__origin__)
    return str(_function_in(tool).__name__)


def _is_object(document: Any) -> bool:
    """Follows a `$ref` at the root, which is all that the schema of a recursive type has there."""
    name = document.get("$ref", "").removeprefix("#/$defs/")
    return bool(document.get("$defs", {}).get(name, document).get("type") == "object")


def _as_object(document: dict[str, Any]) -> dict[str, Any]:
    """Rewrites a schema to have `properties` at the root, where chat templates look for them."""
    definitions = {"$defs": document["$defs"]} if "$defs" in document else {}
    own = {key: value for key, value in document.items() if key != "$defs"}
    if not _is_object(document):
        properties = {"properties": {_SOLE_ARGUMENT: own}, "required": [_SOLE_ARGUMENT]}
        return {"type": "object"} | properties | definitions
    if "$ref" in own:
        return dict(document["$defs"][own["$ref"].removeprefix("#/$defs/")]) | definitions
    return document


def _parse_sole(parse: Callable[[str], Any], arguments: str) -> Any:
    return parse(json.dumps(json.loads(arguments)[_SOLE_ARGUMENT]))


def _name_in(choice: object) -> str:
    match unwrapped(choice) if isinstance(choice, Mapping) else choice:
        case str(name) | {"name": str(name)}:
            return name
    raise ValueError("must be auto, required, none, or name a function")
