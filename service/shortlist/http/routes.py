"""The routes, as an aiohttp application."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError

from shortlist.errors import ShortlistError
from shortlist.http.body import Body, Prompt, read_completion
from shortlist.http.chat import ChatReply, take_messages
from shortlist.http.completions import TextReply, take_prompt
from shortlist.http.encoding import IDENTITY, too_large
from shortlist.http.errors import NoSuchRoute, error_body, error_status, not_http
from shortlist.http.models import all_models, one_model
from shortlist.http.reply import Reply
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.pipeline.admission import Admission
from shortlist.pipeline.metrics import Record
from shortlist.types.response import Event, is_large

_STREAM = web.RequestKey("stream", web.StreamResponse)

_Handler = Callable[[web.Request, Record], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self.app = app = web.Application()
        routes: dict[tuple[str, str], _Handler] = {
            ("POST", "/v1/chat/completions"): partial(self._complete, take_messages, ChatReply),
            ("POST", "/v1/completions"): partial(self._complete, take_prompt, TextReply),
            ("GET", "/v1/models"): partial(self._describe, all_models),
            ("GET", "/v1/models/{name:.+}"): partial(self._describe, one_model),
        }
        for (method, path), handler in routes.items():
            app.router.add_route(method, path, self._guarded(path.partition("/{")[0], handler))
        app.router.add_route("*", "/{rest:.*}", _no_such_route)

    def _guarded(
        self, route: str, handler: _Handler
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            record = Record(route)
            try:
                with self._admission.enter(record, request.headers.get("authorization")):
                    return await handler(request, record)
            except ShortlistError as error:
                text = json.dumps(error_body(error))
                if _STREAM not in request:
                    return _json(record, text, error_status(error))
                stream: web.StreamResponse = request[_STREAM]
                await _send(stream, text)
                return stream

        self._admission.declare(route)
        return handle

    async def _describe(
        self, write: Callable[[str], Body], request: web.Request, record: Record
    ) -> web.StreamResponse:
        return _json(record, json.dumps(write(self._admission.info().model)))

    async def _complete(
        self,
        take_prompt: Callable[[Body], Prompt],
        reply_type: type[Reply],
        request: web.Request,
        record: Record,
    ) -> web.StreamResponse:
        encoding = request.headers.get("content-encoding", "").lower() or IDENTITY
        async with self._admission.admit(record, partial(_receive, request)) as call:
            completion = await call.read(
                read_completion, encoding, take_prompt, may_expand=encoding != IDENTITY
            )
            reply = reply_type(completion, record.id, call.info.model)
            if completion.stream:
                return await _stream(request, record, reply, call.events(completion.request))
            result = await call.result(completion.request)
            text = await asyncio.to_thread(lambda: reply.dumps(reply.whole(result)))
            return _json(record, text)


async def _receive(request: web.Request) -> bytes:
    """Unlike `request.read`, it leaves no copy that a refused request would keep."""
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise too_large()
    pieces, size = [], 0
    try:
        async for piece in request.content.iter_any():
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_REQUEST_BYTES:
                raise too_large()
        return b"".join(pieces)
    except HttpProcessingError as error:
        raise not_http(error.message) from None
    finally:
        pieces.clear()


async def _stream(
    request: web.Request, record: Record, reply: Reply, events: AsyncGenerator[Event]
) -> web.StreamResponse:
    def texts(event: Event) -> list[str]:
        return [reply.dumps(chunk) for chunk in reply.chunks(event)]

    headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
    response = web.StreamResponse(headers=headers | {"x-request-id": record.id})
    async with aclosing(events):
        async for event in events:
            if not response.prepared:  # Not before, so that a refusal still has its own status.
                request[_STREAM] = response
                await response.prepare(request)
            for text in await asyncio.to_thread(texts, event) if is_large(event) else texts(event):
                await _send(response, text)
    await _send(response, "[DONE]")
    return response


async def _send(response: web.StreamResponse, data: str) -> None:
    await response.write(f"data: {data}\n\n".encode())


async def _no_such_route(request: web.Request) -> web.StreamResponse:
    routes = "POST /v1/chat/completions, POST /v1/completions and GET /v1/models"
    error = NoSuchRoute(f"the routes are {routes}")
    return web.json_response(error_body(error), status=error_status(error))


def _json(record: Record, text: str, status: int = 200) -> web.Response:
    return web.json_response(text=text, status=status, headers={"x-request-id": record.id})
