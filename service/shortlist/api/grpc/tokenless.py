"""Bounds what health and reflection, which need no token, can be made to hold."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from shortlist.api.grpc.servicer import SERVICE, status_of
from shortlist.bounds import require_at_most
from shortlist.errors import InvalidRequest, Overloaded, ShortlistError, Unavailable
from shortlist.runtime.uploads import Uploads

_MOST_UPLOADS = 32
_MOST_WATCHERS = 4096
_MOST_BYTES = 4096


class TokenlessLimits(grpc.aio.ServerInterceptor):
    """Makes each method a streaming one, since gRPC would wait for a unary request for ever."""

    def __init__(self) -> None:
        self._uploads = Uploads(_MOST_UPLOADS)
        self._reflecting = Uploads(_MOST_UPLOADS, has_deadline=False)  # Tools keep a stream open.
        self._watches: set[asyncio.Timeout] = set()

    def end_watches(self) -> None:
        """They never end by themselves, and would hold up the server's stop."""
        while self._watches:
            self._watches.pop().reschedule(0)

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None or handler_call_details.method.startswith(f"/{SERVICE}/"):
            return handler
        serve = partial(self._serve, handler)
        return grpc.stream_stream_rpc_method_handler(serve, None, handler.response_serializer)

    async def _serve(self, handler: Any, raw: AsyncIterator[bytes], context: Any) -> None:
        requests = (_parse(handler, data) async for data in raw)
        try:
            if handler.request_streaming:  # All of it counts as an upload.
                await self._reflecting.receive("", partial(_converse, handler, requests, context))
                return
            request = await self._uploads.receive("", partial(_only, requests))
            if handler.response_streaming:
                await self._watch(handler, request, context)
            else:
                await context.write(await handler.unary_unary(request, context))
        except ShortlistError as error:
            status = status_of(error)
            context.set_code(status.code)
            context.set_details(status.details)

    async def _watch(self, handler: Any, request: Any, context: Any) -> None:
        if len(self._watches) >= _MOST_WATCHERS:
            raise Overloaded(f"the server is at its limit of {_MOST_WATCHERS} watchers")
        watch = asyncio.timeout(None)
        try:
            async with watch:
                self._watches.add(watch)
                await handler.unary_stream(request, context)
        except TimeoutError:
            raise Unavailable("the server is shutting down") from None
        finally:
            self._watches.discard(watch)


def _parse(handler: Any, data: bytes) -> Any:
    require_at_most("request", len(data), _MOST_BYTES, "bytes")
    try:
        return handler.request_deserializer(data)
    except DecodeError:
        raise InvalidRequest("request", "is not this method's message") from None


async def _only(requests: AsyncIterator[Any]) -> Any:
    request = await anext(requests, None)
    if request is None or await anext(requests, None) is not None:
        raise InvalidRequest("request", "must be one message")
    return request


async def _converse(handler: Any, requests: AsyncIterator[Any], context: Any) -> None:
    async for response in handler.stream_stream(requests, context):
        await context.write(response)
