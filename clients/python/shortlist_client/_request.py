"""Builds a request from flat keyword options."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, NoReturn, Unpack

import grpc
from google.protobuf import json_format

from shortlist_client._errors import CallError
from shortlist_client._examples import add_example
from shortlist_client._messages import plain_message
from shortlist_client._options import ConstraintOptions, Options
from shortlist_client._schema import Schema, document_of, text_of
from shortlist_client._task import Task, on_task, read_task
from shortlist_client._tools import choose, names_of, tool_fields
from shortlist_client._values import NOT_UNICODE, is_unicode, problems, quotable
from shortlist_client.v1 import shortlist_pb2 as pb

Prompt = str | Sequence[Mapping[str, Any]] | pb.GenerateRequest
"""A user's message, a list of {"role", "content"}, or a request to add the options to."""

_CONSTRAINTS = ("schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "tools")
_SCHEMA_ERRORS = (TypeError, ValueError, RuntimeError, NameError, ImportError)
_PATHS = {
    **{name: name for name in ("n", "max_tokens", "seed", "stop", "source", "checks")},
    **{name: name for name in ("token_logprobs", "top_logprobs", "reasoning", "shots")},
    **{name: name for name in ("judges", "time_budget")},
    **{name: f"sampling.{name}" for name in pb.Sampling.DESCRIPTOR.fields_by_name},
    **{name: f"selection.{name}" for name in pb.Selection.DESCRIPTOR.fields_by_name},
    **{name: f"constraint.{name}" for name in ("regex", "lark", "gbnf", "kbnf", "describe")},
    "continue_final_message": "chat.continue_final_message",
    "schema": "constraint.json_schema",
    "choices": "constraint.choices.options",
    "template": "constraint.template.format",
    "slots": "constraint.template.slots",
}


def build_request(
    prompt: Prompt,
    *,
    schema: Schema | None = None,
    task: Task | None = None,
    **options: Unpack[Options],
) -> pb.GenerateRequest:
    """An option that is None is left out. One that cannot be sent raises CallError.

    `task` is a file from `shortlist fit`, whose options hold unless they are given here.
    """
    given = {
        key: value for key, value in {"schema": schema, **options}.items() if value is not None
    }
    request = pb.GenerateRequest()
    _set_prompt(request, prompt, given.pop("system", None), given.pop("raw", False))
    if (tools := _take_tools(given)).tools:
        given["tools"] = True
    if len(kinds := [name for name in _CONSTRAINTS if name in given]) > 1:
        refuse("constraint", f"takes one kind, not {' and '.join(kinds)}")
    if task is not None:
        request = on_task(_task(task), request)
        if kinds:
            request.constraint.ClearField("kind")
        if given.get("reasoning") is False:
            request.ClearField("reasoning")
    if given.pop("tools", None):
        request.constraint.tools.CopyFrom(tools)
    if "slots" in given and "template" not in given:
        refuse("slots", "needs a template")
    if not (kinds or request.HasField("constraint")) and given.pop("describe", False) is not False:
        refuse("describe", "needs a constraint")
    if not request.HasField("chat") and given.pop("continue_final_message", False) is not False:
        refuse("continue_final_message", "needs a chat: a raw prompt is always continued")
    if "examples" in given:
        _set_examples(request, given.pop("examples"))
    for name, value in given.items():
        if name not in _PATHS:
            refuse(name, "is not an option")
        if name == "ranker":
            request.selection.ClearField("ranker")
        if name == "choices" and isinstance(value, Mapping):
            _set(request, "constraint.choices", _choices(value))
        elif not (name == "reasoning" and value is False):
            _set(request, _PATHS[name], _in_full(name, value))
    return request


def check_request(
    schema: Schema | None, **options: Unpack[ConstraintOptions]
) -> pb.CheckConstraintRequest:
    constraint = build_request("", schema=schema, **options).constraint
    return pb.CheckConstraintRequest(constraint=constraint, source=options.get("source"))


def rank_request(request: pb.GenerateRequest, texts: Iterable[str]) -> pb.RankRequest:
    ranking = pb.RankRequest(request=request)
    is_list = isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Mapping)
    _set(ranking, "texts", list(texts) if is_list else texts)
    return ranking


def _set_prompt(request: pb.GenerateRequest, prompt: object, system: object, raw: object) -> None:
    if not isinstance(raw, bool):
        refuse("raw", "must be true or false")
    if not isinstance(system, str | None):
        refuse("system", "must be a string")
    if system and not is_unicode(system):
        refuse("system", NOT_UNICODE)
    if isinstance(prompt, pb.GenerateRequest):
        if raw or system is not None:
            refuse("prompt", "is a whole request, so `raw` and `system` do not apply")
        request.CopyFrom(prompt)
    elif raw:
        if system is not None:
            refuse("system", "needs a chat, and the prompt is raw")
        _set(request, "text", prompt)
    elif isinstance(prompt, Sequence):
        first = [] if system is None else [{"role": "system", "content": system}]
        rest = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        _set_messages(request, [*first, *rest])
    else:
        refuse("prompt", "must be a string or a list of messages")


def _set_messages(request: pb.GenerateRequest, messages: Sequence[object]) -> None:
    plain = []
    for place, message in enumerate(messages):
        try:
            plain.append(plain_message(message))
        except ValueError as error:
            refuse("chat.messages", f"[{place}].content {error}")
    _set(request, "chat.messages", plain)


def _take_tools(given: dict[str, Any]) -> pb.Tools:
    """Unless none may be called, it takes the schema too."""
    request, listed = pb.GenerateRequest(), given.pop("tools", [])
    if not isinstance(listed, list | tuple):
        refuse("tools", f"must be a list, not {type(listed).__name__}")
    fields = []
    for place, (tool, name) in enumerate(zip(listed, names_of(listed), strict=True)):
        try:
            fields.append(tool_fields(tool, name))
        except _SCHEMA_ERRORS as error:
            refuse(f"tools[{place}]", str(error))
    _set(request, "constraint.tools.tools", fields)
    if not isinstance(parallel := given.pop("parallel_tool_calls", False), bool):
        refuse("parallel_tool_calls", "must be true or false")
    tools = request.constraint.tools
    tools.parallel = parallel
    try:
        choose(tools, choice := given.pop("tool_choice", "auto"))
    except ValueError as error:
        refuse("tool_choice", str(error))
    if tools.required and not tools.tools:
        refuse("tool_choice", f"is {choice}, but there are no tools")
    if tools.tools and (schema := given.pop("schema", None)) is not None and not tools.required:
        _set(request, "constraint.tools.answer_schema", _in_full("schema", schema))
    return tools


def _task(path: Task) -> pb.GenerateRequest:
    try:
        return read_task(path)
    except (ValueError, TypeError) as error:
        refuse("task", str(error))


def _set_examples(request: pb.GenerateRequest, examples: object) -> None:
    if isinstance(examples, str) or not isinstance(examples, Sequence):
        refuse("examples", f"must be a list, not {type(examples).__name__}")
    request.ClearField("examples")
    for place, example in enumerate(examples):
        try:
            add_example(request, example)
        except (TypeError, ValueError, RecursionError, ImportError) as error:
            refuse(f"examples[{place}]", str(error))


def _in_full(name: str, value: Any) -> object:
    """Spells an option's shorthand as the contract's JSON mapping does."""
    match name, value:
        case "schema", _ if not isinstance(value, str):
            return _schema_text(value)
        case "stop" | "checks", str():
            return [value]
        case "reasoning", int():
            return {} if value is True else {"max_tokens": value}
        case "reasoning", _ if not isinstance(value, Mapping):
            refuse(name, "must be true, false or a whole number of tokens")
        case "method", str():
            full = f"SELECTION_METHOD_{value.upper().replace('-', '_')}"
            if full not in (names := pb.SelectionMethod.keys()):
                known = ", ".join(n.removeprefix("SELECTION_METHOD_").lower() for n in names[1:])
                refuse("selection.method", f"is {value[:80]!r}; it must be one of {known}")
            return full
        case "slots", Mapping():
            return {key: _slot(slot) for key, slot in value.items()}
    return value


def _schema_text(schema: object) -> str:
    try:
        return text_of(document_of(schema))
    except UnicodeError as error:
        refuse(_PATHS["schema"], str(error))
    except _SCHEMA_ERRORS as error:
        refuse(_PATHS["schema"], f"is neither JSON nor a type that Pydantic takes: {error}")


def _slot(slot: object) -> object:
    match slot:
        case str():
            return {slot: {}}
        case {"choices": [*options], **others}:
            return {"choices": {"options": options}, **others}
        case {"choices": {**described}, **others} if not isinstance(
            described.get("options"), list | tuple
        ):
            return {"choices": _choices(described), **others}
    return slot


def _choices(described: Mapping[Any, Any]) -> dict[str, object]:
    meanings = {option: text for option, text in described.items() if text is not None}
    return {"options": list(described), "descriptions": meanings}


def _set(request: pb.GenerateRequest | pb.RankRequest, path: str, value: Any) -> None:
    *parents, name = keys = path.split(".")
    message = reduce(getattr, parents, request)
    for problem in problems(message.DESCRIPTOR.fields_by_name[name], value):
        refuse(path, problem)
    for key in reversed(keys):
        value = {key: value}
    try:
        json_format.ParseDict(value, request)
    except (
        json_format.ParseError,
        TypeError,
        ValueError,
        ArithmeticError,
        RecursionError,
    ) as error:
        cause = str(error).rpartition(" field: ")[2].partition("\n")[0].rstrip(".")
        refuse(path, cause)


def refuse(field: str, problem: str) -> NoReturn:
    field, problem = quotable(field), quotable(problem, 400)
    raise CallError(grpc.StatusCode.INVALID_ARGUMENT, f"{field}: {problem}", field)
