"""A tool's parameters as a schema for its arguments, and their description for the model."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from shortlist.constraints import wording
from shortlist.constraints.schema.document import Document, parse_schema, unwrapped
from shortlist.constraints.schema.outline import fields_of
from shortlist.constraints.schema.relax import FIELD, Node
from shortlist.constraints.schema.shapes import Shape, Variant
from shortlist.constraints.source import Source
from shortlist.errors import InvalidRequest
from shortlist.types.tools import CallSyntax, Tool, ToolFormat

_AN_OBJECT: Node = {"type": "object"}
_SAY_NOTHING_OF_KEYS = {"type", "title", "description", "$schema"}


class Signature:
    """One tool, with its schema parsed. Raises InvalidRequest."""

    def __init__(self, place: int, tool: Tool, source: Source) -> None:
        self.tool, self.name = tool, tool.name
        self.pointer = f"/tools/{place}/parameters"
        self._field = f"constraint.tools.tools[{place}].parameters"
        with blaming(self.refusal):
            self.document = Document(json.dumps(_closed_if_empty(_as_object(tool))), source)

    @cached_property
    def shape(self) -> Shape:
        with blaming(self.refusal):
            shapes = self.document.shapes()
        if not (shape := shapes.of([*shapes.root.nodes, _AN_OBJECT])).variants:
            raise self.refusal("must allow an object, which holds the arguments")
        return shape

    def warnings(self, syntax: CallSyntax) -> Iterator[str]:
        yield from (f"{self.name}: {text}" for text in self.document.warnings)
        if syntax.tags and all(
            not v.keys and v.other_member().variants for v in self.shape.variants
        ):
            yield f"{self.name}: its schema names no arguments, and this model can give no others"

    def refusal(self, problem: str) -> InvalidRequest:
        """Names the tool, since `tool_choice` may have left out some tools before it."""
        return InvalidRequest(self._field, f"{problem} (in {self.name})")

    def members(self) -> Iterator[tuple[Variant, str, Shape]]:
        """Each argument that the schema names, in each branch of a union."""
        return ((v, key, v.member(key)) for v in self.shape.variants for key in v.keys)


def parameters_of(tool: Tool) -> Any:
    """A tool's schema for a chat template, which takes `properties` for granted."""
    root = _as_object(tool)
    return {"type": "object", "properties": {}} | root if isinstance(root, dict) else root


def _as_object(tool: Tool) -> Any:
    root = unwrapped(parse_schema(tool.parameters.strip() or "{}"))
    return _AN_OBJECT | root if isinstance(root, dict) else root


def _closed_if_empty(root: Any) -> Any:
    """Frameworks write an empty schema for a function that takes no arguments."""
    if isinstance(root, dict) and not any(root[key] for key in root.keys() - _SAY_NOTHING_OF_KEYS):
        return {"additionalProperties": False} | root
    return root


@contextmanager
def blaming(refusal: Callable[[str], InvalidRequest]) -> Iterator[None]:
    """Gives a schema's refusal the field of the tool, or the answer, that has the schema."""
    try:
        yield
    except InvalidRequest as error:
        raise refusal(error.problem) if error.field == FIELD else error from None


def describe_tools(
    signatures: Sequence[Signature], format: ToolFormat, *, required: bool, answer: str
) -> str:
    """What the model must be told about its tools, beyond what its chat template will say.

    `answer` describes the JSON of an answer that makes no call. It is empty for free text.
    """
    paragraphs = []
    if not format.lists_tools:
        paragraphs.append("\n".join(_listed(signatures)))
        call = format.syntax.written([("tool_name", {"argument": "value"})]).strip()
        lines = [wording.MUST_CALL if required else wording.MAY_CALL, call, wording.ARGUMENTS]
        if not (required or answer):
            lines.append(wording.OTHERWISE + wording.AFTER_A_RESULT * (not format.renders_results))
        paragraphs.append("\n".join(lines))
    if answer:
        paragraphs.append(f"{wording.WITHOUT_A_CALL} {answer}")
    return "\n\n".join(paragraphs)


def _listed(signatures: Sequence[Signature]) -> Iterator[str]:
    yield wording.TOOLS
    for each in signatures:
        meaning = " ".join(each.tool.description.split())
        yield f"{each.name}: {meaning}" if meaning else each.name
        yield from fields_of(each.shape)
