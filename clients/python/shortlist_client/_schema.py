"""Turns the `schema` option into a JSON Schema, and into a parser for the answers."""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Value = TypeVar("Value")
Schema = object
"""A JSON Schema, as a mapping or as text, or whatever Pydantic's TypeAdapter takes."""

NOT_UNICODE = "has a lone surrogate, which is not Unicode text"
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def is_unicode(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)


def document_of(schema: Any) -> object:
    """Returns the JSON Schema. Raises TypeError, ValueError, or ImportError without Pydantic."""
    if _is_json(schema):
        return _finite(schema)
    if _only_acts_as_a_model(schema):
        return _finite(schema.model_json_schema())
    from shortlist_client._pydantic import json_schema

    return _finite(json_schema(schema))


def text_of(document: object) -> str:
    """Writes a JSON Schema as text. Raises TypeError or ValueError."""
    if not is_unicode(json.dumps(document, ensure_ascii=False)):
        raise UnicodeError(NOT_UNICODE)
    return json.dumps(document)


def parser_of(schema: Any) -> Callable[[str], Any]:
    if isinstance(schema, type) and hasattr(schema, "model_validate_json"):
        return schema.model_validate_json  # type: ignore[no-any-return]
    if _is_json(schema) or _only_acts_as_a_model(schema):
        return json.loads
    from shortlist_client._pydantic import adapter_for

    return adapter_for(schema).validate_json


def _finite(node: object) -> object:
    """Drops NaN and the infinities, which JSON lacks. An infinite bound bounds nothing anyway."""
    if isinstance(node, Mapping):
        if not _is_finite(node.get("const")):
            return {"not": {}}
        return {key: _finite(each) for key, each in node.items() if _is_finite(each)}
    if isinstance(node, list | tuple):
        return [_finite(each) for each in node if _is_finite(each)]
    return node


def _is_finite(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)


def _is_json(schema: object) -> bool:
    return isinstance(schema, Mapping | str | list | int | float | None)


def _only_acts_as_a_model(schema: object) -> bool:
    """Whether a class has a Pydantic model's methods without being one, so needs no Pydantic."""
    is_pydantics = hasattr(schema, "__origin__") or (
        isinstance(schema, type) and hasattr(schema, "__pydantic_core_schema__")
    )
    return hasattr(schema, "model_json_schema") and not is_pydantics
