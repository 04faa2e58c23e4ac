"""Confirms a finished text afresh, trusting nothing that the mask did."""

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
                try:
                    matches = full_matcher(pattern)
                except MaskError:  # `\w{1,300}` is too large for that engine, and not for this.
                    matches = _parser(constraint)
                return partial(_judge_text, matches, "does not match the regex")
            case Choices(options):
                return partial(_judge_text, set(options).__contains__, "is not one of the choices")
            case _:
                return partial(_judge_text, _parser(constraint), "does not match the grammar")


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
    try:
        values = {
            name: parse_json(capture) if isinstance(layout.slots[name], NumberSlot) else capture
            for name, capture in captures.items()
        }
    except ValueError as error:
        return f"has a number that cannot be read: {error}"
    return Answer(values, tuple(Leaf(name, values[name], *spans[name]) for name in spans), captures)


def _parser(constraint: Constraint) -> Callable[[str], bool]:
    return partial(_parses, _byte_masks().compile(constraint, "").start)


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
