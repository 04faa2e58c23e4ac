"""A regular expression that matches the whole answer."""

from shortlist.constraints.backends.guidance import regex_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask, Verify, accepting
from shortlist.constraints.grammar import Grammar
from shortlist.constraints.notation import full_matcher, with_ascii_digits
from shortlist.constraints.source import Source
from shortlist.errors import MaskError


class Regex(Grammar):
    kind = "regex"
    example_text = "[0-9]"
    mismatch = "does not match the regex"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        return Mask(libraries.guidance.matcher(regex_grammar(with_ascii_digits(self.text))))

    def _verifier(self, source: Source) -> Verify:
        try:
            return accepting(full_matcher(self.text), self.mismatch)
        except MaskError:  # `\w{1,300}` is too large for that engine, and not for the mask's.
            return super()._verifier(source)
