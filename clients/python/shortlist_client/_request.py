"""Builds a request from a prompt and flat keyword options."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from enum import Enum
from functools import reduce
from typing import Any, Unpack

from google.protobuf import json_format
from google.protobuf.message import Message

from shortlist_client._errors import quotable, refuse
from shortlist_client._options import ConstraintOptions, Options, Prompt, type_problems
from shortlist_client._schema import NOT_UNICODE, Schema, document_of, is_unicode, text_of
from shortlist_client._task import Task, merged_with_task, read_task
from shortlist_client._tools import apply_tool_choice, names_of, tool_fields, unwrapped
from shortlist_client.v1 import shortlist_pb2 as pb

_CONSTRAINTS = ("schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "tools")
_SCHEMA_ERRORS = (TypeError, ValueError, RuntimeError, NameError, ImportError)
_VALUE_ERRORS = (json_format.ParseError, TypeError, ValueError, ArithmeticError, RecursionError)
_IGNORED_MESSAGE_KEYS = ("annotations", "parsed")
_IGNORED_IF_NULL = ("audio", "function_call")
_NOT_FLAT = ("text", "chat", "messages", "sampling", "constraint", "selection")
_PATHS = {
    **{name: name for name in pb.GenerateRequest.DESCRIPTOR.fields_by_name},
    **{name: f"chat.{name}" for name in pb.Chat.DESCRIPTOR.fields_by_name},
    **{name: f"sampling.{name}" for name in pb.Sampling.DESCRIPTOR.fields_by_name},
    **{name: f"selection.{name}" for name in pb.Selection.DESCRIPTOR.fields_by_name},
    **{name: f"constraint.{name}" for name in ("regex", "lark", "gbnf", "kbnf", "describe")},
    "schema": "constraint.json_schema",
    "choices": "constraint.choices.options",
    "template": "constraint.template.format",
    "slots": "constraint.template.slots",
}
"""The field of the request that each option sets."""


def build_request(
    prompt: Prompt,
    *,
    schema: Schema = None,
    task: Task | None = None,
    **options: Unpack[Options],
) -> pb.GenerateRequest:
    """Builds the request for a call. An option that is None is left out.

    `task` is a file from `shortlist fit`, whose options hold unless they are given here.
    An option that cannot be sent raises CallError.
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
        try:
            request = merged_with_task(read_task(task), request)
        except (ValueError, TypeError) as error:
            refuse("task", str(error))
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
    for name in () if request.HasField("chat") else ("date", "template_arguments"):
        if given.pop(name, None):
            refuse(name, "needs a chat: a raw prompt has no chat template")
    if "examples" in given:
        _set_examples(request, given.pop("examples"))
    for name, value in given.items():
        if name not in _PATHS or name in _NOT_FLAT:
            refuse(name, "is not an option")
        if name == "ranker":
            request.selection.ClearField("ranker")
        if name == "choices" and isinstance(value, Mapping):
            set_field(request, "constraint.choices", _choices(value))
        elif not (name == "reasoning" and value is False):
            set_field(request, _PATHS[name], _in_full(name, value))
    return request


def check_request(
    schema: Schema, **options: Unpack[ConstraintOptions]
) -> pb.CheckConstraintRequest:
    built, source = build_request("", schema=schema, **options), options.get("source")
    return pb.CheckConstraintRequest(constraint=built.constraint, source=source, model=built.model)


def rank_request(request: pb.GenerateRequest, texts: Iterable[str]) -> pb.RankRequest:
    set_texts(ranking := pb.RankRequest(request=request), texts)
    return ranking


def info_request(model: str | None) -> pb.GetServerInfoRequest:
    set_field(request := pb.GetServerInfoRequest(), "model", "" if model is None else model)
    return request


def set_texts(request: Message, texts: Iterable[str]) -> None:
    is_list = isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Mapping)
    set_field(request, "texts", list(texts) if is_list else texts)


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
        set_field(request, "text", prompt)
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
            plain.append(_plain_message(message))
        except ValueError as error:
            refuse("chat.messages", f"[{place}].content {error}")
    set_field(request, "chat.messages", plain)


def _plain_message(message: object) -> object:
    """Reshapes a message of OpenAI's for the proto. Raises ValueError for a non-text part."""
    if not isinstance(message, Mapping):
        return message
    plain = {
        key: value
        for key, value in message.items()
        if key not in _IGNORED_MESSAGE_KEYS and not (key in _IGNORED_IF_NULL and value is None)
    }
    if plain.get("role") == "developer":
        plain["role"] = "system"
    if (reasoning := plain.pop("reasoning_content", None)) and not plain.get("reasoning"):
        plain["reasoning"] = reasoning
    if (refusal := plain.pop("refusal", None)) and plain.get("content") in (None, ""):
        plain["content"] = refusal
    if isinstance(parts := plain.get("content"), list | tuple) and parts:
        plain["content"] = "\n".join(map(_text_of, parts))
    if isinstance(calls := plain.get("tool_calls"), list | tuple):
        plain["tool_calls"] = [*map(_plain_call, calls)]
    return plain


def _text_of(part: object) -> str:
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": str(text)}:
            return text
        case {"type": "refusal", "refusal": str(text)}:
            return text
        case {"type": str(kind)} if not kind.endswith("text"):
            raise ValueError(f"has a part of type {quotable(kind, 80)}; only text is supported")
    raise ValueError('must be a string, or parts such as {"type": "text", "text": "..."}')


def _plain_call(call: object) -> object:
    """Unwraps a call of OpenAI's, and writes its arguments as JSON if they are a mapping."""
    if not isinstance(call, Mapping) or call.get("type", "function") != "function":
        return call
    function = unwrapped(call)
    arguments = function.get("arguments")
    text = json.dumps(arguments, default=str) if isinstance(arguments, Mapping) else arguments
    return {"id": call.get("id"), "name": function.get("name"), "arguments": text}


def _take_tools(given: dict[str, Any]) -> pb.Tools:
    """Removes the options about tools from `given`, and the schema too if any may be called."""
    request, listed = pb.GenerateRequest(), given.pop("tools", [])
    if not isinstance(listed, list | tuple):
        refuse("tools", f"must be a list, not {type(listed).__name__}")
    fields = []
    for place, (tool, name) in enumerate(zip(listed, names_of(listed), strict=True)):
        try:
            fields.append(tool_fields(tool, name))
        except _SCHEMA_ERRORS as error:
            refuse(f"tools[{place}]", str(error))
    set_field(request, "constraint.tools.tools", fields)
    if not isinstance(parallel := given.pop("parallel_tool_calls", False), bool):
        refuse("parallel_tool_calls", "must be true or false")
    tools = request.constraint.tools
    tools.parallel = parallel
    try:
        apply_tool_choice(tools, choice := given.pop("tool_choice", "auto"))
    except ValueError as error:
        refuse("tool_choice", str(error))
    if tools.required and not tools.tools:
        refuse("tool_choice", f"is {choice}, but there are no tools")
    if tools.tools and (schema := given.pop("schema", None)) is not None and not tools.required:
        set_field(request, "constraint.tools.answer_schema", _in_full("schema", schema))
    return tools


def _set_examples(request: pb.GenerateRequest, examples: object) -> None:
    if isinstance(examples, str) or not isinstance(examples, Sequence):
        refuse("examples", f"must be a list, not {type(examples).__name__}")
    request.ClearField("examples")
    for place, example in enumerate(examples):
        try:
            _add_example(request, example)
        except (TypeError, ValueError, RecursionError, ImportError) as error:
            refuse(f"examples[{place}]", str(error))


def _add_example(request: pb.GenerateRequest, example: object) -> None:
    match example:
        case [str(input), output] | {"input": str(input), "output": output}:
            output = output.value if isinstance(output, Enum) else output
            text = output if isinstance(output, str) else _encode_json(output)
            request.examples.add(input=input, output=text)
        case pb.Example():
            request.examples.append(example)
        case _:
            raise ValueError("must have an `input`, which is a string, and an `output`")


def _jsonable(value: object) -> object:
    from shortlist_client._pydantic import jsonable

    return jsonable(value)


_encode_json = json.JSONEncoder(ensure_ascii=False, default=_jsonable).encode


def _in_full(name: str, value: Any) -> object:
    """Spells an option's shorthand as protobuf's JSON mapping does."""
    match name, value:
        case "schema", _ if not isinstance(value, str):
            return _schema_text(value)
        case "date", date():
            return date.isoformat(value)  # A datetime gives only its day.
        case "template_arguments", Mapping():
            try:
                return _encode_json(dict(value))
            except (TypeError, ValueError, RecursionError, ImportError) as error:
                refuse(_PATHS[name], f"is not JSON: {error}")
        case "template_arguments", _ if not isinstance(value, str):
            refuse(_PATHS[name], f"must be an object, not {type(value).__name__}")
        case "stop" | "checks", str():
            return [value]
        case "escalate", str() if value:
            return {"model": value}
        case "escalate", _ if not isinstance(value, Mapping):
            refuse(name, 'must be a model\'s name, or {"model": ..., "below": ...}')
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


def set_field(request: Message, path: str, value: Any) -> None:
    *parents, name = keys = path.split(".")
    message = reduce(getattr, parents, request)
    for problem in type_problems(message.DESCRIPTOR.fields_by_name[name], value):
        refuse(path, problem)
    for key in reversed(keys):
        value = {key: value}
    try:
        json_format.ParseDict(value, request)
    except _VALUE_ERRORS as error:
        cause = str(error).rpartition(" field: ")[2].partition("\n")[0].rstrip(".")
        refuse(path, cause)
