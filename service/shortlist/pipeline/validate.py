"""Everything that can be refused without the model or the sandbox."""

from collections.abc import Sequence
from dataclasses import replace

from shortlist import limits
from shortlist.bounds import (
    Range,
    require_at_most,
    require_ranges,
    require_size,
    require_stops,
    require_text,
)
from shortlist.constraints.constraint import HAS_NO_PARTS
from shortlist.constraints.kinds import KINDS, Choices
from shortlist.errors import InvalidRequest, shorten
from shortlist.pipeline.request import Request
from shortlist.selection.features import FEATURES_VERSION
from shortlist.selection.methods import METHODS, Source, method_row
from shortlist.types.request import Message, Method, Sampling, Selection

DEFAULT_METHODS = {"none": Method.PERPLEXITY} | {k: c.default_method for k, c in KINDS.items()}
_WEIGHT = Range(-limits.MAX_WEIGHT, limits.MAX_WEIGHT)
_ROLES = ("system", "user", "assistant")


def validated(request: Request) -> Request:
    """The request with its source, its method and its `top` settled."""
    _check_prompt(request.prompt)
    require_ranges(request)
    if request.top_logprobs and not request.token_logprobs:
        raise InvalidRequest("top_logprobs", "needs token_logprobs")
    require_stops("stop", request.stop)
    if request.sampling and request.sampling.mirostat:
        _check_beside_mirostat(request.sampling)
    source = _settled_source(request)
    if request.constraint:
        request.constraint.validate()
    if request.describe and isinstance(request.prompt, str):
        raise InvalidRequest("constraint.describe", "needs a chat: a raw prompt is never changed")
    _check_examples(request)
    require_at_most("checks", len(request.checks), limits.MAX_CHECKS, "checks")
    for place, check in enumerate(request.checks):
        require_size(f"checks[{place}]", check, limits.MAX_EXPRESSION_BYTES)
    return replace(request, source=source, selection=_settled_selection(request))


def check_source(source: str) -> None:
    require_size("source", source, limits.MAX_SOURCE_BYTES)


def _check_prompt(prompt: str | Sequence[Message]) -> None:
    if isinstance(prompt, str):
        require_text("text", prompt)
        return
    for place, message in enumerate(prompt):
        if message.role not in _ROLES:
            problem = f"is {shorten(message.role)!r}; it must be one of {', '.join(_ROLES)}"
            raise InvalidRequest(f"chat.messages[{place}].role", problem)
    if not any(message.content for message in prompt):
        raise InvalidRequest("chat.messages", "is empty")


def _check_examples(request: Request) -> None:
    require_at_most("examples", len(request.examples), limits.MAX_EXAMPLES, "examples")
    if request.examples and isinstance(request.prompt, str):
        raise InvalidRequest("examples", "need a chat: a raw prompt is never changed")
    if request.shots and not request.examples:
        raise InvalidRequest("shots", "needs examples")


def _settled_source(request: Request) -> str:
    """By default the prompt, or its last user's message, but only if anything reads it."""
    if request.source is not None:
        check_source(request.source)
        return request.source
    expressions = "".join([*request.checks, request.selection.expression or ""])
    is_quoted = request.constraint and request.constraint.quotes_source
    if not ("source" in expressions or is_quoted or request.selection.ranker):
        return ""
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


def _settled_selection(request: Request) -> Selection:
    selection, constraint = request.selection, request.constraint
    default = DEFAULT_METHODS[constraint.kind if constraint else "none"]
    default = Method.RANKER if selection.ranker else Method.LOGPROB if selection.prune else default
    method = selection.method or default
    if selection.ranker or method is Method.RANKER:
        _check_ranker(request)
    require_size("selection.expression", selection.expression or "", limits.MAX_EXPRESSION_BYTES)
    _check_options(selection, method)
    if (path := selection.answer_path) is not None and (
        problem := constraint.answer_path_problem(path) if constraint else HAS_NO_PARTS
    ):
        raise InvalidRequest("selection.answer_path", problem)
    settled = replace(
        selection, method=method, top=selection.top or (1 if selection.prune else None)
    )
    if method_row(settled).source is Source.ENUMERATED:
        _check_enumerated(request, method)
    return settled


def _check_ranker(request: Request) -> None:
    field = "selection.ranker"
    if (ranker := request.selection.ranker) is None:
        raise InvalidRequest(field, "is required by RANKER: `shortlist fit` makes one")
    if ranker.version != FEATURES_VERSION:
        problem = f"is {ranker.version}, and this server knows {FEATURES_VERSION}"
        raise InvalidRequest(f"{field}.version", f"{problem}; upgrade it, or fit the task again")
    for name, weight in ranker.weights.items():
        _WEIGHT.require(f"{field}.weights[{shorten(name, 40)!r}]", weight)
    if not request.examples:
        raise InvalidRequest(field, "needs the examples that it was fitted with")
    if request.selection.prune:
        raise InvalidRequest(
            "selection.prune", "cannot go with a ranker, which needs the whole pool"
        )


def _check_options(selection: Selection, method: Method) -> None:
    own = METHODS[method]
    if selection.prune and not own.pruning:
        others = " and ".join(other.name for other, row in METHODS.items() if row.pruning)
        raise InvalidRequest("selection.prune", f"works with {others}, not {method.name}")
    for owner, row in METHODS.items():
        for name in (*row.accepts, *row.requires):
            is_given = getattr(selection, name) is not None
            if is_given and name not in (*own.accepts, *own.requires):
                raise InvalidRequest(f"selection.{name}", f"is for {owner.name}, not {method.name}")
            if not is_given and name in own.requires:
                raise InvalidRequest(f"selection.{name}", f"is required by {method.name}")


def _check_enumerated(request: Request, method: Method) -> None:
    if not isinstance(request.constraint, Choices):
        raise InvalidRequest("selection.method", f"{method.name} needs choices as the constraint")
    unused = {
        "n": request.n > 1,
        "sampling": request.sampling,
        "reasoning": request.reasoning,
        "stop": request.stop,
    }
    for field, is_given in unused.items():
        if is_given:
            raise InvalidRequest(field, f"has no effect with {method.name}, which samples nothing")
