"""The service's RPCs. An error becomes a gRPC status with details."""

import asyncio
import ssl
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
)
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from shortlist import __version__, errors, limits
from shortlist.api.requests import (
    read_check,
    read_embed,
    read_extract,
    read_generate,
    read_info,
    read_rank,
    read_rerank,
    read_states,
)
from shortlist.api.responses import (
    enum_number,
    write,
    write_embeddings,
    write_event,
    write_extraction_event,
    write_result,
)
from shortlist.engine.sampler import SamplerSettings
from shortlist.request import Request
from shortlist.runtime.admission import Admission, Call
from shortlist.runtime.metrics import Record
from shortlist.runtime.registry import Registry
from shortlist.scoring.select import DEFAULT_METHODS
from shortlist.strategies.run import encoding_of, events_of, prompt_of, result_of, states_of
from shortlist.types.response import Event, is_large
from shortlist_client.v1 import shortlist_pb2 as pb

_Message = TypeVar("_Message", bound=Message)

SERVICE = pb.DESCRIPTOR.services_by_name["ShortlistService"].full_name
REQUEST_ID = "x-request-id"

Incoming = AsyncIterator[bytes] | Message
"""A request. Our server passes it unread, so that admission comes first. Ray passes it parsed."""

_CODES: dict[type[errors.ShortlistError], grpc.StatusCode] = {
    errors.InvalidRequest: grpc.StatusCode.INVALID_ARGUMENT,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
    errors.UploadFailed: grpc.StatusCode.DEADLINE_EXCEEDED,
    errors.ShortlistError: grpc.StatusCode.INTERNAL,
}


class Context(Protocol):
    """The methods that grpc.aio's context and Ray Serve's share. Ray's has no `abort`."""

    def auth_context(self) -> Mapping[str, Iterable[bytes]]: ...
    def invocation_metadata(self) -> Iterable[Any] | None: ...
    def set_code(self, code: grpc.StatusCode, /) -> None: ...
    def set_details(self, details: str, /) -> None: ...
    def set_trailing_metadata(self, metadata: Any, /) -> None: ...


class Servicer:
    """A unary method that fails returns an empty message. gRPC sends the status instead of it."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission

    async def Generate(self, request: Incoming, grpc_context: Context) -> pb.GenerateResponse:
        answer = partial(_generate, read_generate)
        return await self._unary(
            Record("Generate"), answer, pb.GenerateResponse, request, grpc_context
        )

    async def Rank(self, request: Incoming, grpc_context: Context) -> pb.GenerateResponse:
        answer = partial(_generate, read_rank)
        return await self._unary(Record("Rank"), answer, pb.GenerateResponse, request, grpc_context)

    async def StreamGenerate(
        self, request: Incoming, grpc_context: Context
    ) -> AsyncGenerator[pb.StreamGenerateResponse]:
        rpc = Record("StreamGenerate"), read_generate, write_event
        async with aclosing(self._stream(*rpc, request, grpc_context)) as messages:
            async for message in messages:
                yield message

    async def Extract(
        self, request: Incoming, grpc_context: Context
    ) -> AsyncGenerator[pb.ExtractResponse]:
        rpc = Record("Extract"), read_extract, write_extraction_event
        async with aclosing(self._stream(*rpc, request, grpc_context)) as messages:
            async for message in messages:
                yield message

    async def RenderPrompt(
        self, request: Incoming, grpc_context: Context
    ) -> pb.RenderPromptResponse:
        return await self._unary(
            Record("RenderPrompt"), _render, pb.RenderPromptResponse, request, grpc_context
        )

    async def CheckConstraint(
        self, request: Incoming, grpc_context: Context
    ) -> pb.CheckConstraintResponse:
        return await self._unary(
            Record("CheckConstraint"), _check, pb.CheckConstraintResponse, request, grpc_context
        )

    async def Embed(self, request: Incoming, grpc_context: Context) -> pb.EmbedResponse:
        return await self._unary(Record("Embed"), _embed, pb.EmbedResponse, request, grpc_context)

    async def Rerank(self, request: Incoming, grpc_context: Context) -> pb.RerankResponse:
        return await self._unary(
            Record("Rerank"), _rerank, pb.RerankResponse, request, grpc_context
        )

    async def GetStates(self, request: Incoming, grpc_context: Context) -> pb.GetStatesResponse:
        return await self._unary(
            Record("GetStates"), _states, pb.GetStatesResponse, request, grpc_context
        )

    async def GetServerInfo(
        self, request: Incoming, grpc_context: Context
    ) -> pb.GetServerInfoResponse:
        record = Record("GetServerInfo")
        with _reporting(record, grpc_context), self._entering(record, grpc_context):
            call = await self._admission.receive(record, partial(_receive, request))
            return _write_info(call.models, await call.read(read_info))
        return pb.GetServerInfoResponse()

    async def _unary(
        self,
        record: Record,
        answer: Callable[[Call], Awaitable[_Message]],
        response_type: type[_Message],
        request: Incoming,
        context: Context,
    ) -> _Message:
        with _reporting(record, context), self._entering(record, context):
            async with self._admission.admit(record, partial(_receive, request)) as call:
                return await answer(call)
        return response_type()

    async def _stream(
        self,
        record: Record,
        read: Callable[[bytes], Request],
        write: Callable[[Event], _Message | None],
        request: Incoming,
        context: Context,
    ) -> AsyncGenerator[_Message]:
        with _reporting(record, context), self._entering(record, context):
            async with (
                self._admission.admit(record, partial(_receive, request)) as call,
                aclosing(events_of(call, await call.read(read))) as events,
            ):
                async for event in events:
                    if is_large(event):
                        message = await asyncio.to_thread(write, event)
                    else:
                        message = write(event)
                    if message is not None:
                        yield message

    @contextmanager
    def _entering(self, record: Record, context: Context) -> Iterator[None]:
        headers = dict(context.invocation_metadata() or ())
        with self._admission.enter(record, headers.get("authorization"), _certificate(context)):
            # Over TLS a browser speaks HTTP/2, and gRPC takes a page's text/plain POST for a call.
            # A page can only add one of these two headers if a proxy has allowed its origin.
            if "sec-fetch-site" in headers and not headers.keys() & {"authorization", "x-grpc-web"}:
                raise errors.Unauthenticated("a web page may not call this port")
            yield


async def _generate(read: Callable[[bytes], Request], call: Call) -> pb.GenerateResponse:
    result = await result_of(call, await call.read(read))
    return await asyncio.to_thread(write_result, result)  # Logprobs can make it large.


async def _render(call: Call) -> pb.RenderPromptResponse:
    return write(pb.RenderPromptResponse, await prompt_of(call, await call.read(read_generate)))


async def _check(call: Call) -> pb.CheckConstraintResponse:
    format, source, name = await call.read(read_check)
    call.record.model = (model := call.models.generator(name)).info.name
    checked = await model.check_constraint(format, source, call.record.tenant)
    return write(pb.CheckConstraintResponse, checked)


async def _embed(call: Call) -> pb.EmbedResponse:
    encoded = await encoding_of(call, await call.read(read_embed))
    return await asyncio.to_thread(write_embeddings, encoded)


async def _rerank(call: Call) -> pb.RerankResponse:
    return write(pb.RerankResponse, await encoding_of(call, await call.read(read_rerank)))


async def _states(call: Call) -> pb.GetStatesResponse:
    states = await states_of(call, *await call.read(read_states))
    return pb.GetStatesResponse(states=states.rows.tobytes(), ends=states.ends.tolist())


async def _receive(request: Incoming) -> bytes:
    if isinstance(request, Message):
        return request.SerializeToString()
    if (data := await anext(request, None)) is None:
        raise errors.UploadFailed("the request ended before its message")
    return data


def _certificate(context: Context) -> bytes | None:
    pem = next(iter(context.auth_context().get("x509_pem_cert", ())), None)
    return ssl.PEM_cert_to_DER_cert(pem.decode()) if pem else None


@contextmanager
def _reporting(record: Record, context: Context) -> Iterator[None]:
    """Catches an error in the block and makes it the call's status. Always sends the call's id."""
    trailers: list[tuple[str, str | bytes]] = [(REQUEST_ID, record.id)]
    try:
        yield
    except errors.ShortlistError as error:
        trailers += set_status(context, error).trailing_metadata
    context.set_trailing_metadata(trailers)


def set_status(context: Context, error: errors.ShortlistError) -> grpc.Status:
    """Sets the call's code and message. The returned status has the details, as trailers."""
    code = next(code for kind, code in _CODES.items() if isinstance(error, kind))
    context.set_code(code)
    context.set_details(str(error))
    status = status_pb2.Status(code=code.value[0], message=str(error))
    if isinstance(error, errors.InvalidRequest):
        details = error_details_pb2.BadRequest()
        details.field_violations.add(field=error.field, description=error.problem)
        status.details.add().Pack(details)
    if isinstance(error, errors.OutOfMemory):
        status.details.add().Pack(error_details_pb2.ErrorInfo(reason="OUT_OF_MEMORY"))
    return rpc_status.to_status(status)


def _write_info(models: Registry, name: str) -> pb.GetServerInfoResponse:
    """A limit that the operator does not choose is the constant of its name."""
    info = models.find(name).info
    chosen = {
        "context_tokens": info.context_tokens,
        "max_running": models.max_running[info.name],
        "max_queued": models.max_queued,
    }
    names = pb.Limits.DESCRIPTOR.fields_by_name.keys() - chosen.keys()
    fixed = {name: getattr(limits, name.upper()) for name in names}
    methods = pb.SelectionMethod.DESCRIPTOR
    defaults = write(
        pb.Defaults,
        SamplerSettings.of(None, info.sampling),
        n=limits.DEFAULT_N,
        max_tokens=info.context_tokens,
        reasoning_max_tokens=limits.DEFAULT_REASONING_TOKENS,
        methods={kind: enum_number(methods, method) for kind, method in DEFAULT_METHODS.items()},
        shots=limits.DEFAULT_SHOTS,
        piece_n=limits.DEFAULT_PIECE_N,
        piece_tokens=limits.DEFAULT_PIECE_TOKENS,
    )
    return write(
        pb.GetServerInfoResponse,
        info,
        model=info.name,
        model_digest=info.digest,
        limits=pb.Limits(**chosen, **fixed),
        defaults=defaults,
        version=__version__,
        models=[write(pb.ModelInfo, each.info) for each in models.models],
    )
