"""Serves the routes on aiohttp, and turns failures into statuses."""

import asyncio
import json
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial

from aiohttp import web

from shortlist.errors import (
    InvalidRequest,
    Overloaded,
    ShortlistError,
    Unauthenticated,
    Unavailable,
)
from shortlist.http.body import Body, Prompt, read_completion
from shortlist.http.chat import ChatReply, take_messages
from shortlist.http.completions import TextReply, take_prompt
from shortlist.http.models import all_models, one_model
from shortlist.http.reply import Reply
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.pipeline.admission import Admission
from shortlist.pipeline.metrics import Record
from shortlist.types.response import Event

_STATUSES: dict[type[ShortlistError], tuple[int, str]] = {
    InvalidRequest: (400, "invalid_request_error"),
    Unauthenticated: (401, "authentication_error"),
    Overloaded: (429, "rate_limit_error"),
    Unavailable: (503, "server_error"),
}
_STREAM = web.RequestKey("stream", web.StreamResponse)

_Handler = Callable[[web.Request, Record], Awaitable[web.StreamResponse]]


class HttpServer:
    def __init__(self, admission: Admission, grace: float) -> None:
        self._admission = admission
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        routes: dict[tuple[str, str], _Handler] = {
            ("POST", "/v1/chat/completions"): partial(self._complete, take_messages, ChatReply),
            ("POST", "/v1/completions"): partial(self._complete, take_prompt, TextReply),
            ("GET", "/v1/models"): partial(self._describe, all_models),
            ("GET", "/v1/models/{name:.+}"): partial(self._describe, one_model),
        }
        for (method, path), handler in routes.items():
            app.router.add_route(method, path, self._guarded(path.partition("/{")[0], handler))
        app.router.add_route("*", "/{rest:.*}", _no_such_route)
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=grace
        )

    async def start(self, host: str, port: int, tls: ssl.SSLContext | None) -> int:
        await self._runner.setup()
        await web.TCPSite(self._runner, host, port, ssl_context=tls).start()
        return int(self._runner.addresses[0][1])

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _guarded(
        self, route: str, handler: _Handler
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            record = Record(route)
            try:
                with self._admission.enter(record, request.headers.get("authorization")):
                    return await handler(request, record)
            except ShortlistError as error:
                status, kind = _STATUSES.get(type(error), (500, "server_error"))
                field = error.field if isinstance(error, InvalidRequest) else None
                body = _error(str(error), kind, field)
                if _STREAM not in request:
                    return _json(record, body, status)
                stream: web.StreamResponse = request[_STREAM]
                await _send(stream, json.dumps(body))
                return stream

        return handle

    async def _describe(
        self, write: Callable[[str], Body], request: web.Request, record: Record
    ) -> web.StreamResponse:
        return _json(record, write(self._admission.info().model))

    async def _complete(
        self,
        take_prompt: Callable[[Body], Prompt],
        reply_type: type[Reply],
        request: web.Request,
        record: Record,
    ) -> web.StreamResponse:
        try:
            completion = read_completion(await request.read(), take_prompt)
        except web.HTTPRequestEntityTooLarge:
            problem = f"is over the limit of {MAX_REQUEST_BYTES} bytes"
            raise InvalidRequest("request", problem) from None
        reply = reply_type(completion, record.id, self._admission.info().model)
        if not completion.stream:
            result = await self._admission.result(record, completion.request)
            return _json(record, await asyncio.to_thread(reply.whole, result))
        events = self._admission.generate(record, completion.request, stream=True)
        return await _stream(request, record, reply, events)


async def _stream(
    request: web.Request, record: Record, reply: Reply, events: AsyncGenerator[Event]
) -> web.StreamResponse:
    headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
    response = web.StreamResponse(headers=headers | {"x-request-id": record.id})
    async with aclosing(events):
        async for event in events:
            if not response.prepared:  # Not before, so that a refusal still has its own status.
                request[_STREAM] = response
                await response.prepare(request)
            for chunk in reply.chunks(event):
                await _send(response, json.dumps(chunk))
    await _send(response, "[DONE]")
    return response


async def _send(response: web.StreamResponse, data: str) -> None:
    await response.write(f"data: {data}\n\n".encode())


async def _no_such_route(request: web.Request) -> web.StreamResponse:
    routes = "POST /v1/chat/completions, POST /v1/completions and GET /v1/models"
    return web.json_response(
        _error(f"the routes are {routes}", "invalid_request_error"), status=404
    )


def _json(record: Record, body: Body, status: int = 200) -> web.Response:
    return web.json_response(body, status=status, headers={"x-request-id": record.id})


def _error(message: str, kind: str, field: str | None = None) -> Body:
    return {"error": {"message": message, "type": kind, "param": field, "code": None}}
