"""Everything that can be refused without the model or the sandbox."""

from collections.abc import Mapping
from dataclasses import replace

from shortlist import limits
from shortlist.bounds import (
    require_at_most,
    require_ranges,
    require_size,
    require_stops,
    require_text,
)
from shortlist.constraints.kinds import Tools
from shortlist.errors import InvalidRequest, shorten
from shortlist.request import Request
from shortlist.runtime.validate_chat import check_messages
from shortlist.runtime.validate_selection import settled_selection
from shortlist.types.request import Sampling


def validated(request: Request) -> Request:
    """The request with its source, its method and its `top` settled."""
    if not isinstance(request.prompt, str):
        check_messages(request.prompt)
    elif not request.prompt_ids:
        require_text("text", request.prompt)
    if request.continue_final_message:
        _check_continuation(request)
    only_echoes = request.echo and request.max_tokens == 0 and not request.constraint
    require_ranges(replace(request, max_tokens=None) if only_echoes else request)
    if request.top_logprobs and not request.token_logprobs:
        raise InvalidRequest("top_logprobs", "needs token_logprobs")
    require_stops("stop", request.stop)
    if request.sampling and request.sampling.mirostat:
        _check_beside_mirostat(request.sampling)
    source = _settled_source(request)
    if request.constraint:
        request.constraint.validate()
    if isinstance(request.constraint, Tools):
        _check_beside_tools(request, request.constraint.field)
    if request.describe and isinstance(request.prompt, str):
        raise InvalidRequest("constraint.describe", "needs a chat: a raw prompt is never changed")
    _check_examples(request)
    _check_judges(request.judges)
    _check_texts(request)
    require_at_most("checks", len(request.checks), limits.MAX_CHECKS, "checks")
    for place, check in enumerate(request.checks):
        require_size(f"checks[{place}]", check, limits.MAX_EXPRESSION_BYTES)
    return replace(request, source=source, selection=settled_selection(request))


def check_source(source: str) -> None:
    require_size("source", source, limits.MAX_SOURCE_BYTES)


def _check_beside_tools(request: Request, field: str) -> None:
    others = {
        "a raw prompt, which is never changed": isinstance(request.prompt, str),
        "continue_final_message: the answer has begun": request.continue_final_message,
        "Rank, whose texts hold no calls": request.texts,
        "a ranker": request.selection.ranker,
    }
    for other, is_given in others.items():
        if is_given:
            raise InvalidRequest(field, f"cannot go with {other}")


def _check_continuation(request: Request) -> None:
    field, messages = "chat.continue_final_message", request.prompt
    assert not isinstance(messages, str)
    if (role := messages[-1].role) != "assistant":
        raise InvalidRequest(field, f"needs the assistant's message last, and that is the {role}'s")
    if messages[-1].tool_calls:
        raise InvalidRequest(field, "cannot go on from a message that has calls")
    if len(messages) == 1:
        raise InvalidRequest(field, "needs a message before the assistant's")
    if request.reasoning:
        raise InvalidRequest(field, "cannot go with reasoning: the answer has begun")


def _check_examples(request: Request) -> None:
    require_at_most("examples", len(request.examples), limits.MAX_EXAMPLES, "examples")
    if request.examples and isinstance(request.prompt, str):
        raise InvalidRequest("examples", "need a chat: a raw prompt is never changed")
    if request.shots and not request.examples:
        raise InvalidRequest("shots", "needs examples")


def _check_judges(judges: Mapping[str, str]) -> None:
    for name, question in judges.items():
        field = f"judges[{shorten(name, 40)!r}]"
        if not (name.isascii() and name.isidentifier()):
            problem = "must have a name of ASCII letters, digits and _, with no digit first"
            raise InvalidRequest(field, problem)
        require_at_most(field, len(name), limits.MAX_JUDGE_NAME_BYTES, "bytes in its name")
        require_text(field, question.strip())
        require_size(field, question, limits.MAX_QUESTION_BYTES)


def _check_texts(request: Request) -> None:
    if request.texts and request.reasoning:
        raise InvalidRequest("reasoning", "cannot go with Rank: a supplied text has none")
    for place, text in enumerate(request.texts):
        if stop := next((stop for stop in request.stop if stop in text), None):
            problem = f"holds the stop string {shorten(stop)!r}, which no answer can"
            raise InvalidRequest(f"texts[{place}]", problem)


def _settled_source(request: Request) -> str:
    """By default the prompt, or its last user's message, but only if anything reads it."""
    if request.source is not None:
        check_source(request.source)
        return request.source
    expressions = "".join([*request.checks, request.selection.expression or ""])
    is_quoted = request.constraint and request.constraint.quotes_source
    if not ("source" in expressions or is_quoted or request.selection.ranker):
        return ""
    if request.prompt_ids:
        raise InvalidRequest(
            "prompt_ids", "is token ids, which cannot be the source; give a `source`"
        )
    field, source = request.question
    unit = "bytes, and serves as the source"
    require_at_most(field, len(source.encode()), limits.MAX_SOURCE_BYTES, unit)
    return source


def _check_beside_mirostat(sampling: Sampling) -> None:
    if sampling.temperature == 0:
        raise InvalidRequest("sampling.mirostat", "has no effect at temperature 0")
    for name in ("top_k", "top_p", "min_p"):
        if getattr(sampling, name) != getattr(Sampling(), name):
            raise InvalidRequest(f"sampling.{name}", "has no effect with mirostat")
