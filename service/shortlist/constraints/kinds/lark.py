"""A grammar in llguidance's dialect of Lark."""

import re

from shortlist.constraints.backends.guidance import GrammarError, lark_grammar
from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask
from shortlist.constraints.grammar import Grammar
from shortlist.constraints.notation import LARK
from shortlist.constraints.source import Source
from shortlist.errors import MaskError

_PRIORITY = re.compile(r"^([ \t]*[?!]{0,2}[\w-]+)[ \t]*\.[+-]?\d+(?=[ \t]*:)", re.MULTILINE)


class Lark(Grammar):
    kind = "lark"
    example_text = "start: /[0-9]/"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        LARK.require_within_limits(self.text)
        # A priority picks among the parses of a text, and a mask only asks whether there is one.
        text = _PRIORITY.sub(lambda found: found[1].ljust(len(found[0])), self.text)
        try:
            return Mask(libraries.guidance.matcher(lark_grammar(text), fine_grained=True))
        except GrammarError as error:
            raise MaskError(f"at {error.place}: {error}") from None
