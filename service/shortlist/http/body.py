"""Reads what the OpenAI routes' bodies have in common, as one of our requests."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from shortlist import limits
from shortlist.bounds import require_at_most
from shortlist.errors import InvalidRequest, shorten
from shortlist.http.encoding import decoded
from shortlist.pipeline.request import Request
from shortlist.wire.requests import read_generate
from shortlist_client import CallError, Options, build_request

Body = dict[str, Any]
Prompt = str | list[dict[str, str]]

_OURS = {*Options.__annotations__, "schema"}
_WITHOUT_EFFECT = {
    *("model", "user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "parallel_tool_calls", "prediction"),
}
_NEUTRAL: dict[str, list[object]] = {
    "echo": [False],
    "suffix": [""],
    "logit_bias": [{}],
    "tools": [[]],
    "functions": [[]],
    "tool_choice": ["none", "auto"],
    "function_call": ["none", "auto"],
    "modalities": [["text"]],
    "reasoning_effort": ["none"],
}
_MOST_ITEMS = {
    "messages": limits.MAX_MESSAGES,
    "stop": limits.MAX_STOPS,
    "checks": limits.MAX_CHECKS,
    "choices": limits.MAX_CHOICES,
    "judges": limits.MAX_JUDGES,
    "examples": limits.MAX_EXAMPLES,
    "slots": limits.MAX_CONSTRAINT_RULES,
}
UNSUPPORTED = "is not supported, and ignoring it would change the result"


@dataclass(frozen=True)
class Completion:
    request: Request
    stream: bool
    stream_usage: bool
    keep: int | None
    """With `best_of`: how many of the valid candidates to return."""


def read_completion(
    data: bytes, encoding: str, take_prompt: Callable[[Body], Prompt]
) -> Completion:
    """`take_prompt` takes the route's own fields out of the body."""
    given = _parse(decoded(data, encoding))
    body = {key: value for key, value in given.items() if value is not None}
    _require_few_items(body)
    stream = take(body, "stream", bool, False)
    stream_usage = _take_stream_usage(body)
    keep = _take_best_of(body, stream)
    prompt = take_prompt(body)
    _take_response_format(body)
    for name, value in body.items():
        if name not in _OURS | _WITHOUT_EFFECT and value not in _NEUTRAL.get(name, []):
            raise InvalidRequest(shorten(name), UNSUPPORTED)
    try:
        message = build_request(prompt, **{name: body[name] for name in body if name in _OURS})
    except CallError as error:
        raise InvalidRequest(error.field, error.message.partition(": ")[2]) from None
    return Completion(read_generate(message.SerializeToString()), stream, stream_usage, keep)


def _parse(data: bytes) -> Body:
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest("request", f"is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise InvalidRequest("request", "must be a JSON object")
    return body


def _require_few_items(body: Body) -> None:
    """Before the slow work of converting them. A slot's lists are up to three objects deep."""
    for name, limit in _MOST_ITEMS.items():
        if isinstance(body.get(name), list | dict):
            require_at_most(name, len(body[name]), limit, "items")
    match body.get("ranker"):
        case {"weights": dict(weights)}:
            require_at_most("ranker.weights", len(weights), limits.MAX_RANKER_WEIGHTS, "items")
    parts = [body.get("slots")]
    for _ in range(3):
        parts = [inner for part in parts if isinstance(part, dict) for inner in part.values()]
        for items in (part for part in parts if isinstance(part, list)):
            require_at_most("slots", len(items), limits.MAX_CHOICES, "items in one list")


def take(body: Body, name: str, kind: type, default: object = None) -> Any:
    if name in body and type(body[name]) is not kind:
        wanted = {bool: "true or false", int: "an integer", dict: "an object", list: "an array"}
        raise InvalidRequest(name, f"is {shorten(json.dumps(body[name]))}, not {wanted[kind]}")
    return body.pop(name, default)


def _take_stream_usage(body: Body) -> bool:
    options, name = take(body, "stream_options", dict, {}), "stream_options.include_usage"
    wish = options.get("include_usage")
    return wish is not None and bool(take({name: wish}, name, bool))


def _take_best_of(body: Body, stream: bool) -> int | None:
    if (best_of := take(body, "best_of", int)) is None:
        return None
    keep: int = take(body, "n", int, 1)
    if stream:
        raise InvalidRequest("best_of", "cannot be streamed: the best are known only at the end")
    if not 1 <= keep <= best_of:
        raise InvalidRequest("best_of", f"is {best_of} and n is {keep}; it needs 1 <= n <= best_of")
    body["n"] = best_of
    if body.get("prune") or body.get("fill"):
        body.setdefault("top", keep)
    return keep


def _take_response_format(body: Body) -> None:
    match take(body, "response_format", dict, {"type": "text"}):
        case {"type": "text"}:
            return
        case {"type": "json_object"}:
            schema = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            pass
        case _:
            problem = "must be of type text, json_object, or json_schema with a schema"
            raise InvalidRequest("response_format", problem)
    if body.setdefault("schema", schema) is not schema:
        raise InvalidRequest("response_format", "cannot be given beside `schema`")
