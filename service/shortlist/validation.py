"""Refuses a request whose fields are out of range or contradict each other.

These checks need no model, so they run wherever the request is parsed. A strategy or a scorer
refuses what only it cannot work with.
"""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from shortlist import limits
from shortlist.constraints.constraint import HAS_NO_PARTS
from shortlist.constraints.json_text import parse_json
from shortlist.constraints.tools.constraint import Tools, require_name
from shortlist.errors import InvalidRequest, shorten
from shortlist.limits import (
    Range,
    is_deeper_than,
    require_at_most,
    require_ranges,
    require_size,
    require_stops,
    require_text,
)
from shortlist.request import (
    ARGUMENTS_FIELD,
    CLASSIFIER_INPUTS,
    KEEPS_EVERY_TOKEN,
    READER_FIELD,
    READER_VERSION,
    EncodeRequest,
    Message,
    Reader,
    Request,
    Sampling,
)

_ROLES = ("system", "user", "assistant", "tool")
_ONLY_FOR = {"tool_calls": "assistant", "reasoning": "assistant", "tool_call_id": "tool"}
"""The fields of a message that only one role may have."""
_WEIGHT = Range(-limits.MAX_WEIGHT, limits.MAX_WEIGHT)


def validated(request: Request) -> Request:
    """Returns the request, or raises InvalidRequest."""
    _check_prompt(request)
    only_echoes = request.echo and request.max_tokens == 0 and not request.format
    require_ranges(replace(request, max_tokens=None) if only_echoes else request)
    if request.top_logprobs and not request.token_logprobs:
        raise InvalidRequest("top_logprobs", "needs token_logprobs")
    require_stops("stop", request.stop)
    if request.sampling and request.sampling.mirostat:
        _check_mirostat(request.sampling)
    check_source(request.source or "")
    if request.document is not None:
        require_size("document", request.document, limits.MAX_DOCUMENT_BYTES)
        require_text("document", request.document.strip())
    if request.format:
        request.format.validate()
    if request.tools:
        _check_tools(request)
    if request.describe and isinstance(request.prompt, str):
        raise InvalidRequest("constraint.describe", "needs a chat: a raw prompt is never changed")
    _check_examples(request)
    _check_judges(request.judges)
    _check_texts(request)
    _check_selection(request)
    _check_other_models(request)
    return request


def validated_encoding(request: EncodeRequest) -> EncodeRequest:
    """Whether each text fits depends on the model, and is checked later."""
    if not request.texts:
        raise InvalidRequest("texts", "is empty")
    if request.query is not None:
        require_text("query", request.query.strip())
    return request


def check_source(source: str) -> None:
    require_size("source", source, limits.MAX_SOURCE_BYTES)


def _check_prompt(request: Request) -> None:
    if not isinstance(request.prompt, str):
        _check_messages(request.prompt)
        has_words = any(message.content or message.tool_calls for message in request.prompt)
        if not has_words and request.document is None:
            raise InvalidRequest("chat.messages", "is empty")
        if request.continue_final_message and request.document is None:
            _check_continuation(request.prompt, reasons=bool(request.reasoning))
        if request.date:
            _check_date(request.date)
        if request.template_arguments:
            _check_template_arguments(request.template_arguments)
    elif not request.prompt_ids:
        require_text("text", request.prompt)


def _check_messages(messages: Sequence[Message]) -> None:
    call_ids: set[str] = set()
    for place, message in enumerate(messages):
        field = f"chat.messages[{place}]"
        if message.role not in _ROLES:
            problem = f"is {shorten(message.role)!r}; it must be one of {', '.join(_ROLES)}"
            raise InvalidRequest(f"{field}.role", problem)
        for name, role in _ONLY_FOR.items():
            if getattr(message, name) and message.role != role:
                problem = f"is only for the role {role}, and this is the {message.role}'s message"
                raise InvalidRequest(f"{field}.{name}", problem)
        if message.role == "tool" and message.tool_call_id not in call_ids:
            problem = f"is {shorten(message.tool_call_id)!r}; it must be the id of an earlier call"
            raise InvalidRequest(f"{field}.tool_call_id", problem)
        for number, call in enumerate(message.tool_calls):
            require_name(f"{field}.tool_calls[{number}].name", call.name)
            call_ids |= {call.id} - {""}


def _check_continuation(messages: Sequence[Message], *, reasons: bool) -> None:
    field = "chat.continue_final_message"
    if (role := messages[-1].role) != "assistant":
        raise InvalidRequest(field, f"needs the assistant's message last, and that is the {role}'s")
    if messages[-1].tool_calls:
        raise InvalidRequest(field, "cannot go on from a message that has calls")
    if len(messages) == 1:
        raise InvalidRequest(field, "needs a message before the assistant's")
    if reasons:
        raise InvalidRequest(field, "cannot go with reasoning: the answer has begun")


def _check_date(text: str) -> None:
    with suppress(ValueError):
        if date.fromisoformat(text).isoformat() == text:
            return
    raise InvalidRequest("chat.date", f"is {shorten(text)!r}; it must be a date, as YYYY-MM-DD")


def _check_template_arguments(text: str) -> None:
    field = ARGUMENTS_FIELD
    require_size(field, text, limits.MAX_CONSTRAINT_BYTES)
    try:
        arguments = parse_json(text)
        json.dumps(arguments, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InvalidRequest(field, "has a lone surrogate, which is not Unicode text") from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(field, f"is not JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise InvalidRequest(field, "must be a JSON object")
    if is_deeper_than(arguments, limits.MAX_CONSTRAINT_DEPTH):
        raise InvalidRequest(field, f"is nested more than {limits.MAX_CONSTRAINT_DEPTH} deep")


def _check_mirostat(sampling: Sampling) -> None:
    if sampling.temperature == 0:
        raise InvalidRequest("sampling.mirostat", "has no effect at temperature 0")
    for name, neutral in KEEPS_EVERY_TOKEN.items():
        if getattr(sampling, name) not in (None, neutral):
            raise InvalidRequest(f"sampling.{name}", "has no effect with mirostat")


def _check_tools(request: Request) -> None:
    conflicts = {
        "a raw prompt, which is never changed": isinstance(request.prompt, str),
        "continue_final_message: the answer has begun": request.continue_final_message,
        "a ranker": request.selection.ranker,
    }
    for conflict, is_given in conflicts.items():
        if is_given:
            raise InvalidRequest(Tools.field, f"cannot go with {conflict}")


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


def _check_other_models(request: Request) -> None:
    if request.judge_model and not request.judges:
        raise InvalidRequest("judge_model", "needs judges")
    if request.escalate and not request.escalate.model:
        raise InvalidRequest("escalate.model", "is missing: name the second model to ask")
    if request.prompt_ids and (request.escalate or request.selection.reranker is not None):
        field = "escalate" if request.escalate else "selection.reranker"
        raise InvalidRequest(field, "cannot go with token ids, which only one model can read")


def _check_texts(request: Request) -> None:
    for place, text in enumerate(request.texts):
        if stop := next((stop for stop in request.stop if stop in text), None):
            problem = f"holds the stop string {shorten(stop)!r}, which no answer can"
            raise InvalidRequest(f"texts[{place}]", problem)


def _check_selection(request: Request) -> None:
    selection = request.selection
    require_at_most("checks", len(request.checks), limits.MAX_CHECKS, "checks")
    for place, check in enumerate(request.checks):
        require_size(f"checks[{place}]", check, limits.MAX_EXPRESSION_BYTES)
    require_size("selection.expression", selection.expression or "", limits.MAX_EXPRESSION_BYTES)
    if selection.ranker:
        _check_weights("selection.ranker.weights", selection.ranker.weights)
    if request.reader:
        _check_reader(request.reader)
    elif request.sample_below is not None:
        raise InvalidRequest("sample_below", "needs a task that has a reader")
    if selection.prune and selection.fill:
        problem = "cannot go with prune: it stops at enough valid candidates, and prune at the best"
        raise InvalidRequest("selection.fill", problem)
    if selection.prune and selection.max_similarity is not None:
        problem = "cannot go with prune: a later candidate could still push two out of the ranking"
        raise InvalidRequest("selection.max_similarity", problem)
    if (path := selection.answer_path) is not None:
        why_not = request.format.answer_path_problem(path) if request.format else HAS_NO_PARTS
        if why_not:
            raise InvalidRequest("selection.answer_path", why_not)


def _check_weights(field: str, weights: Mapping[str, float]) -> None:
    for name, weight in weights.items():
        _WEIGHT.require(f"{field}[{shorten(name, 40)!r}]", weight)


def _check_reader(reader: Reader) -> None:
    """Whether each matrix has the right size depends on the model, and is checked later."""
    field = READER_FIELD
    if reader.version != READER_VERSION:
        problem = f"is {reader.version}, and this server knows {READER_VERSION}"
        raise InvalidRequest(f"{field}.version", f"{problem}; upgrade it, or fit the task again")
    _check_weights(f"{field}.weights", reader.weights)
    size = sum(len(each.weights) for each in (reader.tagger, *reader.classifiers) if each)
    require_at_most(field, size, limits.MAX_READER_BYTES, "bytes in its matrices")
    if reader.tagger and not reader.tagger.fields:
        raise InvalidRequest(f"{field}.tagger.fields", "is empty")
    for place, classifier in enumerate(reader.classifiers):
        own, inputs = f"{field}.classifiers[{place}]", classifier.inputs
        if not classifier.values:
            raise InvalidRequest(f"{own}.values", "is empty")
        if not inputs or len(inputs) > len({*inputs} & {*CLASSIFIER_INPUTS}):
            problem = f"must be some of {', '.join(CLASSIFIER_INPUTS)}, each once"
            raise InvalidRequest(f"{own}.inputs", problem)
