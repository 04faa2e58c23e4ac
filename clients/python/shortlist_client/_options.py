"""The flat keyword options of a call, and the check that a value has its field's type.

A new field of the request becomes an option by itself, and needs only its line in Options.
"""

import datetime
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, SupportsFloat, TypedDict

from google.protobuf.descriptor import FieldDescriptor

from shortlist_client._errors import quotable
from shortlist_client._schema import NOT_UNICODE, is_unicode
from shortlist_client._task import Task
from shortlist_client._tools import Tool
from shortlist_client._verdicts import Key, Scorer
from shortlist_client.v1 import shortlist_pb2 as pb

Prompt = str | Sequence[Mapping[str, Any]] | pb.GenerateRequest
"""A user's message, a list of {"role", "content"}, or a request to add the options to."""
Example = Mapping[str, Any] | tuple[str, Any] | pb.Example
"""{"input": ..., "output": ...} or such a pair. An output that is no string is written as JSON."""


class ConstraintOptions(TypedDict, total=False):
    regex: str
    choices: Sequence[str] | Mapping[str, str]
    """The options, or a mapping from each option to what it means."""
    lark: str
    gbnf: str
    kbnf: str
    template: str
    slots: Mapping[str, str | Mapping[str, Any]]
    """A slot is "integer", "number", "text" or "verbatim", or one of {"regex": pattern},
    {"choices": [...]} and {"text": {"stop": [...]}}."""
    tools: Sequence[Tool]
    """With tools, `schema` is for an answer that makes no call."""
    tool_choice: str | Mapping[str, Any]
    """One of "auto", "required", "none", or the name of the one tool to call."""
    parallel_tool_calls: bool
    source: str
    model: str
    """Which of the server's models to use."""


class Options(ConstraintOptions, total=False):
    """Each option has the meaning of the proto's field of the same name."""

    system: str
    """A system message to put first."""
    raw: bool
    """Sends a string as it is, without the chat template."""
    continue_final_message: bool
    """The last message is the assistant's, and the answer continues it."""
    date: str | datetime.date
    """Today's date for the chat template. A string is YYYY-MM-DD."""
    template_arguments: Mapping[str, Any] | str
    """The chat template's other variables, such as `documents`, or their JSON."""
    describe: bool
    n: int
    max_tokens: int
    seed: int
    stop: str | Sequence[str]
    token_logprobs: bool
    top_logprobs: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float
    presence_penalty: float
    frequency_penalty: float
    mirostat: Mapping[str, float]
    checks: str | Sequence[str]
    reasoning: bool | int
    """True for the server's budget, or a number of tokens."""
    method: str
    """A selection method's short name, such as "vote"."""
    top: int
    prune: bool
    answer_path: str
    target_surprise: float
    expression: str
    distinct: bool
    fill: bool
    max_similarity: float
    judges: Mapping[str, str]
    """Yes-or-no questions about each answer, by name."""
    time_budget: float
    examples: Sequence[Example]
    shots: int
    ranker: Mapping[str, Any]
    """A fitted ranker, as a task file holds it."""
    sample_below: float
    partials: bool
    judge_model: str
    reranker: str
    encoder: str
    escalate: str | Mapping[str, Any]
    """A second model's name, or {"model": ..., "below": ...} to ask it below a confidence too."""


class CallOptions(Options, total=False):
    task: Task | None
    timeout: float | None
    prefix: str | None
    scorer: Scorer | None
    key: Key | None


class ExtractOptions(Options, total=False):
    prompt: Prompt
    """Instructions, or a conversation that each piece is to follow."""
    task: Task | None
    timeout: float | None
    prefix: str | None
    piece_tokens: int
    overlap_tokens: int
    on_progress: Callable[[int, int], object] | None
    """Is told how many pieces have been read, and how many there are."""


def type_problems(field: Any, value: object, place: str = "") -> Iterator[str]:
    """Describes each part of `value` that does not have the type of the proto's `field`.

    Protobuf's JSON parser is too lax: it reads `true` as 1, and `""` or `[]` as a message.
    """
    if field.message_type and field.message_type.GetOptions().map_entry:
        if not isinstance(value, Mapping):
            yield _wrong(place, "an object", value)
            return
        entry = field.message_type.fields_by_name
        for key, each in value.items():
            yield from _item_problems(entry["key"], key, f"{place} key")
            yield from _item_problems(entry["value"], each, f"{place}[{quotable(repr(key), 80)}]")
    elif not field.is_repeated:
        yield from _item_problems(field, value, place)
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from _item_problems(field, each, f"{place}[{index}]")
    else:
        yield _wrong(place, "a list", value)


def _item_problems(field: Any, value: object, place: str) -> Iterator[str]:
    match field.type:
        case FieldDescriptor.TYPE_MESSAGE:
            yield from _message_problems(field.message_type, value, place)
        case FieldDescriptor.TYPE_STRING:
            if not isinstance(value, str):
                yield _wrong(place, "a string", value)
            elif not is_unicode(value):
                yield _at(place, NOT_UNICODE)
        case FieldDescriptor.TYPE_BOOL:
            if not isinstance(value, bool):
                yield _wrong(place, "true or false", value)
        case FieldDescriptor.TYPE_ENUM:
            if isinstance(value, bool) or not isinstance(value, str | Integral):
                yield _wrong(place, "a name", value)
        case _:
            # The JSON mapping lets a number be quoted, and the parser refuses other strings.
            is_boolean = type(value).__name__ in ("bool", "bool_")  # NumPy's booleans too.
            if is_boolean or not isinstance(value, SupportsFloat | str):
                yield _wrong(place, "a number", value)
            elif isinstance(value, str) and not is_unicode(value):
                yield _at(place, NOT_UNICODE)


def _message_problems(message: Any, value: object, place: str) -> Iterator[str]:
    if not isinstance(value, Mapping):
        yield _wrong(place, "an object", value)
        return
    fields = {name: field for field in message.fields for name in (field.name, field.json_name)}
    for name, each in value.items():
        if name not in fields:
            known = ", ".join(message.fields_by_name) or "none"
            yield _at(place, f"has no field {quotable(repr(name), 80)}; there are {known}")
        elif each is not None:
            yield from type_problems(fields[name], each, f"{place}.{name}")


def _wrong(place: str, wanted: str, value: object) -> str:
    return _at(place, f"must be {wanted}, not {'null' if value is None else type(value).__name__}")


def _at(place: str, problem: str) -> str:
    return f"{place.lstrip('. ')} {problem}".lstrip()
