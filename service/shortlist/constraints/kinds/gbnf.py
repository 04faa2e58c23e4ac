"""A grammar in llama.cpp's GBNF."""

from shortlist.constraints.backends.gbnf_to_lark import gbnf_to_lark
from shortlist.constraints.backends.guidance import lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask
from shortlist.constraints.grammar import Grammar
from shortlist.constraints.source import Source


class Gbnf(Grammar):
    kind = "gbnf"
    example_text = "root ::= [0-9]"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        lark = gbnf_to_lark(self.text)
        return Mask(libraries.guidance.matcher(lark_grammar(lark), fine_grained=True))
