"""What `schema=` may be: JSON Schema, or a type that gives its own and parses the answer."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Value = TypeVar("Value")
Schema = object
"""A JSON Schema, as a mapping or as text, or whatever Pydantic's TypeAdapter takes."""


def document_of(schema: Any) -> object:
    """Raises TypeError or ValueError, or ImportError for a type without Pydantic."""
    if _is_json(schema):
        return schema
    if _only_acts_as_a_model(schema):
        return schema.model_json_schema()
    from shortlist_client._pydantic import json_schema

    return json_schema(schema)


def parser_of(schema: Any) -> Callable[[str], Any]:
    if isinstance(schema, type) and hasattr(schema, "model_validate_json"):
        return schema.model_validate_json  # type: ignore[no-any-return]
    if _is_json(schema) or _only_acts_as_a_model(schema):
        return json.loads
    from shortlist_client._pydantic import adapter_for

    return adapter_for(schema).validate_json


def _is_json(schema: object) -> bool:
    return isinstance(schema, Mapping | str | list | int | float | None)


def _only_acts_as_a_model(schema: object) -> bool:
    """Any class with a model's two methods will do, and then Pydantic is not needed."""
    is_pydantics = hasattr(schema, "__origin__") or (
        isinstance(schema, type) and hasattr(schema, "__pydantic_core_schema__")
    )
    return hasattr(schema, "model_json_schema") and not is_pydantics
