"""A caller's schema: parsed, checked against the limits, and used to give verdicts.

What OpenAPI and Pydantic mean by a schema is written out first, for the mask and the verdict alike:
{"type": "string", "nullable": true}  becomes  {"type": ["string", "null"]}
{"format": "time", "pattern": "^..:..$"}  gets the format "iso-time", which needs no zone
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any
from urllib.parse import quote, unquote

import jsonschema_rs
from jsonschema_rs import ValidationError, ValidationErrorKind
from referencing import jsonschema

from shortlist.constraints.backends.guidance import is_satisfiable, lark_schema
from shortlist.constraints.constraint import Malformed
from shortlist.constraints.json_text import leaves_of, parse_json
from shortlist.constraints.pattern import for_mask, for_validator, without_assertions
from shortlist.constraints.schema import formats
from shortlist.constraints.schema.formats import ISO_CHECKS
from shortlist.constraints.schema.relax import FIELD, VERBATIM, Draft, Node, Relaxation
from shortlist.constraints.schema.shapes import Shapes
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, MaskError, shorten
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_CONSTRAINT_RULES, require_at_most
from shortlist.types.answer import Answer, Leaf, Verdict, child_pointer

_OPTIONS = {
    "validate_formats": True,
    "formats": ISO_CHECKS,
    "offline": True,
    "pattern_options": jsonschema_rs.FancyRegexOptions(backtrack_limit=1_000_000),
}
_WITHIN_DATA = re.compile(r"(?<!/properties)(?<!/\$defs)(?<!/definitions)/(const|enum)(/|$)")
_ASSERTING = {
    *("type", "enum", "const", "$ref", "$dynamicRef", "$recursiveRef", "format", "pattern"),
    *("allOf", "anyOf", "oneOf", "not", "if", "required", "multipleOf", "uniqueItems", VERBATIM),
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("propertyNames", "dependencies", "dependentRequired", "dependentSchemas"),
    *("items", "prefixItems", "unevaluatedItems", "contains"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength"),
    *("minItems", "maxItems", "minProperties", "maxProperties"),
}
_MOST_WARNINGS = 10
_TOO_DEEP = f"is nested over the limit of {MAX_CONSTRAINT_DEPTH}"
_ENVELOPE_KEYS = ("schema", "json_schema", "parameters", "input_schema", "function")
_ENVELOPE_EXTRAS = {"name", "title", "description", "strict", "type"}


_2020 = Draft(2020, "2020-12", jsonschema_rs.Draft202012Validator, jsonschema.DRAFT202012)
_2019 = Draft(2019, "2019-09", jsonschema_rs.Draft201909Validator, jsonschema.DRAFT201909)
_7 = Draft(7, "draft-07", jsonschema_rs.Draft7Validator, jsonschema.DRAFT7)
_6 = Draft(6, "draft-06", jsonschema_rs.Draft6Validator, jsonschema.DRAFT6)
_4 = Draft(4, "draft-04", jsonschema_rs.Draft4Validator, jsonschema.DRAFT4)

_DATA = {"const", "enum", "default", "example", "examples"}
_SCHEMAS_BY_NAME = {
    *("properties", "patternProperties", "dependencies", "dependentSchemas"),
    *("$defs", "definitions", "schemas"),
}
_NULLABLE = ("nullable", "x-nullable")
_MAY_FORBID_NULL = {"$ref", "$dynamicRef", "$recursiveRef", "allOf", "anyOf", "oneOf", "not", "if"}
_ANNOTATIONS = {"title", "description", "default", "example", "examples", *_NULLABLE}
_IDENTIFIERS = {"$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$defs", "definitions"}
_PARTS_OF_A_TYPE = ("anyOf", "items", "prefixItems", "additionalProperties")
_SIGN_OF_SPELLING = {"time": ":", "date-time": ":", "duration": "S"}
"""A pattern without this, such as `^2027-`, says nothing of how the end of the value is written."""


class Document:
    def __init__(self, text: str, source: Source) -> None:
        self.root = unwrapped(parse_schema(text))
        self.source = source
        self.pointers: dict[int, str] = {}
        """Where the caller wrote each object, by its id()."""
        self._has_verbatim = False
        references = set()
        for pointer, node in _objects(self.root):
            self.pointers[id(node)] = pointer
            if isinstance(reference := node.get("$ref"), str):
                references.add(reference)
            self._has_verbatim |= VERBATIM in node
            if not _WITHIN_DATA.search(pointer):
                _respell_patterns(node)
        require_at_most(FIELD, len(references), MAX_CONSTRAINT_RULES, "different $ref targets")
        _allow_iso_forms(self.root)
        self._allow_nulls()
        self.draft, self._validator = self._read()

    @property
    def warnings(self) -> tuple[str, ...]:
        """Warnings about what is well formed, but unlikely to be what the author meant."""
        found = [
            warning
            for node in subschemas(self.root)
            for warning in _likely_mistakes(node, self.pointers[id(node)] or "the root")
        ]
        if isinstance(self.root, dict) and self.root and not _ASSERTING & self.root.keys():
            key = shorten(next(iter(self.root)), 40)
            example = json.dumps({"type": "object", "properties": {key: {"type": "string"}}})
            problem = f"no key at its root, such as {key!r}, is a keyword that restricts a value"
            found.append(f"the schema allows any JSON: {problem}. Write fields as in {example}")
        return tuple(map(partial(shorten, limit=400), found[:_MOST_WARNINGS]))

    def shapes(self) -> Shapes:
        """A new set on each call, since using one adds to its `unmasked`."""
        return Shapes(self._relaxation)

    def verify(self, text: str) -> Verdict:
        try:
            value = parse_json(text)
            leaves = leaves_of(text, value)
            if max(leaf.path.count("/") for leaf in leaves) > MAX_CONSTRAINT_DEPTH:
                raise RecursionError
            return self.first_error(value) or Answer(value, self._with_spans(value, leaves))
        except RecursionError:
            return _TOO_DEEP
        except ValueError as error:
            return Malformed(f"is not JSON: {error}")

    @cached_property
    def _relaxation(self) -> Relaxation:
        return Relaxation(self.root, self.draft, self.pointers)

    def _with_spans(self, value: object, leaves: tuple[Leaf, ...]) -> tuple[Leaf, ...]:
        """Gives the verbatim leaves of a valid value their places in the source."""
        if not self._has_verbatim:
            return leaves
        notes = self._annotator.evaluate(value).annotations()
        quoted = {
            note["instanceLocation"]
            for note in notes
            if isinstance(note["annotations"], dict) and note["annotations"].get(VERBATIM) is True
        }
        return tuple(
            replace(leaf, spans=self.source.spans(leaf.value))
            if leaf.path in quoted and isinstance(leaf.value, str)
            else leaf
            for leaf in leaves
        )

    @cached_property
    def _annotator(self) -> Any:
        """A validator that does not know x-verbatim, and so reports each place where it applies."""
        return self.draft.validator(self.root, **_OPTIONS)

    def first_error(self, value: object) -> str:
        """Why a value is invalid, or "" if it is valid."""
        try:
            self._validator.validate(value)
        except ValidationError as outermost:
            error = _cause(outermost)
            keyword = next(reversed(error.schema_path), "false")
            reason = f"{keyword} fails at {_place(error)}: {shorten(error.message, 200)}"
            return Malformed(reason) if keyword in ("pattern", "format", VERBATIM) else reason
        return ""

    def _allow_nulls(self) -> None:
        """Rewrites `nullable`. That can move a subschema, so each `$ref` to it is updated."""
        if not (unions := _rewrite_nullable(self.root)):
            return
        now = {
            self.pointers[id(node)]: pointer
            for pointer, node in _objects(self.root)
            if id(node) in self.pointers
        }
        for node in subschemas(self.root):
            if isinstance(reference := node.get("$ref"), str) and reference.startswith("#/"):
                before = unquote(reference[1:])
                if now.get(before, before) != before:
                    node["$ref"] = f"#{quote(now[before])}"
        for node in unions:
            self.pointers |= dict.fromkeys(map(id, node["anyOf"]), self.pointers[id(node)])

    def _read(self) -> tuple[Draft, Any]:
        """A schema that names no known draft gets the newest in which it is well formed."""
        named = str(self.root.pop("$schema", "")) if isinstance(self.root, dict) else ""
        drafts = [draft for draft in (_2020, _2019, _7, _6, _4) if draft.mark in named]
        problems = []
        for draft in drafts or (_2020, _7, _4):
            try:
                keywords = {VERBATIM: _verbatim_keyword(self.source)}
                return draft, draft.validator(self.root, keywords=keywords, **_OPTIONS)
            except ValidationError as error:
                problems.append(f"is not a valid schema at {_place(error)}: {error.message}")
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                problems.append(f"is not a valid schema: {error}")
        raise InvalidRequest(FIELD, problems[0])


def parse_schema(text: str) -> Any:
    try:
        root = parse_json(text, unique_keys=False)
        json.dumps(root, ensure_ascii=False).encode()
    except RecursionError:
        raise InvalidRequest(FIELD, _TOO_DEEP) from None
    except ValueError as error:
        raise InvalidRequest(FIELD, f"is not JSON: {error}") from error
    if not isinstance(root, dict | bool):
        raise InvalidRequest(FIELD, f"must be a JSON object, not {shorten(text.strip())}")
    return root


def has_verbatim(text: str) -> bool:
    """Whether a schema has a verbatim value. False for a bad schema, which compiling refuses."""
    try:
        return any(node.get(VERBATIM) is True for node in subschemas(parse_schema(text)))
    except InvalidRequest:
        return False


def unwrapped(root: Any) -> Any:
    """The schema within one of the envelopes that OpenAI's API, and others, put around it."""
    while isinstance(root, dict) and root.get("type", "function") in ("function", "json_schema"):
        match [key for key in root if key not in _ENVELOPE_EXTRAS]:
            case [key] if key in _ENVELOPE_KEYS and isinstance(root[key], dict):
                root = root[key]
            case _:
                break
    return root


def _likely_mistakes(node: Node, place: str) -> Iterator[str]:
    if not isinstance(stated := node.get("type"), str | list):
        return
    types = [stated] if isinstance(stated, str) else stated
    if node.get(VERBATIM) is True and "string" not in types:
        yield f"{VERBATIM} at {place} does nothing: put it on a string, or on the strings within"
    if isinstance(values := node.get("enum"), list) and ("null" in types) != (None in values):
        yield f"the value at {place} is never null: put null in both its type and its enum"


def _place(error: ValidationError) -> str:
    return child_pointer("", *error.instance_path) or "the root"


def _cause(error: ValidationError) -> ValidationError:
    """For a union, the error in the branch that the value was meant for, if there is one.

    So 120 in an `Optional[int]` "is greater than the maximum of 20", and not "is not null".
    """
    if not isinstance(error.kind, ValidationErrorKind.AnyOf | ValidationErrorKind.OneOfNotValid):
        return error

    def rules_out_its_branch(inner: ValidationError) -> bool:
        depth = len(inner.instance_path) - len(error.instance_path)
        if inner.kind.name == "const":  # One level down, it is an object's tag.
            return depth <= 1
        return depth == 0 and inner.kind.name in ("type", "anyOf", "oneOf")

    def distance(errors: list[ValidationError]) -> tuple[int, int]:
        return sum(each.kind.name in ("enum", "required") for each in errors), len(errors)

    branches = ([*map(_cause, errors)] for errors in error.kind.context)
    possible = (errors for errors in branches if not any(map(rules_out_its_branch, errors)))
    return min(possible, key=distance, default=[error])[0]


def _respell_patterns(node: Node) -> None:
    if isinstance(pattern := node.get("pattern"), str):
        node["pattern"] = for_validator(pattern)
    if isinstance(patterned := node.get("patternProperties"), dict):
        node["patternProperties"] = {for_validator(p): each for p, each in patterned.items()}


def _objects(value: object, pointer: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        require_at_most(FIELD, depth, MAX_CONSTRAINT_DEPTH, "or more levels of nesting")
        if isinstance(value, dict):
            yield pointer, value
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list):
                yield from _objects(child, child_pointer(pointer, key), depth + 1)


def _verbatim_keyword(source: Source) -> type:
    class Verbatim:
        def __init__(self, schema: object, wanted: object, path: object) -> None:
            if not isinstance(wanted, bool):
                raise ValueError(f"{VERBATIM} must be true or false")
            self._wanted = wanted

        def validate(self, value: object) -> None:
            if self._wanted and isinstance(value, str) and not source.contains(value):
                rule = "a run of whole words from the source, in the same case"
                raise ValueError(f"{shorten(value)!r} is not {rule}")

    return Verbatim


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


def _rewrite_nullable(root: object) -> list[Node]:
    """Makes each `nullable` schema allow null, whatever else it says.

    Where that takes a union, the schema's keywords move down into a new branch. Returns the
    schemas that have become unions.
    """
    unions = []
    for node in [*filter(_is_nullable, subschemas(root))]:
        if _MAY_FORBID_NULL & node.keys() or "const" in node:
            branch = {
                key: node.pop(key) for key in [*node] if key not in _ANNOTATIONS | _IDENTIFIERS
            }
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
    notes = (part for part in _inner(node, "allOf") if part.keys() <= _ANNOTATIONS)
    return any(each.get(flag) is True for each in (node, *notes) for flag in _NULLABLE)


def _allow_iso_forms(root: object) -> None:
    """Switches a time or a duration to its ISO 8601 form, where the author meant that form."""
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
    except MaskError:  # Too intricate to tell. The verdict still enforces the patterns.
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
