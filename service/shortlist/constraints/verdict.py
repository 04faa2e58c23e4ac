"""Confirms a finished text afresh, trusting nothing that the mask did."""

import json
from collections.abc import Callable
from functools import cache, partial

from shortlist.constraints.json_text import leaves_of, parse_json
from shortlist.constraints.masks import Masks, blaming
from shortlist.constraints.notation import full_matcher
from shortlist.constraints.schema.document import Document
from shortlist.constraints.source import Source
from shortlist.constraints.template.layout import Capturer, Layout
from shortlist.errors import MaskError
from shortlist.limits import MAX_CONSTRAINT_DEPTH
from shortlist.model.vocabulary import longest_match_vocabulary
from shortlist.types.answer import Answer, Leaf, Verdict
from shortlist.types.constraint import (
    Choices,
    Constraint,
    JsonSchema,
    Matcher,
    NumberSlot,
    Regex,
    Template,
)

Judge = Callable[[str], Verdict]

_END = 256


def judge_for(constraint: Constraint | None, source: str) -> Judge:
    if constraint is None:
        return Answer.of_text
    with blaming(constraint):
        match constraint:
            case JsonSchema(schema):
                return partial(_judge_json, Document(schema, Source(source)))
            case Template():
                layout = Layout.of(constraint)
                return partial(_judge_template, layout, Capturer(layout, Source(source)))
            case Regex(pattern):
                return partial(_judge_text, full_matcher(pattern), "does not match the regex")
            case Choices(options):
                return partial(_judge_text, set(options).__contains__, "is not one of the choices")
            case _:
                parses = partial(_parses, _byte_masks().compile(constraint, source).start)
                return partial(_judge_text, parses, "does not match the grammar")


def _judge_text(accepts: Callable[[str], bool], reason: str, text: str) -> Verdict:
    return Answer.of_text(text) if accepts(text) else reason


def _judge_json(document: Document, text: str) -> Verdict:
    try:
        value = parse_json(text)
        leaves = leaves_of(text, value)
        if max(leaf.path.count("/") for leaf in leaves) > MAX_CONSTRAINT_DEPTH:
            raise RecursionError
        return document.objection(value) or Answer(value, leaves)
    except RecursionError:
        return f"is nested over the limit of {MAX_CONSTRAINT_DEPTH}"
    except ValueError as error:
        return f"is not JSON: {error}"


def _judge_template(layout: Layout, capturer: Capturer, text: str) -> Verdict:
    if (spans := capturer.spans(text)) is None:
        return "does not match the template"
    captures = {name: text[start:end] for name, (start, end) in spans.items()}
    values = {
        name: json.loads(capture) if isinstance(layout.slots[name], NumberSlot) else capture
        for name, capture in captures.items()
    }
    return Answer(values, tuple(Leaf(name, values[name], *spans[name]) for name in spans), captures)


def _parses(start: Matcher, text: str) -> bool:
    matcher = start.copy()
    try:
        for byte in text.encode():
            matcher.advance(byte)
        return bool(matcher.allowed()[_END // 8] & 1 << _END % 8)
    except MaskError:
        return False


@cache
def _byte_masks() -> Masks:
    pieces = [*(bytes([byte]) for byte in range(_END)), b""]
    return Masks(longest_match_vocabulary(pieces, (_END,)))
