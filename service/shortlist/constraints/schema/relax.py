"""Rewrites a schema of any draft in the keywords of 2020-12 that a mask can enforce.

The result may allow more than the original. Each keyword that it leaves out is noted.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Any

from referencing import Registry, Specification
from referencing.exceptions import Unresolvable

from shortlist.constraints.schema import formats
from shortlist.errors import InvalidRequest, shorten
from shortlist.types.answer import child_pointer

if TYPE_CHECKING:
    from referencing._core import Resolved, Resolver

Node = dict[str, Any]
Schema = Node | bool

FIELD = "constraint.json_schema"
VERBATIM = "x-verbatim"
WHERE = "x-where"
"""The keyword for a node's pointer in the original schema."""
MENTIONED = "x-mentioned"
"""The keyword for the keys that a node's unmasked keywords mention."""
WITHIN = "x-within"
"""The keyword for such mentions further down: a node per key, and under None for items."""

_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_COPIED = {
    *("type", "enum", "const", "required", "pattern", "multipleOf", VERBATIM),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("description", "default"),
    *_COUNTS,
}
_DEPENDENCIES = ("dependencies", "dependentRequired", "dependentSchemas")
_NEVER_MASKED = {
    *("not", "if", "then", "else", "contains", "minContains", "maxContains"),
    *_DEPENDENCIES,
    *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
}
_ABOUT_KEYS = {"contains", "not", "if", "then", "else", *_DEPENDENCIES}
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("type", "pattern", "format", "$ref"), str),
    **dict.fromkeys(("enum", "required", "allOf", "anyOf", "oneOf", "prefixItems"), list),
    **dict.fromkeys(("properties", "patternProperties", "discriminator", *_DEPENDENCIES), dict),
    **dict.fromkeys((*_COUNTS, "multipleOf", "minimum", "maximum"), (int, float)),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), (int, float)),
}
_SINCE_DRAFT = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("minContains", "maxContains", "dependentRequired", "dependentSchemas"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}


@dataclass(frozen=True)
class Draft:
    number: int
    mark: str
    """What `$schema` contains."""
    validator: Any
    specification: Specification[Any]


class Relaxation:
    def __init__(self, schema: Schema, draft: Draft, pointers: Mapping[int, str]) -> None:
        self.unmasked: set[str] = set()
        self.definitions: dict[int, Schema] = {}
        """The relaxed schemas, by the number that a relaxed `$ref` holds."""
        self._specification, self._draft = draft.specification, draft.number
        self._pointers = pointers
        self._pending: list[tuple[Any, Resolver[Any]]] = []
        resource = draft.specification.create_resource(schema)
        root = self._reference_to(schema, Registry().resolver_with_root(resource))
        while self._pending:  # A loop, since a chain of references can be deeper than the stack.
            target, resolver = self._pending.pop()
            self.definitions[id(target)] = self._relax_within(target, resolver)
        self.root = self.definitions[root]
        self._refuse_circles()

    def _refuse_circles(self) -> None:
        nodes = {key: node for key, node in self.definitions.items() if isinstance(node, dict)}
        try:
            TopologicalSorter({k: [n["$ref"]] for k, n in nodes.items() if "$ref" in n}).prepare()
        except CycleError as error:
            place = nodes[error.args[1][0]][WHERE] or "the root"
            raise InvalidRequest(FIELD, f"the $ref at {place} leads only back to itself") from None

    def _reference_to(self, target: object, resolver: "Resolver[Any]") -> int:
        if id(target) not in self.definitions:
            self.definitions[id(target)] = True
            self._pending.append((target, resolver))
        return id(target)

    def _relax(self, node: Any, resolver: "Resolver[Any]") -> Schema:
        if isinstance(node, dict):
            resource = self._specification.create_resource(node)
            resolver = resolver.in_subresource(resource)
        return self._relax_within(node, resolver)

    def _relax_within(self, node: Any, resolver: "Resolver[Any]") -> Schema:
        if not isinstance(node, dict):
            return node is not False
        pointer = self._pointers[id(node)]
        relaxed: Node = {WHERE: pointer}
        for keyword, value in self._in_force(node).items():
            if _is_unmasked(keyword, value):
                self.unmasked.add(child_pointer(pointer, keyword))
            if keyword in _COUNTS:
                relaxed[keyword] = int(value)
            elif (
                keyword in _COPIED
                or keyword == "unevaluatedProperties"
                or (keyword == "uniqueItems" and value)
                or (keyword == "format" and value in formats.PATTERNS)
            ):
                relaxed[keyword] = value
            elif keyword == "$ref":
                found = self._look_up(value, resolver)
                relaxed[keyword] = self._reference_to(found.contents, found.resolver)
            elif keyword in ("items", "additionalProperties", "propertyNames"):
                relaxed[keyword] = self._relax(value, resolver)
            elif keyword in ("allOf", "anyOf", "oneOf", "prefixItems"):
                relaxed[keyword] = [self._relax(child, resolver) for child in value]
            elif keyword in ("properties", "patternProperties"):
                relaxed[keyword] = {key: self._relax(sub, resolver) for key, sub in value.items()}
            elif keyword in _ABOUT_KEYS:
                self._note_mentions(relaxed, {keyword: value}, resolver, set())
        if isinstance(tag := _well_formed(node).get("discriminator", {}).get("propertyName"), str):
            relaxed["required"] = [*relaxed.get("required", ()), tag]  # Even if it has a default.
        return relaxed

    def _note_mentions(
        self, notes: Node, node: Any, resolver: "Resolver[Any]", seen: set[int]
    ) -> None:
        """Notes the keys that an unmasked schema mentions, so that the mask can write them."""
        keys = notes.setdefault(MENTIONED, [])
        if isinstance(node, list):  # A list of required keys, from `dependencies`.
            keys += [key for key in node if isinstance(key, str)]
        if not isinstance(node, dict) or id(node) in seen:
            return
        seen.add(id(node))
        node = _well_formed(node)
        keys += [*node.get("properties", ()), *node.get("required", ())]
        inner = [node.get(keyword) for keyword in ("if", "then", "else")]
        inner += [each for k in ("allOf", "anyOf", "oneOf") for each in node.get(k, ())]
        for keyword in _DEPENDENCIES:
            keys += node.get(keyword, ())
            inner += node.get(keyword, {}).values()
        for each in inner:
            self._note_mentions(notes, each, resolver, seen)
        items = [(None, node[keyword]) for keyword in ("items", "contains") if keyword in node]
        for key, each in (*node.get("properties", {}).items(), *items):
            below = notes.setdefault(WITHIN, {}).setdefault(key, {})
            self._note_mentions(below, each, resolver, seen)
        if "$ref" in node:
            found = self._look_up(node["$ref"], resolver)
            self._note_mentions(notes, found.contents, found.resolver, seen)

    def _in_force(self, node: Node) -> Node:
        """The keywords that mean something in this draft, as 2020-12 would write them."""
        node = _well_formed(node)
        if "$ref" in node and self._draft <= 7:
            if node.get(VERBATIM):
                problem = f"draft {self._draft} would ignore {VERBATIM} beside $ref"
                raise InvalidRequest(FIELD, f"{problem}; put the $ref inside an allOf")
            return {k: node[k] for k in ("$ref", "description") if k in node}
        node = {k: v for k, v in node.items() if _SINCE_DRAFT.get(k, 0) <= self._draft}
        if isinstance(node.get("items"), list):
            node["prefixItems"], node["items"] = node["items"], node.get("additionalItems", True)
        for bound, flag in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(node.get(flag), bool) and node.pop(flag) and bound in node:
                node[flag] = node.pop(bound)
        return node

    def _look_up(self, reference: str, resolver: "Resolver[Any]") -> "Resolved[Any]":
        try:
            return resolver.lookup(reference)
        except (Unresolvable, AttributeError, TypeError, ValueError) as error:
            problem = f"the $ref {shorten(reference)!r} is not within the schema"
            raise InvalidRequest(FIELD, problem) from error


def _well_formed(node: Node) -> Node:
    """Drops ill-typed keywords. A `$ref` may lead where the meta-schema did not look."""

    def is_sound(keyword: str, value: Any) -> bool:
        if keyword in ("type", "required") and isinstance(value, list):
            return all(isinstance(name, str) for name in value)
        return isinstance(value, _TYPES.get(keyword, object))

    return {keyword: value for keyword, value in node.items() if is_sound(keyword, value)}


def _is_unmasked(keyword: str, value: Any) -> bool:
    if keyword == "format":
        return value in formats.CHECKED_AFTERWARDS
    return keyword in _NEVER_MASKED
