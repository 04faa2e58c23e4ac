"""Everything that can be refused without the model or the sandbox."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from shortlist import limits
from shortlist.errors import InvalidRequest, require_at_most, shorten
from shortlist.selection.methods import DEFAULT_METHODS
from shortlist.selection.pruning import PLANNERS
from shortlist.types.constraint import (
    Choices,
    Constraint,
    JsonSchema,
    Regex,
    Template,
    TextSlot,
    slot_field,
)
from shortlist.types.pointer import is_pointer
from shortlist.types.request import Message, Method, Request, Sampling, Selection

_ROLES = ("system", "user", "assistant")


def validated(request: Request) -> Request:
    """The request with its source, its method and its `top` settled."""
    _check_prompt(request.prompt)
    _require_range("n", request.n, 1, limits.MAX_N)
    _require_range("max_tokens", request.max_tokens, 1)
    _require_range("top_logprobs", request.top_logprobs, 0, limits.MAX_TOP_LOGPROBS)
    if request.top_logprobs and not request.token_logprobs:
        raise InvalidRequest("top_logprobs", "needs token_logprobs")
    if request.reasoning:
        _require_range("reasoning.max_tokens", request.reasoning.max_tokens, 1)
    _check_stops("stop", request.stop)
    if request.sampling:
        _check_sampling(request.sampling)
    source = _default_source(request.prompt) if request.source is None else request.source
    check_source(source)
    if request.constraint:
        check_constraint(request.constraint)
    require_at_most("checks", len(request.checks), limits.MAX_CHECKS, "checks")
    for place, check in enumerate(request.checks):
        _require_size(f"checks[{place}]", check, limits.MAX_EXPRESSION_BYTES)
    return replace(request, source=source, selection=_settled_selection(request))


def check_source(source: str) -> None:
    _require_size("source", source, limits.MAX_SOURCE_BYTES)


def check_constraint(constraint: Constraint) -> None:
    field = f"constraint.{constraint.kind}"
    match constraint:
        case Choices(options):
            _check_choices(f"{field}.options", options)
        case Template(format, slots):
            _require_text(f"{field}.format", format)
            texts = [format]
            for name, slot in slots:
                if isinstance(slot, Choices):
                    _check_choices(f"{slot_field(name)}.choices.options", slot.options)
                    texts += slot.options
                elif isinstance(slot, TextSlot):
                    _check_stops(f"{slot_field(name)}.text.stop", slot.stop)
                elif isinstance(slot, Regex):
                    _require_text(f"{slot_field(name)}.regex", slot.text)
                    texts.append(slot.text)
            _require_size(field, "".join(texts), limits.MAX_CONSTRAINT_BYTES)
            if any("\0" in text for text in texts):
                raise InvalidRequest(field, "cannot hold the character NUL")
        case _:
            _require_text(field, constraint.text)
            _require_size(field, constraint.text, limits.MAX_CONSTRAINT_BYTES)


def _check_prompt(prompt: str | Sequence[Message]) -> None:
    if isinstance(prompt, str):
        _require_text("text", prompt)
        return
    for place, message in enumerate(prompt):
        if message.role not in _ROLES:
            problem = f"is {shorten(message.role)!r}; it must be one of {', '.join(_ROLES)}"
            raise InvalidRequest(f"chat.messages[{place}].role", problem)
    if not any(message.content for message in prompt):
        raise InvalidRequest("chat.messages", "is empty")


def _default_source(prompt: str | Sequence[Message]) -> str:
    if isinstance(prompt, str):
        return prompt
    return next((message.content for message in reversed(prompt) if message.role == "user"), "")


def _check_stops(field: str, stops: Sequence[str]) -> None:
    require_at_most(field, len(stops), limits.MAX_STOPS, "strings")
    for place, stop in enumerate(stops):
        _require_text(f"{field}[{place}]", stop)
        _require_size(f"{field}[{place}]", stop, limits.MAX_STOP_BYTES)


def _check_choices(field: str, options: Sequence[str]) -> None:
    if not options:
        raise InvalidRequest(field, "is empty")
    require_at_most(field, len(options), limits.MAX_CHOICES, "options")
    _require_size(field, "".join(options), limits.MAX_CONSTRAINT_BYTES)
    counts = Counter(options)
    for place, option in enumerate(options):
        _require_text(f"{field}[{place}]", option)
        if counts[option] > 1:
            raise InvalidRequest(field, f"has {shorten(option)!r} {counts[option]} times")


def _check_sampling(sampling: Sampling) -> None:
    _require_range("sampling.temperature", sampling.temperature, 0, 100)
    _require_range("sampling.top_k", sampling.top_k, 0)
    _require_range("sampling.top_p", sampling.top_p, 0, 1, above=True)
    _require_range("sampling.min_p", sampling.min_p, 0, 1)
    _require_range("sampling.repeat_penalty", sampling.repeat_penalty, 0.01, 100)
    _require_range("sampling.presence_penalty", sampling.presence_penalty, -100, 100)
    _require_range("sampling.frequency_penalty", sampling.frequency_penalty, -100, 100)
    if mirostat := sampling.mirostat:
        _require_range("sampling.mirostat.tau", mirostat.tau, 0, 100, above=True)
        _require_range("sampling.mirostat.eta", mirostat.eta, 0, 1, above=True)
        if sampling.temperature == 0:
            raise InvalidRequest("sampling.mirostat", "has no effect at temperature 0")
        for name in ("top_k", "top_p", "min_p"):
            if getattr(sampling, name) != getattr(Sampling(), name):
                raise InvalidRequest(f"sampling.{name}", "has no effect with mirostat")


def _settled_selection(request: Request) -> Selection:
    selection, constraint = request.selection, request.constraint
    default = DEFAULT_METHODS[constraint.kind if constraint else "none"]
    method = selection.method or (Method.LOGPROB if selection.prune else default)
    _require_range("selection.top", selection.top, 1)
    _require_range("selection.target_surprise", selection.target_surprise, 0, 100)
    _require_size("selection.expression", selection.expression or "", limits.MAX_EXPRESSION_BYTES)
    if selection.prune and method not in PLANNERS:
        raise InvalidRequest("selection.prune", f"works with LOGPROB and VOTE, not {method.name}")
    for name, owner, is_required in (
        ("answer_path", Method.VOTE, False),
        ("target_surprise", Method.TARGET_SURPRISE, True),
        ("expression", Method.EXPRESSION, True),
    ):
        is_given = getattr(selection, name) is not None
        if is_given and method is not owner:
            raise InvalidRequest(f"selection.{name}", f"is for {owner.name}, not {method.name}")
        if is_required and method is owner and not is_given:
            raise InvalidRequest(f"selection.{name}", f"is required by {method.name}")
    if selection.answer_path is not None:
        _check_answer_path(selection.answer_path, constraint)
    if method is Method.EXHAUSTIVE:
        _check_exhaustive(request)
    return replace(selection, method=method, top=selection.top or (1 if selection.prune else None))


def _check_answer_path(path: str, constraint: Constraint | None) -> None:
    match constraint:
        case JsonSchema() if not is_pointer(path):
            problem = f"is {shorten(path)!r}; it must be a JSON pointer, such as /answer"
        case Template() if path not in constraint.slot_by_name:
            problem = f"is {shorten(path)!r}, which is not a slot of the template"
        case JsonSchema() | Template():
            return
        case _:
            problem = "needs a JSON Schema or a template"
    raise InvalidRequest("selection.answer_path", problem)


def _check_exhaustive(request: Request) -> None:
    if not isinstance(request.constraint, Choices):
        raise InvalidRequest("selection.method", "EXHAUSTIVE needs choices as the constraint")
    unused = {
        "n": request.n > 1,
        "sampling": request.sampling,
        "reasoning": request.reasoning,
        "stop": request.stop,
    }
    for field, is_given in unused.items():
        if is_given:
            raise InvalidRequest(field, "has no effect with EXHAUSTIVE, which samples nothing")


def _require_range(
    field: str, value: float | None, low: float, high: float = math.inf, *, above: bool = False
) -> None:
    if value is not None and not (low <= value <= high and not (above and value == low)):
        ceiling = f" and at most {high}" if high < math.inf else ""
        floor = "above" if above else "at least"
        raise InvalidRequest(field, f"is {value}; it must be {floor} {low}{ceiling}")


def _require_text(field: str, text: str) -> None:
    if not text:
        raise InvalidRequest(field, "is empty")


def _require_size(field: str, text: str, limit: int) -> None:
    require_at_most(field, len(text.encode()), limit, "bytes")
