"""The routes, as an aiohttp application."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client.aiohttp import make_aiohttp_handler

from shortlist.access import Tokens
from shortlist.api.http.body import (
    CHAT,
    COMPLETIONS,
    IDENTITY,
    RESPONSES,
    Completion,
    Defaults,
    read_completion,
    too_large,
)
from shortlist.api.http.choice_reply import ChatReply, TextReply
from shortlist.api.http.dialects import NEEDS_STATE
from shortlist.api.http.fields import Body
from shortlist.api.http.listener import peer_certificate
from shortlist.api.http.reply import NoSuchRoute, Reply, error_body, error_status, not_http
from shortlist.api.http.response_reply import ResponseReply
from shortlist.errors import ShortlistError, Unauthenticated
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.request import Request
from shortlist.runtime.admission import Admission
from shortlist.runtime.call import Call
from shortlist.runtime.metrics import Metrics, Record
from shortlist.types.request import Reasoning
from shortlist.types.response import Event, is_large

HEALTH_PATHS = ("/health", "/v1/health")

_STREAM = web.RequestKey("stream", tuple[web.StreamResponse, Reply])
_REPLIES: dict[str, type[Reply]] = {
    CHAT: ChatReply,
    COMPLETIONS: TextReply,
    RESPONSES: ResponseReply,
}

_Handler = Callable[[web.Request, Record], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(self, admission: Admission, defaults: Defaults) -> None:
        self._admission = admission
        self._defaults = defaults
        self.app = app = web.Application()
        routes: dict[tuple[str, str], _Handler] = {
            **{("POST", path): partial(self._complete, path) for path in _REPLIES},
            ("GET", "/v1/models"): partial(self._describe, all_models),
            ("GET", "/v1/models/{name:.+}"): partial(self._describe, one_model),
        }
        for (method, path), handler in routes.items():
            app.router.add_route(method, path, self._guarded(path.partition("/{")[0], handler))
        app.router.add_route("*", "/{rest:.*}", self._unguarded)

    def _guarded(
        self, route: str, handler: _Handler
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle(request: web.Request) -> web.StreamResponse:
            record = Record(route)
            credentials = request.headers.get("authorization"), peer_certificate(request)
            try:
                with self._admission.enter(record, *credentials):
                    return await handler(request, record)
            except ShortlistError as error:
                if _STREAM not in request:
                    return _json(record, json.dumps(error_body(error)), error_status(error))
                stream, reply = request[_STREAM]
                await stream.write(reply.failure(error).encode())
                return stream

        self._admission.declare(route)
        return handle

    async def _unguarded(self, request: web.Request) -> web.StreamResponse:
        """A health check has no token."""
        try:
            if request.method in ("GET", "HEAD") and request.path in HEALTH_PATHS:
                self._admission.info()
                return web.json_response({"status": "ok"})
            if request.path.startswith(("/v1/responses/resp_", "/v1/conversations")):
                raise NoSuchRoute(f"this route {NEEDS_STATE}")
            routes = f"POST {', '.join(_REPLIES)}, and GET /v1/models and /health"
            raise NoSuchRoute(f"the routes are {routes}")
        except ShortlistError as error:
            return web.json_response(error_body(error), status=error_status(error))

    async def _describe(
        self, write: Callable[[str], Body], request: web.Request, record: Record
    ) -> web.StreamResponse:
        return _json(record, json.dumps(write(self._admission.info().model)))

    async def _complete(self, url: str, request: web.Request, record: Record) -> web.StreamResponse:
        encoding = request.headers.get("content-encoding", "").lower() or IDENTITY
        async with self._admission.admit(record, partial(_receive, request)) as call:
            may_expand = encoding != IDENTITY or url == COMPLETIONS  # To a request for each prompt.
            completion = await call.read(
                read_completion, encoding, url, self._defaults, may_expand=may_expand
            )
            reply = _REPLIES[url](completion, record.id, call.info.model)
            if completion.translation.stream:
                return await _stream(request, record, reply, call, completion)
            results = []
            for place, each in enumerate(completion.requests):
                with completion.naming(place):
                    results.append(await call.result(await _fitted(each, completion, call)))
            return _json(record, await asyncio.to_thread(lambda: reply.dumps(reply.whole(results))))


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


async def _fitted(request: Request, completion: Completion, call: Call) -> Request:
    """An effort is only a hint, so its budget takes at most half of the room that is free."""
    if (
        not (completion.translation.reasons_by_effort and request.reasoning)
        or request.counts_reasoning
    ):
        return request
    prompt = await call.render_prompt(replace(request, reasoning=Reasoning(1)))
    room = call.info.capacity.context_tokens - prompt.tokens - (request.max_tokens or 0)
    budget = min(request.reasoning.max_tokens, room // 2)
    return replace(request, reasoning=Reasoning(max(budget, 1)))


async def _stream(
    request: web.Request, record: Record, reply: Reply, call: Call, completion: Completion
) -> web.StreamResponse:
    def written(event: Event) -> bytes:
        return "".join(reply.frames(event)).encode()

    async def send(event: Event) -> None:
        if not response.prepared:  # Not before, so that a refusal has its own status.
            request[_STREAM] = response, reply
            await response.prepare(request)
        data = await asyncio.to_thread(written, event) if is_large(event) else written(event)
        await response.write(data)

    headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
    response = web.StreamResponse(headers=headers | {"x-request-id": record.id})
    for place, each in enumerate(completion.requests):
        with completion.naming(place):
            async with aclosing(call.events(await _fitted(each, completion, call))) as events:
                async for event in events:
                    await send(event)
    return response


def _json(record: Record, text: str, status: int = 200) -> web.Response:
    return web.json_response(text=text, status=status, headers={"x-request-id": record.id})


def one_model(name: str) -> Body:
    return {"id": name, "object": "model", "created": 0, "owned_by": "shortlist"}


def all_models(name: str) -> Body:
    return {"object": "list", "data": [one_model(name)]}


def metrics_app(metrics: Metrics, tokens: Tokens) -> web.Application:
    scrape = make_aiohttp_handler(metrics.registry)

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            tokens.check(request.headers.get("authorization"))
        except Unauthenticated as error:
            return web.json_response(error_body(error), status=error_status(error))
        return await scrape(request)

    app = web.Application()
    app.router.add_get("/{rest:.*}", handle)
    return app
