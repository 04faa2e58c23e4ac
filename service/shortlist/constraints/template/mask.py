"""Builds a template's mask: with Formatron where it is quick, and otherwise with llguidance."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shortlist.constraints.backends.guidance import lark_grammar, lark_regex
from shortlist.constraints.backends.kbnf_limits import TooLarge
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.notation import with_ascii_digits
from shortlist.constraints.numbers import any_number
from shortlist.constraints.quoting.automaton import Demands
from shortlist.constraints.quoting.matcher import Holes
from shortlist.constraints.source import Source
from shortlist.constraints.template.formatron import formatron_frame
from shortlist.constraints.template.layout import Layout
from shortlist.constraints.template.slots import (
    ChoicesSlot,
    NumberSlot,
    Part,
    RegexSlot,
    TextSlot,
    VerbatimSlot,
)
from shortlist.errors import InvalidRequest
from shortlist.types.matcher import Matcher

_ANYTHING = "/(?s:.*)/"


def compile_template(layout: Layout, source: Source, libraries: Libraries) -> Matcher:
    holes = Holes(libraries, source, str)
    parts = list(_parts(layout, holes))
    options = (
        o for slot in layout.slots.values() if isinstance(slot, ChoicesSlot) for o in slot.options
    )
    libraries.vocabulary.require_writable("".join([*layout.literals, *options]))
    # Formatron cannot keep a regex from matching the marker of a hole.
    if not (holes and any(isinstance(part, RegexSlot) for part in parts)):
        with suppress(TooLarge):
            frame = formatron_frame(parts, libraries.kbnf)
            return holes.filled(frame) if holes else frame
    grammar, guidance = lark_grammar(_lark(parts, has_holes=bool(holes))), libraries.guidance
    return holes.filled(guidance.frame(grammar)) if holes else guidance.matcher(grammar)


def _parts(layout: Layout, holes: Holes) -> Iterator[Part]:
    """A literal, or the marker of a hole, is a choice of one."""
    literals = layout.literals
    for place, slot in enumerate([*layout.slots.values(), None]):
        if literals[place]:
            yield ChoicesSlot((literals[place],))
        if isinstance(slot, VerbatimSlot):
            if not (marker := holes.marker(Demands(), [literals[place]], [literals[place + 1]])):
                raise InvalidRequest("source", "has no word that the model can write")
            yield ChoicesSlot((marker,))
        elif slot:
            yield slot


def _lark(parts: Sequence[Part], *, has_holes: bool) -> str:
    """One terminal, since the lexer would never hand back what one slot took from the next."""
    names = {part: f"PART{place}" for place, part in enumerate(dict.fromkeys(parts))}
    rules = [f"start: WHOLE\nWHOLE: {' '.join(names[part] for part in parts)}"]
    for part, name in names.items():
        is_free = isinstance(part, RegexSlot | TextSlot)
        rules.append(f"{name}: {_terminal(part)}" + r" & /[^\x00]*/" * (is_free and has_holes))
    return "\n".join(rules)


def _terminal(part: Part) -> str:
    match part:
        case ChoicesSlot(options):
            return " | ".join(map(json.dumps, options))
        case RegexSlot(pattern):
            return lark_regex(with_ascii_digits(pattern))
        case NumberSlot(whole):
            return lark_regex(any_number(whole=whole))
        case TextSlot(stops) if stops:
            return (
                f"{_ANYTHING} & ~({_ANYTHING} ({' | '.join(map(json.dumps, stops))}) {_ANYTHING})"
            )
    return _ANYTHING
