"""Builds a template's mask with Formatron."""

import typing
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import pydantic

from shortlist.constraints.backends.kbnf import (
    SENTINEL,
    KbnfMatcher,
    KbnfVocabulary,
    catching_panics,
    engine_config,
    literal,
)
from shortlist.constraints.notation import with_ascii_digits
from shortlist.constraints.source import Source
from shortlist.constraints.template.avoiding import pattern_avoiding
from shortlist.constraints.template.layout import Layout, number_pattern
from shortlist.constraints.template.slots import (
    ChoicesSlot,
    NumberSlot,
    RegexSlot,
    Slot,
    TextSlot,
    VerbatimSlot,
)

vars(pydantic).setdefault("typing", typing)  # Formatron imports this, and pydantic 2.12 dropped it.

from formatron.extractor import NonterminalExtractor  # noqa: E402
from formatron.formatter import FormatterBuilder  # noqa: E402


def compile_template(layout: Layout, source: Source, vocabulary: KbnfVocabulary) -> KbnfMatcher:
    slots = list(layout.slots.values())
    builder = FormatterBuilder()

    def append(expression: str) -> None:
        # Literals go this way too, since append_str would read `$` and `\` in them.
        builder.append_str(str(builder.extractor(partial(_Part, expression))))

    for text, slot in zip(layout.literals, [*slots, None], strict=True):
        if text:
            append(literal(text))
        if slot:
            append(_expression(slot))
    shared = _quotation_rules(source) if VerbatimSlot() in slots else []
    append(";\n".join([literal(SENTINEL), *shared]))
    with catching_panics():
        formatter = builder.build(vocabulary.native, lambda tokens: "", engine_config())
    # A Formatter cannot be forked, and its engine can.
    return KbnfMatcher(formatter._engine, vocabulary)


class _Part(NonterminalExtractor):  # type: ignore[misc]
    def __init__(self, expression: str, nonterminal: str) -> None:
        super().__init__(nonterminal)
        self._expression = expression

    @property
    def kbnf_definition(self) -> str:
        return f"{self.nonterminal} ::= {self._expression};"

    def extract(self, input_str: str) -> None:
        """Captures nothing: the verdict does that."""


def _expression(slot: Slot) -> str:
    match slot:
        case RegexSlot(pattern):
            return f"#{literal(with_ascii_digits(pattern))}"
        case ChoicesSlot(options):
            return " | ".join(map(literal, options))
        case NumberSlot():
            return f"#{literal(number_pattern(slot))}"
        case TextSlot(stops):
            return f"#{literal(pattern_avoiding(stops))}"
        case VerbatimSlot():
            return "quotation"


def _quotation_rules(source: Source) -> Iterator[str]:
    """A chain of the source's words, entered by first letter and then by word.

    Formatron's `substr` would cut words in half, and a rule that lists every place where a
    quotation can start takes the parser a second a mask.
    """
    source.require_words()
    words = source.words
    places: defaultdict[str, defaultdict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, word in enumerate(words):
        if not word.isspace():
            places[word[0]][word].append(place)
    last = max(at[-1] for group in places.values() for at in group.values())

    def sequels(place: int) -> Iterator[str]:
        """What may follow a word. kbnf is slow to remove `?` and rules that only name another."""
        if place < last:
            end = place + 1
            while words[end].isspace():
                end += 1
            step = literal("".join(words[place + 1 : end + 1]))
            yield step
            if end < last:
                yield f"{step} after_{end}"

    for place in range(last):
        if not words[place].isspace():
            yield f"after_{place} ::= {' | '.join(sequels(place))}"
    starts: list[str] = []
    for letter, group in places.items():
        rests: list[str] = []
        for word, occurrences in group.items():
            entries, entry = (rests, literal(word[1:])) if word[1:] else (starts, literal(word))
            entries.append(entry)
            if onward := " | ".join(sequel for at in occurrences for sequel in sequels(at)):
                yield f"word_{occurrences[0]} ::= {onward}"
                entries.append(f"{entry} word_{occurrences[0]}")
        if rests:
            yield f"letter_{ord(letter)} ::= {' | '.join(rests)}"
            starts.append(f"{literal(letter)} letter_{ord(letter)}")
    yield f"quotation ::= {' | '.join(starts)}"
