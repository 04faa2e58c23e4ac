"""Calls the server for each item, a few at a time, and turns each result into a record."""

import random
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from queue import Queue
from typing import Any, TypeVar

import grpc

from shortlist.api.responses import as_json
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_REQUEST_BYTES, NO_ENCODER, require_at_most
from shortlist.workflows.items import Item
from shortlist_client import Answer, CallError, Client, NoValidCandidate, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

Record = dict[str, Any]
_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")

CONSTRAINTS = {"schema", "slots", *(f.name for f in pb.Constraint.DESCRIPTOR.oneofs[0].fields)}
_LINE_ERRORS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.RESOURCE_EXHAUSTED,  # Only after `patiently` has given up.
)
_TRIES_WITHOUT_MEMORY = 3
_QUIET_SECONDS = 10
_RECORDED = ("seed", "finish_reason", "reasoning", "scores", "fields", "tokens", "tool_calls")
_AHEAD = 8  # Items per call in flight by which work may run ahead of a slow line.


class Notice(UserWarning):
    """A message for the user that does not stop the batch, eval or fit."""


def in_order(
    work: Callable[[_Item], _Outcome], items: Iterable[_Item], concurrency: int
) -> Iterator[tuple[_Item, _Outcome]]:
    """Maps `work` over the items concurrently, and yields the outcomes in the items' order.

    Items are read on a thread of their own, so that a slow pipe delays no finished outcome.
    """
    pool = ThreadPoolExecutor(concurrency)
    window: Queue[tuple[_Item, Future[_Outcome]] | Exception | None] = Queue(_AHEAD * concurrency)

    def read() -> None:
        try:
            for item in items:
                window.put((item, pool.submit(work, item)))
            window.put(None)
        except Exception as error:
            window.put(error)

    threading.Thread(target=read, name="reader", daemon=True).start()
    try:
        while (oldest := window.get()) is not None:
            if isinstance(oldest, Exception):
                raise oldest
            yield oldest[0], oldest[1].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        while not window.empty():  # The reader then ends at its next item.
            window.get()


def patiently(call: Callable[[], _Outcome]) -> _Outcome:
    """Makes a call, and retries it for as long as the server's queue is full.

    A call that ran out of memory gets only a few tries, in case other calls were the cause.
    """
    start, tries_left = time.monotonic(), _TRIES_WITHOUT_MEMORY
    while True:
        try:
            return call()
        except CallError as error:
            tries_left -= error.reason == "OUT_OF_MEMORY"
            is_too_large = "message larger than max" in error.message  # gRPC's own, at a proxy.
            is_full = error.code is grpc.StatusCode.RESOURCE_EXHAUSTED and not is_too_large
            if not (is_full and tries_left):
                raise
            if time.monotonic() - start > _QUIET_SECONDS:
                warnings.warn(f"still waiting, as {error.message}", Notice, stacklevel=1)
            time.sleep(random.uniform(0.2, 1.0))


def flat_options_of(item: Item) -> dict[str, Any]:
    """An item's own options in flat form, including its `prompt`. Raises InvalidRequest."""
    if "prompt" in item.options:
        return {name: value for name, value in item.options.items() if name != "expected"}
    from shortlist.api.http.body import CHAT, flat_options  # A slow import.

    prompt, options = flat_options(str(item.options.get("url", CHAT)), item.options["body"])
    return {"prompt": prompt, **options}


def generators_among(models: Iterable[pb.ModelInfo]) -> list[str]:
    """The names of the models that generate."""
    return [each.name for each in models if each.kind == pb.MODEL_KIND_GENERATOR]


def embedders_among(models: Iterable[pb.ModelInfo]) -> list[str]:
    return [each.name for each in models if each.kind == pb.MODEL_KIND_EMBEDDER]


def name_by_digest(models: Iterable[pb.ModelInfo], digest: str) -> str:
    """The name of the model that has these weights. It is empty if none has them."""
    return next((each.name for each in models if each.digest == digest), "")


def encoder_of(client: Client, options: Mapping[str, Any]) -> pb.GetServerInfoResponse | None:
    """The embedding model that the flat options name, or that helps with their choices unasked."""
    models = client.server_info().models if "choices" in options else ()
    name = options.get("encoder") or next(iter(embedders_among(models)), NO_ENCODER)
    return None if name == NO_ENCODER else client.server_info(model=name)


def request_of(defaults: Mapping[str, Any], item: Item) -> pb.GenerateRequest:
    """Lays an item's options over the defaults. Raises CallError or InvalidRequest."""
    if "task" in (own := flat_options_of(item)):
        raise InvalidRequest("task", "is not an option of a line: give it with --task")
    if own.keys() & CONSTRAINTS:
        dropped = CONSTRAINTS if "tools" in own else CONSTRAINTS | {"tool_choice"}
        defaults = {name: value for name, value in defaults.items() if name not in dropped}
    request = build_request(**{**defaults, **own})
    # Past the transport's limit, the refusal would look like a full queue.
    require_at_most("request", request.ByteSize(), MAX_REQUEST_BYTES, "bytes")
    return request


def outcome_of(
    client: Client, defaults: Mapping[str, Any], item: Item, *, takes_body_model: bool = False
) -> Record:
    """Answers an item. A failure that is not the line's fault raises, so a rerun retries it.

    With `takes_body_model`, a line in OpenAI's batch format goes to the model that it names.
    """
    if item.is_blank:
        return {}
    if item.reviewed:
        return item.reviewed | {"confidence": 1.0}
    if item.problem:
        return failure("BAD_LINE", f"line {item.line} {item.problem}")
    try:
        match item.options:
            case {"body": {"model": str(name)}} if takes_body_model:
                defaults = {**defaults, "model": name}
        request = request_of(defaults, item)
        first = request.chat.messages[:1]
        system = next((message.content for message in first if message.role == "system"), None)
        answer = patiently(lambda: client.generate(request, prefix=system))
    except InvalidRequest as error:
        return failure("INVALID_ARGUMENT", str(error), field=error.field)
    except NoValidCandidate as error:
        failed = failure("NO_VALID_CANDIDATE", str(error), reasons=error.reasons)
        return failed | {"fingerprint": error.response.fingerprint}
    except CallError as error:
        return failure_of(error)
    extras = {
        "top": [_record(each) for each in answer.top] if request.selection.top > 1 else None,
        "model": answer.response.model if request.model or request.HasField("escalate") else None,
        "probabilities": answer.probabilities,
        "date": answer.response.date,
        "partial": answer.response.partial,
        "warnings": [*answer.response.warnings],
    }
    record = _record(answer) | {"fingerprint": answer.response.fingerprint}
    record["confidence"] = rounded_down(answer.candidate.scores.confidence)
    return record | {name: value for name, value in extras.items() if value}


def rounded_down(confidence: float) -> float:
    """Four digits, counted from 0 or from 1. A threshold has three, so none is crossed."""
    exact = Decimal(repr(confidence))
    if confidence < 0.5:
        return float(Context(4, ROUND_FLOOR).plus(exact))
    return float(1 - Context(4, ROUND_CEILING).plus(1 - exact))


def _record(answer: Answer[Any]) -> Record:
    own = as_json(answer.candidate)
    kept = {name: own[name] for name in _RECORDED if name in own and own[name] not in ("", [])}
    kept |= {name: True for name in ("forced_end", "reasoning_cut") if own[name]}
    kept |= {"cut": own["warnings"]} if own["warnings"] else {}
    return {"value": answer.value, "text": answer.text, **kept}


def failure(code: str, message: str, **more: object) -> Record:
    return {"error": {"code": code, "message": message, **more}}


def failure_of(error: CallError) -> Record:
    """Raises the error again if it would also fail the other items."""
    if error.code not in _LINE_ERRORS:
        raise error
    return failure(error.reason or error.code.name, error.message, field=error.field)
