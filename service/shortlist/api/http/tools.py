"""Reads `tools` and `tool_choice`, in the shapes of both the chat and the Responses route.

The model can only call functions. A function in a namespace is named `namespace.name`. Any other
tool, such as a web search that OpenAI would host, is left out.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shortlist.api.http.fields import Body, Fields
from shortlist.api.http.options import Translation
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_TOOLS, require_at_most

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_HARMLESS = {
    *("strict", "title", "annotations", "_meta", "cache_control"),
    *("output_schema", "outputSchema", "defer_loading", "async"),
    *("examples", "input_examples", "response"),
}


class _Function(NamedTuple):
    definition: Body
    """An item of the flat option `tools`."""
    path: str
    schema_path: str
    namespace: str


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


def take_tools(body: Fields, into: Translation, added: Iterable[Fields] = ()) -> list[Body]:
    """Takes the body's tools and those `added` by its input. Returns all, even unchosen ones."""
    listed = [*body.take_objects("tools"), *added]
    functions: list[_Function] = []
    for function in (function for tool in listed for function in _functions(tool)):
        if all(function.definition != earlier.definition for earlier in functions):
            functions.append(function)
        require_at_most("tools", len(functions), MAX_TOOLS, "or more functions")
    is_parallel = body.take("parallel_tool_calls", bool, True)
    mode, chosen = _take_choice(body, functions)
    if chosen:
        into.give("tools", [function.definition for function in chosen], "tools")
        into.give("tool_choice", "auto" if mode == "auto" else "required", "tool_choice")
        into.give("parallel_tool_calls", is_parallel and mode != "one", "parallel_tool_calls")
    elif mode == "required" and listed:
        raise InvalidRequest("tool_choice", "requires a call, and only functions can be called")
    elif mode == "required":
        body.warn("tool_choice", "requires a call, and there are no tools")
    for place, (definition, path, schema_path, namespace) in enumerate(chosen):
        into.names |= {f"tools[{place}]": path, f"tools[{place}].parameters": schema_path}
        if namespace:
            name = definition["name"]
            into.namespaces[name] = namespace, name.removeprefix(f"{namespace}.")
    return [function.definition for function in functions]


def _functions(tool: Fields, namespace: str = "") -> Iterator[_Function]:
    match tool.take("type", str, "function"):
        case "function":
            yield from _function(tool, namespace)
        case "namespace" if not namespace:
            name, description = tool.require("name", str), tool.take("description", str)
            members = [f for each in tool.take_objects("tools") for f in _functions(each, name)]
            if description and members:  # The model reads them in order, so once is enough.
                first = members[0].definition
                first["description"] = f"{description}\n{first['description']}".strip()
            tool.finish(_HARMLESS)
            yield from members
        case kind:
            tool.warn(tool.path, f"has the type {shorten(kind)!r}; only functions can be called")


def _function(tool: Fields, namespace: str) -> Iterator[_Function]:
    fields = tool.take_object("function") if "function" in tool else tool
    name = flat_name(namespace, fields.require("name", str))
    description = fields.take("description", str, "")
    key = next((key for key in _SCHEMA_KEYS if key in fields), "parameters")
    schema, callers = _without_nulls(fields.take(key)), fields.take("allowed_callers", list)
    for each in (fields, tool):
        each.finish(_HARMLESS, lacks_schema=schema is None)
    if callers and "direct" not in callers:
        tool.warn(tool.path, "may only be called by a program, and this server runs none")
    else:
        definition = {"name": name, "description": description, "parameters": schema}
        yield _Function(definition, fields.path, fields.at(key), namespace)


def _without_nulls(schema: object, depth: int = 0) -> object:
    """Drops null keywords. Typed clients send them for unset fields; JSON Schema forbids them."""
    if isinstance(schema, list) and depth < MAX_CONSTRAINT_DEPTH:
        return [_without_nulls(each, depth + 1) for each in schema]
    if not isinstance(schema, dict) or depth >= MAX_CONSTRAINT_DEPTH:
        return schema
    kept = {k: v for k, v in schema.items() if v is not None or k in ("const", "default")}
    for key, value in kept.items():
        if key in ("items", "anyOf", "oneOf", "allOf", "additionalProperties"):
            kept[key] = _without_nulls(value, depth + 1)
        elif key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            kept[key] = {name: _without_nulls(each, depth + 1) for name, each in value.items()}
    return kept


def _take_choice(body: Fields, functions: list[_Function]) -> tuple[str, list[_Function]]:
    """Returns the mode ("auto", "required" or "one") and the functions that may be called."""
    match body.take("tool_choice") or "auto":
        case "none" | {"type": "none"}:
            return "auto", []
        case "auto" | {"type": "auto"}:
            return "auto", functions
        case "required" | {"type": "required"}:
            return "required", functions
        case "any" | {"type": "any"} if all(f.definition["name"] != "any" for f in functions):
            return "required", functions
        case {"type": "allowed_tools", "allowed_tools": allowed} | (
            {"type": "allowed_tools"} as allowed
        ):
            match allowed:
                case {"mode": "auto" | "required" as mode, "tools": list(references)}:
                    require_at_most("tool_choice", len(references), MAX_TOOLS, "tools")
                    names = {name for each in references for name in _named(each, functions)}
                    return mode, [each for each in functions if each.definition["name"] in names]
            raise InvalidRequest("tool_choice", "needs `tools`, and a `mode` of auto or required")
        case reference:
            if names := _named(reference, functions):
                return "one", [each for each in functions if each.definition["name"] in names]
    raise InvalidRequest("tool_choice", "asks for a tool that is not a function")


def _named(reference: object, functions: list[_Function]) -> set[str]:
    """The flat names of the functions that part of a `tool_choice` refers to."""
    match reference:
        case {"type": "namespace", "name": str(namespace)}:
            return {each.definition["name"] for each in functions if each.namespace == namespace}
        case {"type": str(kind)} if kind != "function":
            return set()
        case {"name": str(name), "namespace": str(namespace)}:
            name = flat_name(namespace, name)
        case str(name) | {"name": str(name)} | {"function": {"name": str(name)}}:
            pass
        case _:
            raise InvalidRequest("tool_choice", "must be auto, required, none, or name a function")
    names = {each.definition["name"]: each.namespace for each in functions}
    found = {name} & names.keys() or {n for n in names if n == flat_name(names[n], name)}
    if not found:
        problem = f"names {shorten(name)!r}, which is not one of the tools"
        raise InvalidRequest("tool_choice", problem)
    return found
