"""Turns the body of a call to one of the OpenAI routes into our requests."""

import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, cast

from shortlist import limits
from shortlist.api.http.dialects import drop_idle_sampling, finish_body, take_options
from shortlist.api.http.fields import Body, Fields, Prompt, Translation, checked, in_callers_names
from shortlist.api.http.prompts import take_input, take_messages, take_prompts
from shortlist.api.requests import read_generate
from shortlist.bounds import Range, require_at_most
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.request import Request
from shortlist.types.request import Reasoning
from shortlist_client import CallError, build_request

_SET_THEIR_OWN_POOL = ("best_of", "prune", "fill", "ranker")


@dataclass(frozen=True)
class Defaults:
    best_of: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    def for_body(self, body: Body) -> Body:
        """Those that apply to these flat options."""
        applied = {k: v for k, v in vars(self).items() if v is not None and k not in body}
        if str(body.get("method")).lower() == "exhaustive":  # It samples nothing.
            return {}
        is_greedy = (applied | body).get("temperature") == 0
        has_enough = type(n := body.get("n", 1)) is not int or n >= applied.get("best_of", 0)
        if is_greedy or has_enough or any(body.get(name) for name in _SET_THEIR_OWN_POOL):
            applied.pop("best_of", None)
        return applied


CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
_READERS: dict[str, Callable[[Fields, Translation], None]] = {
    CHAT: take_messages,
    COMPLETIONS: take_prompts,
    RESPONSES: take_input,
}
_MOST_ITEMS = {
    **dict.fromkeys(("messages", "input"), limits.MAX_MESSAGES),
    **dict.fromkeys(("choices", "guided_choice"), limits.MAX_CHOICES),
    "stop": limits.MAX_STOPS,
    "checks": limits.MAX_CHECKS,
    "tools": limits.MAX_TOOLS,
    "judges": limits.MAX_JUDGES,
    "examples": limits.MAX_EXAMPLES,
    "slots": limits.MAX_CONSTRAINT_RULES,
}
_PLACE_IN_A_LIST = re.compile(r"(\[\d+\][\w.\[\]]*) (.*)", re.DOTALL)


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
    warnings: tuple[str, ...]
    """About the fields that were ignored."""
    reasons_by_effort: bool
    echo: bool
    repeated: Body
    names: dict[str, str]
    namespaces: dict[str, tuple[str, str]]
    """These five are a Translation's."""

    def naming(self, place: int) -> AbstractContextManager[None]:
        """For running the request at this place: a refusal names the field that the caller sent."""
        return _naming(self.names, place, len(self.requests))


def read_completion(data: bytes, encoding: str, url: str, defaults: Defaults) -> Completion:
    translation, stream, stream_usage = _translate(url, _parse(decoded(data, encoding)))
    options, has_one_answer = translation.options, translation.repeated is not None
    only_valid = "best_of" in options and not stream and not has_one_answer
    applied = defaults.for_body(options)
    options |= applied
    usual = limits.DEFAULT_MAX_TOKENS
    if "max_tokens" in applied or options.get("max_tokens") == -1:
        usual = applied.get("max_tokens", sys.maxsize)
        del options["max_tokens"]
    keep = _take_best_of(translation) or (1 if has_one_answer else None)
    drop_idle_sampling(translation)
    requests = tuple(
        _within_shared_cap(replace(each, usual_max_tokens=usual), translation)
        for each in _requests(translation)
    )
    return Completion(
        requests=requests,
        stream=stream,
        stream_usage=stream_usage,
        keep=keep,
        only_valid=only_valid,
        defaults=applied,
        warnings=tuple(f"ignored {field}: it {why}" for field, why in translation.ignored.values()),
        reasons_by_effort=translation.reasons_by_effort,
        echo=translation.echo,
        repeated=translation.repeated or {},
        names=translation.names,
        namespaces=translation.namespaces,
    )


def flat_options(url: str, body: Body) -> tuple[str | list[Body], Body]:
    """The arguments of the client's `build_request`, for a line in OpenAI's batch format.

    Raises InvalidRequest. A route warns of what it ignores, and this cannot, so it refuses that.
    """
    if url not in _READERS:
        raise InvalidRequest("url", f"is {shorten(url)!r}; it must be one of {', '.join(_READERS)}")
    translation, _, _ = _translate(url, body)
    for field, why in translation.ignored.values():
        raise InvalidRequest(field, why)
    if translation.echo:
        raise InvalidRequest("echo", "is not supported in a batch")
    if translation.options.get("max_tokens") == -1:
        translation.drop("max_tokens")
    _take_best_of(translation)
    drop_idle_sampling(translation)
    prompt, *others = translation.prompts
    if others or _token_ids(prompt):
        raise InvalidRequest("prompt", "must be one string in a batch")
    next(_requests(translation))  # So that a fault is found here, and under the line's own name.
    return cast(str | list[Body], prompt), translation.options


def _translate(url: str, given: object) -> tuple[Translation, bool, bool]:
    """Also gives whether to stream, and whether a stream ends with the usage."""
    body = Fields(given)
    _require_few_items(body)
    translation = Translation(body.ignored)
    stream, of_stream = body.take("stream", bool, False), body.take_object("stream_options")
    stream_usage = of_stream.take("include_usage", bool, False)
    of_stream.finish(
        ("include_obfuscation", "continuous_usage_stats", "reasoning_summary_delivery")
    )
    translation.give("best_of", body.take("best_of", int), "best_of")
    _READERS[url](body, translation)
    require_at_most("prompt", len(translation.prompts), limits.MAX_PROMPTS, "items")
    take_options(body, translation)
    finish_body(body)
    if "source" in translation.options:
        translation.names["source"] = "source"
    return translation, stream, stream_usage


def _requests(translation: Translation) -> Iterator[Request]:
    """The proto has no token ids, and no `max_tokens` of 0. Those are put in afterwards."""
    options, size = translation.options, 0
    only_reads = options.get("max_tokens") == 0 and options.get("raw") is True
    for place, prompt in enumerate(translation.prompts):
        ids = _token_ids(prompt)
        with _naming(translation.names, place, len(translation.prompts)):
            data = _serialized(
                " " if ids else prompt, options | {"max_tokens": 1} if only_reads else options
            )
            request = read_generate(data)
            request = _with_token_ids(request, ids, options) if ids else request
            request = _without_answer(request) if only_reads else request
        lists_prompt = translation.echo and bool(ids or request.token_logprobs)
        yield replace(request, echo=lists_prompt or only_reads)
        unit = "bytes or more, with the options counted for each prompt"
        require_at_most("request", size := size + len(data), limits.MAX_REQUEST_BYTES, unit)


def _serialized(prompt: Any, options: Body) -> bytes:
    try:
        return build_request(prompt, **options).SerializeToString()
    except CallError as error:
        problem = error.message.removeprefix(f"{error.field}: ")
        if found := _PLACE_IN_A_LIST.fullmatch(problem):
            raise InvalidRequest(error.field + found[1], found[2]) from None
        raise InvalidRequest(error.field, problem) from None


def _with_token_ids(request: Request, ids: tuple[int, ...], options: Body) -> Request:
    if request.source and "source" not in options:
        raise InvalidRequest("prompt", "is token ids, which cannot be the source; give a `source`")
    return replace(request, prompt="", prompt_ids=ids)


def _without_answer(request: Request) -> Request:
    """Its empty candidates are not verified, so nothing may be asked of them."""
    if request.constraint or request.checks or request.judges or request.reasoning:
        raise InvalidRequest("max_tokens", "is 0, but a format, a check or reasoning needs tokens")
    return replace(request, max_tokens=0)


def _token_ids(prompt: Prompt) -> tuple[int, ...]:
    return (
        tuple(each for each in prompt if isinstance(each, int)) if isinstance(prompt, list) else ()
    )


def _naming(names: dict[str, str], place: int, prompts: int) -> AbstractContextManager[None]:
    return in_callers_names(names | {"prompt": f"prompt[{place}]"} if prompts > 1 else names)


def _within_shared_cap(request: Request, translation: Translation) -> Request:
    """Of a cap on reasoning and answer together, the answer keeps a quarter."""
    if not (request.reasoning and request.max_tokens and translation.counts_reasoning):
        return request
    budget = min(request.reasoning.max_tokens, request.max_tokens * 3 // 4)
    return replace(request, reasoning=Reasoning(budget) if budget else None, counts_reasoning=True)


def _parse(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest("request", f"is not JSON: {error}") from None


def _require_few_items(body: Fields) -> None:
    """Before the slow work of converting them. A slot's lists are up to three objects deep."""
    for name, limit in _MOST_ITEMS.items():
        if isinstance(items := body.peek(name), list | dict):
            require_at_most(name, len(items), limit, "items")
    match body.peek("ranker"):
        case {"weights": dict(weights)}:
            require_at_most("ranker.weights", len(weights), limits.MAX_RANKER_WEIGHTS, "items")
    parts = [body.peek("slots")]
    for _ in range(3):
        parts = [inner for part in parts if isinstance(part, dict) for inner in part.values()]
        for items in (part for part in parts if isinstance(part, list)):
            require_at_most("slots", len(items), limits.MAX_CHOICES, "items in one list")


def _take_best_of(translation: Translation) -> int | None:
    """Makes it our `n`, and gives the caller's."""
    options, names = translation.options, translation.names
    if (best_of := options.pop("best_of", None)) is None:
        return None
    field, own_n = names.get("best_of", "n"), names.get("n", "n")
    keep: int = checked(own_n, options.get("n", 1), int)
    for name, count in ((field, best_of), (own_n, keep)):
        Range(1, limits.MAX_N).require(name, count)
    if keep > best_of:
        raise InvalidRequest(field, f"is {best_of} and n is {keep}; it must be at least n")
    options["n"], names["n"] = best_of, field
    if (options.get("prune") or options.get("fill")) and "top" not in options:
        translation.give("top", keep, own_n)
    return keep


IDENTITY = "identity"
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_ZLIB_METHOD = 8


def too_large() -> InvalidRequest:
    return InvalidRequest("request", f"is over the limit of {MAX_REQUEST_BYTES} bytes")


def decoded(data: bytes, encoding: str) -> bytes:
    """Never inflates more than the limit."""
    if encoding == IDENTITY:
        return data
    if (bits := _WINDOW_BITS.get(encoding)) is None:
        problem = f"has the Content-Encoding {shorten(encoding)!r}; it may be gzip or deflate"
        raise InvalidRequest("request", problem)
    if encoding == "deflate" and data and data[0] & 0xF != _ZLIB_METHOD:
        bits = -bits  # Some clients leave out the header.
    inflater = zlib.decompressobj(bits)
    try:
        plain = inflater.decompress(data, MAX_REQUEST_BYTES + 1)
    except zlib.error as error:
        raise InvalidRequest("request", f"is labelled {encoding}, and is not: {error}") from None
    if len(plain) > MAX_REQUEST_BYTES:
        raise too_large()
    if not inflater.eof or inflater.unused_data:
        raise InvalidRequest("request", f"is not one whole {encoding} stream")
    return plain
