"""The blocking client."""

import time
from collections.abc import Callable, Iterator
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


class Client:
    """Safe to share between threads. A `timeout` is in seconds, and covers all retries."""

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
            grpc.secure_channel(address, credentials_for(tls), CHANNEL_OPTIONS)
            if tls
            else grpc.insecure_channel(address, CHANNEL_OPTIONS)
        )
        self._stub = ShortlistServiceStub(self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    @overload
    def generate(
        self,
        prompt: Prompt,
        *,
        schema: type[ModelT],
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Answer[ModelT]": ...

    @overload
    def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]": ...

    def generate(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Answer[Any]":
        """Raises NoValidCandidate or CallError.

        Behind a proxy, calls with the same `prefix` go to the same replica, and share its cache.
        """
        request = build_request(prompt, schema=schema, **options)
        response = _call(self._stub.Generate, request, Attempts(self._policy, timeout, prefix))
        return answer_of(response, request, schema)

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[ModelT],
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Stream[ModelT]": ...

    @overload
    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Stream[Any]": ...

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Unpack[Options],
    ) -> "Stream[Any]":
        """The same call as `generate`, as events. It starts when the first is asked for."""
        request = build_request(prompt, schema=schema, **options)
        return Stream(self._stub, request, schema, Attempts(self._policy, timeout, prefix))

    def check_constraint(
        self,
        *,
        schema: Schema | None = None,
        timeout: float | None = None,
        **options: Unpack[ConstraintOptions],
    ) -> list[str]:
        """JSON pointers to the keywords that are only checked once a candidate has finished."""
        request, attempts = check_request(schema, **options), Attempts(self._policy, timeout)
        return list(_call(self._stub.CheckConstraint, request, attempts).checked_afterwards)

    def server_info(self, *, timeout: float | None = None) -> pb.GetServerInfoResponse:
        attempts = Attempts(self._policy, timeout)
        return _call(self._stub.GetServerInfo, pb.GetServerInfoRequest(), attempts)


class Stream(Streaming[Value_co], Iterator[Event]):
    """Started, then Deltas and finished Candidates, then the GenerateResponse."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __next__(self) -> Event:
        while not self._closed:
            try:
                if (event := self._event_of(next(self._current_call()))) is not None:
                    return event
            except grpc.RpcError as failure:
                time.sleep(self._pause_after(failure))
        raise StopIteration

    def answer(self) -> Answer[Value_co]:
        """Reads what is left, and returns or raises as `generate` would."""
        for _ in self:
            pass
        return self._answer()

    def close(self) -> None:
        """Cancels the call, from any thread."""
        self._cancel()


def _call(method: Callable[..., _Response], request: object, attempts: Attempts) -> _Response:
    while True:
        try:
            return method(request, **attempts.arguments())
        except grpc.RpcError as failure:
            time.sleep(attempts.pause_after(failure))
