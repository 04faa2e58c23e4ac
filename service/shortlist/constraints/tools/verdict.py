"""Holds each call that was read to its tool's own schema."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from shortlist.constraints.json_text import leaves_of, parse_json
from shortlist.constraints.tools.reader import ReadCall
from shortlist.constraints.tools.signature import Signature
from shortlist.errors import shorten
from shortlist.types.answer import Answer, Leaf, Verdict
from shortlist.types.pointer import child_pointer
from shortlist.types.tools import ToolCall


def verify_calls(text: str, calls: list[ReadCall], signatures: Mapping[str, Signature]) -> Verdict:
    values, leaves, verified = [], [], []
    for place, call in enumerate(calls):
        if call.name not in signatures:
            return f"calls {shorten(call.name)!r}, which is not one of the tools"
        verdict = signatures[call.name].document.verify(arguments := "".join(call.parts))
        if isinstance(verdict, str) or not isinstance(verdict.value, dict):
            problem = verdict if isinstance(verdict, str) else "is not an object"
            return type(problem)(f"the arguments of {call.name}: {problem}")  # Stays Malformed.
        spans = {leaf.path: leaf.spans for leaf in verdict.leaves}
        leaves.append(Leaf(f"/{place}/name", call.name, call.start, call.start + len(call.name)))
        leaves += (
            replace(leaf, path=f"/{place}/arguments{leaf.path}", spans=spans[leaf.path])
            for leaf in _leaves(text, call)
        )
        values.append({"name": call.name, "arguments": verdict.value})
        verified.append(ToolCall("", call.name, arguments))
    return Answer(values, tuple(leaves), tool_calls=tuple(verified))


def shifted(leaf: Leaf, offset: int) -> Leaf:
    return replace(leaf, start=leaf.start + offset, end=leaf.end + offset)


def _leaves(text: str, call: ReadCall) -> Iterator[Leaf]:
    """With their places in what the model wrote."""
    for key, start, end, is_json in call.spellings:
        pointer, spelled = "" if key is None else child_pointer("", key), text[start:end]
        if not is_json:
            yield Leaf(pointer, spelled, start, end)
            continue
        for leaf in leaves_of(spelled, parse_json(spelled)):
            yield replace(shifted(leaf, start), path=pointer + leaf.path)
