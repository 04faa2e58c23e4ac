"""Checks worked examples against a constraint, and respells them as its mask would."""

import json
from decimal import Decimal
from typing import Any

from shortlist.constraints.constraint import Constraint
from shortlist.constraints.json_text import object_text, parse_json
from shortlist.constraints.schema.shapes import Shape, Variant, identity, type_of
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_CONSTRAINT_DEPTH
from shortlist.types.answer import Answer, Example, Verdict, child_pointer


class ExampleReader:
    def __init__(self, constraint: Constraint | None) -> None:
        self._source = Source(None)
        self._verify = constraint.verifier(self._source) if constraint else Answer.of_text
        self._spell = constraint.speller() if constraint else str

    def read(self, input: str, output: str) -> Example:
        """Raises InvalidRequest, whose field is "input" or "output"."""
        if not input.strip():
            raise InvalidRequest("input", "is empty")
        try:
            text = self._spell(output)
            text.encode()
        except UnicodeEncodeError:
            raise InvalidRequest("output", "has a lone surrogate, which is not Unicode") from None
        except RecursionError:
            problem = f"is nested over the limit of {MAX_CONSTRAINT_DEPTH}"
            raise InvalidRequest("output", problem) from None
        except ValueError as error:
            raise InvalidRequest("output", str(error)) from None
        if isinstance(verdict := self.verdict(input, text), str):
            raise InvalidRequest("output", verdict)
        return Example(input, text, verdict)

    def verdict(self, input: str, text: str) -> Verdict:
        self._source.become(input)
        return self._verify(text)


def respelled(root: Shape, output: str) -> str:
    """An example's JSON as the schema's mask would write it.

    Raises ValueError if it is not JSON, or has a key that the mask never writes. Other mistakes are
    left for the verdict to name. A string needs no quotes, unless that would be ambiguous.
    """
    types = types_of(root)
    try:
        value = parse_json(output)
    except ValueError as error:
        if "string" not in types:
            raise ValueError(f"is not JSON: {error}") from None
        value = output
    is_bare_string = types == {"string"} and type_of(value) != "string"
    return _spelled(root, output if is_bare_string else value, "")


def types_of(shape: Shape) -> set[str]:
    return {
        name
        for variant in shape.variants
        for name in (variant.types if variant.values is None else map(type_of, variant.values))
    }


def _spelled(shape: Shape, value: Any, pointer: str) -> str:
    faults = []
    fitting = (variant for variant in shape.variants if _fits(variant, value))
    for variant in sorted(fitting, key=lambda each: len(_unknown_keys(each, value))):
        try:
            return _spelled_as(variant, value, pointer)
        except ValueError as error:
            faults.append(error)
    if faults:
        raise faults[0]
    return json.dumps(value, ensure_ascii=False)


def _spelled_as(variant: Variant, value: Any, pointer: str) -> str:
    if unknown := _unknown_keys(variant, value):
        path = shorten(child_pointer(pointer, unknown[0]))
        raise ValueError(f"has {path}, and the schema does not")
    if variant.values is not None:
        listed = next(each for each in variant.values if identity(each) == identity(value))
        return json.dumps(listed, ensure_ascii=False)
    match value:
        case dict():
            return _object(variant, value, pointer)
        case list():
            items = (
                _spelled(variant.item(place), item, child_pointer(pointer, place))
                for place, item in enumerate(value)
            )
            return f"[{', '.join(items)}]"
        case float():
            return f"{Decimal(repr(value)):f}" if "number" in variant.types else str(int(value))
    return json.dumps(value, ensure_ascii=False)


def _object(variant: Variant, value: dict[str, Any], pointer: str) -> str:
    always = {key for key in variant.keys if key not in variant.required and variant.writes(key)}
    keys = [key for key in dict.fromkeys([*variant.keys, *value]) if key in value or key in always]
    return object_text(
        {k: _spelled(variant.member(k), value.get(k), child_pointer(pointer, k)) for k in keys}
    )


def _fits(variant: Variant, value: Any, *, look_within: bool = True) -> bool:
    """Whether a value belongs to this branch of a union, by its type, its keys and its tags."""
    if variant.values is not None:
        return identity(value) in map(identity, variant.values)
    if type_of(value) not in variant.types:
        return False
    if not (look_within and isinstance(value, dict)):
        return True
    return all(
        key in value
        and any(_fits(each, value[key], look_within=False) for each in variant.member(key).variants)
        for key in variant.required
    )


def _unknown_keys(variant: Variant, value: object) -> list[str]:
    if isinstance(value, dict) and variant.values is None and variant.is_closed:
        return [key for key in value if key not in variant.keys]
    return []
