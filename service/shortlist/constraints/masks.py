"""Compiles any constraint to a Matcher, with whichever library serves its kind."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from shortlist.constraints.gbnf import gbnf_to_lark
from shortlist.constraints.guidance import Guidance, lark_grammar, regex_grammar
from shortlist.constraints.notation import KBNF, LARK, with_ascii_digits
from shortlist.constraints.schema.document import VERBATIM, Document
from shortlist.constraints.schema.mask import compile_schema
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest, MaskError
from shortlist.model.vocabulary import Vocabulary
from shortlist.types.constraint import (
    Choices,
    Constraint,
    Gbnf,
    JsonSchema,
    Kbnf,
    Lark,
    Matcher,
    Regex,
    Template,
    VerbatimSlot,
)

if TYPE_CHECKING:
    from shortlist.constraints.kbnf import KbnfVocabulary


@dataclass(frozen=True)
class Mask:
    start: Matcher
    """Never advanced: each user takes a copy."""
    checked_afterwards: tuple[str, ...] = ()


class Masks:
    """Compiling can hang or crash on a small input, so try a constraint in the sandbox first."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.guidance = Guidance(vocabulary)
        self._vocabulary = vocabulary

    @cached_property
    def kbnf(self) -> "KbnfVocabulary":
        from shortlist.constraints.kbnf import KbnfVocabulary  # Most servers never pay for it.

        return KbnfVocabulary(self._vocabulary, self.guidance.certain_tokens)

    def prepare_for(self, constraint: Constraint) -> None:
        """Does the set-up that the first constraint of its kind would otherwise pay for."""
        if runs_on_kbnf(constraint):
            self.compile(Template("set-up", ()), "")

    def compile(self, constraint: Constraint, source: str) -> Mask:
        with blaming(constraint):
            mask = self._compile(constraint, Source(source))
            if not any(mask.start.allowed()):
                raise MaskError("no text matches it")
            return mask

    def _compile(self, constraint: Constraint, source: Source) -> Mask:
        match constraint:
            case JsonSchema(text):
                return Mask(*compile_schema(Document(text, source), self.guidance))
            case Regex(text):
                return Mask(self.guidance.matcher(regex_grammar(with_ascii_digits(text))))
            case Choices(options):
                lark = f"start: OPTION\nOPTION: {' | '.join(map(json.dumps, options))}"
                return Mask(self.guidance.matcher(lark_grammar(lark)))
            case Lark(text):
                LARK.require_within_limits(text)
                return Mask(self.guidance.matcher(lark_grammar(text), fine_grained=True))
            case Gbnf(text):
                lark = gbnf_to_lark(text)
                return Mask(self.guidance.matcher(lark_grammar(lark), fine_grained=True))
            case Kbnf(text):
                KBNF.require_within_limits(text)
                return Mask(self.kbnf.matcher(text))
            case Template():
                from shortlist.constraints.template.mask import compile_template

                return Mask(compile_template(constraint, source, self.kbnf))


def runs_on_kbnf(constraint: Constraint) -> bool:
    return isinstance(constraint, Kbnf | Template)


def quotes_source(constraint: Constraint | None) -> bool:
    """If not, one compiled constraint serves every source."""
    if isinstance(constraint, Template):
        return VerbatimSlot() in constraint.slot_by_name.values()
    # The keyword may be spelled with escapes.
    return isinstance(constraint, JsonSchema) and any(
        mark in constraint.text for mark in (VERBATIM, "\\u002", "\\u006", "\\u007")
    )


@contextmanager
def blaming(constraint: Constraint) -> Iterator[None]:
    """A mask that fails before its first token is the fault of the request."""
    try:
        yield
    except MaskError as error:
        raise InvalidRequest(f"constraint.{constraint.kind}", str(error)) from error
