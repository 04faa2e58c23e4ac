"""A schema's outline: a description for the model, and the fields that checks may read."""

import json
from collections.abc import Iterator
from itertools import islice

from shortlist.constraints.schema.document import Document
from shortlist.constraints.schema.formats import ISO
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.constraints.wording import FIELDS, FORMATS, NULLS, listed
from shortlist.types.constraint import Outline, Part

_MOST_LINES = 200
_DEEPEST = 6
_MOST_PARTS = 2000
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
}
_TOO_LARGE_TO_MENTION = 2**31 - 1


def outline_of(document: Document) -> Outline:
    root = document.shapes().root
    return Outline(_describe(root), _part_of(root), document.warnings)


def _describe(root: Shape) -> str:
    kind, meaning = _kind(root, 0), _meaning(root)
    lines = fields_of(root)
    if kind == "object" and lines:
        opening = FIELDS
    else:
        opening = f"Answer in JSON ({kind}){', with these fields:' if lines else '.'}"
    has_nulls = any(" or null" in line for line in lines)
    return "\n".join([*filter(None, [meaning]), opening, *lines, *[NULLS] * has_nulls])


def fields_of(root: Shape) -> list[str]:
    return list(islice(_fields(root, "", ()), _MOST_LINES))


def _fields(shape: Shape, indent: str, above: tuple[object, ...]) -> Iterator[str]:
    """A line per field. `above` has the keys of the enclosing objects, which are not repeated."""
    objects = [variant for variant in _objects(shape, 0) if variant.keys not in above]
    for variant in objects:
        if len(objects) > 1:
            yield f"{indent}{'Either' if variant is objects[0] else 'Or'}:"
        for key in variant.keys:
            if (member := variant.member(key)).variants:
                kind = _kind(member, 0) + ", optional" * (not variant.writes(key))
                meaning = _meaning(member)
                yield f"{indent}- {key} ({kind}){f': {meaning}' if meaning else ''}"
                if len(above) < _DEEPEST:
                    yield from _fields(member, f"{indent}  ", (*above, variant.keys))


def _objects(shape: Shape, depth: int) -> Iterator[Variant]:
    """The objects with named keys that the shape is, or is a list or a map of."""
    for variant in (v for v in shape.variants if v.nodes and v.values is None):
        if "object" in variant.types and variant.keys:
            yield variant
        elif depth < 2 and "array" in variant.types:
            yield from _objects(variant.item(variant.fixed_items), depth + 1)
        elif depth < 2 and "object" in variant.types:
            yield from _objects(variant.other_member(), depth + 1)


def _meaning(shape: Shape) -> str:
    nodes = [*shape.nodes, *(node for variant in shape.variants[:1] for node in variant.nodes)]
    texts = (node.get("description") for node in nodes)
    return next((" ".join(text.split()) for text in texts if isinstance(text, str)), "")


def _kind(shape: Shape, depth: int) -> str:
    values = [value for variant in shape.variants for value in variant.values or ()]
    spellings = [json.dumps(value, ensure_ascii=False) for value in values if value is not None]
    kinds = [listed(spellings)] * bool(spellings) + ["null"] * (None in values)
    kinds += [kind for v in shape.variants if v.values is None for kind in _kinds(v, depth)]
    return " or ".join(sorted(dict.fromkeys(kinds), key="null".__eq__))


def _kinds(variant: Variant, depth: int) -> Iterator[str]:
    if not variant.all("type"):
        yield "object" if variant.keys else "any value"
        return
    for name in variant.types:
        if name == "string":
            yield _string(variant)
        elif name == "number" or (name == "integer" and "number" not in variant.types):
            yield " ".join([name, " and ".join(_bounds(variant))]).strip()
        elif name == "array":
            yield _array(variant, depth)
        elif name != "integer":
            yield name


def _string(variant: Variant) -> str:
    names = (name.removeprefix(ISO) for name in variant.all("format")[:1])
    words = [*(FORMATS.get(name, name) for name in names), "string"]
    words += ["copied from the text"] * variant.is_verbatim
    if lengths := [] if variant.all("format") else variant.all("maxLength"):
        words.append(f"of at most {min(lengths)} characters")
    return " ".join(words)


def _bounds(variant: Variant) -> Iterator[str]:
    for keyword, phrase in _BOUNDS.items():
        yield from (
            phrase.format(b) for b in variant.all(keyword) if abs(b) < _TOO_LARGE_TO_MENTION
        )


def _array(variant: Variant, depth: int) -> str:
    if depth > 1:
        return "list"
    if fixed := variant.fixed_items:
        return f"[{', '.join(_kind(variant.item(place), depth + 1) for place in range(fixed))}]"
    return f"list of {_kind(variant.item(0), depth + 1) or 'nothing'}"


def _part_of(root: Shape) -> Part:
    budget = iter(range(_MOST_PARTS))

    def part(shapes: list[Shape], depth: int) -> Part:
        variants = [variant for shape in shapes for variant in shape.variants]
        if depth > _DEEPEST or next(budget, None) is None or not all(v.nodes for v in variants):
            return Part()
        types = {name.replace("integer", "number") for v in variants for name in v.types}
        objects = [variant for variant in variants if "object" in variant.types]
        members = None
        if all(variant.is_closed and variant.values is None for variant in objects):
            keys = dict.fromkeys(key for variant in objects for key in variant.keys)
            members = {
                key: part([v.member(key) for v in objects if key in v.keys], depth + 1)
                for key in keys
            }
        arrays = [variant for variant in variants if "array" in variant.types]
        is_plain = all(variant.values is None for variant in arrays)
        items = [v.item(place) for v in arrays for place in range(v.fixed_items + 1)]
        item = part(items, depth + 1) if items and is_plain else None
        return Part(types.pop() if len(types) == 1 else None, members, item)

    return part([root], 0)
