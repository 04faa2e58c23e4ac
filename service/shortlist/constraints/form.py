"""A constraint seen as a form: a flat list of fields, which a reader can fill in.

A schema's objects are opened up wherever they are always there. Anything else that has parts, such
as a list of objects, is a single field that no reader can fill.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import islice
from typing import Any

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.kinds import Choices, JsonSchema, Template
from shortlist.constraints.kinds.template import ChoicesSlot, Layout, NumberSlot, Slot
from shortlist.constraints.schema.pieces import with_further_rules
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.types.answer import Answer, child_pointer, is_blank, spelling, value_at
from shortlist.types.constraint import Outline

NULL, ABSENT = "null", ""
Values = Mapping[str, str]
"""Each field's JSON, by path. NULL stands for any blank."""

_MOST_FIELDS, _MOST_LEVELS = 256, 8


class Holds(Enum):
    STRING = auto()
    STRINGS = auto()
    LISTED = auto()
    """One of some values that the constraint lists, such as an enum's or a boolean's."""
    OTHER = auto()


@dataclass(frozen=True)
class FormField:
    path: str
    """A JSON pointer or a slot's name. It is empty for the whole answer."""
    holds: Holds
    values: tuple[str, ...] = ()
    """The JSON of each listed value."""
    blank: str | None = None
    """How to say that there is no value: some JSON, or ABSENT. None if there must be one."""
    keys: tuple[str, ...] = ()
    """The way to it through a schema's objects."""


@dataclass(frozen=True)
class Form:
    constraint: Constraint | None
    fields: tuple[FormField, ...]
    outline: Outline = Outline()  # noqa: RUF009 - it is frozen
    """Only a server fills it in, for the checks of a call that compiles no mask."""

    @property
    def paths(self) -> set[str]:
        return {each.path for each in self.fields}

    def write(self, values: Values) -> str:
        """The text of an answer, as the mask would write it. Every field needs a value."""
        match self.constraint:
            case Choices(options):
                return options[self.fields[0].values.index(values[""])]
            case Template(format, slots):
                texts = {name: json.loads(value) or "" for name, value in values.items()}
                return Layout.of(format, dict(slots)).filled(texts)
        holder: dict[str, Any] = {}
        for field, text in self._spelled(values):
            *parents, key = "", *field.keys
            parent = holder
            for name in parents:
                parent = parent.setdefault(name, {})
            if text != ABSENT:
                parent[key] = json.loads(text)
        return json.dumps(holder[""], ensure_ascii=False)

    def filled_in(self, values: Values) -> Constraint:
        """A constraint whose answers all have these values. The other fields are as they were."""
        if isinstance(template := self.constraint, Template):
            fixed = {name: ChoicesSlot((json.loads(v) or "",)) for name, v in values.items()}
            return replace(template, slots=tuple((dict(template.slots) | fixed).items()))
        assert isinstance(self.constraint, JsonSchema)
        rules: dict[str, Any] = {}
        for field, text in self._spelled(values):
            parent = node = rules
            for key in field.keys:
                parent, node = node, node.setdefault("properties", {}).setdefault(key, {})
            if text == ABSENT:
                node["allOf"] = [{"type": "null"}, {"type": "string"}]  # Draft 4 has no `false`.
            else:
                node["enum"] = [json.loads(text)]
                parent.setdefault("required", []).extend(field.keys[-1:])
        return JsonSchema(with_further_rules(self.constraint.text, rules))

    def value_in(self, answer: Answer, field: FormField) -> object:
        """None if it is blank."""
        try:
            pointer = child_pointer("", field.path) if answer.captures else field.path
            value = value_at(answer.value, pointer)
        except LookupError:
            return None
        return None if is_blank(value) and spelling(value) not in field.values else value

    def _spelled(self, values: Values) -> Iterator[tuple[FormField, str]]:
        for field in (each for each in self.fields if each.path in values):
            is_blank_here = values[field.path] == NULL and field.blank is not None
            yield field, (field.blank or ABSENT) if is_blank_here else values[field.path]


def form_of(constraint: Constraint | None) -> Form:
    """On a server, call this only in the sandbox. Raises InvalidRequest."""
    fields = (FormField("", Holds.OTHER),)
    match constraint:
        case Choices(options):  # An answer's value is its trimmed text.
            values = tuple(spelling(option.strip()) for option in options)
            if len({*values}) == len(values):
                return Form(constraint, (FormField("", Holds.LISTED, values),))
        case Template(format, slots) if slots:
            named = Layout.of(format, dict(slots)).slots.items()
            return Form(constraint, tuple(_of_slot(name, slot) for name, slot in named))
        case JsonSchema():
            found = tuple(islice(_of_shape(constraint.shape(), (), True), _MOST_FIELDS + 1))
            if len(found) <= _MOST_FIELDS:
                return Form(constraint, found)
    return Form(constraint, fields)


def _of_slot(name: str, slot: Slot) -> FormField:
    if isinstance(slot, ChoicesSlot):
        return FormField(name, Holds.LISTED, tuple(map(spelling, slot.options)))
    return FormField(name, Holds.OTHER if isinstance(slot, NumberSlot) else Holds.STRING)


def _of_shape(shape: Shape, keys: tuple[str, ...], is_written: bool) -> Iterator[FormField]:
    """`is_written` says whether every answer has the key."""
    variants, path = shape.variants, child_pointer("", *keys)
    if is_written and len(keys) < _MOST_LEVELS and len(variants) == 1 and _is_object(variants[0]):
        for key in (only := variants[0]).keys:
            yield from _of_shape(only.member(key), (*keys, key), only.writes(key))
        return
    blank = NULL if any(each.allows_null for each in variants) else None if is_written else ABSENT
    filled = [each for each in variants if each.types != ["null"]]
    holds, values = Holds.OTHER, list[str]()
    if variants and None not in (lists := [*map(_listed, variants)]):
        spelled = [spelling(value) for each in lists for value in each or ()]
        holds, values = (
            Holds.LISTED,
            [*dict.fromkeys(spelled if blank is None else [*spelled, NULL])],
        )
    elif filled and all(map(_is_string, filled)):
        holds = Holds.STRING
    elif filled and all(map(_is_list_of_strings, filled)):
        holds = Holds.STRINGS
        blank = blank if any(any(each.all("minItems")) for each in filled) else "[]"
    yield FormField(path, holds, tuple(values), blank, keys)


def _is_object(variant: Variant) -> bool:
    is_only_that = variant.types == ["object"] or not variant.all("type")
    return is_only_that and variant.values is None and bool(variant.keys) and variant.is_closed


def _listed(variant: Variant) -> list[object] | None:
    if variant.values is not None:
        return None if any(isinstance(v, list | dict) for v in variant.values) else variant.values
    by_type: dict[str, list[object]] = {"boolean": [True, False], "null": [None]}
    if by_type.keys() >= {*variant.types}:
        return [value for name in variant.types for value in by_type[name]]
    return None


def _is_string(variant: Variant) -> bool:
    return {*variant.types} - {"null"} == {"string"} and variant.values is None


def _is_list_of_strings(variant: Variant) -> bool:
    is_list = {*variant.types} - {"null"} == {"array"} and variant.values is None
    items = variant.item(0).variants if is_list and not variant.fixed_items else []
    return bool(items) and all(map(_is_string, items))
