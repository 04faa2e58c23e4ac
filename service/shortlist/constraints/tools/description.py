"""All that a model must be told of its tools, and that its template will not say."""

from collections.abc import Iterator, Sequence

from shortlist.constraints import wording
from shortlist.constraints.schema.outline import fields_of
from shortlist.constraints.tools.signature import Signature
from shortlist.types.tools import PLAIN_SYNTAX, ToolFormat


def describe_tools(
    signatures: Sequence[Signature], format: ToolFormat, *, required: bool, answer: str
) -> str:
    """`answer` describes the JSON of an answer that makes no call, unless that is free text."""
    paragraphs = [] if format.lists_tools else ["\n".join(_listed(signatures))]
    if not format.lists_tools or format.syntax == PLAIN_SYNTAX:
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
