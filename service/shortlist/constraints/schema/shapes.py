"""What a relaxed schema says of each value, with references followed and unions expanded."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jsonschema_rs

from shortlist.constraints.schema.relax import (
    MENTIONED,
    VERBATIM,
    WHERE,
    WITHIN,
    Node,
    Relaxation,
    Schema,
)
from shortlist.types.answer import child_pointer

TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_UNIONS = ("anyOf", "oneOf")
_COUNTING_KEYS = ("maxProperties", "oneOf", MENTIONED)
"""Keywords under which a key with the value null differs from a missing key."""
_MOST_VARIANTS = 256
_SCALAR_KEYWORDS = {
    *("pattern", "format", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}


class Shapes:
    """A schema's shapes: one per set of subschemas that apply to a value together."""

    def __init__(self, relaxation: Relaxation) -> None:
        self.unmasked = set(relaxation.unmasked)
        """Pointers to the keywords that the mask does not fully enforce."""
        self._definitions = relaxation.definitions
        self._known: dict[frozenset[int], Shape] = {}
        self.root = self.of([relaxation.root])

    def of(self, schemas: Iterable[Schema]) -> "Shape":
        nodes = self.expand(schemas)
        return self._known.setdefault(frozenset(map(id, nodes)), Shape(self, nodes))

    def expand(self, schemas: Iterable[Schema]) -> tuple[Node, ...]:
        """The schemas, with all that they include by `allOf` and `$ref`."""
        nodes: dict[int, Node] = {}
        stack = list(schemas)[::-1]
        while stack:
            node = _NOTHING if (schema := stack.pop()) is False else schema
            if node is not True and id(node) not in nodes:
                nodes[id(node)] = node
                stack += reversed(node.get("allOf", []))
                stack += [self._definitions[node["$ref"]]] if "$ref" in node else []
        return tuple(nodes.values())

    def leave_to_verdict(self, nodes: Iterable[Node], *keywords: str) -> None:
        self.unmasked |= {child_pointer(n[WHERE], k) for n in nodes for k in keywords if k in n}


_NOTHING: Node = {"type": []}


@dataclass(frozen=True, eq=False)
class Shape:
    """The schemas that apply to one value."""

    shapes: Shapes
    nodes: tuple[Node, ...]

    @cached_property
    def variants(self) -> list["Variant"]:
        """A variant per choice of branches in the unions. Past a limit, unions are unmasked."""
        done: list[Variant] = []
        pending = [(Variant(self.shapes, self.nodes), frozenset[int]())]
        while pending:
            variant, decided = pending.pop()
            if not variant.types:
                continue
            unions = ((n, k) for n in variant.nodes for k in _UNIONS if k in n)
            undecided = [(n, k) for n, k in unions if id(n[k]) not in decided]
            if undecided and (len(undecided) == 1 or len(done) + len(pending) < _MOST_VARIANTS):
                node, keyword = undecided[0]
                branches = [variant.including(branch) for branch in reversed(node[keyword])]
                pending += [(branch, decided | {id(node[keyword])}) for branch in branches]
                continue
            for node, keyword in undecided:
                self.shapes.leave_to_verdict([node], keyword)
            done.append(variant)
        return done

    @property
    def defaults(self) -> list[Any]:
        return [node["default"] for node in self.nodes if "default" in node]

    def note_overlaps(self) -> None:
        """Leaves a `oneOf` to the verdict if a value may fit several of its branches."""
        unions = {id(n): n for variant in self.variants for n in variant.nodes if "oneOf" in n}
        for node in unions.values():
            if not _are_disjoint([self.shapes.of([branch]) for branch in node["oneOf"]]):
                self.shapes.leave_to_verdict([node], "oneOf")


@dataclass(frozen=True, eq=False)
class Variant:
    """Schemas that all apply to a value, with a branch chosen in each union."""

    shapes: Shapes
    nodes: tuple[Node, ...]

    def including(self, schema: Schema) -> "Variant":
        return Variant(self.shapes, self.shapes.expand([*self.nodes, schema]))

    def all(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self.nodes if keyword in node]

    @property
    def is_verbatim(self) -> bool:
        return any(self.all(VERBATIM))

    @cached_property
    def types(self) -> list[str]:
        """The JSON types allowed. "number" brings "integer" with it."""
        types = list(TYPES)
        for stated in self.all("type"):
            names = [stated] if isinstance(stated, str) else stated
            types = [t for t in types if t in names or (t == "integer" and "number" in names)]
        return types

    @cached_property
    def values(self) -> list[Any] | None:
        """The values allowed, if `enum` or `const` lists them."""
        if not (lists := [*([value] for value in self.all("const")), *self.all("enum")]):
            return None
        rules = [{k: node[k] for k in node.keys() & _SCALAR_KEYWORDS} for node in self.nodes]
        others = [set(map(identity, values)) for values in lists[1:]]
        return [
            value
            for value in lists[0]
            if type_of(value) in self.types
            and all(identity(value) in each for each in others)
            and all(satisfies(rule, value) for rule in rules if rule)
        ]

    @property
    def allows_null(self) -> bool:
        return "null" in self.types if self.values is None else None in self.values

    @cached_property
    def required(self) -> list[str]:
        return list(dict.fromkeys(key for keys in self.all("required") for key in keys))

    @cached_property
    def keys(self) -> list[str]:
        """The keys that the schemas name, in their order."""
        named = (key for keys in (*self.all("properties"), self.required) for key in keys)
        mentioned = (key for keys in self.all(MENTIONED) for key in keys)
        return list(dict.fromkeys([*named, *mentioned]))

    def writes(self, key: str) -> bool:
        """Whether the mask always writes the key: it is required, or its default is null."""
        if any(key in keys for keys in self.all("required")):
            return True
        shape = self.member(key)
        return (
            shape.defaults == [None]
            and any(each.allows_null for each in shape.variants)
            and not any(map(self.all, _COUNTING_KEYS))
        )

    @property
    def is_closed(self) -> bool:
        """Whether the mask writes only named keys. It does unless the schema asks for others."""
        asking = ("additionalProperties", "patternProperties", "propertyNames")
        return (
            bool(self.all("properties"))
            and all(each is False for keyword in asking for each in self.all(keyword))
            and all(each is False for each in self.all("unevaluatedProperties"))
            and max(self.all("minProperties"), default=0) <= len(self.keys)
        )

    def member(self, key: str) -> Shape:
        def schemas(node: Node) -> list[Schema]:
            patterned = node.get("patternProperties", {}).items()
            found = [schema for p, schema in patterned if satisfies({"pattern": p}, key)]
            if key in node.get("properties", {}):
                return [node["properties"][key], *found]
            return found or [node.get("additionalProperties", True)]

        return self._part((schema for node in self.nodes for schema in schemas(node)), key)

    def other_member(self, pattern: str | None = None) -> Shape:
        """The shape under an unnamed key that matches `pattern` and no other pattern."""
        return self.shapes.of(
            node.get("patternProperties", {}).get(pattern, node.get("additionalProperties", True))
            for node in self.nodes
        )

    @property
    def fixed_items(self) -> int:
        return max(map(len, self.all("prefixItems")), default=0)

    def item(self, place: int) -> Shape:
        schemas = (
            prefix[place] if place < len(prefix) else node.get("items", True)
            for node in self.nodes
            for prefix in [node.get("prefixItems", [])]
        )
        return self._part(schemas, None)

    def _part(self, schemas: Iterable[Schema], key: str | None) -> Shape:
        return self.shapes.of([*schemas, *(each[key] for each in self.all(WITHIN) if key in each)])


def _are_disjoint(branches: list[Shape]) -> bool:
    """Whether types, listed values or the tags of objects show that no value fits two."""
    objects = [v for shape in branches for v in shape.variants if "object" in v.types]
    tags = (key for first in objects[:1] for key in first.required)
    tag = next((key for key in tags if all(_tags(each, key) for each in objects)), None)

    def claims(variant: Variant) -> Iterator[tuple[str, str | None]]:
        if variant.values is not None:
            yield from ((type_of(value), identity(value)) for value in variant.values)
            return
        for name in variant.types:
            tags = _tags(variant, tag) if name == "object" and tag is not None else []
            yield from ((name, identity(each)) for each in tags) if tags else [(name, None)]

    owners: defaultdict[tuple[str, str | None], set[int]] = defaultdict(set)
    for place, shape in enumerate(branches):
        for claim in (claim for variant in shape.variants for claim in claims(variant)):
            owners[claim].add(place)
    return all(len(own | owners.get((name, None), own)) == 1 for (name, _), own in owners.items())


def _tags(variant: Variant, key: str) -> list[object]:
    lists = [each.values for each in variant.member(key).variants]
    is_tagged = key in variant.required and variant.values is None and None not in lists
    return [value for values in lists for value in values or ()] if is_tagged else []


def type_of(value: object) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    names = {str: "string", int: "integer", bool: "boolean", list: "array", dict: "object"}
    return names.get(type(value), "null")


def identity(value: Any) -> str:
    return json.dumps(int(value) if type_of(value) == "integer" else value, sort_keys=True)


def satisfies(rule: Node, value: object) -> bool:
    """Validates against a schema without references. A malformed one allows anything."""
    validator = _validator(json.dumps(rule))
    return validator is None or validator.is_valid(value)


@lru_cache(256)
def _validator(rule: str) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for(json.loads(rule), validate_formats=True)
    except ValueError:
        return None
