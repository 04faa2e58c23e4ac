"""The tools that a request offers, and the constraint that holds an answer to calling them well.

`Tools` is what the caller sends, and knows nothing of any model. `ToolCalls` binds it to one
model's notation for calls, which is what a mask and a verdict need.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os.path import commonprefix
from typing import ClassVar, Self

from shortlist.constraints.backends.libraries import Libraries
from shortlist.constraints.constraint import Constraint, Mask, Verify, without_bounds
from shortlist.constraints.examples import respelled, types_of
from shortlist.constraints.json_text import leaves_of, parse_json
from shortlist.constraints.kinds.json_schema import JsonSchema
from shortlist.constraints.schema.document import Document
from shortlist.constraints.schema.outline import outline_of
from shortlist.constraints.source import Source
from shortlist.constraints.tools.mask import CallGrammar
from shortlist.constraints.tools.reader import CallReader, ReadCall
from shortlist.constraints.tools.signature import Signature, blaming, describe_tools
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_CONSTRAINT_BYTES, MAX_TOOL_NAME, require_size
from shortlist.types.answer import Answer, Leaf, Verdict, child_pointer
from shortlist.types.constraint import ArgumentTypes, Outline, Part
from shortlist.types.tools import NAME_CHARACTERS, CallSyntax, Tool, ToolCall, ToolFormat

_NAME = re.compile(f"[{NAME_CHARACTERS}]{{1,{MAX_TOOL_NAME}}}")
_about_the_answer = partial(InvalidRequest, "constraint.tools.answer_schema")
_NAME_PATH = re.compile(r"/\d+/name")
_MOST_TOOLS_IN_EITHER_ORDER = 64
_EMPTY_LIST = re.compile(r"[>\]]\s*\[\s*\]")
"""`[]` right after a marker. JSON has no such text outside a string."""
_CALL_TAG = r"(?i:<\|?(?:tool|function)_?calls?\|?>|\[TOOL_CALLS\])"
_CODE_MARKS = r"(?:```\w*\n|</?code>|[`\[\]\s])*+"
_PYTHON_ARGUMENTS = r"""(?:[^()"']|"[^"]*+"|'[^']*+')*+"""
_CALLS = Part("array", {}, Part("object", {"name": Part("string", {}), "arguments": Part()}))


@dataclass(frozen=True)
class Tools:
    kind: ClassVar = "tools"
    field: ClassVar = "constraint.tools"

    tools: tuple[Tool, ...]
    required: bool = False
    parallel: bool = False
    answer_schema: str = ""

    @cached_property
    def quotes_source(self) -> bool:
        schemas = [self.answer_schema, *(tool.parameters for tool in self.tools)]
        return any(JsonSchema(schema).quotes_source for schema in schemas)

    def validate(self) -> None:
        field, counts = f"{self.field}.tools", Counter(tool.name for tool in self.tools)
        if not self.tools:
            raise InvalidRequest(field, "is empty")
        texts = (tool.description + tool.parameters for tool in self.tools)
        require_size(self.field, "".join([*texts, self.answer_schema]), MAX_CONSTRAINT_BYTES)
        for place, tool in enumerate(self.tools):
            require_name(f"{field}[{place}].name", tool.name)
            if counts[tool.name] > 1:
                raise InvalidRequest(field, f"has {tool.name!r} {counts[tool.name]} times")
        if self.required and self.answer_schema:
            raise _about_the_answer("has no effect when a call is required")
        # A large request is validated in a worker, and the event loop then finds this cached.
        _ = self.quotes_source

    def answer_path_problem(self, path: str) -> str | None:
        return JsonSchema.example().answer_path_problem(path)


@dataclass(frozen=True)
class ToolCalls(Constraint):
    kind = Tools.kind

    offered: Tools
    format: ToolFormat = ToolFormat()  # noqa: RUF009 - it is frozen

    @classmethod
    def example(cls) -> Self:
        return cls(Tools((Tool("f", "", '{"properties": {"a": {"type": "integer"}}}'),)))

    @property
    def quotes_source(self) -> bool:
        return self.offered.quotes_source

    @property
    def may_have_holes(self) -> bool:
        schemas = [self.offered.answer_schema, *(tool.parameters for tool in self.offered.tools)]
        return self.quotes_source or any('"uniqueItems"' in schema for schema in schemas)

    @property
    def syntax(self) -> CallSyntax:
        """The model's notation, with the name first where the other order would do harm.

        With no marker, such a call could not be told from a JSON answer until its end. And while
        the name is unknown, the mask must follow every tool's schema at once.
        """
        syntax, offered = self.format.syntax, self.offered
        is_ambiguous = bool(offered.answer_schema) and not syntax.may_follow_text
        is_too_wide = len(offered.tools) > _MOST_TOOLS_IN_EITHER_ORDER
        return replace(syntax, is_name_first=is_ambiguous or is_too_wide)

    @property
    def literals(self) -> Sequence[str]:
        tags = self.format.syntax.tags
        return (tags.around_string[1],) if tags and tags.around_string else ('",',)

    @property
    def unbounded(self) -> Self:
        tools = (replace(t, parameters=without_bounds(t.parameters)) for t in self.offered.tools)
        schema = without_bounds(self.offered.answer_schema)
        return replace(self, offered=replace(self.offered, tools=(*tools,), answer_schema=schema))

    def may_be_cut(self, text: str) -> bool:
        """Free text may be cut off, as it may without tools. A call or a JSON answer may not."""
        reader, offered = self.reader({}), self.offered
        reader.feed(text, last=True)
        return not (offered.required or offered.answer_schema or reader.calls) and reader.is_whole

    def invention(self, text: str, answer: Answer, offset: int, wanted: str) -> str:
        """The mask leaves a model only the real tools that fit any arguments it has written.

        So it could turn file_read into file_delete, or a greeting into a call to send_email. If a
        call is required, the nearest real tool is what the caller asked for.
        """
        if not answer.tool_calls:
            return ""
        names = (leaf for leaf in answer.leaves if _NAME_PATH.fullmatch(leaf.path))
        name = next((each for each in names if each.start <= offset < each.end), None)
        if name is None:
            is_empty = not self.offered.required and _EMPTY_LIST.search(text[:offset][-9:] + wanted)
            return "the model was writing an empty list of calls" if is_empty else ""
        meant, word = text[name.start : offset] + wanted, re.match(r"[^\W_]+", wanted)
        if str(name.value).startswith(meant):  # The same name, in other tokens.
            return ""
        if fitting := [tool.name for tool in self.offered.tools if tool.name.startswith(meant)]:
            meant = commonprefix(fitting)  # noqa: RUF071 - they are not paths
            cause = "whose schema does not allow the arguments"
        elif self.offered.required or not word or word[0].casefold() in str(name.value).casefold():
            return ""
        else:
            cause = "which is not one of the tools"
        return f"the model was calling {meant!r}, {cause}, and the constraint made it {name.value}"

    def reader(self, types: ArgumentTypes) -> CallReader:
        return CallReader(self.syntax, [tool.name for tool in self.offered.tools], types)

    def outline(self) -> Outline:
        return self._outline(self._signatures(Source(None)), self._answer(Source(None)))

    def _outline(self, signatures: Sequence[Signature], document: Document | None) -> Outline:
        answer = outline_of(document) if document else Outline()
        description = describe_tools(
            signatures, self.format, required=self.offered.required, answer=answer.description
        )
        warnings = (text for each in signatures for text in each.warnings(self.format.syntax))
        output = Part() if self.offered.answer_schema else _CALLS
        return Outline(description, output, (*warnings, *answer.warnings), self._types(signatures))

    def speller(self) -> Callable[[str], str]:
        """Respells an example's output, whose calls are JSON, in the model's notation."""
        shapes = {each.name: each.shape for each in self._signatures(Source(None))}
        schema = self.offered.answer_schema
        with blaming(_about_the_answer):
            otherwise = JsonSchema(schema).speller() if schema else str

        def spell(output: str) -> str:
            calls = []
            for name, arguments in calls_in(output):
                if name not in shapes:
                    raise ValueError(f"calls {shorten(name)!r}, which is not one of the tools")
                calls.append((name, json.loads(respelled(shapes[name], json.dumps(arguments)))))
            return self.format.syntax.written(calls) if calls else otherwise(output)

        return spell

    def _signatures(self, source: Source) -> list[Signature]:
        return [Signature(place, tool, source) for place, tool in enumerate(self.offered.tools)]

    def _answer(self, source: Source) -> Document | None:
        with blaming(_about_the_answer):
            return (
                Document(self.offered.answer_schema, source) if self.offered.answer_schema else None
            )

    def _types(self, signatures: Sequence[Signature]) -> ArgumentTypes:
        types = defaultdict[tuple[str, str], set[str]](set)
        for signature in signatures if self.format.syntax.tags else ():
            for _, key, shape in signature.members():
                types[signature.name, key] |= types_of(shape)
        return dict(types)

    def _mask(self, libraries: Libraries, source: Source) -> Mask:
        signatures, document, answer = self._signatures(source), self._answer(source), None
        unexplored = [*map(copy, signatures)]  # The outline needs shapes of its own.
        parts = {each.pointer: each.shape.shapes for each in signatures}
        if document:
            with blaming(_about_the_answer):
                answer = document.shapes()
            parts["/answer_schema"] = answer
        grammar = CallGrammar(signatures, self.syntax, source, libraries)
        start = grammar.matcher(
            parallel=self.offered.parallel, required=self.offered.required, answer=answer
        )
        unmasked = (at + pointer for at, shapes in parts.items() for pointer in shapes.unmasked)
        return Mask(start, self._outline(unexplored, document), tuple(sorted(unmasked)))

    def _verifier(self, source: Source) -> Verify:
        signatures, document = self._signatures(source), self._answer(source)
        otherwise = document.verify if document else None
        by_name = {each.name: each for each in signatures}
        return partial(self._verify, by_name, self._types(signatures), otherwise)

    def _verify(
        self,
        signatures: dict[str, Signature],
        types: ArgumentTypes,
        otherwise: Verify | None,
        text: str,
    ) -> Verdict:
        reader = self.reader(types)
        prose, _ = reader.feed(text, last=True)
        if not reader.is_whole:
            return "ends inside a call" if text.strip() else "is blank"
        if len(reader.calls) > 1 and not self.offered.parallel:
            return f"makes {len(reader.calls)} calls, and only one is allowed"
        verdict: Verdict = Answer([])
        if reader.calls:
            verdict = _verify_calls(text, reader.calls, signatures)
        elif self.offered.required:
            return "makes no call, and one is required"
        elif not otherwise and _looks_like_a_call(prose, signatures):
            return "looks like a call to a tool, but is not in the model's notation for one"
        elif otherwise and isinstance(verdict := otherwise(prose), Answer):
            leaves = (_shifted(leaf, len(text) - len(prose)) for leaf in verdict.leaves)
            verdict = replace(verdict, leaves=tuple(leaves))
        return verdict if isinstance(verdict, str) else replace(verdict, prose=prose)


def require_name(field: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        rule = f"1 to {MAX_TOOL_NAME} letters, digits and _.:/-"
        raise InvalidRequest(field, f"is {shorten(name)!r}; it must be {rule}")


def calls_in(output: str) -> list[tuple[str, object]]:
    """Reads calls that a caller wrote as {"name": ..., "arguments": ...}, alone or in a list."""
    with suppress(ValueError, RecursionError):
        value = parse_json(output)
        calls = value if isinstance(value, list) else [value]
        if all(isinstance(each, dict) and each.keys() == {"name", "arguments"} for each in calls):
            return [(str(each["name"]), each["arguments"]) for each in calls]
    return []


def _looks_like_a_call(prose: str, names: Iterable[str]) -> bool:
    """Whether a text is a call as another family writes it: after a tag, in JSON, or as Python."""
    name = f"(?:{'|'.join(map(re.escape, names))})"
    named = rf'"(?:name|tool|tool_name|function)"\s*:\s*"{name}"'
    not_a_schema = r'(?!\s*"(?:type"\s*:\s*"object|properties)")'
    arguments = r'"(?:arguments|parameters)"\s*:\s*\{' + not_a_schema
    return bool(
        re.search(rf"{_CALL_TAG}\s*(?:[\[{{]|{name})", prose)
        or re.search(rf"{named}\s*,\s*{arguments}", prose)
        or (re.search(arguments, prose) and re.search(rf"\}}\s*,\s*{named}\s*\}}", prose))
        or re.fullmatch(rf"{_CODE_MARKS}{name}\({_PYTHON_ARGUMENTS}\){_CODE_MARKS}", prose)
    )


def _verify_calls(text: str, calls: list[ReadCall], signatures: Mapping[str, Signature]) -> Verdict:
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


def _shifted(leaf: Leaf, offset: int) -> Leaf:
    return replace(leaf, start=leaf.start + offset, end=leaf.end + offset)


def _leaves(text: str, call: ReadCall) -> Iterator[Leaf]:
    """The values of a call's arguments, with their places in the text that the model wrote."""
    for key, start, end, is_json in call.spellings:
        pointer, spelled = "" if key is None else child_pointer("", key), text[start:end]
        if not is_json:
            yield Leaf(pointer, spelled, start, end)
            continue
        for leaf in leaves_of(spelled, parse_json(spelled)):
            yield replace(_shifted(leaf, start), path=pointer + leaf.path)
