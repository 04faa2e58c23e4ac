"""A template's grammar, built by Formatron."""

import typing
from collections.abc import Sequence
from functools import partial

import pydantic

from shortlist.constraints.backends.kbnf import (
    KbnfMatcher,
    KbnfVocabulary,
    catching_panics,
    literal,
)
from shortlist.constraints.backends.kbnf_limits import MOST_OPTIONAL, TooLarge
from shortlist.constraints.notation import with_ascii_digits
from shortlist.constraints.numbers import any_number
from shortlist.constraints.template.avoiding import pattern_avoiding
from shortlist.constraints.template.slots import ChoicesSlot, NumberSlot, Part, RegexSlot, TextSlot
from shortlist.types.matcher import RESERVED

vars(pydantic).setdefault("typing", typing)  # Formatron imports this, and pydantic 2.12 dropped it.

from formatron.extractor import NonterminalExtractor  # noqa: E402
from formatron.formatter import FormatterBuilder  # noqa: E402

_MOST_PARTS = 200
_MOST_CHARACTERS = 20_000
_MOST_OVERLAP = 8
"""The regex that avoids some stops grows exponentially in their characters after the first."""


def formatron_frame(parts: Sequence[Part], vocabulary: KbnfVocabulary) -> KbnfMatcher:
    """Raises TooLarge, and soon, if it would be slow to compile."""
    options = (option for part in parts if isinstance(part, ChoicesSlot) for option in part.options)
    free = sum(isinstance(part, RegexSlot | TextSlot) for part in parts)
    if (
        len(parts) > _MOST_PARTS
        or sum(map(len, options)) > _MOST_CHARACTERS
        or free > MOST_OPTIONAL
    ):
        raise TooLarge
    builder = FormatterBuilder()
    for expression in (*map(_expression, parts), literal(RESERVED)):
        # Literals go this way too, since append_str would read `$` and `\` in them.
        builder.append_str(str(builder.extractor(partial(_Rule, expression))))
    config = vocabulary.config(len({part for part in parts if not isinstance(part, ChoicesSlot)}))
    with catching_panics():
        formatter = builder.build(vocabulary.native, lambda tokens: "", config)
    # A Formatter cannot be forked, and its engine can.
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


def _expression(part: Part) -> str:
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
