"""All of a stream but its waiting, which the two clients do in their own ways."""

import copy
import weakref
from typing import Any, Generic

import grpc

from shortlist_client._answer import Answer, Value_co
from shortlist_client._attempts import Attempts
from shortlist_client._errors import CallError
from shortlist_client._partials import Partials
from shortlist_client._plan import Plan
from shortlist_client.v1 import shortlist_pb2 as pb

Event = pb.Started | pb.Delta | pb.Candidate | pb.GenerateResponse


class Streaming(Generic[Value_co]):
    def __init__(self, plan: Plan, attempts: Attempts) -> None:
        self._plan = plan
        self._attempts = attempts
        self._call: Any = None
        self._closed = False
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

    def _pause_after(self, failure: grpc.RpcError) -> float:
        pause = 0.0 if self._closed else self._attempts.pause_after(failure)
        self._call = None
        return pause

    def _event_of(self, message: pb.StreamGenerateResponse) -> Event | None:
        """None for a kind of event that is newer than this client."""
        self._attempts.commit()
        if (kind := message.WhichOneof("event")) == "result":
            self._response = message.result
        self._has_given_delta |= kind == "delta"
        return getattr(message, kind) if kind else None

    def _partials(self) -> Partials:
        if self._has_given_delta:
            raise RuntimeError("partials() needs every delta, and some have been read already")
        return Partials(self._plan.request.constraint)

    def _result(self) -> pb.GenerateResponse:
        """A copy, since reading it as an answer may change it."""
        if self._response is None:
            raise CallError(grpc.StatusCode.CANCELLED, "the stream was closed before its result")
        return copy.deepcopy(self._response)

    def _cancel(self) -> None:
        self._closed = True
        if call := self._call:
            call.cancel()
