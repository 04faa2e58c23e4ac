"""Builds a template's mask: with Formatron where it is quick, and otherwise with llguidance."""

import json
import typing
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import pydantic

from shortlist.constraints.automaton import Demands
from shortlist.constraints.backends.guidance import lark_grammar, lark_regex
from shortlist.constraints.backends.kbnf import (
    KbnfMatcher,
    KbnfVocabulary,
    catching_panics,
    literal,
)
from shortlist.constraints.backends.libraries import MOST_OPTIONAL, Libraries, TooLarge
from shortlist.constraints.holes import Holes
from shortlist.constraints.kinds.template import (
    ChoicesSlot,
    Layout,
    NumberSlot,
    PlainSlot,
    RegexSlot,
    TextSlot,
    VerbatimSlot,
)
from shortlist.constraints.numbers import any_number
from shortlist.constraints.pattern import with_ascii_digits
from shortlist.constraints.quoting import Quotations
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest
from shortlist.types.constraint import RESERVED, Matcher

vars(pydantic).setdefault("typing", typing)  # Formatron imports this, and pydantic 2.12 dropped it.

from formatron.extractor import NonterminalExtractor  # noqa: E402
from formatron.formatter import FormatterBuilder  # noqa: E402

_MOST_PARTS = 200
_MOST_CHARACTERS = 20_000
_MOST_OVERLAP = 8
"""The regex that avoids some stops grows exponentially in their characters after the first."""
_ANYTHING = "/(?s:.*)/"
_END = None
_NO_CHARACTER = r"[^\s\S]"
_State = str | None


def compile_template(layout: Layout, source: Source, libraries: Libraries) -> Matcher:
    holes = Holes(libraries)
    parts = list(_parts(layout, holes, Quotations(libraries, source, str)))
    options = (o for s in layout.slots.values() if isinstance(s, ChoicesSlot) for o in s.options)
    libraries.vocabulary.require_writable("".join([*layout.literals, *options]))
    # Formatron cannot keep a regex from matching the marker of a hole.
    if not (holes and any(isinstance(part, RegexSlot) for part in parts)):
        with suppress(TooLarge):
            frame = formatron_frame(parts, libraries.kbnf)
            return holes.filled(frame) if holes else frame
    grammar, guidance = lark_grammar(_lark(parts, has_holes=bool(holes))), libraries.guidance
    return holes.filled(guidance.frame(grammar)) if holes else guidance.matcher(grammar)


def _parts(layout: Layout, holes: Holes, quotations: Quotations) -> Iterator[PlainSlot]:
    """The template as a list of slots. A literal, or the marker of a hole, is a choice of one."""
    literals = layout.literals
    for place, slot in enumerate([*layout.slots.values(), None]):
        if literals[place]:
            yield ChoicesSlot((literals[place],))
        if isinstance(slot, VerbatimSlot):
            if not (start := quotations.start(Demands())):
                raise InvalidRequest("source", "has no word that the model can write")
            yield ChoicesSlot((holes.marker(start, [literals[place]], [literals[place + 1]]),))
        elif slot:
            yield slot


def _lark(parts: Sequence[PlainSlot], *, has_holes: bool) -> str:
    """One terminal, since the lexer would never hand back what one slot took from the next."""
    names = {part: f"PART{place}" for place, part in enumerate(dict.fromkeys(parts))}
    rules = [f"start: WHOLE\nWHOLE: {' '.join(names[part] for part in parts)}"]
    for part, name in names.items():
        is_free = isinstance(part, RegexSlot | TextSlot)
        rules.append(f"{name}: {_terminal(part)}" + r" & /[^\x00]*/" * (is_free and has_holes))
    return "\n".join(rules)


def _terminal(part: PlainSlot) -> str:
    match part:
        case ChoicesSlot(options):
            return " | ".join(map(json.dumps, options))
        case RegexSlot(pattern):
            return lark_regex(with_ascii_digits(pattern))
        case NumberSlot(whole):
            return lark_regex(any_number(whole=whole))
        case TextSlot(stops) if stops:
            any_stop = " | ".join(map(json.dumps, stops))
            return f"{_ANYTHING} & ~({_ANYTHING} ({any_stop}) {_ANYTHING})"
    return _ANYTHING


def formatron_frame(parts: Sequence[PlainSlot], vocabulary: KbnfVocabulary) -> KbnfMatcher:
    """Builds the grammar with Formatron. Raises TooLarge early if that would be slow."""
    options = (option for part in parts if isinstance(part, ChoicesSlot) for option in part.options)
    free = sum(isinstance(part, RegexSlot | TextSlot) for part in parts)
    characters = sum(map(len, options))
    if len(parts) > _MOST_PARTS or characters > _MOST_CHARACTERS or free > MOST_OPTIONAL:
        raise TooLarge
    builder = FormatterBuilder()
    for expression in (*map(_expression, parts), literal(RESERVED)):
        # Literals go this way too, since append_str would read `$` and `\` in them.
        builder.append_str(str(builder.extractor(partial(_Rule, expression))))
    config = vocabulary.config(len({part for part in parts if not isinstance(part, ChoicesSlot)}))
    with catching_panics():
        formatter = builder.build(vocabulary.native, lambda tokens: "", config)
    # A Formatter cannot be copied, but its engine can.
    return KbnfMatcher(formatter._engine, vocabulary)


class _Rule(NonterminalExtractor):  # type: ignore[misc]
    def __init__(self, expression: str, nonterminal: str) -> None:
        super().__init__(nonterminal)
        self._expression = expression

    @property
    def kbnf_definition(self) -> str:
        return f"{self.nonterminal} ::= {self._expression};"

    def extract(self, input_str: str) -> None:
        """Captures nothing: the verdict does that."""


def _expression(part: PlainSlot) -> str:
    match part:
        case RegexSlot(pattern):
            return f"#{literal(with_ascii_digits(pattern))}"
        case ChoicesSlot(options):
            return " | ".join(map(literal, options))
        case NumberSlot(whole):
            return f"#{literal(any_number(whole=whole))}"
        case TextSlot(stops):
            if sum(len(stop) - 1 for stop in stops) > _MOST_OVERLAP:
                raise TooLarge
            return f"#{literal(pattern_avoiding([*stops, RESERVED]))}"


def pattern_avoiding(stops: Sequence[str]) -> str:
    """A regex for the texts with none of the stops, of which there must be at least one.

    kbnf's own negation, `#ex`, lets some stops through. So this builds the automaton that searches
    for the stops, and eliminates its states one by one.
    """
    edges = _search_automaton(stops)
    for state in sorted(edges.keys() - {""}, key=lambda state: (-len(state), state)):
        exits = edges.pop(state)
        loop = _repeated(exits.pop(state, None))
        for others in edges.values():
            if (entry := others.pop(state, None)) is not None:
                for target, leave in exits.items():
                    path = entry + loop + leave
                    others[target] = f"(?:{others[target]}|{path})" if target in others else path
    return _repeated(edges[""].get("")) + edges[""][_END]


def _search_automaton(stops: Sequence[str]) -> dict[str, dict[_State, str]]:
    """A state is the longest start of a stop that the text so far ends with."""
    starts = {stop[:length] for stop in stops for length in range(len(stop))}
    states = {start for start in starts if not any(stop in start for stop in stops)}
    alphabet = sorted(set().union(*stops))
    edges: dict[str, dict[_State, str]] = {}
    for state in sorted(states):
        moves: dict[str, list[str]] = {}
        for character in alphabet:
            text = state + character
            if not text.endswith(tuple(stops)):
                target = next(text[at:] for at in range(len(text) + 1) if text[at:] in states)
                moves.setdefault(target, []).append(character)
        restarting = moves.pop("", [])
        edges[state] = {
            _END: "",
            "": f"[^{_escaped(c for c in alphabet if c not in restarting) or _NO_CHARACTER}]",
            **{target: f"[{_escaped(characters)}]" for target, characters in moves.items()},
        }
    return edges


def _escaped(characters: Iterable[str]) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in characters)


def _repeated(pattern: str | None) -> str:
    return f"(?:{pattern})*" if pattern else ""
