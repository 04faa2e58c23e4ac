"""Makes the calls, a few at a time, and says how each item came out."""

import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from queue import Queue
from typing import Any, TypeVar

import grpc

from shortlist.batch.read import Item
from shortlist.bounds import require_at_most
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.wire.as_json import as_json
from shortlist_client import Answer, CallError, Client, NoValidCandidate, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

Record = dict[str, Any]
_Item = TypeVar("_Item")
_Outcome = TypeVar("_Outcome")

CONSTRAINTS = {"schema", "slots", *(f.name for f in pb.Constraint.DESCRIPTOR.oneofs[0].fields)}
_FAULTS_OF_A_LINE = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
)
_KEPT = ("seed", "finish_reason", "reasoning", "scores", "fields", "tokens", "tool_calls")
_AHEAD = 8  # How far, for each call in flight, work may run ahead of a slow line.


def in_order(
    work: Callable[[_Item], _Outcome], items: Iterable[_Item], concurrency: int
) -> Iterator[tuple[_Item, _Outcome]]:
    """Reads on a thread of its own, so that a slow pipe holds back no outcome."""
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
    """Waits for as long as the server has no room."""
    while True:
        try:
            return call()
        except CallError as error:
            if error.code is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            time.sleep(random.uniform(0.2, 1.0))


def request_of(defaults: Mapping[str, Any], item: Item) -> pb.GenerateRequest:
    """Raises CallError or InvalidRequest."""
    own = {name: value for name, value in item.options.items() if name != "expected"}
    if "task" in own:
        raise InvalidRequest("task", "is not an option of a line: give it with --task")
    if own.keys() & CONSTRAINTS:
        dropped = CONSTRAINTS if "tools" in own else CONSTRAINTS | {"tool_choice"}
        defaults = {name: value for name, value in defaults.items() if name not in dropped}
    request = build_request(**{**defaults, **own})
    # Past the transport's limit, the refusal would look like a full queue.
    require_at_most("request", request.ByteSize(), MAX_REQUEST_BYTES, "bytes")
    return request


def outcome_of(client: Client, defaults: Mapping[str, Any], item: Item) -> Record:
    """A failure that is not the line's own raises, so that a later run tries the line again."""
    if item.problem:
        return _error("BAD_LINE", f"line {item.line} {item.problem}")
    try:
        request = request_of(defaults, item)
        first = request.chat.messages[:1]
        system = next((message.content for message in first if message.role == "system"), None)
        answer = patiently(lambda: client.generate(request, prefix=system))
    except InvalidRequest as error:
        return _error("INVALID_ARGUMENT", str(error), field=error.field)
    except NoValidCandidate as error:
        failure = _error("NO_VALID_CANDIDATE", str(error), reasons=error.reasons)
        return failure | {"fingerprint": error.response.fingerprint}
    except CallError as error:
        if error.code not in _FAULTS_OF_A_LINE:
            raise
        return _error(error.code.name, error.message, field=error.field)
    extras = {
        "top": [_record(each) for each in answer.top] if request.selection.top > 1 else None,
        "probabilities": answer.probabilities,
        "partial": answer.response.partial,
        "warnings": [*answer.response.warnings],
    }
    record = _record(answer) | {"fingerprint": answer.response.fingerprint}
    return record | {name: value for name, value in extras.items() if value}


def _record(answer: Answer[Any]) -> Record:
    own = as_json(answer.candidate)
    kept = {name: own[name] for name in _KEPT if name in own and own[name] not in ("", [])}
    kept |= {"forced_end": True} if own["forced_end"] else {}
    return {"value": answer.value, "text": answer.text, **kept}


def _error(code: str, message: str, **more: object) -> Record:
    return {"error": {"code": code, "message": message, **more}}
