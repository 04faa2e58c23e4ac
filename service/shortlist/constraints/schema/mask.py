"""Writes a schema as a Lark grammar, or says why no value can satisfy it.

llguidance's own compiler keeps keys in order, lets numbers run on, and has no room for quotations.
So it gets only the strings and the multiples, and the structure around them is ours.
"""

import json
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace

from shortlist.constraints.automaton import Demands
from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.quoting import Holes
from shortlist.constraints.schema.containers import Array, Object
from shortlist.constraints.schema.formats import ISO, PATTERNS
from shortlist.constraints.schema.scalars import Scalars, demands_of
from shortlist.constraints.schema.shapes import Shape, Variant, are_disjoint
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, MaskError, shorten
from shortlist.types.answer import child_pointer
from shortlist.types.constraint import Matcher

_Form = str | Array | Object
_MANY_RULES = 100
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


class JsonRules:
    """The rules for some shapes and all their parts, for one grammar."""

    def __init__(self, roots: Sequence[Shape], source: Source, libraries: Libraries) -> None:
        self._source, self._guidance = source, libraries.guidance
        self._holes = Holes(libraries, source, _escaped)
        self.scalars = Scalars(libraries.guidance, source, self._holes)
        self._forms = _explore(roots, self.scalars)
        self.names = _name_satisfiable(self._forms)

    def why_impossible(
        self, shape: Shape, pointer: str = "", tool: str = ""
    ) -> InvalidRequest | MaskError:
        """The error for a shape that no value can have. `pointer` and `tool` say where it is."""
        if not (self._source.is_known and (found := _find_unquotable(shape, pointer, self.names))):
            return MaskError("no value satisfies it")
        place, variant = found
        value = f"the verbatim field {shorten(place, 200)}" if place else "the verbatim answer"
        value += f" of {tool}" if tool else ""
        missing = _what_is_missing(variant, self._holes.can_quote)
        advice = "Allow null there, or do not make it verbatim"
        return InvalidRequest(
            "source", f"has nothing for {value} to quote, which needs {missing}. {advice}"
        )

    def matcher(self, start: str, more_rules: Iterable[str] = ()) -> Matcher:
        forms, names = self._forms, self.names
        one_each = {names[shape]: forms[shape] for shape in reversed(forms) if shape in names}
        rules = [rule for name, own in one_each.items() for rule in _rules(name, own, names)]
        if len(one_each) > _MANY_RULES:  # With the innermost first, llguidance's stack suffices.
            start = f"/[^\\s\\S]/ {' '.join(one_each)} | {start}"
        lark = "\n".join([f"start: {start}", *more_rules, *rules, *self.scalars.definitions])
        if self._holes:
            return self._holes.filled(self._guidance.frame(lark_grammar(lark)))
        return self._guidance.matcher(lark_grammar(lark))


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _explore(roots: Sequence[Shape], scalars: Scalars) -> dict[Shape, list[_Form]]:
    forms: dict[Shape, list[_Form]] = {}
    for shape in (queue := [*roots]):
        if shape not in forms:
            forms[shape] = list(dict.fromkeys(filter(None, _forms(shape, scalars))))
            queue += [p for form in forms[shape] if not isinstance(form, str) for p in form.parts]
    return forms


def _forms(shape: Shape, scalars: Scalars) -> Iterator[_Form | None]:
    unions = {id(n): n for variant in shape.variants for n in variant.nodes if "oneOf" in n}
    for node in unions.values():
        if not are_disjoint([shape.shapes.of([branch]) for branch in node["oneOf"]]):
            shape.shapes.leave_to_verdict([node], "oneOf")
    for variant in shape.variants:
        yield from scalars.of(variant)
        if variant.values is None and "array" in variant.types:
            yield Array.of(variant)
        if variant.values is None and "object" in variant.types:
            yield Object.of(variant, scalars)


def _name_satisfiable(forms: dict[Shape, list[_Form]]) -> dict[Shape, str]:
    """A rule name per shape that some value can have. Any other rule would be a dead end."""
    names: dict[Shape, str] = {}
    shared: dict[tuple[_Form, ...], str] = {}
    count = None
    while count != len(names):
        count = len(names)
        for shape in reversed(forms):
            if shape not in names and any(_is_possible(form, names) for form in forms[shape]):
                names[shape] = shared.setdefault(tuple(forms[shape]), f"shape{len(shared)}")
    return names


def _is_possible(form: _Form, names: dict[Shape, str]) -> bool:
    return isinstance(form, str) or form.is_possible(names)


def _rules(name: str, forms: list[_Form], names: dict[Shape, str]) -> Iterator[str]:
    options = []
    for place, form in enumerate(form for form in forms if _is_possible(form, names)):
        options.append(form if isinstance(form, str) else f"{name}_{place}")
        if not isinstance(form, str):
            yield from form.rules(options[-1], names)
    yield f"{name}: {' | '.join(options)}"


def _find_unquotable(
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


def _what_is_missing(variant: Variant, can_quote: Callable[[Demands], bool]) -> str:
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
