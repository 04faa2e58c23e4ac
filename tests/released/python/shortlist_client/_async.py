"""The asyncio client. Its methods are those of Client, which documents them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self, TypeVar, Unpack, overload

import grpc

from shortlist_client._answer import Answer, Value_co, answer_of
from shortlist_client._connection import (
    CHANNEL_OPTIONS,
    DEFAULT_ADDRESS,
    DEFAULT_RETRIES,
    Attempts,
    Policy,
    Tls,
    check_request,
    credentials_for,
)
from shortlist_client._request import (
    ConstraintOptions,
    ModelT,
    Options,
    Prompt,
    Schema,
    build_request,
)
from shortlist_client._streaming import Event, Streaming
from shortlist_client.v1 import shortlist_pb2 as pb
from shortlist_client.v1.shortlist_pb2_grpc import ShortlistServiceStub

_Response = TypeVar("_Response")


class AsyncClient:
    """Make it inside the event loop that will use it. Cancelling a task cancels its call."""

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._policy = Policy(token, timeout, retries)
        self._channel = (
            grpc.aio.secure_channel(address, credentials_for(tls), CHANNEL_OPTIONS)
            if tls
            else grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        )
        self._stub = ShortlistServiceStub(self._channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._channel.close()

    @overload
    async def generate(
        self,
        prompt: Prompt,
        *,
        schema: type[ModelT],
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Answer[ModelT]": ...

    @overload
    async def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]": ...

    async def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]":
        request = build_request(prompt, schema=schema, **options)
        attempts = Attempts(self._policy, timeout, prefix)
        return answer_of(await _call(self._stub.Generate, request, attempts), request, schema)

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[ModelT],
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "AsyncStream[ModelT]": ...

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "AsyncStream[Any]": ...

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "AsyncStream[Any]":
        request = build_request(prompt, schema=schema, **options)
        return AsyncStream(self._stub, request, schema, Attempts(self._policy, timeout, prefix))

    async def check_constraint(
        self,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        **options: Unpack[ConstraintOptions],
    ) -> list[str]:
        request, attempts = check_request(schema, **options), Attempts(self._policy, timeout)
        return list((await _call(self._stub.CheckConstraint, request, attempts)).checked_afterwards)

    async def server_info(self, *, timeout: float | None = None) -> pb.GetServerInfoResponse:
        attempts = Attempts(self._policy, timeout)
        return await _call(self._stub.GetServerInfo, pb.GetServerInfoRequest(), attempts)


class AsyncStream(Streaming[Value_co], AsyncIterator[Event]):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def __anext__(self) -> Event:
        while not self._closed:
            try:
                message = await self._current_call().read()
                if not isinstance(message, pb.StreamGenerateResponse):
                    break
                if (event := self._event_of(message)) is not None:
                    return event
            except grpc.RpcError as failure:
                await asyncio.sleep(self._pause_after(failure))
        raise StopAsyncIteration

    async def answer(self) -> Answer[Value_co]:
        async for _ in self:
            pass
        return self._answer()

    async def aclose(self) -> None:
        self._cancel()


async def _call(
    method: Callable[..., Awaitable[_Response]], request: object, attempts: Attempts
) -> _Response:
    while True:
        try:
            return await method(request, **attempts.arguments())
        except grpc.RpcError as failure:
            await asyncio.sleep(attempts.pause_after(failure))
