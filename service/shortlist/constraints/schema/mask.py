"""Compiles as much of a schema as llguidance can take."""

from typing import Self

from shortlist.constraints.backends.guidance import Guidance, lark_grammar, schema_grammar
from shortlist.constraints.schema.document import Document
from shortlist.constraints.schema.relax import Relaxation
from shortlist.constraints.schema.verbatim import verbatim_lark
from shortlist.errors import MaskError
from shortlist.types.matcher import Matcher

# A phrase of llguidance's complaint, and the keywords to give up for it. The first that is new is
# tried; the last ones answer any complaint.
_FALLBACKS = (
    ("oneOf", {"oneOf"}),
    ("patternProperties", {"patternProperties"}),
    ("Properties only supported", {"minProperties", "maxProperties"}),
    ("multipleOf", {"multipleOf"}),
    ("regex", {"some patterns"}),
    ("regex", {"patternProperties"}),
    ("", {"minLength", "maxLength", "minItems", "maxItems"}),
    ("", {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}),
    ("", {"pattern", "format", "patternProperties", "oneOf"}),
    ("", {"allOf"}),
)


def compile_schema(document: Document, guidance: Guidance) -> tuple[Matcher, tuple[str, ...]]:
    """Returns the matcher, and the keywords that it does not fully enforce."""
    given_up: set[str] = set()
    while True:
        relaxation = Relaxation(document, given_up)
        try:
            matcher: Matcher = guidance.matcher(schema_grammar(relaxation.schema))
            break
        except MaskError as error:
            given_up |= _fallback(error, given_up)
    if relaxation.has_verbatim:
        quoting = verbatim_lark(relaxation.schema, document.source)
        matcher = _Both(matcher, guidance.matcher(lark_grammar(quoting)))
    return matcher, tuple(sorted(relaxation.unmasked))


def _fallback(error: MaskError, given_up: set[str]) -> set[str]:
    if "Unsatisfiable" not in str(error):
        for phrase, keywords in _FALLBACKS:
            if phrase in str(error) and not keywords <= given_up:
                return keywords
    raise error


class _Both:
    """The texts that two matchers allow. The first says what is forced and when it is whole."""

    def __init__(self, lead: Matcher, other: Matcher) -> None:
        self._lead = lead
        self._other = other

    def allowed(self) -> bytes:
        lead, other = self._lead.allowed(), self._other.allowed()
        return (int.from_bytes(lead) & int.from_bytes(other)).to_bytes(len(lead))

    def forced(self) -> list[int]:
        return self._lead.forced()

    def advance(self, token: int) -> None:
        self._lead.advance(token)
        self._other.advance(token)

    def is_complete(self) -> bool:
        return self._lead.is_complete()

    def copy(self) -> Self:
        return type(self)(self._lead.copy(), self._other.copy())
