"""Registers the service with Ray Serve's gRPC proxy."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

import grpc

from shortlist.api.grpc.servicer import REQUEST_ID
from shortlist_client.v1.shortlist_pb2_grpc import add_ShortlistServiceServicer_to_server


def add_to_proxy(servicer: Any, server: Any) -> None:
    """Adds the service. Ray reports a lost replica as INTERNAL; UNAVAILABLE lets clients retry."""
    ray_handler = server.service_handler_factory
    server.service_handler_factory = lambda **method: _correcting(ray_handler(**method))
    add_ShortlistServiceServicer_to_server(servicer, server)
    server.service_handler_factory = ray_handler


def _correcting(handler: Callable[..., Any]) -> Callable[..., Any]:
    async def unary(request: object, context: Any) -> object:
        response = await handler(request, context)
        _correct_status(context)
        return response

    async def stream(request: object, context: Any) -> None:
        # Ray tells a replica of a cancellation only if it comes while Ray waits for a message.
        # So a separate task is always waiting for the next message, while this task writes.
        responses: asyncio.Queue[bytes | None] = asyncio.Queue()

        async def receive() -> None:
            async for response in handler(request, context):
                responses.put_nowait(response)

        receiving = asyncio.create_task(receive())
        receiving.add_done_callback(lambda _: responses.put_nowait(None))
        try:
            while (response := await responses.get()) is not None:
                if response:
                    await context.write(response)
            await receiving
        finally:
            receiving.cancel()
        _correct_status(context)

    return stream if inspect.isasyncgenfunction(handler) else unary


def _correct_status(context: Any) -> None:
    is_from_replica = any(key == REQUEST_ID for key, _ in context.trailing_metadata() or ())
    if context.code() == grpc.StatusCode.INTERNAL and not is_from_replica:
        context.set_code(grpc.StatusCode.UNAVAILABLE)
        context.set_details("the replica was lost")
