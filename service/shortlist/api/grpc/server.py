"""The gRPC server, which has our service and the standard health and reflection services."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shortlist import limits
from shortlist.access import Tls
from shortlist.api.grpc.servicer import SERVICE, Incoming, Servicer, set_status
from shortlist.errors import InvalidRequest, Overloaded, SetupError, ShortlistError, Unavailable
from shortlist.limits import require_at_most
from shortlist.runtime.admission import Admission, Uploads
from shortlist_client.v1 import shortlist_pb2 as pb

# After this much silence the server pings a client. With no reply, the client's calls are ended.
_SILENT_SECONDS = 60.0
_PING_SECONDS = 20.0

# Limits on health and reflection, which need no token.
_MAX_UPLOADS = 32
_MAX_WATCHERS = 4096
_MAX_BYTES = 4096

_OPTIONS = {
    "grpc.so_reuseport": 0,  # Otherwise a second server would silently share the port.
    # This is above our own limit, so that a request just over it gets our clearer error.
    "grpc.max_receive_message_length": 2 * limits.MAX_REQUEST_BYTES,
    # With these two, gRPC buffers 64 KB of a request that we have not begun to read, not 4 MB.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1 << 16,
    "grpc.max_concurrent_streams": 256,
    "grpc.max_connection_idle_ms": 300_000,
    "grpc.http2.max_pings_without_data": 0,  # Otherwise gRPC withholds our pings in a long call.
    # These two let clients ping us as often as any gRPC library does.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
}


class RpcServer:
    def __init__(
        self, admission: Admission, address: str, tls: Tls | None, max_connections: int
    ) -> None:
        options = _OPTIONS | {
            "grpc.max_allowed_incoming_connections": max_connections,
            "grpc.server_handshake_timeout_ms": round(1000 * limits.HEADER_SECONDS),
            "grpc.keepalive_time_ms": round(1000 * _SILENT_SECONDS),
            "grpc.keepalive_timeout_ms": round(1000 * _PING_SECONDS),
            # gRPC core times a ping by this option, whose default is a minute.
            "grpc.http2.ping_timeout_ms": round(1000 * _PING_SECONDS),
        }
        self._tokenless = TokenlessLimits()
        self._server = server = grpc.aio.server(
            handlers=[_handlers(admission)],
            interceptors=[self._tokenless],
            options=list(options.items()),
        )
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        services = [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(services, server)
        try:
            if tls:
                self.port = server.add_secure_port(address, _credentials(tls))
            else:
                self.port = server.add_insecure_port(address)
        except RuntimeError as error:
            raise SetupError(f"cannot listen on {address}: is the port in use?") from error

    async def start(self) -> None:
        await self.report(serving=False)
        await self._server.start()

    async def report(self, *, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", SERVICE):
            await self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    def go_away(self) -> None:
        """Closes the port and sends GOAWAY. Calls that have started continue until `stop`."""
        self._tokenless.end_watches()
        self._leaving = asyncio.create_task(self._server.stop(math.inf))

    async def stop(self, grace: float) -> None:
        self._tokenless.end_watches()
        await self._server.stop(grace)


def _handlers(admission: Admission) -> grpc.GenericRpcHandler:
    """Declares every request as a stream, so that gRPC leaves it unread until we admit the call."""
    servicer, handlers = Servicer(admission), {}
    for method in pb.DESCRIPTOR.pool.FindServiceByName(SERVICE).methods:
        admission.declare(method.name)
        kind: Any = grpc.stream_unary_rpc_method_handler
        handler = getattr(servicer, method.name)
        if method.server_streaming:
            kind, handler = grpc.stream_stream_rpc_method_handler, partial(_write_all, handler)
        serialize = getattr(pb, method.output_type.name).SerializeToString
        handlers[method.name] = kind(handler, None, serialize)
    return grpc.method_handlers_generic_handler(SERVICE, handlers)


async def _write_all(
    method: Callable[..., AsyncGenerator[object]], request: Incoming, context: Any
) -> None:
    """Closes a cancelled stream and its job at once. gRPC would wait for garbage collection."""
    async with aclosing(method(request, context)) as messages:
        async for message in messages:
            await context.write(message)


def _credentials(tls: Tls) -> grpc.ServerCredentials:
    return grpc.ssl_server_credentials(
        [(tls.key.read_bytes(), tls.cert.read_bytes())],
        root_certificates=tls.client_ca.read_bytes() if tls.client_ca else None,
        require_client_auth=tls.client_ca is not None,
    )


class TokenlessLimits(grpc.aio.ServerInterceptor):
    """Bounds what a caller with no token can make the health and reflection services hold.

    Each method is served as a stream, because gRPC would wait for a unary request for ever.
    """

    def __init__(self) -> None:
        self._uploads = Uploads(_MAX_UPLOADS)
        self._reflecting = Uploads(_MAX_UPLOADS, has_deadline=False)  # Clients keep it open.
        self._watches: set[asyncio.Timeout] = set()

    def end_watches(self) -> None:
        """Ends the health watches, which would otherwise keep the server from stopping."""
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
            if handler.request_streaming:  # A whole reflection stream counts as one upload.
                await self._reflecting.receive("", partial(_converse, handler, requests, context))
                return
            request = await self._uploads.receive("", partial(_only, requests))
            if handler.response_streaming:
                await self._watch(handler, request, context)
            else:
                await context.write(await handler.unary_unary(request, context))
        except ShortlistError as error:
            set_status(context, error)

    async def _watch(self, handler: Any, request: Any, context: Any) -> None:
        if len(self._watches) >= _MAX_WATCHERS:
            raise Overloaded(f"the server is at its limit of {_MAX_WATCHERS} watchers")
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
    require_at_most("request", len(data), _MAX_BYTES, "bytes")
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
