"""Rewrites what OpenAPI and Pydantic mean by a schema, so that the mask and the verdict see it.

{"type": "string", "nullable": true}  becomes  {"type": ["string", "null"]}
{"format": "time", "pattern": "^..:..$"}  gets the format "iso-time", which needs no zone
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from shortlist.constraints.backends.guidance import is_satisfiable, lark_schema
from shortlist.constraints.pattern import for_mask, without_assertions
from shortlist.constraints.schema import formats
from shortlist.errors import MaskError

Node = dict[str, Any]

_DATA = {"const", "enum", "default", "example", "examples"}
_SCHEMAS_BY_NAME = {
    *("properties", "patternProperties", "dependencies", "dependentSchemas"),
    *("$defs", "definitions", "schemas"),
}
_NULLABLE = ("nullable", "x-nullable")
_MAY_FORBID_NULL = {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "not", "if"}
_NOTES = {"title", "description", "default", "example", "examples", *_NULLABLE}
_LANDMARKS = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$defs", "definitions"}
_PARTS_OF_A_TYPE = ("anyOf", "items", "prefixItems", "additionalProperties")
_SIGN_OF_SPELLING = {"time": ":", "date-time": ":", "duration": "S"}
"""A pattern without this, such as `^2027-`, says nothing of how the end of the value is written."""


def subschemas(root: object) -> Iterator[Node]:
    """Every schema in a document, also under an unknown keyword, since a `$ref` may lead there."""
    stack = [root]
    while stack:
        if isinstance(node := stack.pop(), list):
            stack += node
        elif isinstance(node, dict):
            yield node
            for keyword, value in node.items():
                if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
                    stack += value.values()
                elif keyword not in _DATA:
                    stack.append(value)


def allow_nulls(root: object) -> list[Node]:
    """Makes each `nullable` schema allow null, whatever else it says.

    Where that takes a union, the schema's keywords move down into a new branch. Returns the
    schemas that have become unions.
    """
    unions = []
    for node in [*filter(_is_nullable, subschemas(root))]:
        if _MAY_FORBID_NULL & node.keys() or "const" in node:
            branch = {key: node.pop(key) for key in [*node] if key not in _NOTES | _LANDMARKS}
            node["anyOf"] = [branch, {"type": "null"}]
            unions.append(node)
            continue
        if isinstance(types := node.get("type"), str | list):
            types = [types] if isinstance(types, str) else types
            node["type"] = types if "null" in types else [*types, "null"]
        if isinstance(values := node.get("enum"), list) and None not in values:
            values.append(None)
    return unions


def _is_nullable(node: Node) -> bool:
    """OpenAPI ignores what stands beside a `$ref`, so some write the flag as a part of `allOf`."""
    notes = (part for part in _inner(node, "allOf") if part.keys() <= _NOTES)
    return any(each.get(flag) is True for each in (node, *notes) for flag in _NULLABLE)


def allow_iso_forms(root: object) -> None:
    """Frees a time from needing a zone, and a duration from RFC 3339, where the author has."""
    may_be_pydantics = isinstance(root, dict) and "$schema" not in root
    for node in subschemas(root):
        together = [node, *_inner(node, "allOf")]
        patterns = tuple(p for each in together if isinstance(p := each.get("pattern"), str))
        for each in filter(_has_iso_form, together):
            if _spells_iso_form(each["format"], patterns):
                each["format"] = formats.ISO + each["format"]
        for each in filter(_has_iso_form, _pydantic_types(node) if may_be_pydantics else ()):
            each["format"] = formats.ISO + each["format"]


def _has_iso_form(node: Node) -> bool:
    return isinstance(name := node.get("format"), str) and name in formats.ONLY_IN_ISO


@lru_cache(256)
def _spells_iso_form(name: str, patterns: tuple[str, ...]) -> bool:
    """Whether the patterns spell the value out, and allow some that only the ISO form does."""
    if _SIGN_OF_SPELLING[name] not in "".join(patterns).replace("(?:", ""):
        return False
    regular = ["".join(without_assertions(for_mask(pattern))) for pattern in patterns]
    rules = [{"pattern": pattern} for pattern in (*regular, formats.ONLY_IN_ISO[name])]
    try:
        return is_satisfiable(lark_schema({"type": "string", "allOf": rules}))
    except MaskError:  # They are too intricate to tell. The verdict still holds a value to them.
        return True


def _pydantic_types(node: Node) -> Iterator[Node]:
    """The parts of each field that has the title which Pydantic makes of its name.

    Pydantic writes `date-time` for a `datetime`, though that needs no zone.
    """
    fields = node["properties"] if isinstance(node.get("properties"), dict) else {}
    parts = [
        field
        for name, field in fields.items()
        if isinstance(field, dict) and field.get("title") == name.title().replace("_", " ").strip()
    ]
    for part in parts:
        yield part
        parts += (inner for keyword in _PARTS_OF_A_TYPE for inner in _inner(part, keyword))


def _inner(node: Node, keyword: str) -> list[Node]:
    value = node.get(keyword)
    schemas = value if isinstance(value, list) else [value]
    return [schema for schema in schemas if isinstance(schema, dict)]
