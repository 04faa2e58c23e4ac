"""A grammar in llguidance's dialect of Lark."""

from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask
from shortlist.constraints.grammar import Grammar
from shortlist.constraints.notation import LARK
from shortlist.constraints.source import Source


class Lark(Grammar):
    kind = "lark"
    example_text = "start: /[0-9]/"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        LARK.require_within_limits(self.text)
        return Mask(libraries.guidance.matcher(lark_grammar(self.text), fine_grained=True))
