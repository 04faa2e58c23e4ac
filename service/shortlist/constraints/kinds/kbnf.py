"""A grammar in Formatron's KBNF."""

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask
from shortlist.constraints.grammar import Grammar
from shortlist.constraints.notation import KBNF
from shortlist.constraints.source import Source
from shortlist.limits import KBNF_COMPILE_SECONDS


class Kbnf(Grammar):
    kind = "kbnf"
    example_text = "start ::= '1';"
    compile_seconds = KBNF_COMPILE_SECONDS

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        KBNF.require_within_limits(self.text)
        return Mask(libraries.kbnf.matcher(self.text))
