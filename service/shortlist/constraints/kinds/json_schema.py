"""A JSON Schema."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask, TextConstraint, Verify
from shortlist.constraints.examples import respelled
from shortlist.constraints.json_text import leaves_of, parse_json
from shortlist.constraints.schema.document import Document, has_verbatim
from shortlist.constraints.schema.mask import compile_schema
from shortlist.constraints.schema.outline import describe, part_of
from shortlist.constraints.schema.relax import Relaxation
from shortlist.constraints.schema.shapes import Shape, Shapes
from shortlist.constraints.source import Source
from shortlist.errors import shorten
from shortlist.limits import MAX_CONSTRAINT_DEPTH
from shortlist.types.answer import Answer, Verdict
from shortlist.types.outline import Outline
from shortlist.types.pointer import is_pointer
from shortlist.types.request import Method


class JsonSchema(TextConstraint):
    kind = "json_schema"
    example_text = '{"type": "integer"}'
    default_method = Method.LOGPROB

    @cached_property
    def quotes_source(self) -> bool:
        return has_verbatim(self.text)

    @property
    def literals(self) -> Sequence[str]:
        return ('",',)

    @property
    def is_described(self) -> bool:
        return True

    def validate(self) -> None:
        super().validate()
        # A large request is validated in a worker, and the event loop then finds this cached.
        _ = self.quotes_source

    def outline(self) -> Outline:
        document = Document(self.text, Source(None))
        root = Shapes(Relaxation(document)).root
        return Outline(describe(root), part_of(root), document.warnings)

    def shape(self) -> Shape:
        return Shapes(Relaxation(Document(self.text, Source(None)))).root

    def speller(self) -> Callable[[str], str]:
        return partial(respelled, self.shape())

    def answer_path_problem(self, path: str) -> str | None:
        if is_pointer(path):
            return None
        return f"is {shorten(path)!r}; it must be a JSON pointer, such as /answer"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        shapes = Shapes(Relaxation(Document(self.text, source)))
        return Mask(compile_schema(shapes, source, libraries), tuple(sorted(shapes.unmasked)))

    def _verifier(self, source: Source) -> Verify:
        return partial(verify_json, Document(self.text, source))


def verify_json(document: Document, text: str) -> Verdict:
    try:
        value = parse_json(text)
        leaves = leaves_of(text, value)
        if max(leaf.path.count("/") for leaf in leaves) > MAX_CONSTRAINT_DEPTH:
            raise RecursionError
        return document.first_error(value) or Answer(value, document.with_spans(value, leaves))
    except RecursionError:
        return f"is nested over the limit of {MAX_CONSTRAINT_DEPTH}"
    except ValueError as error:
        return f"is not JSON: {error}"
