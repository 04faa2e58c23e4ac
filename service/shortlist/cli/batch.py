"""`shortlist batch`: one call a line, with results in order. The output is its own checkpoint."""

import fcntl
import hashlib
import json
import random
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import grpc
import typer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from shortlist.cli.batch_input import Input, Item
from shortlist.cli.connection import ServerOptions, connect
from shortlist.cli.request_options import Options, RequestOptions
from shortlist.cli.wiring import ModelOptions
from shortlist.errors import InvalidRequest, SetupError, require_at_most
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.wire.as_json import as_json
from shortlist_client import CallError, Client, NoValidCandidate, build_request

Record = dict[str, Any]

_CONSTRAINTS = {"schema", "regex", "choices", "lark", "gbnf", "kbnf", "template", "slots"}
_FAULTS_OF_A_LINE = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.INTERNAL,
)
_KEPT = ("seed", "finish_reason", "reasoning", "scores", "fields", "tokens")
_AHEAD = 8  # How far, for each call in flight, work may run ahead of a slow line.


def batch(
    input: Input,
    request: RequestOptions,
    server: ServerOptions,
    model: ModelOptions,
    output: Annotated[Path, typer.Option("--output", "-o", help="JSON Lines, one an item.")],
    concurrency: Annotated[int, typer.Option(help="Calls in flight.", min=1, max=256)] = 4,
) -> None:
    """Answer each line of a file. Run it again to resume.

    A line is {"id": ..., "prompt": ...}, with any of the options below for that line alone.
    """
    defaults = request.for_client()
    build_request("", **defaults)  # A bad flag is one error, not one a line.
    total, items = sum(1 for _ in input.items()), input.items()
    stamp = partial(_stamp, json.dumps(defaults, sort_keys=True))
    with output.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another batch is writing {output}") from None
        resumed, errors, first = _resume(file, items, stamp)
        if first:
            with connect(server, model) as client, _progress_bar() as bar:
                task = bar.add_task("Answering", total=total, completed=resumed)
                work = partial(_outcome, client, defaults)
                for item, outcome in _in_order(work, chain([first], items), concurrency):
                    file.write(f"{json.dumps(stamp(item) | outcome)}\n".encode())
                    file.flush()
                    errors += "error" in outcome
                    bar.advance(task)
    summary = f"{total - errors} answered and {errors} failed; {resumed} were there already."
    print(f"{output}: {summary}", file=sys.stderr)


def _stamp(defaults: str, item: Item) -> Record:
    """How a record starts. The digest keeps a resumed run from mixing two different batches."""
    asked = defaults + json.dumps(item.options)
    return {
        "line": item.line,
        "id": item.id,
        "digest": hashlib.sha256(asked.encode()).hexdigest()[:8],
    }


def _resume(
    file: BinaryIO, items: Iterator[Item], stamp: Callable[[Item], Record]
) -> tuple[int, int, Item | None]:
    """Skips the items that have records. Returns their number, their errors, and the next item."""
    file.seek(0)
    done = errors = size = 0
    item = next(items, None)
    for line in file:
        start = json.dumps(stamp(item)).removesuffix("}").encode() if item else None
        if start is None or not line.startswith(start[: len(line)]):
            problem = f"line {done + 1} of {file.name} is not from this input and these options"
            raise SetupError(f"{problem}; write to another file, or delete that one")
        if line.endswith(b"\n"):  # Otherwise a kill cut it short.
            done, size, item = done + 1, size + len(line), next(items, None)
            errors += line.startswith(start + b', "error"')
    file.truncate(size)
    return done, errors, item


def _in_order(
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


def _outcome(client: Client, defaults: Options, item: Item) -> Record:
    """A failure that is not the line's own raises, so that a later run tries the line again."""
    if item.problem:
        return _error("BAD_LINE", f"line {item.line} {item.problem}")
    if item.options.keys() & _CONSTRAINTS:
        defaults = {name: value for name, value in defaults.items() if name not in _CONSTRAINTS}
    options = defaults | item.options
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
            return {"value": answer.value, "text": answer.text, **kept}


def _error(code: str, message: str, **more: object) -> Record:
    return {"error": {"code": code, "message": message, **more}}


def _progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    return Progress(*columns, console=console, disable=not console.is_terminal)
