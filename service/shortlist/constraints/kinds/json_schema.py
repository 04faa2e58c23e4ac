"""A JSON Schema."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Mask, TextConstraint, Verify
from shortlist.constraints.examples import respelled
from shortlist.constraints.schema.brackets import without_a_lone_bracket
from shortlist.constraints.schema.document import Document, has_verbatim
from shortlist.constraints.schema.mask import JsonRules
from shortlist.constraints.schema.outline import outline_of
from shortlist.constraints.schema.shapes import Shape
from shortlist.constraints.source import Source
from shortlist.errors import shorten
from shortlist.types.answer import is_pointer
from shortlist.types.constraint import Outline


class JsonSchema(TextConstraint):
    kind = "json_schema"
    example_text = '{"type": "integer"}'
    literals = ('",',)
    is_described = True

    @cached_property
    def quotes_source(self) -> bool:
        return has_verbatim(self.text)

    @property
    def may_have_holes(self) -> bool:
        return self.quotes_source or '"uniqueItems"' in self.text

    def validate(self) -> None:
        super().validate()
        # A large request is validated in a worker, and the event loop then finds this cached.
        _ = self.quotes_source

    def outline(self) -> Outline:
        return outline_of(Document(self.text, Source(None)))

    def shape(self) -> Shape:
        return Document(self.text, Source(None)).shapes().root

    def speller(self) -> Callable[[str], str]:
        return partial(respelled, self.shape())

    def answer_path_problem(self, path: str) -> str | None:
        if is_pointer(path):
            return None
        return f"is {shorten(path)!r}; it must be a JSON pointer, such as /answer"

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        document, outline = _parsed(self.text)
        shapes = document.shapes()
        rules = JsonRules([shapes.root], source, libraries)
        if shapes.root not in rules.names:
            raise rules.why_impossible(shapes.root)
        start = without_a_lone_bracket(
            rules.matcher(rules.names[shapes.root]), libraries.vocabulary
        )
        return Mask(start, outline, tuple(sorted(shapes.unmasked)))

    def _verifier(self, source: Source) -> Verify:
        return Document(self.text, source).verify


@lru_cache(1)
def _parsed(text: str) -> tuple[Document, Outline]:
    """A mask worker has one schema, and may compile it for many sources."""
    document = Document(text, Source(None))
    return document, outline_of(document)
