"""What the blocking client and the asyncio client share, which is everything but the waiting."""

import copy
import json
import time
import weakref
from collections.abc import Mapping
from typing import Any, Generic

import grpc

from shortlist_client._answer import Answer, Partial, Value_co
from shortlist_client._errors import CallError
from shortlist_client._extraction import Extraction
from shortlist_client._options import Prompt
from shortlist_client._plan import Plan
from shortlist_client._transport import (
    Attempts,
    ChannelOptions,
    Channels,
    Route,
    Tls,
    fixed_metadata,
    prefix_metadata,
)
from shortlist_client.v1 import shortlist_pb2 as pb

Event = pb.Started | pb.Delta | Partial | pb.Candidate | pb.GenerateResponse


class BaseClient:
    _grpc: Any
    """The module `grpc` or `grpc.aio`."""

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        retries: int = 5,
        metadata: Mapping[str, str] | None = None,
        channel_options: ChannelOptions | None = None,
    ) -> None:
        """`address` may list several servers, separated by commas, and calls take turns at them.

        `timeout` is the default for each call, in seconds, and covers all of its retries.
        `metadata` goes with every call. `channel_options` are gRPC's, and override the client's.
        """
        self._metadata = fixed_metadata(token, metadata)
        self._channels = Channels(self._grpc, address, tls, channel_options)
        self._timeout = timeout
        self._retries = retries

    def _route(self, timeout: float | None, prefix: str | None = None) -> Route:
        timeout = self._timeout if timeout is None else timeout
        deadline = None if timeout is None else time.monotonic() + timeout
        metadata = self._metadata + prefix_metadata(prefix)
        return Route(self._channels, metadata, self._retries, deadline)

    def _prepare(
        self,
        prompt: Prompt,
        timeout: float | None = None,
        prefix: str | None = None,
        **options: Any,
    ) -> tuple[Plan, Route]:
        return Plan(prompt, **options), self._route(timeout, prefix)

    def _prepare_extraction(
        self, document: str, timeout: float | None = None, prefix: str | None = None, **options: Any
    ) -> tuple[Extraction, Attempts]:
        return Extraction(document, **options), Attempts(self._route(timeout, prefix))


class BaseStream(Generic[Value_co]):
    def __init__(self, plan: Plan, route: Route) -> None:
        self._plan = plan
        self._route = route
        self._attempts = Attempts(route)
        self._call: Any = None
        self._closed = False
        self._started: pb.Started | None = None
        self._has_given_delta = False
        self._response: pb.GenerateResponse | None = None
        self._answer: Answer[Value_co] | None = None

    def _must_wait(self) -> bool:
        return self._call is None and self._attempts.must_wait()

    def _current_call(self) -> Any:
        if self._call is None:
            self._call = self._attempts.start("StreamGenerate", self._plan.request)
            weakref.finalize(self, self._call.cancel)
        return self._call

    def _backoff_after(self, failure: grpc.RpcError) -> float:
        seconds = 0.0 if self._closed else self._attempts.backoff_after(failure)
        self._call = None
        return seconds

    def _event_of(self, message: pb.StreamGenerateResponse) -> Event | None:
        """Returns None for a kind of event that is newer than this client."""
        self._attempts.commit()
        match kind := message.WhichOneof("event"):
            case "started":
                self._started = message.started
            case "delta":
                self._has_given_delta = True
            case "partial":
                sent = message.partial
                value = json.loads(sent.json) if sent.json else sent.text
                return Partial(value, sent.text, sent.index)
            case "result":
                self._response = message.result
                self._plan.hide_own_top(self._response)
        return getattr(message, kind) if kind else None

    def _ask_for_partials(self) -> None:
        """A call that has started without them starts again, with its seed if it has one."""
        if self._has_given_delta:
            raise RuntimeError("partials() needs every delta, and some have been read already")
        if (request := self._plan.request).partials:
            return
        request.partials = True
        if self._started is not None and self._response is None:
            if self._started.seeds:
                request.seed = self._started.seeds[0]
            self._cancel_call()
            self._call, self._attempts = None, Attempts(self._route)

    def _result(self) -> pb.GenerateResponse:
        """Returns a copy, since the plan may change the response."""
        if self._response is None:
            raise CallError(grpc.StatusCode.CANCELLED, "the stream was closed before its result")
        return copy.deepcopy(self._response)

    def _close(self) -> None:
        self._closed = True
        self._cancel_call()

    def _cancel_call(self) -> None:
        if call := self._call:
            call.cancel()
