"""Compiles as much of a schema as llguidance can take."""

from shortlist.constraints.backends.guidance import (
    Guidance,
    Intersection,
    lark_grammar,
    schema_grammar,
)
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
            lead = guidance.matcher(schema_grammar(relaxation.schema))
            break
        except MaskError as error:
            given_up |= _fallback(error, given_up)
    matcher: Matcher = lead
    if relaxation.has_verbatim:
        quoting = verbatim_lark(relaxation.schema, document.source)
        matcher = Intersection(lead, guidance.matcher(lark_grammar(quoting)))
    return matcher, tuple(sorted(relaxation.unmasked))


def _fallback(error: MaskError, given_up: set[str]) -> set[str]:
    if "Unsatisfiable" not in str(error):
        for phrase, keywords in _FALLBACKS:
            if phrase in str(error) and not keywords <= given_up:
                return keywords
    raise error
