"""Makes a type's JSON Schema, with the rules that Pydantic checks but leaves out of its schema.

Only this module needs Pydantic, and it is imported only for a caller who passes a type.
"""

import inspect
import json
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any, Self

from pydantic import (
    BaseModel,
    ByteSize,
    PydanticInvalidForJsonSchema,
    PydanticSchemaGenerationError,
    TypeAdapter,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import (
    ErrorDetails,
    InitErrorDetails,
    PydanticCustomError,
    ValidationError,
    to_jsonable_python,
)

from shortlist_client import _patterns as patterns
from shortlist_client._errors import NoValidCandidate
from shortlist_client.v1.shortlist_pb2 import GenerateResponse

Json = dict[str, Any]
Core = Mapping[str, Any]

_NOT_ZERO = {"anyOf": [{"exclusiveMinimum": 0}, {"exclusiveMaximum": 0}]}
_MOST_LISTED_KEYS = 500
_BOUNDS = ("gt", "ge", "lt", "le")


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    return annotation if isinstance(annotation, TypeAdapter) else TypeAdapter(annotation)


def jsonable(value: object) -> object:
    """Converts a model, a date or the like to the JSON that an answer would have."""
    return to_jsonable_python(value, by_alias=True, round_trip=True)


def by_keyword(function: Callable[..., Any], module: str) -> Callable[..., None]:
    """Makes a stand-in with only the parameters that a tool call can name.

    `module` is where Pydantic looks up the parameters' types.
    """
    bound = function.keywords if isinstance(function, partial) else {}
    parameters = [
        each.replace(kind=each.kind if each.kind is each.VAR_KEYWORD else each.KEYWORD_ONLY)
        for each in inspect.signature(function).parameters.values()
        if each.kind is not each.VAR_POSITIONAL and each.name not in bound
    ]
    named = [each for each in parameters if each.default is each.empty or _is_json(each, module)]
    return _stand_in(named, module)


def _is_json(parameter: inspect.Parameter, module: str) -> bool:
    """Whether the parameter's type has a JSON form. A callback or a connection has none."""
    try:
        json_schema(_stand_in([parameter.replace(default=parameter.empty)], module))
    except (PydanticInvalidForJsonSchema, PydanticSchemaGenerationError):
        return False
    return True


def _stand_in(parameters: list[inspect.Parameter], module: str) -> Callable[..., None]:
    def stand_in() -> None: ...

    stand_in.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    stand_in.__annotations__ = {p.name: p.annotation for p in parameters if p.annotation != p.empty}
    stand_in.__module__ = module
    return stand_in


def json_schema(annotation: Any) -> object:
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return adapter_for(annotation).json_schema(schema_generator=_StrictGenerator)
    try:
        inspect.signature(annotation.model_json_schema).bind(schema_generator=_StrictGenerator)
    except TypeError:  # The model overrides the method, and takes no generator.
        return annotation.model_json_schema()
    return annotation.model_json_schema(schema_generator=_StrictGenerator)


class _StrictGenerator(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> Json:
        written = super().generate_inner(schema)
        if written.get("type") == "string" or "anyOf" in written:
            for each in written.get("anyOf", [written]):
                if pattern := patterns.BY_FORMAT.get(each.get("format", "")):
                    _require(each, pattern)
        if "keys_schema" in schema and written.get("type") == "object":
            written |= self._keys(schema["keys_schema"])
        return written

    def str_schema(self, schema: Any) -> Json:
        written = super().str_schema(schema)
        if isinstance(compiled := schema.get("pattern"), re.Pattern):
            del written["pattern"]
            written |= {"pattern": text} if (text := patterns.portable(compiled)) else {}
        is_stripped = schema.get("strip_whitespace", self._config.str_strip_whitespace)
        is_measured = written.keys() & {"minLength", "pattern"}
        return _require(written, patterns.TRIMMED) if is_stripped and is_measured else written

    def complex_schema(self, schema: Any) -> Json:
        return _require({"type": "string"}, patterns.COMPLEX)

    def url_schema(self, schema: Any) -> Json:
        pattern = patterns.url(schema.get("allowed_schemes"), many_hosts=False)
        return _require(super().url_schema(schema), pattern)

    def multi_host_url_schema(self, schema: Any) -> Json:
        pattern = patterns.url(schema.get("allowed_schemes"), many_hosts=True)
        return _require(super().multi_host_url_schema(schema), pattern)

    def date_schema(self, schema: Any) -> Json:
        return _within_days(super().date_schema(schema), schema, is_a_day=True)

    def datetime_schema(self, schema: Any) -> Json:
        pattern = f"{patterns.DATE}T{patterns.TIME}"
        written = _zoned(super().datetime_schema(schema), schema, pattern)
        return _within_days(written, schema, is_a_day=False)

    def time_schema(self, schema: Any) -> Json:
        return _zoned(super().time_schema(schema), schema, patterns.TIME)

    def decimal_schema(self, schema: Any) -> Json:
        """Bounds need a JSON number, while a limit on the digits alone needs a string."""
        digits, places = schema.get("max_digits"), schema.get("decimal_places")
        string = _require({"type": "string"}, patterns.decimal(digits, places))
        if not (number := super().decimal_schema(schema).get("anyOf", [None])[0]):
            return string
        step = 0.0 if places is None else float(f"1e-{places}")
        rules: list[Json] = [{"multipleOf": step}] if step else []
        if digits is not None:
            limit = 10 ** max(digits - (places or 0), 0)
            rules.append({"exclusiveMinimum": -limit, "exclusiveMaximum": limit})
            rules += [_NOT_ZERO] if limit == 1 else []  # Zero itself counts as a whole digit.
        number |= {"allOf": rules} if rules else {}
        if any(schema.get(bound) is not None for bound in (*_BOUNDS, "multiple_of")):
            return dict(number)
        return string if digits is not None and places is None else {"anyOf": [number, string]}

    def function_after_schema(self, schema: Any) -> Json:
        if getattr(schema["function"]["function"], "__self__", None) is ByteSize:
            size = _require({"type": "string"}, patterns.BYTE_SIZE)
            return {"anyOf": [size, {"type": "integer", "minimum": 0}]}
        return super().function_after_schema(schema)

    def _keys(self, core: Any) -> Json:
        """Constrains a dict's keys, which are strings in JSON whatever their Python type."""
        key = self.resolve_ref_schema(self.generate_inner(core))
        if listed := key.get("enum", [key["const"]] if "const" in key else []):
            names = {
                "enum": [each if isinstance(each, str) else json.dumps(each) for each in listed]
            }
        elif key.get("type") == "boolean":
            names = {"enum": ["true", "false"]}
        elif key.get("type") in ("integer", "number"):
            names = _require({}, _numeric_keys(key))
        elif key.get("type") == "string" or "anyOf" in key:
            names = _strings_of(key)
        else:
            return {}
        return {"propertyNames": names} if names.keys() - {"type"} else {}


def _strings_of(key: Json) -> Json:
    if "anyOf" not in key:
        return key
    numbers = [each for each in key["anyOf"] if each.get("type") in ("integer", "number")]
    others = [each for each in key["anyOf"] if each not in numbers]
    return {"anyOf": [*others, *(_require({}, _numeric_keys(each)) for each in numbers)]}


def _numeric_keys(key: Json) -> str:
    if key["type"] == "number":
        return patterns.NUMBER
    low = key.get("minimum", key.get("exclusiveMinimum", -2) + 1)
    high = key.get("maximum", key.get("exclusiveMaximum", math.inf) - 1)
    if key.keys() & {"minimum", "exclusiveMinimum"} and high - low < _MOST_LISTED_KEYS:
        return "|".join(map(str, range(math.ceil(low), math.floor(high) + 1)))
    return r"[1-9]\d{0,17}" if low > 0 else "-?" * (low < 0) + patterns.INTEGER


def _require(schema: Json, pattern: str) -> Json:
    rule = {"pattern": f"^({pattern})$"}
    if rule not in schema.setdefault("allOf", []):
        schema["allOf"].append(rule)
    return schema


def _zoned(written: Json, core: Core, local_pattern: str) -> Json:
    """Makes the time zone optional, unless the type demands or forbids one."""
    if "format" not in written:
        return written
    match core.get("tz_constraint"):
        case "naive":
            return _require(written | {"format": f"{written['format']}-local"}, local_pattern)
        case None:
            return _require(written, f"{local_pattern}{patterns.ZONE}?")
    return _require(written, local_pattern + patterns.ZONE)


def _within_days(written: Json, core: Core, *, is_a_day: bool) -> Json:
    """Bounds the date. A datetime gets a day of slack, since the answer may be in another zone."""
    bounds = {bound: core[bound] for bound in _BOUNDS if isinstance(core.get(bound), date)}
    if now := core.get("now_op"):
        bounds["lt" if now == "past" else "gt"] = date.today()
    for bound, moment in bounds.items() if written.get("type") == "string" else ():
        day = moment.date() if isinstance(moment, datetime) else moment
        onward, inward = bound.startswith("g"), int(bound.endswith("t")) if is_a_day else -1
        with suppress(OverflowError):
            day += timedelta(days=inward if onward else -inward)
        _require(written, patterns.from_day(day, onward=onward))
    return written


class NoneValidated(NoValidCandidate, ValidationError):
    """The type rejected every valid candidate. The errors are those of the best-ranked one."""

    def __init__(self, *as_pydantic_builds_it: object) -> None:
        pass

    @classmethod
    def of(cls, response: GenerateResponse, first: ValidationError) -> Self:
        rejected = cls.from_exception_data(first.title, list(map(_to_raise_again, first.errors())))
        NoValidCandidate.__init__(rejected, response)
        return rejected


def _to_raise_again(error: ErrorDetails) -> InitErrorDetails:
    is_built_in = "url" in error
    kind = error["type"] if is_built_in else PydanticCustomError(error["type"], error["msg"])
    return {"type": kind, "ctx": error.get("ctx", {}), "loc": error["loc"], "input": error["input"]}


def reason(error: Any) -> str:
    first = error.errors()[0]
    place = "".join(f"/{step}" for step in first["loc"]) or "the root"
    return f"{error.title} rejects it at {place}: {first['msg']}"
