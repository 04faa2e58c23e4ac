"""Makes the calls, a few at a time, and says how each item came out."""

import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain
from typing import Any

import grpc

from shortlist.batch.read import Item
from shortlist.bounds import require_at_most
from shortlist.errors import InvalidRequest
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.wire.as_json import as_json
from shortlist_client import CallError, Client, NoValidCandidate, build_request
from shortlist_client.v1 import shortlist_pb2 as pb

Record = dict[str, Any]

_CONSTRAINTS = {"schema", "slots", *(f.name for f in pb.Constraint.DESCRIPTOR.oneofs[0].fields)}
_FAULTS_OF_A_LINE = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
)
_KEPT = ("seed", "finish_reason", "reasoning", "scores", "fields", "tokens")
_AHEAD = 8  # How far, for each call in flight, work may run ahead of a slow line.


def in_order(
    work: Callable[[Item], Record], items: Iterator[Item], concurrency: int
) -> Iterator[tuple[Item, Record]]:
    pool = ThreadPoolExecutor(concurrency)
    window: deque[tuple[Item, Future[Record]]] = deque()
    try:
        for item in chain(items, [None]):
            if item:
                window.append((item, pool.submit(work, item)))
            while window and (item is None or len(window) > _AHEAD * concurrency):
                oldest, future = window.popleft()
                yield oldest, future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def outcome_of(client: Client, defaults: Mapping[str, Any], item: Item) -> Record:
    """A failure that is not the line's own raises, so that a later run tries the line again."""
    if item.problem:
        return _error("BAD_LINE", f"line {item.line} {item.problem}")
    if item.options.keys() & _CONSTRAINTS:
        defaults = {name: value for name, value in defaults.items() if name not in _CONSTRAINTS}
    options = {**defaults, **item.options}
    while True:
        try:
            request = build_request(**options)
            # Past the transport's limit, the refusal would look like a full queue.
            require_at_most("request", request.ByteSize(), MAX_REQUEST_BYTES, "bytes")
            first = request.chat.messages[:1]
            system = next((message.content for message in first if message.role == "system"), None)
            answer = client.generate(request, prefix=system)
        except InvalidRequest as error:
            return _error("INVALID_ARGUMENT", str(error), field=error.field)
        except NoValidCandidate as error:
            return _error("NO_VALID_CANDIDATE", str(error), reasons=error.reasons)
        except CallError as error:
            if error.code in _FAULTS_OF_A_LINE:
                return _error(error.code.name, error.message, field=error.field)
            if error.code is not grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise
            time.sleep(random.uniform(0.2, 1.0))
        else:
            best = as_json(answer.response.best)
            kept = {
                name: best[name] for name in _KEPT if name in best and best[name] not in ("", [])
            }
            kept |= {"forced_end": True} if best["forced_end"] else {}
            kept |= {"warnings": warnings} if (warnings := [*answer.response.warnings]) else {}
            return {"value": answer.value, "text": answer.text, **kept}


def _error(code: str, message: str, **more: object) -> Record:
    return {"error": {"code": code, "message": message, **more}}
