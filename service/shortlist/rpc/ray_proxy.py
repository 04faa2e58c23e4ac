"""Registers the service with Ray Serve's gRPC proxy."""

import inspect
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from shortlist.rpc.servicer import REQUEST_ID
from shortlist_client.v1.shortlist_pb2_grpc import add_ShortlistServiceServicer_to_server


def add_to_proxy(servicer: Any, server: Any) -> None:
    """The generated function would do, but Ray calls a lost replica INTERNAL: no client retries."""
    ray_handler = server.service_handler_factory
    server.service_handler_factory = lambda **method: _correcting(ray_handler(**method))
    add_ShortlistServiceServicer_to_server(servicer, server)
    server.service_handler_factory = ray_handler


def _correcting(handler: Callable[..., Any]) -> Callable[..., Any]:
    async def unary(request: object, context: Any) -> object:
        response = await handler(request, context)
        _correct_status(context)
        return response

    async def stream(request: object, context: Any) -> AsyncIterator[object]:
        async for response in handler(request, context):
            if response:
                yield response
        _correct_status(context)

    return stream if inspect.isasyncgenfunction(handler) else unary


def _correct_status(context: Any) -> None:
    is_ours = any(key == REQUEST_ID for key, _ in context.trailing_metadata() or ())
    if context.code() == grpc.StatusCode.INTERNAL and not is_ours:
        context.set_code(grpc.StatusCode.UNAVAILABLE)
        context.set_details("the replica was lost")
