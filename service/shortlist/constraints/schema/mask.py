"""Writes a schema as a Lark grammar, or says why no value can satisfy it.

llguidance's own compiler keeps keys in order, lets numbers run on, and has no room for quotations.
So it gets only the strings and the multiples, and the structure around them is ours.
"""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace

from shortlist.constraints.automaton import Demands
from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.holes import Holes
from shortlist.constraints.quoting import Quotations
from shortlist.constraints.schema.containers import Array, Object
from shortlist.constraints.schema.formats import ISO, PATTERNS
from shortlist.constraints.schema.scalars import Scalars, demands_of
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.constraints.schema.unique_items import Shortage, UniqueArrays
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
        self._holes, self._quotations = Holes(libraries), Quotations(libraries, source, _escaped)
        self.scalars = Scalars(libraries.guidance, source, self._holes, self._quotations)
        self._arrays = UniqueArrays(libraries, source, self._holes, self._quotations)
        self._forms = _explore(roots, self.scalars, self._arrays)
        self.names = _name_satisfiable(self._forms)

    def why_impossible(
        self, shape: Shape, pointer: str = "", tool: str = ""
    ) -> InvalidRequest | MaskError:
        """The error for a shape that no value can have. `pointer` and `tool` say where it is."""
        of_tool = f" of {tool}" if tool else ""
        for place, variant in _impossible_parts(shape, pointer, self.names):
            if variant.is_verbatim and "string" in variant.types and self._source.is_known:
                return self._nothing_to_quote(variant, shorten(place, 200), of_tool)
            shortage = self._arrays.shortage(variant) if "array" in variant.types else None
            if shortage and shortage.available:  # With none, the fault is the item's.
                return _too_few(shortage, shorten(place, 200), of_tool)
        return MaskError("no value satisfies it")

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

    def _nothing_to_quote(self, variant: Variant, place: str, of_tool: str) -> InvalidRequest:
        value = f"the verbatim field {place}" if place else "the verbatim answer"
        missing = _what_is_missing(variant, self._quotations)
        advice = "Allow null there, or do not make it verbatim"
        return InvalidRequest(
            "source", f"has nothing for {value}{of_tool} to quote, which needs {missing}. {advice}"
        )


def _too_few(shortage: Shortage, place: str, of_tool: str) -> InvalidRequest | MaskError:
    needed, available, is_quoted = shortage
    array = f"the list {place}{of_tool}" if place else "the list"
    need = f"{array} needs {needed} different items, by minItems and uniqueItems"
    if is_quoted:
        return InvalidRequest(
            "source", f"has too little to quote: {need}, and can have only {available}"
        )
    return MaskError(f"no value satisfies it: {need}, and can have only {available}")


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _explore(
    roots: Sequence[Shape], scalars: Scalars, arrays: UniqueArrays
) -> dict[Shape, list[_Form]]:
    forms: dict[Shape, list[_Form]] = {}
    for shape in (queue := [*roots]):
        if shape not in forms:
            forms[shape] = list(dict.fromkeys(filter(None, _forms(shape, scalars, arrays))))
            queue += [p for form in forms[shape] if not isinstance(form, str) for p in form.parts]
    return forms


def _forms(shape: Shape, scalars: Scalars, arrays: UniqueArrays) -> Iterator[_Form | None]:
    shape.note_overlaps()
    for variant in shape.variants:
        yield from scalars.of(variant)
        if variant.values is None and "array" in variant.types:
            yield arrays.form(variant)
        elif any(isinstance(value, list) for value in variant.values or ()):
            shape.shapes.leave_to_verdict(variant.nodes, "uniqueItems")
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


def _impossible_parts(
    root: Shape, pointer: str, possible: Container[Shape]
) -> Iterator[tuple[str, Variant]]:
    """The values that the root needs and cannot have, with their pointers, the outermost first."""
    seen, queue = {root}, [(pointer, root)]
    for place, shape in queue:
        for variant in shape.variants:
            yield place, variant
            for key, part in _needed_parts(variant):
                if part not in possible and part not in seen:
                    seen.add(part)
                    queue.append((child_pointer(place, key), part))


def _needed_parts(variant: Variant) -> Iterator[tuple[str | int, Shape]]:
    if "object" in variant.types:
        yield from ((key, variant.member(key)) for key in variant.required)
    if "array" in variant.types:
        needed = min(max([0, *variant.all("minItems")]), variant.fixed_items + 1)
        yield from ((place, variant.item(place)) for place in range(needed))


def _what_is_missing(variant: Variant, quotations: Quotations) -> str:
    """Adds the string's keywords one by one, and names the first that no quotation satisfies.

    The format comes first, since a client may have made a pattern of it that the caller never saw.
    """
    if variant.values is not None:
        return f"one of {shorten(json.dumps(variant.values, ensure_ascii=False), 200)}"
    names, demands = variant.all("format"), demands_of(variant)
    if names and not quotations.start(Demands(tuple(PATTERNS[name] for name in names))):
        name = names[0] if names[0] in _FORMATS else names[0].removeprefix(ISO)
        return _FORMATS.get(name, f"text in the format {name}")
    if demands.patterns and not quotations.start(replace(demands, shortest=1, longest=None)):
        patterns = (shorten(pattern, 100) for pattern in variant.all("pattern"))
        return f"a match for the pattern {' and '.join(patterns)}"
    lengths = [f"at least {demands.shortest}"] * (demands.shortest > 1)
    lengths += [f"at most {demands.longest}"] * (demands.longest is not None)
    if not lengths:
        return "words that the model can write"
    return f"{'a match' if demands.patterns else 'words'} of {' and '.join(lengths)} characters"
