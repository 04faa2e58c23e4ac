"""Reads what the OpenAI routes' bodies have in common, as our requests."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from shortlist import limits
from shortlist.bounds import require_at_most
from shortlist.errors import InvalidRequest, shorten
from shortlist.http.defaults import Defaults
from shortlist.http.dialects import translate
from shortlist.http.encoding import decoded
from shortlist.http.fields import UNSUPPORTED, Body, give, take
from shortlist.pipeline.request import Request
from shortlist.types.request import Reasoning
from shortlist.wire.requests import read_generate
from shortlist_client import CallError, Options, build_request

_OURS = {*Options.__annotations__, "schema"}
_MOST_ITEMS = {
    **dict.fromkeys(("messages", "input"), limits.MAX_MESSAGES),
    **dict.fromkeys(("choices", "guided_choice"), limits.MAX_CHOICES),
    "prompt": limits.MAX_PROMPTS,
    "stop": limits.MAX_STOPS,
    "checks": limits.MAX_CHECKS,
    "tools": limits.MAX_TOOLS,
    "judges": limits.MAX_JUDGES,
    "examples": limits.MAX_EXAMPLES,
    "slots": limits.MAX_CONSTRAINT_RULES,
}


class Asked(NamedTuple):
    """What a route finds in its own fields."""

    prompts: list[str] | list[list[Body]]
    echo: Body | None = None
    """What its reply repeats of the request. Such a reply always has one answer."""


@dataclass(frozen=True)
class Completion:
    requests: tuple[Request, ...]
    """One for each prompt."""
    stream: bool
    stream_usage: bool
    keep: int | None
    """With `best_of`: how many of the best candidates to return."""
    only_valid: bool
    """Whether to return fewer than that, rather than one that is not ranked."""
    defaults: Body
    """Those of the operator's that it got."""
    echo: Body


def read_completion(
    data: bytes, encoding: str, take_own: Callable[[Body], Asked], defaults: Defaults
) -> Completion:
    """`take_own` takes the route's own fields out of the body."""
    given = _parse(decoded(data, encoding))
    body = {key: value for key, value in given.items() if value is not None}
    _require_few_items(body)
    stream = take(body, "stream", bool, False)
    options = take(body, "stream_options", dict, {})
    stream_usage = take(options, "include_usage", bool, False, within="stream_options.")
    prompts, echo = take_own(body)
    translate(body)
    total = take(body, "max_completion_tokens", int)
    give(body, "max_tokens", total, "max_completion_tokens")
    only_valid = "best_of" in body and not stream and echo is None
    applied = defaults.for_body(body)
    body |= applied
    usual = limits.DEFAULT_MAX_TOKENS
    if "max_tokens" in applied or body.get("max_tokens") == -1:
        usual = applied.get("max_tokens", sys.maxsize)
        del body["max_tokens"]
    keep = _take_best_of(body) or (None if echo is None else 1)
    for name in body.keys() - _OURS:
        raise InvalidRequest(shorten(name), UNSUPPORTED)
    requests = [replace(each, usual_max_tokens=usual) for each in _requests(prompts, body)]
    requests = [_with_reasoning_counted(each) if total else each for each in requests]
    return Completion(tuple(requests), stream, stream_usage, keep, only_valid, applied, echo or {})


def _requests(prompts: list[str] | list[list[Body]], options: Body) -> Iterator[Request]:
    size = 0
    for prompt in prompts:
        try:
            data = build_request(prompt, **options).SerializeToString()
        except CallError as error:
            raise InvalidRequest(error.field, error.message.partition(": ")[2]) from None
        yield read_generate(data)
        unit = "bytes or more, with the options counted for each prompt"
        require_at_most("request", size := size + len(data), limits.MAX_REQUEST_BYTES, unit)


def _with_reasoning_counted(request: Request) -> Request:
    """The answer gets what the reasoning leaves, and that is never less than a quarter."""
    if not (request.reasoning and request.max_tokens):
        return request
    budget = min(request.reasoning.max_tokens, request.max_tokens * 3 // 4)
    return replace(request, reasoning=Reasoning(budget) if budget else None, counts_reasoning=True)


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


def _take_best_of(body: Body) -> int | None:
    if (best_of := take(body, "best_of", int)) is None:
        return None
    keep: int = take(body, "n", int, 1)
    if not 1 <= keep <= best_of:
        raise InvalidRequest("best_of", f"is {best_of} and n is {keep}; it needs 1 <= n <= best_of")
    body["n"] = best_of
    if body.get("prune") or body.get("fill"):
        body.setdefault("top", keep)
    return keep
