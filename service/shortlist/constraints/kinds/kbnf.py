"""A grammar in Formatron's KBNF."""

from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.kbnf_limits import MOST_OPTIONAL, TooLarge
from shortlist.constraints.backends.kbnf_to_lark import count_regexes, kbnf_to_lark, most_optional
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask
from shortlist.constraints.grammar import Grammar
from shortlist.constraints.notation import KBNF
from shortlist.constraints.source import Source
from shortlist.errors import MaskError
from shortlist.limits import KBNF_COMPILE_SECONDS
from shortlist.types.matcher import Matcher


class Kbnf(Grammar):
    kind = "kbnf"
    example_text = "start ::= '1';"
    compile_seconds = KBNF_COMPILE_SECONDS

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        KBNF.require_within_limits(self.text)
        attempts = [self._with_kbnf, self._as_one_regex]
        if most_optional(self.text) > MOST_OPTIONAL:
            attempts.reverse()
        for attempt in attempts:
            if matcher := attempt(libraries):
                return Mask(matcher)
        return Mask(libraries.kbnf.matcher(self.text, None))

    def _with_kbnf(self, libraries: Libraries) -> Matcher | None:
        try:
            return libraries.kbnf.matcher(self.text, count_regexes(self.text))
        except TooLarge:
            return None

    def _as_one_regex(self, libraries: Libraries) -> Matcher | None:
        """For what kbnf is slow to compile. It cannot take a rule that refers to itself."""
        try:
            return libraries.guidance.matcher(lark_grammar(kbnf_to_lark(self.text)))
        except MaskError:
            return None
