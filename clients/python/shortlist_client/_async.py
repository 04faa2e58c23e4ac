"""The asyncio client. Client and Stream document the methods."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from functools import partial
from typing import Any, Self, Unpack, overload

import grpc

from shortlist_client._answer import Answer, Partial, Value_co, final_partial
from shortlist_client._base import BaseClient, BaseStream, Event
from shortlist_client._encoding import Embeddings, Reranking, encoding_request
from shortlist_client._errors import unmasked_keywords
from shortlist_client._options import (
    CallOptions,
    ConstraintOptions,
    ExtractOptions,
    Options,
    Prompt,
)
from shortlist_client._request import build_request, check_request, info_request, rank_request
from shortlist_client._schema import Schema, Value
from shortlist_client._task import Task
from shortlist_client._transport import POLL_SECONDS, Attempts, Route
from shortlist_client.v1 import shortlist_pb2 as pb


class AsyncClient(BaseClient):
    """Client for asyncio. Create it in the loop that uses it. Cancelling a task ends its call."""

    _grpc = grpc.aio

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await asyncio.gather(*self._channels.close())

    @overload
    async def generate(
        self, prompt: Prompt, *, schema: type[Value], **options: Unpack[CallOptions]
    ) -> Answer[Value]: ...
    @overload
    async def generate(
        self, prompt: Prompt, *, schema: Schema = None, **options: Unpack[CallOptions]
    ) -> Answer[Any]: ...
    async def generate(self, prompt: Prompt, **options: Any) -> Answer[Any]:
        plan, route = self._prepare(prompt, **options)
        generate = partial(_call, route, "Generate")
        return await plan.awaited_answer(await generate(plan.request), generate)

    @overload
    async def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: type[Value],
        **options: Unpack[CallOptions],
    ) -> Answer[Value]: ...
    @overload
    async def rank(
        self,
        prompt: Prompt,
        texts: Iterable[str],
        *,
        schema: Schema = None,
        **options: Unpack[CallOptions],
    ) -> Answer[Any]: ...
    async def rank(self, prompt: Prompt, texts: Iterable[str], **options: Any) -> Answer[Any]:
        plan, route = self._prepare(prompt, **options)
        response = await _call(route, "Rank", rank_request(plan.request, texts))
        return await plan.awaited_answer(response)

    @overload
    def stream(
        self, prompt: Prompt, *, schema: type[Value], **options: Unpack[CallOptions]
    ) -> "AsyncStream[Value]": ...
    @overload
    def stream(
        self, prompt: Prompt, *, schema: Schema = None, **options: Unpack[CallOptions]
    ) -> "AsyncStream[Any]": ...
    def stream(self, prompt: Prompt, **options: Any) -> "AsyncStream[Any]":
        return AsyncStream(*self._prepare(prompt, **options))

    @overload
    async def extract(
        self, document: str, *, schema: type[Value], **options: Unpack[ExtractOptions]
    ) -> Answer[Value]: ...
    @overload
    async def extract(
        self, document: str, *, schema: Schema = None, **options: Unpack[ExtractOptions]
    ) -> Answer[Any]: ...
    async def extract(self, document: str, **options: Any) -> Answer[Any]:
        extraction, attempts = self._prepare_extraction(document, **options)
        while True:
            while attempts.must_wait():
                await asyncio.sleep(POLL_SECONDS)
            call = attempts.start("Extract", extraction.request)
            try:
                async for event in call:
                    attempts.commit()
                    extraction.note(event)
                return extraction.answer()
            except grpc.RpcError as failure:
                await asyncio.sleep(attempts.backoff_after(failure))
            finally:
                call.cancel()

    async def embed(
        self,
        texts: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
        timeout: float | None = None,
    ) -> Embeddings:
        request = encoding_request(pb.EmbedRequest(), texts, model=model, truncate=truncate)
        return Embeddings(await _call(self._route(timeout), "Embed", request))

    async def rerank(
        self,
        query: str,
        texts: Iterable[str],
        *,
        model: str | None = None,
        truncate: bool = False,
        timeout: float | None = None,
    ) -> Reranking:
        fields = {"query": query, "model": model, "truncate": truncate}
        request = encoding_request(pb.RerankRequest(), texts, **fields)
        return Reranking(request, await _call(self._route(timeout), "Rerank", request))

    async def render_prompt(
        self,
        prompt: Prompt,
        *,
        schema: Schema = None,
        task: Task | None = None,
        timeout: float | None = None,
        **options: Unpack[Options],
    ) -> pb.RenderPromptResponse:
        request = build_request(prompt, schema=schema, task=task, **options)
        route = self._route(timeout)
        rendered: pb.RenderPromptResponse = await _call(route, "RenderPrompt", request)
        return rendered

    async def check_constraint(
        self,
        *,
        schema: Schema = None,
        timeout: float | None = None,
        **options: Unpack[ConstraintOptions],
    ) -> list[str]:
        request = check_request(schema, **options)
        return unmasked_keywords(await _call(self._route(timeout), "CheckConstraint", request))

    async def server_info(
        self, *, model: str | None = None, timeout: float | None = None
    ) -> pb.GetServerInfoResponse:
        request = info_request(model)
        info: pb.GetServerInfoResponse = await _call(self._route(timeout), "GetServerInfo", request)
        return info


class AsyncStream(BaseStream[Value_co], AsyncIterator[Event]):
    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def __anext__(self) -> Event:
        while not self._closed:
            if self._must_wait():
                await asyncio.sleep(POLL_SECONDS)
                continue
            try:
                message = await self._current_call().read()
                if not isinstance(message, pb.StreamGenerateResponse):
                    break
                if (event := self._event_of(message)) is not None:
                    return event
            except grpc.RpcError as failure:
                await asyncio.sleep(self._backoff_after(failure))
        raise StopAsyncIteration

    async def answer(self) -> Answer[Value_co]:
        async for _ in self:
            pass
        generate = partial(_call, self._route, "Generate")
        self._answer = self._answer or await self._plan.awaited_answer(self._result(), generate)
        return self._answer

    async def partials(self) -> AsyncGenerator[Partial, None]:
        self._ask_for_partials()
        async with self:
            async for event in self:
                if isinstance(event, Partial):
                    yield event
            yield final_partial(await self.answer())

    async def aclose(self) -> None:
        self._close()


async def _call(route: Route, method: str, request: object) -> Any:
    attempts = Attempts(route)
    while True:
        while attempts.must_wait():
            await asyncio.sleep(POLL_SECONDS)
        try:
            return await attempts.start(method, request)
        except grpc.RpcError as failure:
            await asyncio.sleep(attempts.backoff_after(failure))
