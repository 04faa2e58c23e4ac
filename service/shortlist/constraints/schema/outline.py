"""A schema's outline: a description for the model, and the fields that checks may read."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from shortlist.constraints import wording
from shortlist.constraints.schema.document import Document
from shortlist.constraints.schema.formats import ISO
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.types.constraint import Outline, Part

_MOST_LINES = 200
_DEEPEST = 6
_MOST_PARTS = 2000
_WIDEST_SCALE = 100


def outline_of(document: Document) -> Outline:
    root = document.shapes().root
    return Outline(_describe(root), _part_of(root), document.warnings)


def _describe(root: Shape) -> str:
    kind, meaning = _kind(root, 0), meaning_of(root)
    lines = fields_of(root)
    types = {name for variant in root.variants for name in variant.types}
    if kind == "object" and lines:
        opening = wording.FIELDS
    elif types == {"array"} and _is_of_strings(root):
        opening = wording.STRINGS.format(kind)
    elif kind == "boolean":
        opening = wording.BOOLEAN
    elif types <= {"integer", "number"} and kind.startswith(("integer", "number")):
        opening = wording.NUMBER.format(kind)
    else:
        opening = wording.OTHER_JSON.format(kind) + (", with these fields:" if lines else ".")
    has_nulls = any(f"{wording.NULLABLE})" in line for line in lines)
    return "\n".join([*filter(None, [meaning]), opening, *lines, *[wording.NULLS] * has_nulls])


def _is_of_strings(lists: Shape) -> bool:
    items = (v.item(place) for v in lists.variants for place in range(v.fixed_items + 1))
    return {name for item in items for each in item.variants for name in each.types} == {"string"}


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
                kind, is_nullable = re.subn(" or null$", wording.NULLABLE, _kind(member, 0))
                kind += ", optional" * (not (is_nullable or variant.writes(key)))
                meaning = meaning_of(member)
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


def meaning_of(shape: Shape) -> str:
    nodes = [*shape.nodes, *(node for variant in shape.variants[:1] for node in variant.nodes)]
    texts = (node.get("description") for node in nodes)
    return next((" ".join(text.split()) for text in texts if isinstance(text, str)), "")


def _kind(shape: Shape, depth: int) -> str:
    values = [value for variant in shape.variants for value in variant.values or ()]
    spellings = [json.dumps(value, ensure_ascii=False) for value in values if value is not None]
    kinds = [wording.listed(spellings)] * bool(spellings) + ["null"] * (None in values)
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
            yield name + _scale(variant)
        elif name == "array":
            yield _array(variant, depth)
        elif name != "integer":
            yield name


def _string(variant: Variant) -> str:
    names = (name.removeprefix(ISO) for name in variant.all("format")[:1])
    words = [*(wording.FORMATS.get(name, name) for name in names), "string"]
    words += ["copied from the text"] * variant.is_verbatim
    if lengths := [] if variant.all("format") else variant.all("maxLength"):
        words.append(f"of at most {min(lengths)} characters")
    return " ".join(words)


def _scale(variant: Variant) -> str:
    """Bounds that are a scale, such as 1 to 5. Told of any other, a small model writes it down."""
    lows = [*variant.all("minimum"), *variant.all("exclusiveMinimum")]
    highs = [*variant.all("maximum"), *variant.all("exclusiveMaximum")]
    if not (lows and highs) or min(highs) - max(lows) > _WIDEST_SCALE:
        return ""
    low, high = max(lows), min(highs)
    start = "above " * (low in variant.all("exclusiveMinimum"))
    end = "below " * (high in variant.all("exclusiveMaximum"))
    return f" from {start}{low} to {end}{high}"


def _array(variant: Variant, depth: int) -> str:
    if depth > 1:
        return "list"
    if fixed := variant.fixed_items:
        return f"[{', '.join(_kind(variant.item(place), depth + 1) for place in range(fixed))}]"
    item = _kind(variant.item(0), depth + 1) or "nothing"
    return f"list of ({item})" if item.endswith(" or null") else f"list of {item}"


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
