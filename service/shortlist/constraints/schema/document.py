"""A caller's schema: parsed, measured against the limits, and read in its own draft."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jsonschema_rs
from referencing import Specification, jsonschema

from shortlist.bounds import require_at_most
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_CONSTRAINT_DEPTH, MAX_CONSTRAINT_RULES
from shortlist.types.pointer import child_pointer

FIELD = "constraint.json_schema"
VERBATIM = "x-verbatim"
_BACKTRACK_LIMIT = 1_000_000


@dataclass(frozen=True)
class Draft:
    number: int
    mark: str
    """What `$schema` contains."""
    validator: Any
    specification: Specification[Any]


_2020 = Draft(2020, "2020-12", jsonschema_rs.Draft202012Validator, jsonschema.DRAFT202012)
_2019 = Draft(2019, "2019-09", jsonschema_rs.Draft201909Validator, jsonschema.DRAFT201909)
_7 = Draft(7, "draft-07", jsonschema_rs.Draft7Validator, jsonschema.DRAFT7)
_6 = Draft(6, "draft-06", jsonschema_rs.Draft6Validator, jsonschema.DRAFT6)
_4 = Draft(4, "draft-04", jsonschema_rs.Draft4Validator, jsonschema.DRAFT4)


class Document:
    def __init__(self, text: str, source: Source) -> None:
        self.root = _parse(text)
        self.source = source
        self.pointers: dict[int, str] = {}
        """Where each object lies, by its id()."""
        references = set()
        for pointer, node in _objects(self.root):
            self.pointers[id(node)] = pointer
            if isinstance(reference := node.get("$ref"), str):
                references.add(reference)
        require_at_most(FIELD, len(references), MAX_CONSTRAINT_RULES, "different $ref targets")
        self.draft, self._validator = self._read()

    def first_error(self, value: object) -> str:
        """Why a value is invalid, or "" if it is valid."""
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            keyword = next(reversed(error.schema_path), "false")
            place = child_pointer("", *error.instance_path) or "the root"
            return f"{keyword} fails at {place}: {shorten(error.message, 200)}"
        return ""

    def _read(self) -> tuple[Draft, Any]:
        """A schema that names no known draft gets the newest in which it is well formed."""
        named = str(self.root.pop("$schema", "")) if isinstance(self.root, dict) else ""
        drafts = [draft for draft in (_2020, _2019, _7, _6, _4) if draft.mark in named]
        problems = []
        for draft in drafts or (_2020, _7, _4):
            try:
                return draft, draft.validator(
                    self.root,
                    validate_formats=True,
                    offline=True,
                    keywords={VERBATIM: _verbatim_keyword(self.source)},
                    pattern_options=jsonschema_rs.FancyRegexOptions(_BACKTRACK_LIMIT),
                )
            except jsonschema_rs.ValidationError as error:
                place = child_pointer("", *error.instance_path) or "the root"
                problems.append(f"is not a valid schema at {place}: {error.message}")
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                problems.append(f"is not a valid schema: {error}")
        raise InvalidRequest(FIELD, problems[0])


def _parse(text: str) -> Any:
    try:
        root = parse_json(text, unique_keys=False)
        json.dumps(root, ensure_ascii=False).encode()
    except RecursionError:
        raise InvalidRequest(FIELD, f"is nested over the limit of {MAX_CONSTRAINT_DEPTH}") from None
    except ValueError as error:
        raise InvalidRequest(FIELD, f"is not JSON: {error}") from error
    if not isinstance(root, dict | bool):
        raise InvalidRequest(FIELD, f"must be a JSON object, not {shorten(text.strip())}")
    return root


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
                raise ValueError(f"{shorten(value)!r} is not a run of whole words from the source")

    return Verbatim
