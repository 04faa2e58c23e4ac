"""The aiohttp applications: OpenAI's routes, and the metrics port."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client.aiohttp import make_aiohttp_handler

from shortlist.access import Tokens
from shortlist.api.http import body
from shortlist.api.http.body import CHAT, COMPLETIONS, IDENTITY, RESPONSES, Completion, Defaults
from shortlist.api.http.choice_reply import ChatReply, TextReply
from shortlist.api.http.dialects import NEEDS_STATE
from shortlist.api.http.encoding import EMBEDDINGS, RERANK, RERANK_ALIASES, read_encoding
from shortlist.api.http.fields import Body
from shortlist.api.http.listener import peer_certificate
from shortlist.api.http.options import in_callers_names
from shortlist.api.http.reply import NoSuchRoute, Reply, error_response, not_http
from shortlist.api.http.response_reply import ResponseReply
from shortlist.api.responses import as_json, write
from shortlist.errors import ShortlistError, Unauthenticated, UnknownModel
from shortlist.limits import MAX_REQUEST_BYTES
from shortlist.runtime.admission import Admission, Call
from shortlist.runtime.metrics import Metrics, Record
from shortlist.runtime.registry import Registry
from shortlist.strategies.run import encoding_of, events_of, result_of
from shortlist.types.response import Event, ModelInfo, ModelKind, is_large
from shortlist_client.v1 import shortlist_pb2 as pb

HEALTH_PATHS = ("/health", "/v1/health")

_STREAM = web.RequestKey("stream", tuple[web.StreamResponse, Reply])
_REPLIES: dict[str, type[Reply]]
_REPLIES = {CHAT: ChatReply, COMPLETIONS: TextReply, RESPONSES: ResponseReply}

_Handler = Callable[[web.Request, Record], Awaitable[web.StreamResponse]]


class Routes:
    def __init__(self, admission: Admission, defaults: Defaults) -> None:
        self._admission = admission
        self._defaults = defaults
        self.app = app = web.Application()
        for path in _REPLIES:
            app.router.add_post(path, self._guarded(path, partial(self._complete, path)))
        for url, others in ((EMBEDDINGS, ()), (RERANK, RERANK_ALIASES)):
            encode = self._guarded(url, partial(self._encode, url))
            for path in (url, *others):
                app.router.add_post(path, encode)
        models = self._guarded("/v1/models", self._models)
        for path in ("/v1/models", "/v1/models/{name:.+}"):
            app.router.add_route("GET", path, models)
        app.router.add_route("*", "/{rest:.*}", self._unguarded)

    def _guarded(self, route: str, handler: _Handler) -> Handler:
        """Wraps a handler so that it checks the caller, and turns an error into a reply."""

        async def handle(request: web.Request) -> web.StreamResponse:
            record = Record(route)
            credentials = request.headers.get("authorization"), peer_certificate(request)
            try:
                with self._admission.enter(record, *credentials):
                    return await handler(request, record)
            except ShortlistError as error:
                if _STREAM not in request:
                    return error_response(error, _id_header(record))
                stream, reply = request[_STREAM]
                await stream.write(reply.failure(error).encode())
                return stream

        self._admission.declare(route)
        return handle

    async def _unguarded(self, request: web.Request) -> web.StreamResponse:
        """Answers health checks, which need no token, and any unknown route."""
        try:
            if request.method in ("GET", "HEAD") and request.path in HEALTH_PATHS:
                self._admission.ready()
                return web.json_response({"status": "ok"})
            if request.path.startswith(("/v1/responses/resp_", "/v1/conversations")):
                raise NoSuchRoute(f"this route {NEEDS_STATE}")
            routes = (
                f"POST {', '.join([*_REPLIES, EMBEDDINGS, RERANK])}, and GET /v1/models and /health"
            )
            raise NoSuchRoute(f"the routes are {routes}")
        except ShortlistError as error:
            return error_response(error)

    async def _models(self, request: web.Request, record: Record) -> web.StreamResponse:
        models = self._admission.ready()
        described = {"object": "list", "data": [_about(each.info) for each in models.by_use]}
        if name := request.match_info.get("name"):
            try:
                described = _about(models.find(name).info)
            except UnknownModel:
                described = _about(_named(models, name, models.by_use[0].info.kind))
        return web.json_response(described, headers=_id_header(record))

    async def _complete(self, url: str, request: web.Request, record: Record) -> web.StreamResponse:
        encoding = _encoding_of(request)
        async with self._admission.admit(record, partial(_receive, request)) as call:
            # A small body may still be slow to read, if it inflates or holds many prompts.
            may_expand = encoding != IDENTITY or url == COMPLETIONS
            completion = await call.read(
                body.read_completion, encoding, url, self._defaults, may_expand=may_expand
            )
            if len(call.models.of_kind(ModelKind.GENERATOR)) == 1:
                completion = completion.for_model("")
            reply = _REPLIES[url](completion, record.id)
            if completion.translation.stream:
                return await _stream(request, record, reply, call, completion)
            results = []
            for place, each in enumerate(completion.requests):
                with completion.naming(place):
                    results.append(await result_of(call, each))
            text = await asyncio.to_thread(lambda: reply.dumps(reply.whole(results)))
            return web.json_response(text=text, headers=_id_header(record))

    async def _encode(self, url: str, request: web.Request, record: Record) -> web.StreamResponse:
        encoding = _encoding_of(request)
        async with self._admission.admit(record, partial(_receive, request)) as call:
            asked = await call.read(read_encoding, encoding, url, may_expand=encoding != IDENTITY)
            model = _named(call.models, asked.request.model, asked.request.kind)
            with in_callers_names(asked.names):
                encoded = await encoding_of(call, await asked.request_for(model))
            text = await asyncio.to_thread(asked.reply, encoded, record.id)
            return web.json_response(text=text, headers=_id_header(record))


def _named(models: Registry, name: str, kind: ModelKind) -> ModelInfo:
    """Clients must name a model. While there is only one of the kind, any name leads to it."""
    return models.find(name if len(models.of_kind(kind)) > 1 else "", kind).info


def _about(info: ModelInfo) -> Body:
    own = {"shortlist": as_json(write(pb.ModelInfo, info))}
    return {"id": info.name, "object": "model", "created": 0, "owned_by": "shortlist"} | own


def _encoding_of(request: web.Request) -> str:
    return request.headers.get("content-encoding", "").lower() or IDENTITY


async def _receive(request: web.Request) -> bytes:
    """Reads the body. `request.read` would keep a copy for as long as a refused request lives."""
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise body.too_large()
    pieces, size = [], 0
    try:
        async for piece in request.content.iter_any():
            pieces.append(piece)
            if (size := size + len(piece)) > MAX_REQUEST_BYTES:
                raise body.too_large()
        return b"".join(pieces)
    except HttpProcessingError as error:
        raise not_http(error.message) from None
    finally:
        pieces.clear()


async def _stream(
    request: web.Request, record: Record, reply: Reply, call: Call, completion: Completion
) -> web.StreamResponse:
    def written(event: Event) -> bytes:
        return "".join(reply.frames(event)).encode()

    async def send(event: Event) -> None:
        if not response.prepared:  # Until the first event, an error can set the status.
            request[_STREAM] = response, reply
            await response.prepare(request)
        data = await asyncio.to_thread(written, event) if is_large(event) else written(event)
        await response.write(data)

    headers = {"content-type": "text/event-stream", "cache-control": "no-cache"}
    response = web.StreamResponse(headers=headers | _id_header(record))
    for place, each in enumerate(completion.requests):
        with completion.naming(place):
            async with aclosing(events_of(call, each)) as events:
                async for event in events:
                    await send(event)
    return response


def _id_header(record: Record) -> dict[str, str]:
    return {"x-request-id": record.id}


def metrics_app(metrics: Metrics, tokens: Tokens) -> web.Application:
    """Serves the metrics at every path."""
    scrape = make_aiohttp_handler(metrics.registry)

    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            tokens.check(request.headers.get("authorization"))
        except Unauthenticated as error:
            return error_response(error)
        return await scrape(request)

    app = web.Application()
    app.router.add_get("/{rest:.*}", handle)
    return app
