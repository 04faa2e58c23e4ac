"""Says which verbatim value has nothing to quote, and why, when that leaves no answer possible."""

import json
from collections.abc import Callable, Container, Iterator
from dataclasses import replace

from shortlist.constraints.quoting.automaton import Demands
from shortlist.constraints.schema.formats import ISO, PATTERNS
from shortlist.constraints.schema.scalars import demands_of
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.errors import shorten
from shortlist.types.pointer import child_pointer

_FORMATS = {
    "date": "a date written like 2031-01-25",
    "time": "a time written like 09:30:00Z",
    "date-time": "a date and time written like 2031-01-25T09:30:00Z",
    "duration": "a duration written like PT1H30M",
    "iso-time": "a time written like 09:30",
    "iso-date-time": "a date and time written like 2031-01-25T09:30",
    "email": "an email address",
    "uri": "a URL with its scheme, such as https://",
}


def find_unquotable(
    root: Shape, pointer: str, possible: Container[Shape]
) -> tuple[str, Variant] | None:
    """The outermost verbatim string that the root needs and cannot have, with its pointer."""
    seen, queue = {root}, [(pointer, root)]
    for place, shape in queue:
        for variant in shape.variants:
            if variant.is_verbatim and "string" in variant.types:
                return place, variant
            for key, part in _needed_parts(variant):
                if part not in possible and part not in seen:
                    seen.add(part)
                    queue.append((child_pointer(place, key), part))
    return None


def _needed_parts(variant: Variant) -> Iterator[tuple[str | int, Shape]]:
    if "object" in variant.types:
        yield from ((key, variant.member(key)) for key in variant.required)
    if "array" in variant.types:
        needed = min(max([0, *variant.all("minItems")]), variant.fixed_items + 1)
        yield from ((place, variant.item(place)) for place in range(needed))


def what_is_missing(variant: Variant, can_quote: Callable[[Demands], bool]) -> str:
    """Adds the string's keywords one by one, and names the first that no quotation satisfies.

    The format comes first, since a client may have made a pattern of it that the caller never saw.
    """
    if variant.values is not None:
        return f"one of {shorten(json.dumps(variant.values, ensure_ascii=False), 200)}"
    names, demands = variant.all("format"), demands_of(variant)
    if names and not can_quote(Demands(tuple(PATTERNS[name] for name in names))):
        name = names[0] if names[0] in _FORMATS else names[0].removeprefix(ISO)
        return _FORMATS.get(name, f"text in the format {name}")
    if demands.patterns and not can_quote(replace(demands, shortest=1, longest=None)):
        patterns = (shorten(pattern, 100) for pattern in variant.all("pattern"))
        return f"a match for the pattern {' and '.join(patterns)}"
    lengths = [f"at least {demands.shortest}"] * (demands.shortest > 1)
    lengths += [f"at most {demands.longest}"] * (demands.longest is not None)
    if not lengths:
        return "words that the model can write"
    return f"{'a match' if demands.patterns else 'words'} of {' and '.join(lengths)} characters"
