"""The RPCs. A failure becomes a status with details."""

import asyncio
import ssl
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Container,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, Protocol

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from shortlist import __version__, limits
from shortlist.api.requests import read_check, read_generate, read_rank
from shortlist.api.responses import write_event, write_method, write_replay, write_result
from shortlist.errors import (
    InvalidRequest,
    OutOfMemory,
    Overloaded,
    ShortlistError,
    Unauthenticated,
    Unavailable,
    UploadFailed,
)
from shortlist.request import Request
from shortlist.runtime.admission import Admission
from shortlist.runtime.metrics import Record
from shortlist.runtime.validate_selection import DEFAULT_METHODS
from shortlist.types.response import ServerInfo, is_large
from shortlist_client.v1 import shortlist_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["ShortlistService"].full_name
REQUEST_ID = "x-request-id"

Incoming = AsyncIterator[bytes] | Message
"""Our own server leaves a request unread, so that we decide when to read it. Ray's does not."""

_CODES: dict[type[ShortlistError], grpc.StatusCode] = {
    InvalidRequest: grpc.StatusCode.INVALID_ARGUMENT,
    Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    UploadFailed: grpc.StatusCode.DEADLINE_EXCEEDED,
}


class Context(Protocol):
    """What grpc.aio's context and Ray Serve's have in common. Ray's cannot `abort`."""

    def auth_context(self) -> Mapping[str, Iterable[bytes]]: ...
    def invocation_metadata(self) -> Iterable[Any] | None: ...
    def set_code(self, code: grpc.StatusCode, /) -> None: ...
    def set_details(self, details: str, /) -> None: ...
    def set_trailing_metadata(self, metadata: Any, /) -> None: ...


class Servicer:
    """A failed unary call still returns a message. With the status set, it is never sent."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission

    async def Generate(self, request: Incoming, grpc_context: Context) -> pb.GenerateResponse:
        return await self._respond(Record("Generate"), read_generate, request, grpc_context)

    async def Rank(self, request: Incoming, grpc_context: Context) -> pb.GenerateResponse:
        return await self._respond(Record("Rank"), read_rank, request, grpc_context)

    async def StreamGenerate(
        self, request: Incoming, grpc_context: Context
    ) -> AsyncGenerator[pb.StreamGenerateResponse]:
        record = Record("StreamGenerate")
        with _reporting(record, grpc_context), self._entering(record, grpc_context):
            async with (
                self._admission.admit(record, partial(_receive, request)) as call,
                aclosing(call.events(await call.read(read_generate))) as events,
            ):
                async for event in events:
                    if is_large(event):
                        yield await asyncio.to_thread(write_event, event)
                    else:
                        yield write_event(event)

    async def RenderPrompt(
        self, request: Incoming, grpc_context: Context
    ) -> pb.RenderPromptResponse:
        record = Record("RenderPrompt")
        with _reporting(record, grpc_context), self._entering(record, grpc_context):
            async with self._admission.admit(record, partial(_receive, request)) as call:
                rendered = await call.render_prompt(await call.read(read_generate))
                return pb.RenderPromptResponse(**vars(rendered))
        return pb.RenderPromptResponse()

    async def CheckConstraint(
        self, request: Incoming, grpc_context: Context
    ) -> pb.CheckConstraintResponse:
        record = Record("CheckConstraint")
        with _reporting(record, grpc_context), self._entering(record, grpc_context):
            async with self._admission.admit(record, partial(_receive, request)) as call:
                checked = await call.check_constraint(*await call.read(read_check))
                return pb.CheckConstraintResponse(**vars(checked))
        return pb.CheckConstraintResponse()

    async def GetServerInfo(
        self, request: Incoming, grpc_context: Context
    ) -> pb.GetServerInfoResponse:
        record = Record("GetServerInfo")
        with _reporting(record, grpc_context), self._entering(record, grpc_context):
            return write_info(self._admission.info())
        return pb.GetServerInfoResponse()

    async def _respond(
        self, record: Record, read: Callable[[bytes], Request], request: Incoming, context: Context
    ) -> pb.GenerateResponse:
        with _reporting(record, context), self._entering(record, context):
            async with self._admission.admit(record, partial(_receive, request)) as call:
                result = await call.result(await call.read(read))
                return await asyncio.to_thread(write_result, result)  # Logprobs can make it large.
        return pb.GenerateResponse()

    @contextmanager
    def _entering(self, record: Record, context: Context) -> Iterator[None]:
        headers = dict(context.invocation_metadata() or ())
        with self._admission.enter(record, headers.get("authorization"), _certificate(context)):
            _refuse_web_pages(headers)
            yield


async def _receive(request: Incoming) -> bytes:
    if isinstance(request, Message):
        return request.SerializeToString()
    if (data := await anext(request, None)) is None:
        raise UploadFailed("the request ended before its message")
    return data


def _refuse_web_pages(headers: Container[str]) -> None:
    """Over TLS a browser speaks HTTP/2, and gRPC takes a page's `text/plain` POST for a call.

    A page can add a token or gRPC-Web's header only if a proxy in front has allowed its origin.
    """
    if "sec-fetch-site" in headers and not ("authorization" in headers or "x-grpc-web" in headers):
        raise Unauthenticated("a web page may not call this port")


def _certificate(context: Context) -> bytes | None:
    pem = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
    return ssl.PEM_cert_to_DER_cert(pem.decode()) if pem else None


@contextmanager
def _reporting(record: Record, context: Context) -> Iterator[None]:
    trailers: list[tuple[str, str | bytes]] = [(REQUEST_ID, record.id)]
    try:
        yield
    except ShortlistError as error:
        status = status_of(error)
        context.set_code(status.code)
        context.set_details(status.details)
        trailers += status.trailing_metadata
    context.set_trailing_metadata(trailers)


def status_of(error: ShortlistError) -> grpc.Status:
    codes = (code for kind, code in _CODES.items() if isinstance(error, kind))
    code = next(codes, grpc.StatusCode.INTERNAL)
    status = status_pb2.Status(code=code.value[0], message=str(error))
    if isinstance(error, InvalidRequest):
        details = error_details_pb2.BadRequest()
        details.field_violations.add(field=error.field, description=error.problem)
        status.details.add().Pack(details)
    if isinstance(error, OutOfMemory):
        status.details.add().Pack(error_details_pb2.ErrorInfo(reason="OUT_OF_MEMORY"))
    return rpc_status.to_status(status)


def write_info(info: ServerInfo) -> pb.GetServerInfoResponse:
    return pb.GetServerInfoResponse(
        model=info.model,
        model_digest=info.model_digest,
        fingerprint=info.fingerprint,
        replay=write_replay(info.replay),
        version=__version__,
        kernels=pb.Kernels(**vars(info.kernels)),
        limits=pb.Limits(
            **vars(info.capacity),
            max_n=limits.MAX_N,
            max_request_bytes=limits.MAX_REQUEST_BYTES,
            max_messages=limits.MAX_MESSAGES,
            max_stops=limits.MAX_STOPS,
            max_stop_bytes=limits.MAX_STOP_BYTES,
            max_choices=limits.MAX_CHOICES,
            max_tools=limits.MAX_TOOLS,
            max_checks=limits.MAX_CHECKS,
            max_expression_bytes=limits.MAX_EXPRESSION_BYTES,
            max_constraint_bytes=limits.MAX_CONSTRAINT_BYTES,
            max_constraint_depth=limits.MAX_CONSTRAINT_DEPTH,
            max_constraint_rules=limits.MAX_CONSTRAINT_RULES,
            max_source_bytes=limits.MAX_SOURCE_BYTES,
            max_listed_tokens=limits.MAX_LISTED_TOKENS,
            max_top_logprobs=limits.MAX_TOP_LOGPROBS,
            max_examples=limits.MAX_EXAMPLES,
            max_shots=limits.MAX_SHOTS,
            max_ranker_weights=limits.MAX_RANKER_WEIGHTS,
            max_judges=limits.MAX_JUDGES,
            max_question_bytes=limits.MAX_QUESTION_BYTES,
            max_judge_name_bytes=limits.MAX_JUDGE_NAME_BYTES,
        ),
        defaults=pb.Defaults(
            n=limits.DEFAULT_N,
            max_tokens=limits.DEFAULT_MAX_TOKENS,
            temperature=limits.DEFAULT_TEMPERATURE,
            reasoning_max_tokens=limits.DEFAULT_REASONING_TOKENS,
            methods={kind: write_method(method) for kind, method in DEFAULT_METHODS.items()},
            shots=limits.DEFAULT_SHOTS,
        ),
    )
