"""A regular expression that matches the whole answer."""

from shortlist.constraints.backends.guidance import regex_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask, Verify, accepting
from shortlist.constraints.grammar import Grammar, regex_test
from shortlist.constraints.notation import with_ascii_digits
from shortlist.constraints.source import Source


class Regex(Grammar):
    kind = "regex"
    example_text = "[0-9]"
    noun = "regular expression"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        return Mask(libraries.guidance.matcher(regex_grammar(with_ascii_digits(self.text))))

    def _verifier(self, source: Source) -> Verify:
        return accepting(regex_test(self.text), "does not match the regex")
