"""Shortlist's flat options: collects them from a body, and reads them into Requests.

An HTTP caller never sees the proto, so this module also renames the field in an error to the one
that the caller sent.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from shortlist.api import requests
from shortlist.api.http.fields import Body, Ignored
from shortlist.api.requests import PackedExamples, checked, read_constraint, read_value
from shortlist.constraints.kinds import KINDS
from shortlist.errors import InvalidRequest
from shortlist.request import Request
from shortlist_client._schema import document_of, text_of
from shortlist_client.v1 import shortlist_pb2 as pb

Prompt = str | tuple[int, ...] | list[Body]
"""Text, token ids, or messages."""

_FORMATS = {*KINDS, "schema", "tools"} - {"json_schema"}
_GROUPS = dict.fromkeys(pb.Sampling.DESCRIPTOR.fields_by_name, "sampling")
_GROUPS |= dict.fromkeys(pb.Selection.DESCRIPTOR.fields_by_name, "selection")
"""The field of Request that holds each grouped option, such as "sampling" for "top_k"."""
_PLAIN = {
    name
    for message in (pb.GenerateRequest, pb.Chat, pb.Constraint)
    for name in requests.declared_types(Request).keys() & message.DESCRIPTOR.fields_by_name
} - {"sampling", "selection", "constraint", "tools"}
"""The options that are fields of Request. A field that the proto lacks is not the caller's."""
OPTIONS = sorted({*_PLAIN, *_GROUPS, *_FORMATS, "slots"} - {"tools"})
"""The flat options that every route takes as they are. Prompts and tools have their own readers."""

_FLAT_NAMES = {
    **dict.fromkeys(("text", "prompt_ids"), "prompt"),
    **dict.fromkeys(("constraint.json_schema", "constraint.tools.answer_schema"), "schema"),
    **dict.fromkeys(("constraint.choices.options", "constraint.choices.descriptions"), "choices"),
    "constraint.tools.tools": "tools",
    "constraint.template.format": "template",
    "constraint.template.slots": "slots",
    "reasoning.max_tokens": "reasoning",
}
"""Flat names by path in the proto. For any other path, the flat name is the path less its group."""
_GROUP = re.compile(r"^(chat|sampling|selection|constraint)\.")


@dataclass
class Translation:
    """A body's meaning as prompts and flat options. The dialects' readers fill it in."""

    ignored: Ignored
    prompts: list[Prompt] = field(default_factory=list)
    options: Body = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """The caller's field for each flat option, or for a path inside one."""
    namespaces: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each tool that came in a namespace: the namespace, and the tool's name within it."""
    counts_reasoning: bool = False
    """Whether `max_tokens` covers the reasoning and the answer together."""
    echo: bool = False
    stream: bool = False
    stream_usage: bool = False
    """Whether a stream ends with a chunk that gives the usage."""
    repeated: Body = field(default_factory=dict)
    """The fields of the request that a reply on the Responses route repeats."""

    def give(self, option: str, value: object, field: str) -> None:
        """Sets a flat option from the caller's `field`, unless `value` is None."""
        if value is None:
            return
        if option in self.options and self.options[option] != value:
            raise InvalidRequest(field, f"differs from `{self.names[option]}`; give one of them")
        for other in sorted(_FORMATS) if option in _FORMATS else ():
            if other in self.options and other != option and {other, option} != {"schema", "tools"}:
                problem = f"cannot go with `{self.names[other]}`: an answer has one format"
                raise InvalidRequest(field, problem)
        self.options[option] = value
        self.names.setdefault(option, field)

    def drop(self, *options: str) -> None:
        for option in options:
            self.options.pop(option, None)


def read_prompt(prompt: Prompt, options: Body) -> dict[str, Any]:
    """Returns the arguments of Request that hold one prompt."""
    system = options.get("system")
    read_value(str, options.get("system", ""), "system")
    if isinstance(prompt, str):
        read_value(str, prompt, "prompt")
    if not options.get("raw"):
        first = [] if system is None else [{"role": "system", "content": system}]
        rest = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return {"prompt": requests.read_messages([*first, *rest])}
    if system is not None:
        raise InvalidRequest("system", "needs a chat, and the prompt is raw")
    if options.get("continue_final_message"):
        problem = "needs a chat: a raw prompt is always continued"
        raise InvalidRequest("continue_final_message", problem)
    for name in filter(options.get, ("date", "template_arguments")):
        raise InvalidRequest(name, "needs a chat: a raw prompt has no chat template")
    return {"prompt": prompt} if isinstance(prompt, str) else {"prompt": "", "prompt_ids": prompt}


def read_options(options: Body) -> dict[str, Any]:
    """Returns the other arguments of Request, which all of a body's prompts share."""
    given = {name: value for name, value in options.items() if name in _PLAIN}
    for name in filter(_GROUPS.__contains__, options):
        given.setdefault(_GROUPS[name], {})[name] = options[name]
    if isinstance(given.get("checks"), str):
        given["checks"] = [given["checks"]]
    if isinstance(given.get("escalate"), str):
        given["escalate"] = {"model": given["escalate"]}
    if "template_arguments" in given:
        given["template_arguments"] = _json_text(given["template_arguments"], "template_arguments")
    if (reasoning := given.pop("reasoning", False)) is not False:
        if not isinstance(reasoning, int):
            raise InvalidRequest("reasoning", "must be true, false or a whole number of tokens")
        given["reasoning"] = {} if reasoning is True else {"max_tokens": reasoning}
    if "slots" in options and "template" not in options:
        raise InvalidRequest("slots", "needs a template")
    format = _constraint(options)
    if not format and given.pop("describe", False) is not False:
        raise InvalidRequest("describe", "needs a constraint")
    read = {"tools" if "tools" in options else "constraint": format}
    if examples := checked("examples", given.pop("examples", []), list):
        pairs = (_example(each, f"examples[{place}]") for place, each in enumerate(examples))
        read["examples"] = PackedExamples.of(pb.GenerateRequest(examples=pairs))
    return requests.read_fields(Request, given) | read


def _constraint(options: Body) -> Any:
    """Spells out the shorthands, which gives the constraint as the proto has it."""
    match options:
        case {"tools": tools, "tool_choice": choice, "parallel_tool_calls": is_parallel}:
            listed = [
                tool | {"parameters": _schema_text(tool["parameters"], f"tools[{at}].parameters")}
                for at, tool in enumerate(tools)
            ]
            given = {"tools": listed, "required": choice == "required", "parallel": is_parallel}
            schema = _schema_text(None if given["required"] else options.get("schema"), "schema")
            return read_constraint("tools", given | {"answer_schema": schema})
        case {"schema": schema}:
            return read_constraint("json_schema", _schema_text(schema, "schema"))
        case {"choices": choices}:
            return read_constraint("choices", _choices(choices))
        case {"template": text}:
            slots = checked("slots", options.get("slots", {}), dict).items()
            given = {"format": text, "slots": {name: _slot(slot) for name, slot in slots}}
            return read_constraint("template", given)
    return next((read_constraint(kind, options[kind]) for kind in options.keys() & _FORMATS), None)


def _choices(given: object) -> Body:
    """Takes a list of options, or an object that maps each option to a description or null."""
    if not isinstance(given, dict):
        return {"options": given}
    descriptions = {option: text for option, text in given.items() if text is not None}
    return {"options": [*given], "descriptions": descriptions}


def _slot(given: object) -> object:
    match given:
        case str():
            return {given: {}}
        case {"choices": {"options": list()} | None}:
            pass
        case {"choices": choices, **others}:
            return {"choices": _choices(choices), **others}
    return given


def _schema_text(schema: object, path: str) -> str:
    """A schema may be given as JSON or as the text of JSON. None gives an empty text."""
    if isinstance(schema, str | None):
        return schema or ""
    try:
        return text_of(document_of(schema))  # Drops the NaN and infinities that Python writes.
    except UnicodeError as error:
        raise InvalidRequest(path, str(error)) from None
    except RecursionError:
        raise InvalidRequest(path, "is nested too deeply") from None


def _json_text(value: object, path: str) -> str:
    """A value may be given as JSON or as the text of JSON."""
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise InvalidRequest(path, "is nested too deeply") from None


def _example(given: object, path: str) -> pb.Example:
    match given:
        case [str(input), output] | {"input": str(input), "output": output}:
            try:
                return pb.Example(input=input, output=_json_text(output, path))
            except ValueError as error:  # A lone surrogate.
                raise InvalidRequest(path, f"cannot be written as text: {error}") from None
    raise InvalidRequest(path, "must have an `input`, which is a string, and an `output`")


@contextmanager
def in_callers_names(names: Mapping[str, str]) -> Iterator[None]:
    """Renames an InvalidRequest's field from its path in the proto to the caller's own name."""
    try:
        yield
    except InvalidRequest as error:
        path = "chat.messages" if error.field == "chat" else error.field
        flat = _GROUP.sub("", _renamed(path, _FLAT_NAMES))
        raise type(error)(_renamed(flat, names), error.problem) from None


def _renamed(path: str, names: Mapping[str, str]) -> str:
    """Replaces the longest prefix of the path that is in `names`."""
    ends = [step.start() for step in re.finditer(r"[.\[]|\Z", path)]
    return next((names[path[:end]] + path[end:] for end in ends[::-1] if path[:end] in names), path)
