"""Reads the body of a call to one of OpenAI's routes into validated Requests, one per prompt."""

import json
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from shortlist import limits
from shortlist.api.http.dialects import drop_idle_sampling, finish_body, take_options
from shortlist.api.http.fields import Body, Fields
from shortlist.api.http.options import Translation, in_callers_names, read_options, read_prompt
from shortlist.api.http.prompts import take_input, take_messages, take_prompts
from shortlist.api.requests import checked
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import Range, require_at_most
from shortlist.request import Reasoning, Request
from shortlist.scoring.select import method_of
from shortlist.validation import validated

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
IDENTITY = "identity"

_PROMPT_READERS = {CHAT: take_messages, COMPLETIONS: take_prompts, RESPONSES: take_input}
_MAX_ITEMS = {
    **dict.fromkeys(("messages", "input"), limits.MAX_MESSAGES),
    "guided_choice": limits.MAX_CHOICES,
    "stop": limits.MAX_STOPS,
    "tools": limits.MAX_TOOLS,
    "examples": limits.MAX_EXAMPLES,
}
"""The limits on the lists that are translated item by item, which is slow for a long list."""
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_ZLIB_METHOD = 8


@dataclass(frozen=True)
class Defaults:
    """The operator's values for options that a request leaves out."""

    best_of: int | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    def applying_to(self, options: Body) -> Body:
        applied = {k: v for k, v in vars(self).items() if v is not None and k not in options}
        if str(options.get("method")).lower() == "exhaustive":  # It samples only the reasoning.
            return {
                k: v for k, v in applied.items() if k == "temperature" and options.get("reasoning")
            }
        is_greedy = (applied | options).get("temperature") == 0
        has_enough = type(n := options.get("n", 1)) is not int or n >= applied.get("best_of", 0)
        sizes_own_pool = any(options.get(name) for name in ("best_of", "prune", "fill", "ranker"))
        if is_greedy or has_enough or sizes_own_pool:
            applied.pop("best_of", None)
        return applied


@dataclass(frozen=True)
class Completion:
    """A body that has been read: the requests to run, and how to reply."""

    requests: tuple[Request, ...]
    translation: Translation
    """How the body was read, without the prompts and options that `requests` now holds."""
    keep: int | None
    """How many of the best candidates to return. None is all of them."""
    only_valid: bool
    """Whether to return fewer than `keep` candidates rather than an unranked one."""
    defaults: Body
    """The operator's defaults that applied."""

    def for_model(self, name: str) -> "Completion":
        return replace(self, requests=tuple(replace(each, model=name) for each in self.requests))

    def naming(self, place: int) -> AbstractContextManager[None]:
        """Wraps the work on one request, so that an error names the field that the caller sent."""
        return _naming(self.translation.names, place, len(self.requests))


def parse_body(data: bytes, encoding: str) -> object:
    try:
        return json.loads(_inflated(data, encoding))
    except (ValueError, RecursionError) as error:
        raise InvalidRequest("request", f"is not JSON: {error}") from None


def read_completion(data: bytes, encoding: str, url: str, defaults: Defaults) -> Completion:
    translation = _translate(url, parse_body(data, encoding))
    options, has_one_answer = translation.options, url == RESPONSES
    only_valid = "best_of" in options and not translation.stream and not has_one_answer
    applied = defaults.applying_to(options)
    options |= applied
    keep = _take_best_of(translation)
    drop_idle_sampling(translation)
    requests = tuple(_requests(translation))
    if has_one_answer or (requests[0].is_plain and not _asks_for_every_option(requests[0])):
        keep = keep or 1
    rest = replace(translation, prompts=[], options={})
    return Completion(requests, rest, keep, only_valid, applied)


def flat_options(url: str, body: Body) -> tuple[str | list[Body], Body]:
    """Translates a line in OpenAI's batch format into arguments for the client's `build_request`.

    Raises InvalidRequest. A batch cannot warn, so a field that a route would ignore is refused.
    """
    if url not in _PROMPT_READERS:
        known = ", ".join(_PROMPT_READERS)
        raise InvalidRequest("url", f"is {shorten(url)!r}; it must be one of {known}")
    translation = _translate(url, body)
    for field, why in translation.ignored.values():
        raise InvalidRequest(field, why)
    if translation.echo:
        raise InvalidRequest("echo", "is not supported in a batch")
    _take_best_of(translation)
    drop_idle_sampling(translation)
    translation.drop("model")  # Every body has one, and most were written for another service.
    prompt, *others = translation.prompts
    if others or isinstance(prompt, tuple):
        raise InvalidRequest("prompt", "must be one string in a batch")
    next(_requests(translation))  # Validating here gives an error the line's own field names.
    return prompt, translation.options


def too_large() -> InvalidRequest:
    return InvalidRequest("request", f"is over the limit of {limits.MAX_REQUEST_BYTES} bytes")


def _inflated(data: bytes, encoding: str) -> bytes:
    """Undoes the Content-Encoding, and stops as soon as the result passes the limit on size."""
    if encoding == IDENTITY:
        return data
    if (bits := _WINDOW_BITS.get(encoding)) is None:
        problem = f"has the Content-Encoding {shorten(encoding)!r}; it may be gzip or deflate"
        raise InvalidRequest("request", problem)
    if encoding == "deflate" and data and data[0] & 0xF != _ZLIB_METHOD:
        bits = -bits  # Some clients leave out zlib's header.
    inflater = zlib.decompressobj(bits)
    try:
        plain = inflater.decompress(data, limits.MAX_REQUEST_BYTES + 1)
    except zlib.error as error:
        raise InvalidRequest("request", f"is labelled {encoding}, and is not: {error}") from None
    if len(plain) > limits.MAX_REQUEST_BYTES:
        raise too_large()
    if not inflater.eof or inflater.unused_data:
        raise InvalidRequest("request", f"is not one whole {encoding} stream")
    return plain


def _translate(url: str, given: object) -> Translation:
    body = Fields(given)
    for name, limit in _MAX_ITEMS.items():
        if isinstance(items := body.peek(name), list):
            require_at_most(name, len(items), limit, "items")
    translation = Translation(body.ignored)
    _PROMPT_READERS[url](body, translation)
    require_at_most("prompt", len(translation.prompts), limits.MAX_PROMPTS, "items")
    take_options(body, translation)
    finish_body(body)
    if "source" in translation.options:
        translation.names["source"] = "source"
    return translation


def _take_best_of(translation: Translation) -> int | None:
    """Makes `best_of` the number of candidates to sample, and returns the caller's `n`."""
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


def _asks_for_every_option(request: Request) -> bool:
    is_named = bool(request.selection.method or request.selection.ranker)
    return is_named and method_of(request).needs_every_option


def _requests(translation: Translation) -> Iterator[Request]:
    options, prompts = translation.options, translation.prompts
    with in_callers_names(translation.names):
        shared = read_options(options)
    if len(prompts) > 1:  # Each prompt repeats the work that the options ask for.
        size = len(prompts) * len(json.dumps(options, ensure_ascii=False).encode(errors="replace"))
        unit = "bytes or more, with the options counted for each prompt"
        require_at_most("request", size, limits.MAX_REQUEST_BYTES, unit)
    only_scores = options.get("max_tokens") == 0 and options.get("raw") is True
    for place, prompt in enumerate(prompts):
        with _naming(translation.names, place, len(prompts)):
            request = Request(**read_prompt(prompt, options), **shared)
            needs_text = request.format or request.checks or request.judges or request.reasoning
            if only_scores and needs_text:
                problem = "is 0, but a format, a check or reasoning needs tokens"
                raise InvalidRequest("max_tokens", problem)
            lists_prompt = translation.echo and bool(request.prompt_ids or request.token_logprobs)
            request = replace(request, may_fall_back=not translation.stream)
            request = validated(replace(request, echo=lists_prompt or only_scores))
        yield _with_shared_cap(request) if translation.counts_reasoning else request


def _with_shared_cap(request: Request) -> Request:
    """Makes `max_tokens` cover the reasoning too. At least a quarter is kept for the answer."""
    if not (request.reasoning and request.max_tokens):
        return request
    budget = min(request.reasoning.max_tokens, request.max_tokens * 3 // 4)
    return replace(request, reasoning=Reasoning(budget) if budget else None, counts_reasoning=True)


def _naming(names: dict[str, str], place: int, prompts: int) -> AbstractContextManager[None]:
    return in_callers_names(names | {"prompt": f"prompt[{place}]"} if prompts > 1 else names)
