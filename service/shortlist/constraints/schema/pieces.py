"""The schema for one piece of a document, and the layout by which the pieces' answers merge.

A piece may have nothing to say, so outside the items of lists every value may be null, and every
list empty. For a schema with a required `title` and at least one of `parties`, a piece may answer
{"title": null, "parties": []}. An item of a list is held to the caller's schema in full.

The piece's schema is an ordinary one. It has the caller's among its definitions, and refers into
it for each item and each single value.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from itertools import product
from typing import Any
from urllib.parse import quote

from shortlist.constraints.kinds import JsonSchema
from shortlist.constraints.schema.document import Document, parse_schema, subschemas, unwrapped
from shortlist.constraints.schema.outline import meaning_of, outline_of
from shortlist.constraints.schema.relax import WHERE, Node
from shortlist.constraints.schema.shapes import Shape, Variant, identity
from shortlist.constraints.source import Source
from shortlist.types.answer import child_pointer
from shortlist.types.constraint import Outline

_WHOLE = "#/definitions/whole"
_ANY_KEY = "/"  # No key is spelled so.
_CONTAINERS = ("array", "object")
_NOTHING: Node = {"allOf": [{"type": "null"}, {"type": "string"}]}  # Draft 4 has no `false`.


@dataclass(eq=False)
class Layout:
    """How to merge the values at one place in the answer. The default is for any JSON."""

    is_whole: bool = False
    """Whether even a list or an object is a single value here, as a tuple is."""
    listed: Set[str] = frozenset()
    """The JSON of each value, if the schema lists them all."""
    is_bounded: bool = False
    """Whether a list here has `maxItems`."""
    blank: str | None = "null"
    """The JSON to write if no piece has anything: a constant, `[]` or `null`, if one will do."""
    is_shown_empty: bool = False
    """Whether to write `[]` even if the key is optional. That must not hide a default."""
    objects: list["Members"] = field(default_factory=list)
    """One entry per kind of object, of which a union has several."""
    is_object: bool = False
    """Whether the value can only be the one kind of object."""

    def kind_of(self, value: Mapping[str, object]) -> int:
        return next((at for at, each in enumerate(self.objects) if each.fits(value)), 0)

    def members(self, kind: int) -> "Members":
        return self.objects[kind] if self.objects else Members({}, Layout())


@dataclass(eq=False)
class Members:
    named: Mapping[str, Layout]
    others: Layout | None
    """For the keys that the schema does not name, if there may be any."""
    always: Set[str] = frozenset()
    """The keys that every answer has."""

    @property
    def constants(self) -> Set[str]:
        """The keys that every answer has with one value. Empty if the object has no other key."""
        constants = {key for key in self.always if len(self.of(key).listed) == 1}
        return constants if len(constants) < len(self.named) else set()

    def of(self, key: str) -> Layout:
        return self.named.get(key) or self.others or Layout()

    def fits(self, value: Mapping[str, object]) -> bool:
        tags = ((value.get(key), each.listed) for key, each in self.named.items() if each.listed)
        return (
            self.always <= value.keys()
            and (self.others is not None or value.keys() <= self.named.keys())
            and all(tag is None or identity(tag) in listed for tag, listed in tags)
        )


class PieceSchema(JsonSchema):
    def speller(self) -> Callable[[str], str]:
        """An example may repeat an item, since the caller's schema need not forbid that."""
        spell, shape = super().speller(), self.shape()

        def spell_once_each(output: str) -> str:
            value = json.loads(text := spell(output))
            shorter = _without_repeats([shape], value)
            return text if shorter == value else spell(json.dumps(shorter))

        return spell_once_each


def _without_repeats(shapes: list[Shape], value: object) -> object:
    variants = [variant for shape in shapes for variant in shape.variants]
    if isinstance(value, dict):
        members = {key: [each.member(key) for each in variants] for key in value}
        return {key: _without_repeats(members[key], value[key]) for key in value}
    if isinstance(value, list) and any(each.all("uniqueItems") for each in variants):
        return [*{identity(item): item for item in value}.values()]
    return value


@dataclass(frozen=True)
class PiecePlan:
    whole: str
    """The caller's schema."""
    schema: PieceSchema
    layout: Layout
    listed: Set[tuple[str, str]]
    """The JSON of each value in an `enum` or a `const`, after the key that it stands under."""
    outline: Outline
    """Of the caller's schema, which the merged answer has."""

    def is_listed(self, path: str, value: object) -> bool:
        key = next((step for step in reversed(path.split("/")) if not step.isdigit()), "")
        return not self.listed.isdisjoint((each, identity(value)) for each in (key, _ANY_KEY))


def plan_pieces(text: str) -> PiecePlan:
    """Call this only in the sandbox. Raises InvalidRequest."""
    document = Document(text, Source(None))
    planner = _Planner()
    root, layout = planner.plan(shape := document.shapes().root)
    schema = PieceSchema(_around(text, document, [root], planner.definitions))
    return PiecePlan(text, schema, layout, {*_listed_values(shape)}, outline_of(document))


def with_further_rules(text: str, rules: Node) -> str:
    """A schema for the values that satisfy both. Call this only in the sandbox."""
    return _around(text, Document(text, Source(None)), [{"$ref": _WHOLE}, rules], {})


def _around(text: str, document: Document, parts: list[Node], definitions: Node) -> str:
    """A schema that is all of `parts`, and has the given one among its definitions."""
    whole = unwrapped(parse_schema(text))
    header = _make_embeddable(whole, document) if isinstance(whole, dict) else {}
    return json.dumps({**header, "allOf": parts, "definitions": {**definitions, "whole": whole}})


def _listed_values(root: Shape) -> Iterator[tuple[str, str]]:
    """A key is spelled as in a JSON pointer. The items of a list have the list's key."""
    seen = {*(queue := [("", root)])}
    for key, shape in queue:
        for variant in shape.variants:
            yield from ((key, identity(value)) for value in variant.values or ())
            parts = [(child_pointer("", k)[1:], variant.member(k)) for k in variant.keys]
            parts += ((key, variant.item(at)) for at in range(variant.fixed_items + 1))
            queue += (new := {*parts, (_ANY_KEY, variant.other_member())} - seen)
            seen |= new


def _make_embeddable(whole: Node, document: Document) -> Node:
    """Points the schema's references to its new place. Returns the keywords for the new root."""
    id_of = document.draft.specification.id_of
    base = (id_of(whole) or "").removesuffix("#")
    header: Node = {key: whole.pop(key) for key in ("$schema", "$id", "id") if key in whole}
    resources = (node for node in subschemas(whole) if _has_id(node, id_of))
    elsewhere = {id(inner) for resource in resources for inner in subschemas(resource)}
    for node, keyword in product(subschemas(whole), ("$ref", "$dynamicRef")):
        if isinstance(reference := node.get(keyword), str):
            address, _, pointer = reference.partition("#")
            is_own = address == base if address else id(node) not in elsewhere
            if is_own and pointer[:1] in ("", "/"):
                node[keyword] = address + _WHOLE + pointer
    return header


def _has_id(node: Node, id_of: Any) -> bool:
    return all(isinstance(node.get(key, ""), str) for key in ("$id", "id")) and bool(id_of(node))


class _Planner:
    def __init__(self) -> None:
        self.definitions: dict[str, Node] = {}
        self._planned: dict[Shape, tuple[Node, Layout]] = {}
        self._pending: list[tuple[Shape, Node, Layout]] = []

    def plan(self, root: Shape) -> tuple[Node, Layout]:
        """It loops, since a chain of references can be deeper than the stack."""
        planned = self._planned_for(root)
        for shape, node, layout in self._pending:
            self._fill(shape, node, layout)
        return planned

    def _planned_for(self, shape: Shape) -> tuple[Node, Layout]:
        if not (shape.nodes and shape.variants):
            return _as_written(shape), Layout()
        if shape not in self._planned:
            name, node, layout = f"part{len(self.definitions)}", Node(), Layout()
            self.definitions[name] = node
            self._planned[shape] = {"$ref": f"#/definitions/{name}"}, layout
            self._pending.append((shape, node, layout))
        return self._planned[shape]

    def _fill(self, shape: Shape, node: Node, layout: Layout) -> None:
        variants = shape.variants
        # With `properties` and no `type`, null is valid but is not what the author meant.
        is_nullable = any(v.allows_null and (v.all("type") or not v.keys) for v in variants)
        layout.blank = "null" if is_nullable else None
        layout.is_whole = any(map(_is_whole, variants))
        lists = [each for each in variants if _is_list(each) and not layout.is_whole]
        objects = [each for each in variants if _is_object(each) and not layout.is_whole]
        if all(each.values and not each.is_verbatim for each in variants):
            layout.listed = {identity(value) for each in variants for value in each.values or ()}
        if len(layout.listed) == 1:
            [layout.blank] = layout.listed
            node |= _as_written(shape)
            return
        branches = [*map(_list_schema, lists), *(self._object(each, layout) for each in objects)]
        others = (each for each in variants if each.all("type") or each not in [*lists, *objects])
        if not branches:
            branches.append(_as_written(shape))
        elif types := {name for each in others for name in each.types} - {"null", *_CONTAINERS}:
            branches.append(_as_written(shape) | {"type": sorted(types)})
        layout.is_bounded = any(each.all("maxItems") for each in lists)
        layout.is_object = len(variants) == len(objects) == 1
        if any(not any(each.all("minItems")) for each in lists):
            layout.blank, layout.is_shown_empty = "[]", not any(shape.defaults)
        if (is_nullable and (lists or objects)) or not (is_nullable or lists or layout.is_object):
            branches.append({"type": "null"})
        node["anyOf"] = branches
        if lists or objects:  # Any other value has these from the caller's schema.
            node |= {"description": meaning} if (meaning := meaning_of(shape)) else {}
        node |= {"default": None} if shape.defaults == [None] else {}

    def _object(self, variant: Variant, layout: Layout) -> Node:
        named = {key: self._planned_for(variant.member(key)) for key in variant.keys}
        patterns = (pattern for each in variant.all("patternProperties") for pattern in each)
        patterned = {each: self._planned_for(variant.other_member(each))[0] for each in patterns}
        other, others = self._planned_for(variant.other_member())
        always = {key for key in variant.keys if variant.writes(key)}
        others = Layout() if patterned else others
        layouts = {key: own for key, (_, own) in named.items()}
        layout.objects.append(Members(layouts, None if variant.is_closed else others, always))
        stated = {
            "properties": {key: schema for key, (schema, _) in named.items()},
            "required": variant.required,
            "patternProperties": patterned,
        }
        node = {"type": "object", **{key: value for key, value in stated.items() if value}}
        if names := variant.all("propertyNames"):
            node["propertyNames"] = _as_written(variant.shapes.of(names))
        return node | {"additionalProperties": False if variant.is_closed else other}


def _is_whole(variant: Variant) -> bool:
    has_one_length = max([0, *variant.all("minItems")]) in variant.all("maxItems")
    is_tuple = "array" in variant.types and (variant.fixed_items > 0 or has_one_length)
    return is_tuple or any(isinstance(value, list | dict) for value in variant.values or ())


def _is_list(variant: Variant) -> bool:
    is_meant = variant.all("type") or variant.all("items")
    return "array" in variant.types and variant.values is None and bool(is_meant)


def _is_object(variant: Variant) -> bool:
    is_meant = variant.all("type") or variant.keys
    return "object" in variant.types and variant.values is None and bool(is_meant)


def _list_schema(variant: Variant) -> Node:
    """Merging drops repeats, so they are only forbidden where the mask can spare the model them."""
    item = variant.item(0)
    is_closed_set = all(each.is_verbatim or each.values for each in item.variants)
    node = {"type": "array", "items": _as_written(item), "uniqueItems": is_closed_set}
    return node | ({"maxItems": min(most)} if (most := variant.all("maxItems")) else {})


def _as_written(shape: Shape) -> Node:
    """A schema that refers to the parts of the caller's schema that make up the shape."""
    if not shape.variants:
        return _NOTHING
    references, included = [], set[int]()
    for node in shape.nodes:
        if WHERE in node and id(node) not in included:
            references.append({"$ref": _WHOLE + quote(node[WHERE])})
            included.update(map(id, shape.shapes.expand([node])))
    return {"allOf": references} if references else {}
